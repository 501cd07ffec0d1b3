"""What people call their columns."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """A column name without its letter case, spaces and underscores."""
    return re.sub(r"[\s_\-\ufeff]+", "", unicodedata.normalize("NFKC", name).casefold())


def _keys(names: str) -> frozenset[str]:
    return frozenset(map(name_key, names.split()))


# Each role has tiers: a name of an earlier tier wins over the later ones.
TEXT = (
    _keys("text texts sentence text_a texte texto testo tekst текст 文本"),
    _keys(
        "review review_text review_body content body comment comment_text message tweet tweet_text document "
        "description utterance question query input headline phrase kommentar commentaire comentario 内容 评论"
    ),
)
LABEL = (
    _keys("label labels gold_label target class y etiqueta étiquette klasse метка 标签"),
    _keys("category categories sentiment polarity intent topic emotion tags kategorie catégorie categoría 类别"),
)
TITLE = ("title", "subject", "headline", "summary", "titel", "betreff", "titre", "objet", "asunto", "标题")  # endings
ID = _keys("id idx index uid guid uuid")
PAIRS = tuple(
    (name_key(a), name_key(b))
    for a, b in [
        ("text_a", "text_b"),
        ("text", "text_b"),
        ("text", "text_pair"),
        ("text1", "text2"),
        ("sentence1", "sentence2"),
        ("sentence_a", "sentence_b"),
        ("question1", "question2"),
        ("premise", "hypothesis"),
        ("question", "sentence"),
        ("#1 String", "#2 String"),
    ]
)
_USUAL = ID.union(*TEXT, *LABEL, *PAIRS, _keys("score rating stars title weight messages")) - {"y"}  # "y" is also "yes"


@dataclass(frozen=True)
class Hints:
    """What is known about a file before it is read."""

    labelled: bool
    names: frozenset[str] = frozenset()  # keys of the column names that were given or remembered
    texts: frozenset[str] = frozenset()  # those of `names` that hold a text
    labels: frozenset[str] = frozenset()  # label keys
    label_first: bool = False  # "label, space, text" lines are expected
    separator: str | None = None  # the one given for the training file
    encoding: str | None = None  # the training file's, which a file that is not Unicode probably shares

    def is_name(self, cell: object) -> bool:
        return isinstance(cell, str) and len(cell) < 300 and (name_key(cell) in self.names or name_key(cell) in _USUAL)

    def count_names(self, cells: Iterable[object]) -> int:
        return sum(map(self.is_name, cells))
