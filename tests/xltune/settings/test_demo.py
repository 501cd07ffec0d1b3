import importlib.metadata

import pytest

import xltune
from tests.support import GOLDEN, read_json
from xltune.settings import demo


@pytest.mark.slow
def test_the_demo_trains_dumps_distils_and_reports(tmp_path, monkeypatch):
    few = demo.reviews()[:200]
    monkeypatch.setattr(demo, "reviews", lambda: few)
    monkeypatch.setattr(demo, "_HELD_OUT", 40)
    monkeypatch.chdir(tmp_path)
    small = {"max_seq_length": 32, "max_text_length": 64, "train_steps": 2, "distill_steps": 2, "engine": "strategy"}

    results = xltune.run(demo=True, init_checkpoint=GOLDEN / "bert/pretrained", **small)

    texts, labels = [review.text_a for review in few[:40]], [review.label for review in few[:40]]
    right = [ours == label for ours, label in zip(xltune.load("demo_output").predict(texts), labels, strict=True)]
    assert results["eval_accuracy"] == pytest.approx(sum(right) / 40, abs=0.06)  # each row by the others' calibration
    assert (xltune.read_results("demo_output").split == "train").sum() == 160
    assert xltune.load("demo_output/student").labels == xltune.load("demo_output").labels
    assert read_json("demo_output/eval_results.json")["global_step"] == 2
    assert (tmp_path / "demo_output/report.html").is_file()


def test_without_its_data_the_demo_names_the_extra(tmp_path, monkeypatch):
    def distribution(name):
        raise importlib.metadata.PackageNotFoundError(name)

    demo.reviews.cache_clear()
    monkeypatch.setattr(importlib.metadata, "distribution", distribution)
    with pytest.raises(xltune.UserError, match=r'pip install "\.\[demo\]"'):
        xltune.run(demo=True, init_checkpoint=GOLDEN / "bert/pretrained", max_seq_length=32, output_dir=tmp_path)
