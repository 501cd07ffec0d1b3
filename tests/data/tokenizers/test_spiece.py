import io
import json
import unicodedata

import pytest
import sentencepiece
from hypothesis import given, settings
from hypothesis import strategies as st

from xltune.data.tokenizers.spiece import SentencePiece
from xltune.processors import UserError

FRAGMENTS = [*"aB ,,,0125`'\t\x00\x1f\xa0éΣΟİ²½´＇，٣山▁\u0301\u0903", "2000,", "10,", "``", "<eop>", "<cls>", "the "]
TEXTS = st.lists(st.lists(st.sampled_from(FRAGMENTS), max_size=20).map("".join) | st.text(), max_size=4)


def plain_ids(native, text, lower_case):
    text = unicodedata.normalize("NFKD", " ".join(text.split()).replace("``", '"').replace("''", '"'))
    text = "".join(char for char in text if unicodedata.combining(char) == 0)
    pieces = []
    for piece in native.encode_as_pieces(text.lower() if lower_case else text):
        if len(piece) < 2 or piece[-1] != "," or not piece[-2].isdigit():
            pieces.append(piece)
            continue
        number = native.encode_as_pieces(piece[:-1].replace("▁", ""))
        if piece[0] != "▁" and number[0][0] == "▁":
            number = number[1:] if number[0] == "▁" else [number[0][1:], *number[1:]]
        pieces += [*number, ","]
    return [native.piece_to_id(piece) for piece in pieces]


def assert_matches_plain_form(model):
    native = sentencepiece.SentencePieceProcessor(model_proto=model)
    tokenizers = [SentencePiece(model, lower_case=lower_case) for lower_case in (False, True)]

    @settings(max_examples=150)
    @given(TEXTS)
    def check(texts):
        for tokenizer in tokenizers:
            assert tokenizer.encode(texts) == [plain_ids(native, text, tokenizer.lower_case) for text in texts]

    check()


def train_model(**options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["the baker sold bread"]),
        model_writer=model,
        model_type="char",
        minloglevel=2,
        **options,
    )
    return model.getvalue()


@pytest.fixture(scope="module")
def model(golden):
    return (golden / "xlnet/pretrained/spiece.model").read_bytes()


@pytest.mark.parametrize("casing", ["cased", "uncased"])
def test_ids_are_the_originals(golden, model, casing):
    cases = json.loads((golden / "xlnet/tokenization.json").read_bytes())
    rows = SentencePiece(model, lower_case=casing == "uncased").encode([case["text"] for case in cases])
    assert rows == [case[casing]["ids"] for case in cases]


def test_any_text_matches_the_plain_form(model):
    assert_matches_plain_form(model)


def test_any_text_matches_the_plain_form_when_digits_and_commas_are_unknown():
    assert_matches_plain_form(train_model())


def test_any_text_matches_the_plain_form_on_the_released_vocabulary(public_data):
    assert_matches_plain_form((public_data / "released/xlnet_cased_L-12_H-768_A-12/spiece.model").read_bytes())


def test_lone_surrogate_counts_as_an_undecodable_character(model):
    tokenizer = SentencePiece(model, lower_case=False)
    assert tokenizer.encode(["the \ud83dmap"]) == tokenizer.encode(["the \ufffdmap"])


@pytest.mark.parametrize(("symbols", "expected"), [(["<mask>", "<sep>", "<cls>"], (5, 4, 3)), (["<x>"], (3, 4, None))])
def test_special_ids_are_looked_up_or_fixed(symbols, expected):
    tokenizer = SentencePiece(train_model(control_symbols=symbols), lower_case=False)
    assert (*reversed(tokenizer.single.special_ids), tokenizer.id_of("mask")) == expected


def test_fingerprint_follows_vocabulary_and_casing(model):
    variants = [(model, True), (model, True), (model, False), (train_model(), True)]
    assert len({SentencePiece(content, lower_case=lower).fingerprint for content, lower in variants}) == 3


def test_bad_vocabulary_is_refused(model):
    for content in (b"", b"[UNK]\n[CLS]\n", model[:1000]):
        with pytest.raises(UserError, match="not a SentencePiece model"):
            SentencePiece(content, lower_case=False)


def test_decoding_gives_the_text_back(model):
    tokenizer, text = SentencePiece(model, lower_case=False), "The baker sold a kettle."
    assert tokenizer.decode(tokenizer.single.fill(*tokenizer.encode([text, ""]))[0]) == text
