"""What a later call takes over from a run, and what it may change."""

import pandas as pd
import pytest

import xltune
from tests.support import about, read_json, read_records
from tests.support.reviews import new_bert, reviews, run, saved, train

pytestmark = pytest.mark.slow
STUDENT = {"do_distill": True, "student": "cnn", "student_hidden_size": 8, "distill_steps": 1}
NEW = reviews(21, 1).assign(text=lambda rows: rows.text + " today")
LEAK = "so those are left out of its scores"


def dev_size(folder):
    return len(read_records(folder / "eval.tf_record"))


def test_naming_the_training_file_again_keeps_the_runs_dev_file(tmp_path, capsys):
    data = {"train_file": saved(reviews(60), tmp_path / "a.csv"), "dev_file": saved(NEW, tmp_path / "b.csv")}
    train(tmp_path, **data, train_steps=1)
    run(output_dir=tmp_path / "out", train_file=saved(reviews(60), tmp_path / "moved.csv"), do_eval=True)
    assert dev_size(tmp_path / "out") == 21 and LEAK not in capsys.readouterr().err
    with pytest.raises(xltune.UserError, match="trained on 30 of the 30 rows"):
        run(output_dir=tmp_path / "out", valid_fraction=0.5, do_eval=True)


def test_held_out_rows_that_were_trained_on_are_left_out_by_every_stage(tmp_path, capsys):
    path, out = saved(reviews(60), tmp_path / "a.csv"), tmp_path / "out"
    train(tmp_path, train_file=path, train_steps=1)
    saved(reviews(60)[::-1], path)
    run(output_dir=out, train_file=path, seed=7, do_eval=True)
    assert LEAK not in capsys.readouterr().err

    saved(pd.concat([reviews(60), reviews(40, seed=1)]), path)
    half = {"train_file": path, "valid_fraction": 0.5}
    for flags in ({"do_eval": True}, {"do_dump": True}, STUDENT):
        run(output_dir=out, **flags, **half)
        assert LEAK in capsys.readouterr().err
    run(init_checkpoint=out, output_dir=tmp_path / "other", **half, do_eval=True)
    assert LEAK in capsys.readouterr().err


def test_a_run_is_extended_in_steps_or_epochs_and_with_another_dev_file(tmp_path):
    model, out = new_bert(tmp_path), tmp_path / "out"
    data = saved(reviews(60), tmp_path / "a.csv")
    run(**model, train_file=data, output_dir=out, num_train_epochs=1, do_train=True)
    run(output_dir=out, dev_file=saved(reviews(21, 1), tmp_path / "b.csv"), train_steps=2, do_train=True, do_eval=True)
    assert dev_size(out) == 21
    run(**model, output_dir=out, train_steps=3, do_train=True)
    assert run(output_dir=out, train_steps=4, do_train=True, do_eval=True, do_dump=True)["global_step"] == 4
    assert read_json(out / "result" / "manifest.json")["counts"] == {"train": 54, "valid": 6}


def test_a_file_that_is_gone_stops_only_the_stages_that_need_it(tmp_path):
    paths = {
        name: saved(reviews(30, seed), tmp_path / f"{name}.csv")
        for seed, name in enumerate(("train_file", "dev_file", "unlabeled_file"))
    }
    before = train(tmp_path, **paths, train_steps=1, do_eval=True)
    for name, stage in (("unlabeled_file", "do_label"), ("train_file", "do_dump")):
        paths[name].unlink()
        assert run(output_dir=tmp_path / "out", do_eval=True) == about(before)
        with pytest.raises(xltune.UserError, match=f"--{name}=.* is gone"):
            run(output_dir=tmp_path / "out", **{stage: True})


