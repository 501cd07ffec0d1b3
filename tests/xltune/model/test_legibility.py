import dataclasses

import pandas as pd
import pytest
import tokenizers
from tokenizers import decoders, models, pre_tokenizers, processors, trainers

from tests.support import GOLDEN
from tests.support.reviews import new_bert, reviews, run, saved, train
from xltune.data.cache import encode
from xltune.data.features import BERT_LAYOUT, Featurizer
from xltune.data.store import Store
from xltune.data.tokenizers.spiece import SentencePiece
from xltune.data.tokenizers.tokenizer_json import TokenizerJson
from xltune.data.tokenizers.wordpiece import WordPiece
from xltune.model.legibility import Legibility, can_read, legibility, vocabulary_warnings
from xltune.model.opening import open_origin
from xltune.processors import Example
from xltune.settings.groups import ModelFlags

MULTILINGUAL = "--init_checkpoint=sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def wordpiece(*tokens):
    return WordPiece("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *tokens]).encode(), lower_case=True)


def byte_level(*texts):
    """It knows the words of `texts`, and any other text byte by byte."""
    native = tokenizers.Tokenizer(models.BPE())
    native.pre_tokenizer, native.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    native.train_from_iterator(texts, trainers.BpeTrainer(special_tokens=["<s>", "</s>"], initial_alphabet=alphabet))
    native.post_processor = processors.RobertaProcessing(("</s>", 1), ("<s>", 0))
    return TokenizerJson(native.to_str().encode())


def model_with(tokenizer, *languages):
    backbone = open_origin(str(GOLDEN / "bert/pretrained"), ModelFlags()).backbone
    reading = {"vocabulary": tokenizer.vocabulary, "lower_case": tokenizer.lower_case, "languages": languages}
    return dataclasses.replace(backbone, tokenizer_class=type(tokenizer), **reading)


def store_of(tokenizer, *texts):
    return Store([encode([Example("", text) for text in texts], Featurizer(tokenizer, BERT_LAYOUT, 32))[0]])


@pytest.mark.parametrize(
    ("tokenizer", "text", "unknown", "fragments"),
    [
        (wordpiece("a", "film"), "a film 😍 好", 2 / 4, 0),
        (wordpiece("a", "д", "##а", "好"), "a да 好", 0, 2 / 4),
        (wordpiece("да", "好"), "да 好", 0, 0),
        (wordpiece("\u1112", "##\u1161", "##\u11ab"), "한", 0, 1),
        (wordpiece(), "", 0, 0),
        (byte_level("fine"), "fine好", 0, 3 / 4),
        (byte_level("好", "fine"), "好", 0, 0),
    ],
)
def test_shares_of_unknown_tokens_and_fragments(tokenizer, text, unknown, fragments):
    assert legibility(tokenizer, store_of(tokenizer, text)) == Legibility(unknown, pytest.approx(fragments))


def test_every_kind_of_vocabulary_is_warned_of_for_chinese_but_not_for_english():
    english = list(reviews(20)["text"])
    spiece = SentencePiece((GOLDEN / "xlnet/pretrained/spiece.model").read_bytes(), lower_case=False)
    for tokenizer, finding in [(spiece, "are <unk>"), (byte_level(*english), "100% of its tokens are single letters")]:
        assert (
            vocabulary_warnings(model_with(tokenizer), store_of(tokenizer, *english, "a lovely café 😍"), "dev") == []
        )
        (warning,) = vocabulary_warnings(model_with(tokenizer), store_of(tokenizer, "房间很干净"), "dev")
        assert finding in warning and MULTILINGUAL in warning


def test_an_english_model_is_warned_of_for_other_languages_in_its_alphabet():
    letters = "abcdefghijklmnopqrstuvwxyz"
    words = ["the", "is", "of", "my", "parcel", "late", "red", "lamp"]
    tokenizer = wordpiece(*words, *letters, *(f"##{letter}" for letter in letters))
    english = ["My parcel is late", "red lamp", "The pharmacokinetics of ibuprofen"]
    german, french = ["Mein Paket ist noch nicht angekommen"], ["Mon colis est arrivé très tard"]
    model = model_with(tokenizer, "en")
    assert can_read(model, english) and can_read(model, 3 * english + german) and can_read(model, [])
    assert not can_read(model, german) and not can_read(model, french) and not can_read(model, ["好"])
    assert can_read(model_with(tokenizer, "en", "de"), german) and can_read(model_with(tokenizer), german)
    (warning,) = vocabulary_warnings(model, store_of(tokenizer, "das rote Licht", "red lamp"), "train")
    assert "only English, and 60% of the train text" in warning and MULTILINGUAL in warning


def test_the_sample_spans_a_sorted_file():
    tokenizer = wordpiece("film")
    assert legibility(tokenizer, store_of(tokenizer, *["film"] * 1500, *["😍"] * 1500)).unknown == 0.5


def test_inspection_training_and_the_report_all_warn(tmp_path, capsys):
    table = saved(pd.DataFrame({"text": ["😍", "😡😡"] * 10, "label": ["pleased", "angry"] * 10}), tmp_path / "a.csv")
    dev = pd.DataFrame({"text": ["😀", "😠😠"] * 10, "label": ["pleased", "angry"] * 10})
    results = train(tmp_path, train_file=table, dev_file=dev, train_steps=1, do_inspect=True, do_eval=True)
    warning = "cannot read the {} text: 100% of its tokens are [UNK]. Use a multilingual model, such as " + MULTILINGUAL
    assert warning.format("train") in " ".join(results["inspection"]["warnings"])
    assert warning.format("train") in capsys.readouterr().err
    assert warning.format("scored") in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    readable = saved(reviews(30), tmp_path / "b.csv")
    assert run(**new_bert(tmp_path), train_file=readable, do_inspect=True)["inspection"]["warnings"] == []
