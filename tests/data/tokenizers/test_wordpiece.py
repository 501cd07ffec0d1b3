import json
import random
import string
import unicodedata

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from xltune.data.tokenizers import wordpiece
from xltune.data.tokenizers.wordpiece import WordPiece
from xltune.processors import UserError

LETTERS = "abAB1σςΣοΟéeiıİ山豈\u8c48\u1112\u1161\u11ab\ue000\u0301\u0903"
AWKWARD = " \t\n\x00\x0b\x1f\x85\xa0\u2028\u200b\ufffd\ud800#.'`\u1fef\u2260=\u037e;—한"
TOKENS = [
    *["[SEP]", "", "##", "ab", "[UNK]", "\ufffd", "##\ufffd", "ab", "##ba", "aaa", "[CLS]", *"#.'`=;—"],
    *LETTERS,
    *(f"##{letter}" for letter in LETTERS),
]
CJK = [(0x4E00, 0x9FFF), (0x3400, 0x4DBF), (0x20000, 0x2A6DF), (0x2A700, 0x2CEAF), (0xF900, 0xFAFF), (0x2F800, 0x2FA1F)]


def plain_words(text, lower_case):
    cleaned = ""
    for char in text:
        if char in "\t\r\n":
            cleaned += " "
        elif any(low <= ord(char) <= high for low, high in CJK):
            cleaned += f" {char} "
        elif char != "\ufffd" and unicodedata.category(char) not in ("Cc", "Cf"):
            cleaned += char
    for word in cleaned.split():
        if lower_case:
            word = "".join(c for c in unicodedata.normalize("NFD", word.lower()) if unicodedata.category(c) != "Mn")
        yield from "".join(
            f" {c} " if c in string.punctuation or unicodedata.category(c)[0] == "P" else c for c in word
        ).split()


def plain_pieces(word, ids):
    pieces, rest = [], word
    while rest:
        prefix = "##" if pieces else ""
        size = next((n for n in range(len(rest), 0, -1) if prefix + rest[:n] in ids), 0)
        if not size or len(word) > 200:
            return [ids["[UNK]"]]
        pieces.append(ids[prefix + rest[:size]])
        rest = rest[size:]
    return pieces


@pytest.mark.parametrize("casing", ["cased", "uncased"])
def test_ids_and_pieces_are_the_originals(golden, casing):
    cases = json.loads((golden / "bert/tokenization.json").read_bytes())
    tokenizer = WordPiece((golden / "bert/pretrained/vocab.txt").read_bytes(), lower_case=casing == "uncased")
    rows = tokenizer.encode([case["text"] for case in cases])
    assert rows == [case[casing]["ids"] for case in cases]
    assert [[tokenizer.tokens[i] for i in row] for row in rows] == [case[casing]["pieces"] for case in cases]


@settings(max_examples=300)
@given(st.lists(st.text(st.sampled_from(LETTERS + AWKWARD)) | st.text(), max_size=4), st.booleans())
@example(["ΟΣ ΟΣ.Ο ΟΣ\u200bΟ", "a\ud800 b", "é" * 200, "é" * 201], True)
@example(["é" * 200, "é" * 201], False)
def test_any_text_matches_the_plain_form(texts, lower_case):
    ids = {token: index for index, token in enumerate(TOKENS)}
    expected = [[i for word in plain_words(text, lower_case) for i in plain_pieces(word, ids)] for text in texts]
    assert WordPiece("\n".join(TOKENS).encode(), lower_case=lower_case).encode(texts) == expected


def test_words_remembered_from_earlier_calls_or_forgotten_change_nothing(monkeypatch):
    monkeypatch.setattr(wordpiece, "_REMEMBERED_CHARS", 12)
    ids, tokenizer = {t: i for i, t in enumerate(TOKENS)}, WordPiece("\n".join(TOKENS).encode(), lower_case=True)
    rng = random.Random(0)
    for _ in range(60):
        text = "".join(rng.choices("aAb, ", k=12))
        (row,) = tokenizer.encode([text])
        assert row == [i for word in plain_words(text, True) for i in plain_pieces(word, ids)]
        row.clear()  # a caller's list is its own


def test_special_ids_are_looked_up_by_line():
    tokenizer = WordPiece("\ufeff[SEP]\r\n\u2028\r\n[UNK]\r\n[CLS]\r\n".encode(), lower_case=True)
    assert (tokenizer.single.special_ids, tokenizer.id_of("mask"), len(tokenizer.tokens)) == ([3, 0], None, 4)


def test_fingerprint_follows_vocabulary_and_casing():
    vocab = b"[UNK]\n[CLS]\n[SEP]\n"
    variants = [(vocab, True), (vocab, True), (vocab, False), (vocab + b"a\n", True)]
    assert len({WordPiece(content, lower_case=lower).fingerprint for content, lower in variants}) == 3


@pytest.mark.parametrize(("vocab", "message"), [(b"", "no line"), (b"[UNK]\n[CLS]\n", "SEP"), (b"\xff\xfe", "UTF-8")])
def test_bad_vocabulary_is_refused(vocab, message):
    with pytest.raises(UserError, match=message):
        WordPiece(vocab, lower_case=True)


def test_decoding_joins_pieces_and_keeps_only_the_separator_of_a_pair():
    tokenizer = WordPiece(b"[UNK]\n[CLS]\n[SEP]\ntea\n##pot\nlid", lower_case=True)
    assert tokenizer.decode([1, 3, 4, 0, 2, 5, 2]) == "teapot [UNK] [SEP] lid"
    assert tokenizer.decode([1, 9, 2]) == ""  # a spare row of the table has no token


@pytest.mark.parametrize("lower_case", [False, True])
def test_the_exported_rules_split_words_as_the_plain_form_around_every_sign_and_mark(lower_case):
    native, _ = WordPiece("\n".join(TOKENS).encode(), lower_case=lower_case).portable_rules()
    # The last text has characters whose category depends on the version of Unicode.
    signs = [char for char in map(chr, range(0x3100)) if unicodedata.category(char) not in ("Lo", "Cn")]
    for text in [*(f"a{sign}b aΣ{sign}b {sign}Σ a{sign}Σ" for sign in signs), "a\U0001171eb a\U000e0001b a\u1b4eb"]:
        words = native.pre_tokenizer.pre_tokenize_str(native.normalizer.normalize_str(text))
        assert [word for word, _ in words] == list(plain_words(text, lower_case)), ascii(text)
