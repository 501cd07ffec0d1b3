"""The tokens at the ends of a long text, without tokenising all that lies between them.

A piece of a text has the text's own tokens, except near the edge where it was cut off. So a piece is taken that has
enough tokens besides those of its edge.
"""

import re
from collections.abc import Callable, Sequence

Encode = Callable[[Sequence[str]], list[list[int]]]

_CHARACTERS_A_TOKEN = 6  # a first guess, which is ample for English
_EDGE = 512  # characters
_BETWEEN_WORDS = re.compile(r"\w \w")  # what a tokenizer does on one side of this does not depend on the other
_LONGEST_TOKEN = 32  # characters
_LONGEST_WORD = 256  # tokens. Beyond 200 characters, WordPiece gives one unknown token in place of all a word's pieces
_AGREEING = 16  # tokens


def encoding_ends(encode: Encode, count: int, *, first: bool, last: bool) -> Encode:
    """Like `encode`, but a long text may get only its `count` first tokens, its `count` last ones, or both."""
    size = count * _CHARACTERS_A_TOKEN + _EDGE
    ends = [is_last for is_last, is_wanted in ((False, first), (True, last)) if is_wanted]
    longest = 2 * size * len(ends)  # up to here, pieces would save little

    def of_long(text: str) -> list[int]:
        ids: list[int] = []
        for is_last in ends:
            if (found := _end_of(text, encode, count, size, is_last=is_last)) is None:
                return encode([text])[0]
            ids += found
        return ids

    def encode_ends(texts: Sequence[str]) -> list[list[int]]:
        rows = encode([text if len(text) <= longest else "" for text in texts])
        return [row if len(text) <= longest else of_long(text) for row, text in zip(rows, texts, strict=True)]

    return encode_ends


def _end_of(text: str, encode: Encode, count: int, size: int, *, is_last: bool) -> list[int] | None:
    """The `count` first or last tokens. None if no piece shows what they are, so that the whole text must."""
    while 2 * size <= len(text):
        piece = text[-size:] if is_last else text[:size]
        edge = piece[:_EDGE] if is_last else piece[-_EDGE:]
        ids, of_edge = encode([piece, edge])
        has_space = _BETWEEN_WORDS.search(edge)
        doubtful = len(of_edge) if has_space else max(len(of_edge), _LONGEST_WORD)
        if len(ids) - doubtful >= count and (has_space or _hides_the_cut(edge, encode, is_last=is_last)):
            return ids[-count:] if is_last else ids[:count]
        size *= 4
    return None


def _hides_the_cut(edge: str, encode: Encode, *, is_last: bool) -> bool:
    """Whether the inner tokens of an edge without spaces are the same wherever exactly it is cut.

    One of these cuts lies between two of the whole text's tokens, and so changes none. In Chinese they all agree. In
    "aaaa..." they may not, since where each token starts depends on where the word does.
    """
    cuts = [edge[skipped:] if is_last else edge[: _EDGE - skipped] for skipped in range(_LONGEST_TOKEN)]
    return len({tuple(ids[-_AGREEING:] if is_last else ids[:_AGREEING]) for ids in encode(cuts)}) == 1
