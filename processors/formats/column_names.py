"""What people call their columns."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

LABELLED = ("train", "dev")  # the splits that have labels


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """A column name without its letter case, spaces and underscores."""
    return re.sub(r"[\s_\-\ufeff]+", "", unicodedata.normalize("NFKC", name).casefold())


def name_keys(names: str) -> frozenset[str]:
    return frozenset(map(name_key, names.split()))


# Each role has tiers: a name of an earlier tier wins over the later ones.
TEXT = (
    name_keys("text texts sentence text_a texte texto testo tekst текст 文本"),
    name_keys(
        "review review_text review_body content body comment comment_text message tweet tweet_text document "
        "description utterance question query input headline phrase kommentar commentaire comentario 内容 评论"
    ),
)
LABEL = (
    name_keys("label labels gold_label target class y etiqueta étiquette klasse метка 标签"),
    name_keys("category categories sentiment polarity intent topic emotion tags kategorie catégorie categoría 类别"),
)
TITLE = ("title", "subject", "headline", "summary", "titel", "betreff", "titre", "objet", "asunto", "标题")  # endings
ID = name_keys("id idx index uid guid uuid")
_PAIRS = (
    "text_a,text_b text,text_b text,text_pair text1,text2 sentence1,sentence2 sentence_a,sentence_b "
    "question1,question2 premise,hypothesis question,sentence #1_String,#2_String"
)
PAIRS = tuple(name_key(pair).split(",") for pair in _PAIRS.split())
_OTHERS = name_keys("score rating stars title weight messages")
_USUAL = ID.union(*TEXT, *LABEL, *PAIRS, _OTHERS) - {"y"}  # "y" is also "yes"


@dataclass(frozen=True)
class Hints:
    """What is known about a file before it is read."""

    split: str
    names: frozenset[str]  # keys of the column names that were given or remembered
    texts: frozenset[str]  # those of `names` that hold a text
    labels: frozenset[str]  # label keys
    trained: Mapping[str, Any]  # the record of the training file's columns, with its layout, separator and encoding

    @property
    def labelled(self) -> bool:
        return self.split in LABELLED

    def is_name(self, cell: object) -> bool:
        return isinstance(cell, str) and len(cell) < 300 and (name_key(cell) in self.names or name_key(cell) in _USUAL)

    def count_names(self, cells: Iterable[object]) -> int:
        return sum(map(self.is_name, cells))