def test_table_flags_reach_the_runs_own_files(tmp_path):
    path, out = saved(reviews(30).assign(note=reviews(30, 1).text), tmp_path / "a.csv"), tmp_path / "out"
    before = train(tmp_path, train_file=path, train_steps=1, do_eval=True)
    assert run(output_dir=out, text_column="note", do_eval=True)["eval_loss"] != before["eval_loss"]
    path.write_text(path.read_text() + "no label here\n")
    run(output_dir=out, skip_bad_rows=True, do_dump=True)
    assert sum(read_json(out / "result" / "manifest.json")["counts"].values()) == 30


def test_a_model_keeps_its_columns_in_another_folder_and_under_inspection(tmp_path):
    table, out = reviews(30).assign(title=reviews(30, 1).text)[["title", "text", "label"]], tmp_path / "out"
    data = {"predict_file": table, "do_predict": True}
    train(tmp_path, 0.3, train_file=table, text_column="text", text_b_column="title", train_steps=1, **data)
    expected = pd.read_csv(out / "predictions.csv")
    run(output_dir=out, do_export=True)
    for number, source in enumerate((out, out / "export")):
        run(init_checkpoint=source, output_dir=tmp_path / str(number), **data)
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / str(number) / "predictions.csv"), expected)

    found = run(output_dir=out, predict_file=table.assign(text="soup " * 23), do_inspect=True)["inspection"]
    assert found["splits"]["test"]["truncated_share"] == 1  # at the run's length of 24
    probabilities = xltune.load(out).predict_proba(table[["text", "title"]].to_numpy())
    assert probabilities == pytest.approx(expected.iloc[:, 2:].to_numpy(), abs=1e-5)


def test_distillation_dumps_again_for_another_checkpoint_or_dev_file(out, tmp_path, capsys):
    run(output_dir=out, predict_ckpt=out / "model.ckpt-60", dev_file=reviews(21, 1), **STUDENT)
    manifest = read_json(out / "result" / "manifest.json")
    assert (manifest["global_step"], manifest["counts"]["valid"]) == (60, 21)
    run(result_dir=out / "result", output_dir=tmp_path / "small", dev_file=reviews(9), **STUDENT)
    assert "--dev_file: no effect on the student" in capsys.readouterr().err


def test_repeated_data_flags_leave_the_dumped_checkpoint(out):
    run(output_dir=out, predict_ckpt=out / "model.ckpt-60", do_dump=True)
    run(output_dir=out, train_file=read_json(out / "run.json")["flags"]["train_file"], **STUDENT)
    with pytest.raises(xltune.UserError, match="other teacher"):
        run(output_dir=out, predict_ckpt=out / "model.ckpt-120", **STUDENT)
    assert read_json(out / "result" / "manifest.json")["global_step"] == 60


def test_a_student_keeps_its_agreement_and_is_not_left_behind_by_its_teacher(out, capsys):
    scores = run(output_dir=out, **STUDENT)["student"]
    assert run(output_dir=out / "student", do_eval=True) == about(scores, 1e-5)
    assert LEAK not in capsys.readouterr().err
    assert "teacher_agreement" not in run(output_dir=out / "student", dev_file=reviews(9, 1), do_eval=True)
    with pytest.raises(xltune.UserError, match="would train further"):
        run(output_dir=out, train_steps=121, do_train=True, **STUDENT)
    assert not list(out.glob("model.ckpt-121*"))


def test_pretraining_is_extended_on_its_own_text_after_fine_tuning(tmp_path, capsys):
    out, text = tmp_path / "out", saved(reviews(40)[["text"]], tmp_path / "a.csv")
    stages = {"do_pretrain": True, "do_eval": True, "pretrain_steps": 1, "learning_rate": 1e-3}
    assert "masked_lm_loss" in run(**new_bert(tmp_path), output_dir=out, unlabeled_file=text, **stages)["pretrained"]
    assert "no effect on pretraining, which has --pretrain_learning_rate" in capsys.readouterr().err
    run(output_dir=out, train_file=saved(reviews(30, 1), tmp_path / "b.csv"), train_steps=1, do_train=True)
    assert run(output_dir=out, pretrain_steps=2, do_pretrain=True)["pretrained"]["global_step"] == 2
