"""Makes a tokenizer.json with only some of the tokens of another: WordPiece, unigram or byte-pair encoding."""

import copy
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

_BYTE = re.compile("<0x[0-9A-F]{2}>")  # a token with which SentencePiece spells a character that it lacks


class Vocabulary:
    def __init__(self, tokenizer: str) -> None:
        self._content = json.loads(tokenizer)
        model = self._model = self._content["model"]
        self._is_unigram = isinstance(model["vocab"], list)  # of pieces with their scores
        ids = {piece: index for index, (piece, _) in enumerate(model["vocab"])} if self._is_unigram else model["vocab"]
        added = {token["id"]: token["content"] for token in self._content["added_tokens"]}
        self.tokens: dict[int, str] = dict(sorted(({index: token for token, index in ids.items()} | added).items()))
        prefix, suffix = (model.get(name) or "" for name in ("continuing_subword_prefix", "end_of_word_suffix"))
        self._texts = {index: token.removeprefix(prefix).removesuffix(suffix) for index, token in self.tokens.items()}
        merges = (merge.split(" ") if isinstance(merge, str) else merge for merge in model.get("merges", ()))
        self._merges = [(ids[left + right.removeprefix(prefix)], ids[left], ids[right]) for left, right in merges]
        # With the special tokens and the single characters, it can read all that the whole vocabulary can.
        self.basic = {index for index, text in self._texts.items() if len(text) <= 1 or _BYTE.fullmatch(text)}
        unknown = model["unk_id"] if self._is_unigram else ids.get(model.get("unk_token"))
        self.basic.update(added, [] if unknown is None else [unknown])

    def spelt_like(self, some: Iterable[int]) -> list[int]:
        """The longer tokens that have only characters of these, in their own order, which puts common ones first."""
        characters = set("".join(self._texts[index] for index in some))
        return [index for index, text in self._texts.items() if index not in self.basic and characters >= set(text)]

    def with_parts(self, kept: set[int]) -> set[int]:
        """Byte-pair encoding reaches a token only through the two that it is merged from, and through theirs."""
        while parts := {part for whole, *halves in self._merges if whole in kept for part in halves} - kept:
            kept = kept | parts
        return kept

    def tokenizer_of(self, kept: Sequence[int]) -> str:
        """Each token's new id is its place in `kept`, which rises."""
        new, model = {old: number for number, old in enumerate(kept)}, dict(self._model)
        if self._is_unigram:
            model["vocab"] = [entry for old, entry in enumerate(model["vocab"]) if old in new]
            model["unk_id"] = new.get(model["unk_id"])
        else:
            model["vocab"] = {token: new[old] for token, old in model["vocab"].items() if old in new}
        if self._merges:
            model["merges"] = [one for one, ids in zip(model["merges"], self._merges, strict=True) if ids[0] in new]
        added = [token | {"id": new[token["id"]]} for token in self._content["added_tokens"]]
        _renumber_special_tokens((processor := copy.deepcopy(self._content["post_processor"])) or {}, new)
        content = self._content | {"model": model, "added_tokens": added, "post_processor": processor}
        return json.dumps(content, ensure_ascii=False, separators=(",", ":"))


def _renumber_special_tokens(processor: dict[str, Any], new: Mapping[int, int]) -> None:
    """In a post-processor of any kind. The predictor adds these tokens itself, but other readers of the file do not."""
    for inner in processor.get("processors", ()):
        _renumber_special_tokens(inner, new)
    for special in processor.get("special_tokens", {}).values():
        special["ids"] = [new[old] for old in special["ids"]]
    for role in {"cls", "sep"} & processor.keys():
        processor[role][1] = new[processor[role][1]]
