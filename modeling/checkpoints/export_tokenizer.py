"""The files of a Hugging Face tokenizer that follows the originals' text rules.

Transformers' BertTokenizer and XLNetTokenizer rebuild their own rules, which differ in places (long words, final
sigma, vowel signs). Its generic class runs the tokenizer.json as it is written.
"""

import base64
import sys
import unicodedata
from dataclasses import dataclass
from typing import Any

from modeling.checkpoints.families import Family
from modeling.checkpoints.spiece_schema import UNIGRAM, ModelProto, PieceKind
from modeling.checkpoints.storage import json_bytes
from modeling.checkpoints.vocabulary import NUMBER_PENALTY, TOKENIZER_CONFIG, TOKENIZER_FILE, Vocabulary, ends_a_number
from processors import UserError

Json = dict[str, Any]

_CASED_LETTER = r"[\p{Lu}\p{Ll}\p{Lt}]"
_FINAL_SIGMA = rf"(?<={_CASED_LETTER})Σ(?![\p{{Lm}}'.:’]*{_CASED_LETTER})"
_PUNCTUATION_OR_CJK = (
    r"[\p{P}$+<=>^`|~\x{3400}-\x{4DBF}\x{4E00}-\x{9FFF}\x{F900}-\x{FAFF}"
    r"\x{20000}-\x{2A6DF}\x{2A700}-\x{2CEAF}\x{2F800}-\x{2FA1F}]"
)


@dataclass(frozen=True, kw_only=True)
class _Recipe:
    normalizers: list[Json]
    pre_tokenizers: list[Json]
    model: Json
    decoder: Json
    special_tokens: dict[str, str]  # by role
    # Tokens, or the texts A and B, each with its segment id.
    single: list[tuple[str, int]]
    pair: list[tuple[str, int]]
    padding_side: str


def tokenizer_files(
    family: Family, vocabulary: Vocabulary, *, lower_case: bool, max_seq_length: int, literal_specials: bool
) -> dict[str, bytes]:
    """With `literal_specials`, `[MASK]` and the like are plain text, as they are to the originals."""
    recipe = _RECIPES[family.name](vocabulary, lower_case)
    ids = _ids(vocabulary)
    if missing := [role for role in ("cls_token", "sep_token") if recipe.special_tokens[role] not in ids]:
        raise UserError(
            f"The vocabulary has no {recipe.special_tokens[missing[0]]}, which Transformers needs. "
            "Serve this model as a SavedModel."
        )
    roles = {role: token for role, token in recipe.special_tokens.items() if token in ids}
    roles.setdefault("pad_token", vocabulary.tokens[0])
    exact = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    tokenizer = {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": [
            {"id": ids[token], "content": token, **exact} for token in sorted(set(roles.values()), key=ids.__getitem__)
        ],
        "normalizer": {"type": "Sequence", "normalizers": recipe.normalizers},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": recipe.pre_tokenizers},
        "model": recipe.model,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": _template(recipe.single),
            "pair": _template(recipe.pair),
            "special_tokens": {
                token: {"id": token, "ids": [ids[token]], "tokens": [token]}
                for token in (roles["cls_token"], roles["sep_token"])
            },
        },
        "decoder": recipe.decoder,
    }
    options = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "do_lower_case": lower_case,
        "model_max_length": max_seq_length,
        "model_input_names": ["input_ids", "token_type_ids", "attention_mask"],
        "padding_side": recipe.padding_side,
        "split_special_tokens": literal_specials,
        **roles,
    }
    return {
        TOKENIZER_FILE: json_bytes(tokenizer),
        TOKENIZER_CONFIG: json_bytes(options),
        family.vocabulary_file: vocabulary.content,
    }


def _wordpiece(vocabulary: Vocabulary, lower_case: bool) -> _Recipe:
    cleaning = [_replace(r"[\t\n\r]", " "), _replace(r"[\p{Cc}\p{Cf}\x{FFFD}]", "")]
    uncasing = [{"type": "NFD"}, _replace(r"\p{Mn}", ""), *_lower_casing()] if lower_case else []
    single = [("[CLS]", 0), ("A", 0), ("[SEP]", 0)]
    return _Recipe(
        normalizers=cleaning + uncasing,
        pre_tokenizers=[{"type": "WhitespaceSplit"}, _split(_PUNCTUATION_OR_CJK, "Isolated")],
        model={
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 200,
            "vocab": _ids(vocabulary),
        },
        decoder={"type": "WordPiece", "prefix": "##", "cleanup": True},
        special_tokens={f"{role}_token": f"[{role.upper()}]" for role in ("unk", "cls", "sep", "pad", "mask")},
        single=single,
        pair=[*single, ("B", 1), ("[SEP]", 1)],
        padding_side="right",
    )


def _sentencepiece(vocabulary: Vocabulary, lower_case: bool) -> _Recipe:
    model = ModelProto.FromString(vocabulary.content)
    if model.trainer_spec.model_type != UNIGRAM:
        raise UserError(
            "The SentencePiece model is not of the unigram type that Transformers' XLNet uses. "
            "Serve this model as a SavedModel."
        )
    combining = "".join(chr(code) for code in range(sys.maxunicode) if unicodedata.combining(chr(code)))
    normalizers = [
        _replace(r"[\s\x{1C}-\x{1F}]+", " "),
        _replace("``|''", '"'),
        {"type": "NFKD"},
        _replace(f"[{combining}]", ""),
        *(_lower_casing() if lower_case else []),
    ]
    if rules := model.normalizer_spec.precompiled_charsmap:
        normalizers.append({"type": "Precompiled", "precompiled_charsmap": base64.b64encode(rules).decode()})
    word_starts = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
    unknown_id = next(index for index, piece in enumerate(model.pieces) if piece.kind == PieceKind.UNKNOWN)
    return _Recipe(
        normalizers=normalizers,
        pre_tokenizers=[
            {"type": "WhitespaceSplit"},
            word_starts,
            # SentencePiece never matches its control pieces in text; a cut inside them has the same effect.
            _split(r"<(?:unk|/?s|cls|sep|pad|mask|eod)(?=>)", "MergedWithPrevious"),
        ],
        model={
            "type": "Unigram",
            "unk_id": unknown_id,
            "byte_fallback": model.trainer_spec.byte_fallback,
            "vocab": [[p.piece, p.score - NUMBER_PENALTY * ends_a_number(p.piece)] for p in model.pieces],
        },
        decoder=word_starts,
        special_tokens={f"{role}_token": f"<{role}>" for role in ("unk", "cls", "sep", "pad", "mask")},
        single=[("A", 0), ("<sep>", 0), ("<cls>", 2)],
        pair=[("A", 0), ("<sep>", 0), ("B", 1), ("<sep>", 1), ("<cls>", 2)],
        padding_side="left",
    )


_RECIPES = {"bert": _wordpiece, "xlnet": _sentencepiece}


def _ids(vocabulary: Vocabulary) -> dict[str, int]:
    return {token: index for index, token in enumerate(vocabulary.tokens)}


def _lower_casing() -> list[Json]:
    return [_replace(_FINAL_SIGMA, "ς"), {"type": "Lowercase"}]


def _replace(pattern: str, content: str) -> Json:
    return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}


def _split(pattern: str, behavior: str) -> Json:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": False}


def _template(parts: list[tuple[str, int]]) -> list[Json]:
    return [
        {"Sequence" if name in ("A", "B") else "SpecialToken": {"id": name, "type_id": segment}}
        for name, segment in parts
    ]
