"""What the server is asked, and what it answers, for one model. Its OpenAPI document is made from these."""

from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, create_model

from .decision import Answers, Decider
from .refusals import MOST_TEXTS
from .text_predictor import TextPredictor

Text = str | tuple[str, str] | dict[str, str | bool | int | float | None]
_EXAMPLE_TEXTS = ("My card has not arrived", "Where is my card?")


class Question(BaseModel):
    model_config = ConfigDict(extra="forbid")

    text: Text | None = Field(
        None, description="One text, a list of two for a pair, or a record with the columns of the training table."
    )
    texts: list[Text] | None = Field(None, max_length=MOST_TEXTS, description="Several, in place of `text`.")
    top_k: int = Field(0, ge=0, description="Also give this many of the likeliest labels.")
    probabilities: bool = Field(False, description="Also give the probability of every label.")


class TopLabel(BaseModel):
    label: str = Field(description="One of the model's labels.")
    probability: float = Field(description="That it applies.")
    threshold: float | None = Field(None, description="Multi-label only: the label applies above this probability.")


class Answer(BaseModel):
    model_config = ConfigDict(extra="allow")  # a kind of task may add columns

    prediction: str | float | list[str] | None = Field(
        description="A label, a score, or a list of labels. Null for an empty text, or one below the model's cut-off."
    )
    confidence: float | None = Field(None, description="The probability that the model's best guess is right.")
    familiarity: float | None = Field(None, description="The share of known texts that are less typical than this one.")
    needs_review: bool = Field(description="Whether a person should look at this text.")
    top_labels: list[TopLabel] | None = Field(None, description="With `top_k`: the likeliest labels, best first.")
    probabilities: dict[str, float] | None = Field(None, description="With `probabilities`: that of each label.")
    truncated: bool = Field(description="Whether the text was cut, since it is longer than the model reads.")
    fingerprint: str = Field(description="Names the model. It changes whenever an answer could.")


class Problem(BaseModel):
    detail: str = Field(description="What is wrong, and what to send instead.")


def answer_schema(model: TextPredictor) -> Any:
    """That of the answer to `text` or to `texts`, with the fields of the model's further targets."""
    fields: dict[str, Any] = {}
    for target in filter(None, model.deciders):
        for name in ("prediction", "confidence", "needs_review", "top_labels", "probabilities"):
            field = Field(None, alias=f"{target}_{name}", description=f"As `{name}`, for the target {target}.")
            fields[f"field_{len(fields)}"] = (Answer.model_fields[name].annotation, field)  # any text is an alias
    one: Any = create_model("Answer", __base__=Answer, **fields)
    return one | create_model("Answers", results=(list[one], Field(description="An Answer for each of `texts`.")))


def example_text(model: TextPredictor) -> Any:
    """One that this model accepts: a text, a pair, or a record with a typical value for each feature column."""
    columns = model.text_columns
    if not model.features and all(len(names) == 1 for names in columns):
        return list(_EXAMPLE_TEXTS) if model.pairs else _EXAMPLE_TEXTS[0]
    record: dict[str, Any] = {name: _EXAMPLE_TEXTS[side] for side, names in enumerate(columns) for name in names}
    return record | {feature["name"]: feature["example"] for feature in _features(model)}


def about(model: TextPredictor) -> dict[str, Any]:
    """What the model takes and gives."""
    first, *further = ({"name": name, **_target(decider)} for name, decider in model.deciders.items())
    return {
        "model": model.title,
        "fingerprint": model.fingerprint,
        "kind": first["kind"],
        "labels": first["labels"],
        "pairs": model.pairs,
        "text_columns": model.text_columns,
        "feature_columns": _features(model),
        "further_targets": further,
        "max_tokens": model.reader.length,
        "truncation": model.reader.truncation,
    }


def replies(model: TextPredictor, answers: Answers, questions: list[Question]) -> list[dict[str, Any]]:
    """For each row an `Answer`, with what its question asks for."""
    assert answers.truncated is not None
    records, targets = answers.records(), model.deciders.items()
    for row, (record, question) in enumerate(zip(records, questions, strict=True)):
        for name, decider in targets if question.top_k or question.probabilities else ():
            of_row, prefix = (answers.further[name] if name else answers).probabilities[row], name and f"{name}_"
            if not of_row.size or np.isnan(of_row).any():  # a score, or a row without text
                continue
            if question.top_k:
                record[f"{prefix}top_labels"] = _top_labels(decider, of_row, question.top_k)
            if question.probabilities:
                record[f"{prefix}probabilities"] = dict(zip(decider.labels, of_row.tolist(), strict=True))
        record |= {"truncated": bool(answers.truncated[row]), "fingerprint": model.fingerprint}
    return records


def _top_labels(decider: Decider, probabilities: np.ndarray, count: int) -> list[dict[str, Any]]:
    places = np.argsort(-probabilities, kind="stable")[:count].tolist()
    found = [{"label": decider.labels[place], "probability": float(probabilities[place])} for place in places]
    if not decider.kind.several_labels:
        return found
    thresholds = decider.kind.probabilities(np.broadcast_to(decider.threshold, probabilities.shape))
    return [one | {"threshold": float(thresholds[place])} for one, place in zip(found, places, strict=True)]


def _target(decider: Decider) -> dict[str, Any]:
    return {"kind": decider.kind.name, "labels": list(decider.labels)}


def _features(model: TextPredictor) -> list[dict[str, Any]]:
    """A category comes with the values that the model tells apart."""
    found: list[dict[str, Any]] = [{"name": one.name, "kind": one.kind, "example": None} for one in model.features]
    encodings = model.table.columns.encodings if model.table and model.table.columns else ()
    for described, feature, encoding in zip(found, model.features, encodings, strict=False):
        described["example"] = feature.written(encoding.typical) if feature.kind == "date" else encoding.typical
        described |= {"values": list(encoding.categories)} if feature.kind == "category" else {}
    return found
