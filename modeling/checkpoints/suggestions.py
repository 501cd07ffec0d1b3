"""Which model to suggest in place of one that cannot be used."""

import re
from collections.abc import Mapping
from typing import Any

SMALL_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_MULTILINGUAL = "FacebookAI/xlm-roberta-base"
_SMALL = "sentence-transformers/all-MiniLM-L6-v2"
_LONG = "answerdotai/ModernBERT-base"
_GENERAL = "FacebookAI/roberta-base"
_BY_FAMILY = {
    "albert": "albert/albert-base-v2",
    "bert": "google-bert/bert-base-uncased",
    "distilbert": "distilbert/distilbert-base-uncased",
    "mpnet": "sentence-transformers/all-mpnet-base-v2",
}
_NOT_ENGLISH = re.compile(
    "multiling|xlm|mdeberta|mt5|mbart|camembert|flaubert|roformer|phobert|arabic|chinese|dutch|french|german|hindi|"
    "italian|japanese|korean|polish|portuguese|russian|spanish|turkish"
)
_MULTILINGUAL_VOCABULARY = 150_000  # English ones end at about 130,000 tokens


def nearest_model(name: str, config: Mapping[str, Any]) -> str:
    """A model that works and is like this one: first in its languages, then in its length, size and family."""

    def number(*keys: str) -> int:
        return next((config[key] for key in keys if isinstance(config.get(key), int)), 0)

    kind, is_small = str(config.get("model_type")), 0 < number("hidden_size", "d_model", "dim", "n_embd") <= 512
    if _NOT_ENGLISH.search(f"{name} {kind}".lower()) or number("vocab_size") >= _MULTILINGUAL_VOCABULARY:
        choices = [SMALL_MULTILINGUAL, _MULTILINGUAL] if is_small else [_MULTILINGUAL, SMALL_MULTILINGUAL]
    elif number("max_position_embeddings", "n_positions") > 1024:
        choices = [_LONG, _GENERAL]
    else:
        choices = [_SMALL if is_small else _BY_FAMILY.get(kind, _GENERAL), _GENERAL, _LONG]
    return next(choice for choice in choices if choice != name)
