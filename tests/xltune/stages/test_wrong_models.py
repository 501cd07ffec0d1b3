"""A model that does not belong with its vocabulary, casing or length is refused, before any training."""

import shutil

import pytest

import xltune
from tests.support import GOLDEN
from tests.support.reviews import TOKENS, reviews, run

BERT, XLNET = GOLDEN / "bert" / "pretrained", GOLDEN / "xlnet" / "pretrained"


def refusal(folder, **flags):
    with pytest.raises(xltune.UserError) as error:
        run(**{"train_file": reviews(30), "output_dir": folder / "new", "do_train": True, "train_steps": 1} | flags)
    assert not list(folder.glob("new/model.ckpt*"))
    return str(error.value)


def test_a_vocabulary_of_another_size(tmp_path):
    (tmp_path / "other.txt").write_text("\n".join([*TOKENS, "extra"]), encoding="utf-8")
    message = refusal(tmp_path, init_checkpoint=BERT, vocab_file=tmp_path / "other.txt")
    assert "other.txt" in message and "445" in message and "446" in message


def test_another_vocabulary_of_the_same_size_than_the_runs(out, tmp_path):
    (tmp_path / "other.txt").write_text("\n".join(TOKENS[:-2] + TOKENS[:-3:-1]), encoding="utf-8")
    assert "is not the vocabulary" in refusal(tmp_path, init_checkpoint=out, vocab_file=tmp_path / "other.txt")
    shutil.copy(tmp_path / "other.txt", out / "model/vocab.txt")
    assert "is not the vocabulary" in refusal(tmp_path, init_checkpoint=out)


def test_the_wrong_casing(finished_run, tmp_path):
    released = shutil.copytree(BERT, tmp_path / "uncased")
    lower = [token if token.islower() or token.startswith("[") else f"x{n}" for n, token in enumerate(TOKENS)]
    (released / "vocab.txt").write_text("\n".join(lower), encoding="utf-8")
    for checkpoint in (finished_run, released):
        assert "--do_lower_case" in refusal(tmp_path, init_checkpoint=checkpoint, do_lower_case=False)


@pytest.mark.parametrize(
    "flags",
    [
        {"init_checkpoint": XLNET, "bert_config_file": BERT / "bert_config.json", "vocab_file": BERT / "vocab.txt"},
        {"init_checkpoint": BERT, "spiece_model_file": XLNET / "spiece.model"},
    ],
)
def test_a_checkpoint_of_the_other_family(tmp_path, flags):
    message = refusal(tmp_path, **flags)
    assert "BERT" in message and "XLNet" in message


@pytest.mark.parametrize("name", ["bert_model.ckpt.data-00000-of-00001", "bert_model.ckpt.index", "bert_config.json"])
def test_a_download_that_was_cut_off(tmp_path, name):
    path = shutil.copytree(BERT, tmp_path / "model") / name
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert str(path).split(".")[0] in refusal(tmp_path, init_checkpoint=path.parent)


def test_a_length_above_the_models_positions(tmp_path):
    assert "--max_seq_length=65 is above the model's 64" in refusal(tmp_path, init_checkpoint=BERT, max_seq_length=65)


def test_a_checkpoint_to_predict_with_that_read_text_otherwise(finished_run, tmp_path):
    flags = {"do_train": False, "do_eval": True, "predict_ckpt": finished_run / "model.ckpt-120"}
    assert "another vocabulary, casing or prompt" in refusal(tmp_path, init_checkpoint=XLNET, **flags)


@pytest.mark.parametrize("stage", ["do_eval", "do_predict", "do_dump", "do_label", "do_distill"])
@pytest.mark.parametrize("train_file", [reviews(30), None], ids=["labels", "no labels"])
def test_an_untrained_head_gives_no_results(tmp_path, stage, train_file):
    flags = {"do_train": False, stage: True, "train_file": train_file}
    assert "has no trained head" in refusal(tmp_path, init_checkpoint=BERT, **flags)
    assert not (tmp_path / "new" / "result").exists()


def test_a_starting_point_that_a_trained_folder_overrules_is_mentioned(out, capsys):
    run(output_dir=out, init_checkpoint=BERT, do_eval=True)
    assert f"--init_checkpoint={BERT} is not used" in capsys.readouterr().err


def test_an_originals_head_on_a_summary_that_took_in_padding_gets_a_warning(original, tmp_path, capsys):
    model, _ = original("xlnet", "imdb")
    run(**model, summary_type="mean", predict_file=reviews(3), do_predict=True, output_dir=tmp_path)
    assert "Warning: --summary_type=mean covers real tokens only" in capsys.readouterr().err
