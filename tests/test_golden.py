"""The originals' own command lines give the originals' numbers."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import xltune
from tests.support import GOLDEN, golden_flags, read_json, read_records, read_table, read_variables
from xltune.settings.parsing import GROUPS, build_settings, parse_flags

TOLERANCE = 5e-5
RUNS = [(path.parts[-3], path.name) for path in sorted(GOLDEN.glob("*/runs/*"))]
TRAJECTORIES = [(path.parts[-4], path.parts[-2]) for path in sorted(GOLDEN.glob("*/trajectory/*/flags.json"))]

# The originals' flags whose value, when they are left out, is found during the run.
FROM_THE_MACHINE = {"use_tpu", "num_core_per_host", "num_tpu_cores", "save_steps"}
FROM_THE_MODEL_OR_TASK = {
    *("max_seq_length", "do_lower_case", "is_regression", "dropout", "dropatt", "clamp_len"),
    *("summary_type", "use_summ_proj", "init", "init_std", "init_range"),
}


def original_defaults(family):
    return parse_flags({flag["name"]: flag["default"] for flag in read_json(GOLDEN / f"flags_{family}.json")})


def input_order(expected, split):
    """IMDB follows the file system's listing in the original, and is sorted here."""
    examples = expected["examples"][split]
    return sorted(examples, key=lambda example: example["key"]) if expected["task"] == "imdb" else examples


@pytest.mark.parametrize(("family", "task"), RUNS)
def test_a_run_of_the_original_gives_its_records_scores_and_predictions(family, task, engine, tmp_path):
    case = GOLDEN / family / "runs" / task
    expected, flags = read_json(case / "expected.json"), golden_flags(family, f"runs/{task}", tmp_path)
    theirs = (GOLDEN / family / expected["checkpoint"]).parent
    shutil.copytree(theirs, tmp_path / theirs.name, ignore=shutil.ignore_patterns("*.tf_record", "*.tsv", "*.txt"))

    results = xltune.run(**flags, engine=engine)  # training is finished, so it goes on to the scores
    if family == "xlnet":
        xltune.run(**golden_flags(family, f"runs/{task}", tmp_path, "flags_predict.json"), engine=engine)

    for name, value in read_json(case / "eval_metrics.json").items():
        if name != "loss":  # a mean of batch means that counts fillers
            assert results[name] == pytest.approx(value, abs=TOLERANCE)
    for name, order in expected["record_order"].items():
        records, examples = read_records(tmp_path / name), input_order(expected, order["split"])
        assert len(records) == len(examples)
        for index, (record, example) in enumerate(zip(records, examples, strict=True)):
            assert record == {
                **{key: example[key] for key in ("input_ids", "input_mask", "segment_ids")},
                "label_ids": record["label_ids"] if order["split"] == "test" else [np.float32(example["label_id"])],
                "is_real_example": [1],
                "example_index": [index],
            }

    examples = input_order(expected, expected["prediction_order"]["split"])
    if family == "bert":
        ours, original = (np.loadtxt(folder / "test_results.tsv") for folder in (tmp_path / "output", case / "output"))
        np.testing.assert_allclose(ours, original, atol=TOLERANCE, rtol=0)
        return
    logits = read_json(tmp_path / "predict" / f"{task}.logits.json")
    np.testing.assert_allclose(logits, [example["logits"] for example in examples], atol=TOLERANCE, rtol=0)
    (header, *ours), (their_header, *original) = (
        read_table(f / "predict" / f"{task}.tsv", "\t") for f in (tmp_path, case)
    )
    answers = {key: row[1] for key, row in zip(expected["prediction_order"]["keys"], original, strict=True)}
    assert header == their_header
    for index, (row, example) in enumerate(zip(ours, examples, strict=True)):
        answer = answers[example["key"]]
        assert row[0] == str(index)
        assert row[1] == answer or float(row[1]) == pytest.approx(float(answer), abs=TOLERANCE)


@pytest.mark.parametrize(("family", "case"), TRAJECTORIES)
def test_six_steps_end_at_the_originals_weights(family, case, engine, tmp_path):
    flags = golden_flags(family, f"trajectory/{case}", tmp_path)
    xltune.run(**flags, engine=engine, **({"head_dropout": 0} if family == "bert" else {}))

    folder, reference = Path(flags.get("model_dir", flags["output_dir"])), GOLDEN / family / "trajectory" / case
    ours = read_variables(folder / "model.ckpt-6")
    for name, value in np.load(reference / "final_dense_norm.npz").items():
        np.testing.assert_allclose(ours[name], value, atol=3e-6 if case == "one_row" else 3e-5, rtol=0, err_msg=name)
    losses = [step["loss"] for step in read_json(reference / "expected.json")["dense_norm"]["steps"]]
    assert [loss for _, loss in read_json(folder / "run.json")["train_loss"]] == pytest.approx(losses, abs=TOLERANCE)


@pytest.mark.parametrize(("family", "task"), [("bert", "mrpc"), ("xlnet", "imdb")])
def test_checkpoints_hold_the_originals_variables_and_slots(family, task, tmp_path):
    flags = golden_flags(family, f"runs/{task}", tmp_path) | {"do_eval": False, "do_predict": False}
    xltune.run(**flags)

    checkpoint = Path(read_json(GOLDEN / family / "runs" / task / "expected.json")["checkpoint"])
    ours, theirs = (
        read_variables(path) for path in (tmp_path.joinpath(*checkpoint.parts[2:]), GOLDEN / family / checkpoint)
    )
    assert {n: (v.shape, v.dtype) for n, v in ours.items()} == {n: (v.shape, v.dtype) for n, v in theirs.items()}
    for name in {"global_step", "beta1_power", "beta2_power"} & set(theirs):
        assert ours[name] == pytest.approx(theirs[name], rel=1e-5)


@pytest.mark.parametrize("family", ["bert", "xlnet"])
def test_every_flag_of_the_original_is_accepted_and_has_its_default(family):
    from xltune.modeling.families import FAMILIES

    groups = vars(build_settings(FAMILIES[family].defaults))
    ours = {name: getattr(groups[field], name) for field, group in GROUPS.items() for name in group.__annotations__}
    theirs = original_defaults(family)
    assert {name for name in theirs if ours[name] != theirs[name]} <= FROM_THE_MACHINE | FROM_THE_MODEL_OR_TASK


@pytest.mark.slow
@pytest.mark.parametrize(("family", "task"), [("bert", "mrpc"), ("xlnet", "imdb")])
def test_flags_that_go_by_the_model_or_task_come_to_the_originals_defaults(family, task, tmp_path):
    inputs = {
        name: value
        for name, value in golden_flags(family, f"runs/{task}", tmp_path).items()
        if name == "task_name" or str(GOLDEN) in str(value)
    }
    spelt_out = {name: value for name, value in original_defaults(family).items() if name in FROM_THE_MODEL_OR_TASK}
    if family == "bert":
        del spelt_out["max_seq_length"]  # more than the tiny BERT has positions for
    weights = []
    for folder, flags in ((tmp_path / "unset", inputs), (tmp_path / "set", inputs | spelt_out)):
        xltune.run(**flags, output_dir=folder, do_train=True, train_steps=1, engine="strategy")
        weights.append(read_variables(folder / "model.ckpt-1"))
    np.testing.assert_equal(*weights)
