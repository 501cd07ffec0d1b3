"""`drift.json`, and what is said of it after a file is predicted."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from xltune.findings.drift import drift_of_columns, drift_of_target, has_drifted
from xltune.findings.typical_texts import typical_texts
from xltune.predictor.decision import Answers, Decider
from xltune.predictor.signs import signs_of
from xltune.predictor.table_model import TableModel
from xltune.processors import Example, files
from xltune.processors.corpus import RowFacts
from xltune.processors.errors import shown
from xltune.runs.ownership import Written
from xltune.scoring.held_out import HeldOut, further_split

log = logging.getLogger("xltune")

DRIFT = "drift.json"
_SAMPLE_ROWS, _CHARACTERS = 2000, 300  # of unfamiliar texts and of the others, to find typical ones in
_SAID = 3  # classes and texts, on the terminal
_WORDS = {"unfamiliar": "are unfamiliar", "needs_review": "need review"}


def write_drift(
    folder: str,
    model_folder: str,
    decider: Decider,
    table: TableModel | None,
    answers: Answers,
    examples: Iterable[Example],
) -> None:
    """`model_folder` is that of the finished model. One without familiarity cannot tell, and gets no such file."""
    path = files.join(folder, DRIFT)
    if not decider.familiarity or np.isnan(answers.columns["familiarity"]).all():
        Written(folder).remove([DRIFT] if files.exists(path) else [])  # an earlier call's would pass for this one's
        return
    found = drift_of(decider, table or TableModel(), HeldOut.stored_in(model_folder), answers, examples)
    files.write_json(path, found)
    if found["drifted"]:
        log.warning("\n".join([*_signs_said(found), *_advice(found), f"The figures are in {path}."]))
    if moved := found.get("moved_classes"):
        shares = (f"{shown(one['label'], 40)} {one['share']:.1%} (was {one['usual']:.1%})" for one in moved[:_SAID])
        more = f", and {len(moved) - _SAID} more" if moved[_SAID:] else ""
        log.info("The mix of classes differs from the training rows': %s%s.", ", ".join(shares), more)


def drift_of(
    decider: Decider, table: TableModel, held: Mapping[str, HeldOut], answers: Answers, examples: Iterable[Example]
) -> dict[str, Any]:
    """The content of the file. `examples` is empty for ready records."""
    familiarity = answers.columns["familiarity"]
    rows, unfamiliar = ~np.isnan(familiarity), signs_of(answers.columns)["unfamiliar"]
    # A model that got its familiarity with a later goal has it for the dev rows alone.
    usable = (held[split] for split in ("train", "dev") if split in held and held[split].familiarity is not None)
    found = drift_of_target(decider, answers, rows, next(usable, None))
    if table.further:
        found["targets"] = {
            one.name: drift_of_target(one.decider, answers.further[one.name], rows, held.get(further_split(number)))
            for number, one in enumerate(table.further)
        }
    strange, usual, every = map(_sample, (unfamiliar, rows & ~unfamiliar, rows))
    wanted = {*strange, *usual, *every}
    kept = {place: _shortened(one) for place, one in enumerate(examples) if place in wanted}
    strange, usual, every = ([place for place in places if place in kept] for places in (strange, usual, every))
    if table.features:
        found["columns"] = drift_of_columns(table, [kept[place].row.values for place in every])
    typical = typical_texts([kept[place].text_a for place in strange], [kept[place].text_a for place in usual])
    texts = [
        {"id": kept[place].id, "text": kept[place].text_a, "familiarity": float(familiarity[place])}
        for place in (strange[number] for number in typical)
    ]
    return {"drifted": has_drifted(found), "rows": int(rows.sum()), **found, "unfamiliar_texts": texts}


def _sample(is_wanted: np.ndarray) -> list[int]:
    return sorted(np.random.default_rng(0).permutation(np.flatnonzero(is_wanted))[:_SAMPLE_ROWS].tolist())


def _shortened(example: Example) -> Example:
    """With the start of its text, or of both texts of a pair."""
    text = " | ".join(part[:_CHARACTERS] for part in (example.text_a, example.text_b) if part)
    return Example(example.id, text, row=RowFacts(values=example.row.values))


def _signs_said(found: Mapping[str, Any]) -> Iterator[str]:
    yield "These rows differ from the training rows, so expect more mistakes than the model's score says."
    for target, own in {"": found, **found.get("targets", {})}.items():
        for name, words in _WORDS.items():
            if (sign := own.get(name)) and sign["drifted"]:
                about = f" for {target}" if target else ""
                yield f"  {sign['share']:.0%} {words}{about}, where {sign['usual']:.0%} is usual."
    for name, sign in found.get("columns", {}).items():
        if sign["drifted"]:
            low, high = sign["range"]
            yield f"  {sign['share']:.0%} of {shown(name)} are outside its range in training, {low:g} to {high:g}."


def _advice(found: Mapping[str, Any]) -> Iterator[str]:
    if found["unfamiliar"]["drifted"] and (texts := found["unfamiliar_texts"][:_SAID]):
        yield f"  Typical: {', '.join(shown(one['text']) for one in texts)}"
    yield "Label some of them, add them to the training table, and train again."
