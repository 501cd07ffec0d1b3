import subprocess
import time

import numpy as np
import pytest

import xltune
from tests.support import command, read_records
from tests.support.reviews import reviews, run, saved, token_record, write_examples
from xltune.stages import label

pytestmark = pytest.mark.slow


def shards(out):
    return {path.name: read_records(path) for path in sorted((out / "result" / "labeled").iterdir())}


def test_texts_get_the_models_answers_in_order(out, tmp_path, monkeypatch):
    monkeypatch.setattr(label, "TEXTS_PER_SHARD", 8)
    monkeypatch.setattr(label, "_CHUNK", 5)
    new = reviews(20, seed=1)
    path = saved(new[["text"]], tmp_path / "new.2023.csv")
    run(output_dir=out, unlabeled_file=path, do_label=True, label_embeddings=True)

    found = shards(out)
    assert list(found) == [f"new.2023-0000{number}.tfrecord" for number in range(3)]
    rows, model = [row for shard in found.values() for row in shard], xltune.load(out)
    assert [(row["text"][0].decode(), row["predicted_label"][0].decode()) for row in rows] == [*map(tuple, new.values)]
    assert [row["example_index"] for row in rows] == [[number] for number in range(20)]
    np.testing.assert_allclose([row["logit"] for row in rows], model.logits(new.text), atol=1e-5)
    np.testing.assert_allclose([row["embedding"] for row in rows], model.embed(new.text), atol=1e-5)

    run(output_dir=out, unlabeled_file=saved(new[["text"]][:3], tmp_path / "new.2024.csv"), do_label=True)
    run(output_dir=out, unlabeled_file=saved(new[["text"]][:9], path), do_label=True)
    assert [len(shard) for shard in shards(out).values()] == [8, 1, 3]  # the shorter file's tail is gone


def test_shards_keep_their_features_and_are_redone_only_for_another_teacher_or_input(out, tmp_path, capsys):
    extra = {"blob": [b"\x00\xff\x00"], "big": [2**62, -1], "score": [0.25], "label_ids": [7]}
    inputs = {
        "a": [token_record("lovely soup", 12, **extra)],
        "b": [token_record("flat"), token_record("dreadful old bread", rare=[1])],
    }
    for name, rows in inputs.items():
        write_examples(tmp_path / "in" / name, rows)

    def labelled(**flags):
        run(output_dir=out, label_records=tmp_path / "in" / "*", do_label=True, **flags)
        return [line[-1] for line in capsys.readouterr().err.splitlines() if line.startswith("Labelled 1 rec")]

    assert labelled() == ["a"]
    found = shards(out)
    added = [[row.pop(key) for key in ("predicted_label", "predicted_label_ids", "logit")] for row in found["b"]]
    assert [row[:2] for row in added] == [[[b"so-so"], [0]], [[b"bad"], [2]]]
    assert found["b"] == inputs["b"] and inputs["a"][0].items() <= found["a"][0].items()
    assert labelled() == []
    write_examples(tmp_path / "in" / "a", [token_record("flat soup")])
    assert labelled() == ["a"]
    assert labelled(predict_ckpt=out / "model.ckpt-60") == ["a"]
    assert shards(out)["b"][0]["logit"] != added[0][2]
    with pytest.raises(xltune.UserError, match="was not labelled by the dumped teacher"):
        run(output_dir=out, do_distill=True)


def test_a_killed_job_goes_on_to_every_record_once_with_an_unbroken_runs_logits(out, tmp_path):
    texts = reviews(2400).text
    for shard in range(16):
        rows = [token_record(texts[row], row=[row]) for row in range(150 * shard, 150 * shard + 150)]
        write_examples(tmp_path / "in" / f"{shard:02d}", rows)
    flags = {"output_dir": out, "label_records": tmp_path / "in" / "*", "do_label": True, "engine": "strategy"}
    with subprocess.Popen(command(**flags), stderr=subprocess.DEVNULL) as job:
        while job.poll() is None and not (out / "result" / "labeled" / "01").exists():
            time.sleep(0.005)
        job.kill()
    assert 2 <= len(shards(out)) < 16
    first = (out / "result" / "labeled" / "00").stat().st_mtime_ns

    run(**flags)
    run(**flags, result_dir=tmp_path / "unbroken" / "result")
    assert (out / "result" / "labeled" / "00").stat().st_mtime_ns == first
    ours, unbroken = ([row for rows in shards(f).values() for row in rows] for f in (out, tmp_path / "unbroken"))
    assert [row["row"][0] for row in ours] == list(range(2400))
    np.testing.assert_allclose([row["logit"] for row in ours], [row["logit"] for row in unbroken], atol=1e-5)


def test_what_cannot_be_labelled_is_refused(out, tmp_path):
    write_examples(out / "result" / "labeled" / "own", [token_record("soup")])
    write_examples(tmp_path / "text", [{"text": [b"soup"]}])
    for flags, message in (
        ({}, "--unlabeled_file"),
        ({"label_records": tmp_path / "none*"}, "no file matches"),
        ({"label_records": tmp_path / "text"}, "has no feature 'input_ids'. Its records hold: text"),
        ({"label_records": out / "result" / "labeled" / "*"}, "would replace them"),
        ({"label_records": tmp_path / "text", "unlabeled_file": reviews(3)}, "only one"),
    ):
        with pytest.raises(xltune.UserError, match=message):
            run(output_dir=out, do_label=True, **flags)
