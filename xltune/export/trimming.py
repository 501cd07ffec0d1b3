"""`--trim_vocabulary`: leaves out the tokens that the user's texts have no use for, and their rows of the word table.

The tokens of those texts stay, so the texts are read as before. So do common tokens, and every single
character, which lets the tokenizer spell any other word in smaller pieces. Those that stay are numbered anew.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import tokenizers

from xltune.data.store import Store
from xltune.export.onnx_graph import Graph
from xltune.export.token_subsets import Vocabulary
from xltune.predictor.ngrams import KEY_BASE, NO_TOKEN, Lexicon, ngram_key
from xltune.predictor.reading import Rows
from xltune.predictor.table_model import TableModel, Target

_COMMON_TOKENS = 20_000  # stay as well, of those that are spelt with the texts' own characters


@dataclass(frozen=True)
class Trimmed:
    tokenizer: str  # the content of tokenizer.json
    reading: dict[str, Any]  # as in model.json
    kept: np.ndarray  # the old id of each token, rising
    pieces: dict[int, list[int]]  # how each token that stays for one use alone would be spelt without it; old ids

    def as_if_new(self, rows: Rows) -> Rows:
        """The user's texts as they would be read if each had had no say in the vocabulary, as later texts have not."""
        ids, places, start = [], [], 0
        for length in rows.lengths.tolist():
            own = enumerate(rows.input_ids[start : start + length].tolist(), start)
            spelt = [(piece, place) for place, token in own for piece in self.pieces.get(token, (token,))]
            fitting = [*spelt[:-1][: self.reading["length"] - 1], spelt[-1]]
            ids.append([piece for piece, _ in fitting])
            places += [place for _, place in fitting]
            start += length
        lengths = np.array([*map(len, ids)])
        return Rows(np.concatenate(ids), rows.segment_ids[places], lengths, lengths)

    def renumbered(self, table: TableModel) -> TableModel:
        """Further targets look their n-grams up outside the graph, by the tokenizer's own ids."""

        def of(target: Target) -> Target:
            if not target.lexicon:
                return target
            old = np.stack(np.divmod(target.lexicon.keys, KEY_BASE)) + np.array([[0], [NO_TOKEN]])
            stays = (np.isin(old, self.kept) | (old == NO_TOKEN)).all(0)
            first, second = np.where(old == NO_TOKEN, NO_TOKEN, np.searchsorted(self.kept, old))[:, stays]
            lexicon = Lexicon(ngram_key(first, second), target.lexicon.scales[stays])
            return dataclasses.replace(target, lexicon=lexicon, ngram_kernel=np.asarray(target.ngram_kernel)[stays])

        return dataclasses.replace(table, further=tuple(map(of, table.further)))


def trimmed(tokenizer: str, reading: Mapping[str, Any], texts: Store, sample: Store) -> Trimmed:
    """The `sample` is what the model will be tried on. It is usually among the `texts`."""
    vocabulary = Vocabulary(tokenizer)
    seen, counts = np.unique(np.concatenate(list(texts.token_ids())), return_counts=True)
    needed = {part for part, _ in (*reading["single"], *reading["pair"]) if isinstance(part, int)}
    needed |= {index for token, others in reading["replacements"].items() for index in (int(token), *others)}
    needed |= vocabulary.basic | set(vocabulary.spelt_like(seen.tolist())[:_COMMON_TOKENS])
    lasting = vocabulary.with_parts(needed | set(seen[counts > 1].tolist()))
    once, old_ids = set(np.concatenate([seen, *sample.token_ids()]).tolist()) - lasting, sorted(lasting)
    speller = tokenizers.Tokenizer.from_str(vocabulary.tokenizer_of(old_ids)).model
    pieces = {index: [old_ids[piece.id] for piece in speller.tokenize(vocabulary.tokens[index])] for index in once}

    kept = sorted(vocabulary.with_parts(lasting | once))
    new = {old: number for number, old in enumerate(kept)}
    layouts = {name: [(new.get(part, part), segment) for part, segment in reading[name]] for name in ("single", "pair")}
    replacements = {new[int(old)]: [new[one] for one in others] for old, others in reading["replacements"].items()}
    renumbered = {**reading, **layouts, "replacements": replacements}
    return Trimmed(vocabulary.tokenizer_of(kept), renumbered, np.array(kept), pieces)


def with_kept_rows(graph: Graph, table: np.ndarray, kept: np.ndarray) -> Graph:
    """It still takes the old ids, of which n-grams and windows know some."""
    new = dataclasses.replace(graph, nodes=[], prefix="trimmed")
    rows = table[kept]
    for node in graph.nodes:
        if node.operator == "Gather" and node.inputs[0] is table:
            numbers = {"keys_int64s": kept.tolist(), "values_int64s": range(len(kept)), "default_int64": 0}
            new.add("Gather", rows, new.add("ai.onnx.ml:LabelEncoder", node.inputs[1], **numbers), name=node.outputs[0])
        else:
            new.nodes.append(node)
    return new


def taking_new_ids(graph: Graph, kept: np.ndarray) -> Graph:
    new = dataclasses.replace(graph, nodes=[], prefix="renumbered")
    old_ids = new.add("Gather", kept, "input_ids")
    for node in graph.nodes:
        inputs = (old_ids if isinstance(value, str) and value == "input_ids" else value for value in node.inputs)
        new.nodes.append(dataclasses.replace(node, inputs=tuple(inputs)))
    return new
