"""One module and one registry entry make a family or a student, which every stage can then use."""

import json

import numpy as np

import xltune
from tests.modeling.toys import BAG
from tests.support import read_records, read_variables
from tests.support.reviews import TOKENS, VOCABULARY, reviews, run, saved
from xltune.modeling.families import FAMILIES
from xltune.modeling.students import STUDENTS


def train_bag(folder, monkeypatch, **flags):
    monkeypatch.setitem(FAMILIES, "bag", BAG)
    (folder / "config.json").write_text(json.dumps({"model_type": "bag", "vocab_size": len(TOKENS), "size": 8}))
    model = {"bert_config_file": folder / "config.json", "vocab_file": VOCABULARY, "max_seq_length": 16}
    job = {"train_file": saved(reviews(200), folder / "reviews.csv"), "train_steps": 60, "learning_rate": 0.1}
    return run(**model, **job, output_dir=folder / "out", do_train=True, do_eval=True, do_dump=True, **flags)


def test_a_new_family_trains_dumps_and_reloads(tmp_path, monkeypatch):
    assert train_bag(tmp_path, monkeypatch)["eval_accuracy"] == 1
    dumped = read_records(tmp_path / "out/result/valid_res.tfrecord")[0]
    ids, saved_weights = (
        dumped["input_ids"][: sum(dumped["input_mask"])],
        read_variables(tmp_path / "out/model.ckpt-60"),
    )
    expected = saved_weights["output_weights"] @ saved_weights["bag/table"][ids].mean(0) + saved_weights["output_bias"]
    reloaded = xltune.load(tmp_path / "out").logits([" ".join(TOKENS[index] for index in ids[1:-1])])
    np.testing.assert_allclose([dumped["logit"], reloaded[0]], [expected, expected], atol=1e-5)


def test_a_new_student_learns_from_the_dump_and_reloads(tmp_path, monkeypatch):
    monkeypatch.setitem(STUDENTS, "one_layer", "tests.modeling.toys:OneLayer")
    train_bag(tmp_path, monkeypatch, do_distill=True, student="one_layer", distill_steps=60, distill_learning_rate=0.02)
    assert "student/kernel" in read_variables(tmp_path / "out/student/model.ckpt-60")
    unseen = reviews(30, seed=1)
    assert xltune.load(tmp_path / "out/student").predict(unseen.text) == unseen.label.tolist()
