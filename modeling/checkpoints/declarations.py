"""What a Hugging Face model says of the text that it takes: a prompt to put before it, and its languages."""

import re
from dataclasses import dataclass

from xltune.data.tokenizers.tokenizer import PROMPT_PIECE
from xltune.modeling.checkpoints.sentence_transformers import FindFile, read_default_prompt
from xltune.modeling.checkpoints.vocabulary import TOKENIZER_CONFIG
from xltune.processors import files

_CARD = "README.md"
# The E5 models state their prompt only in the prose of their cards, which also give it for classification.
_E5_PROMPT = "query: "
_E5_CARD = f'should start with "{_E5_PROMPT}"'
_E5_NAME = re.compile(r"intfloat/(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?")
_METADATA = re.compile(r"\s*---\s(.*?)^---", re.DOTALL | re.MULTILINE)
# Parsing all of a card's YAML is slow (E5's has 2,600 lines), and would read Norwegian, `no`, as false.
_LANGUAGE_ENTRY = re.compile(r"^language:(.*(?:\n[ \t-].*)*)", re.MULTILINE)


@dataclass(frozen=True)
class Declarations:
    prompt: str = ""
    languages: tuple[str, ...] = ()  # codes such as "en", or "multilingual"; empty if it names none


def read_declarations(find: FindFile, hub_name: str = "", *, has_head: bool = False) -> Declarations:
    """A classifier reads text as its own files say, since its card may be a copy of its base model's."""
    card = files.read_bytes(path).decode("utf-8-sig", "replace") if (path := find(_CARD)) else ""
    exported = files.read_stamp(path).get(PROMPT_PIECE) if (path := find(TOKENIZER_CONFIG)) else None
    is_e5 = not has_head and (_E5_CARD in card or _E5_NAME.fullmatch(hub_name))
    return Declarations(exported or read_default_prompt(find) or (_E5_PROMPT if is_e5 else ""), _languages(card))


def _languages(card: str) -> tuple[str, ...]:
    if not (metadata := _METADATA.match(card)) or not (entry := _LANGUAGE_ENTRY.search(metadata[1])):
        return ()
    return tuple(re.findall(r"\w[\w-]*", re.sub("#.*", "", entry[1]).lower()))
