"""xltune replaces only what it wrote."""

import errno
import fcntl
import json
import os
import random
import resource
import shutil
import uuid
from pathlib import Path

import pytest

import xltune
from tests.support import GOLDEN, ROOT, golden_flags, read_json, read_records, read_table
from tests.support.relatives import new_relative
from tests.support.reviews import VOCABULARY, new_bert, reviews, run, saved, token_record, write_examples
from xltune.cli.pick import pick
from xltune.pipeline import call as pipeline
from xltune.predictor.kinds import regression
from xltune.processors import TableOptions, files, open_tables
from xltune.runs.clearing import clear_run, files_of_run
from xltune.runs.locks import locked
from xltune.runs.ownership import LIST, Written

pytestmark = pytest.mark.slow
MINE = b"a week of my own work\n"
STAGES = ("do_pretrain", "do_train", "do_eval", "do_predict", "do_dump", "do_label", "do_distill", "do_export")
RUN = ["run.json", "checkpoint", "vocab.txt", "eval", "eval_results.json", "eval_results.txt", "model.ckpt-1.meta"]
OUTPUTS = [
    *(f"{use}.tf_record{stamp}" for use in ("train", "eval", "predict") for stamp in ("", ".json")),
    *(f"{folder}{name}" for folder in ("", "pretrained/", "student/") for name in RUN),
    *("bert_config.json", "eval_all_results.json", "report.html", "predictions.csv", "test_results.tsv"),
    *("baselines.json", "trained_rows.npy"),
    *(f"pretrained/{name}" for name in ("bert_config.json", "bert_model.ckpt.index", "pretrain.tf_record")),
    *(f"result/{name}" for name in ("manifest.json", "train_res.tfrecord", "valid_res.tfrecord", "embed_table.npy")),
    *(f"result/{name}" for name in ("embed_table.tfrecord", "vocab.txt", "bert_config.json", "labeled")),
    *("result/labeled/new-00000.tfrecord", "result/labeled_index/new-00000.tfrecord.json"),
    *("student/comparison.json", "student/report.html", "student/export/saved_model/1/saved_model.pb"),
    *(f"export/{name}" for name in ("run.json", "checkpoint", "vocab.txt", "model.ckpt-7.data-00000-of-00001")),
    *("export/huggingface/my_bert/config.json", "export/huggingface/config.json", "export/saved_model"),
]


def put(path, content=MINE):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def refused(path, why="", **flags):
    with pytest.raises(xltune.UserError) as caught:
        run(**flags)
    assert str(path) in str(caught.value) and why in str(caught.value)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """The flags of a first run."""
    folder = tmp_path_factory.mktemp("inputs")
    new = saved(reviews(4)[["text"]], folder / "new.csv")
    data = {"train_file": saved(reviews(30), folder / "reviews.csv"), "predict_file": new, "unlabeled_file": new}
    return new_bert(folder) | data | {"train_steps": 2, "train_batch_size": 4, "save_steps": 1}


@pytest.fixture(scope="module")
def finished(first, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished") / "out"
    run(**first, output_dir=folder, do_train=True, do_eval=True, do_predict=True, do_dump=True, do_export=True)
    return folder


@pytest.fixture
def out(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "out")


@pytest.fixture
def without_work(monkeypatch):
    """A call ends when all is checked and prepared."""
    monkeypatch.setattr(pipeline, "_stages", lambda *_: None)


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_first_run_refuses_to_replace_a_file_of_the_users(name, first, tmp_path, without_work):
    mine = put(tmp_path / name)
    refused(mine, "Move", **first, **dict.fromkeys(STAGES, True), eval_all_ckpt=True, output_dir=tmp_path)
    assert mine.read_bytes() == MINE
    assert "labeled" in name or list(contents(tmp_path)) == [mine]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("predictions.csv", b"id,prediction\n1,good\n"),
        ("test_results.tsv", b"0.25\t0.75\n"),
        ("run.json", b'{"format": 1, "model": "mine"}'),
        ("checkpoint", b'model_checkpoint_path: "model.ckpt-500"\n'),
        ("bert_config.json", b'{"hidden_size": 768}'),
        ("eval_results.json", b'{\n  "eval_loss": 0.5,\n  "global_step": 3\n}'),
        ("train.tf_record", (GOLDEN / "bert/runs/cola/output/train.tf_record").read_bytes()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_only_looks_like_an_output_is_the_users(name, content, first, tmp_path, without_work):
    mine = put(tmp_path / name, content)
    refused(mine, "not written by xltune", **first, output_dir=tmp_path, do_train=True, do_eval=True, do_predict=True)


@pytest.mark.parametrize(
    "name",
    ["predictions.csv", "report.html", "eval.tf_record", "result/embed_table.npy", "export/huggingface/config.json"],
)
def test_an_output_that_the_user_has_edited_is_theirs(name, out, first, without_work):
    flags = {"predict_file": first["predict_file"], "do_eval": True, "do_predict": True, "do_dump": True}
    if name.endswith("record"):
        write_examples(out / name, [token_record("soup", 24, label_ids=[1])])
    else:
        put(out / name, (out / name).read_bytes()[:-2] + b"?\n")
    refused(out / name, "has changed since", **flags, output_dir=out, do_export=True)


@pytest.mark.parametrize("name", ["roberta_config.json", "tokenizer.json", "export/huggingface/1_Pooling/config.json"])
def test_another_familys_files_are_checked_too(name, first, tmp_path, without_work):
    mine = put(tmp_path / "out" / name)
    flags = new_relative(tmp_path, "roberta") | {"train_file": first["train_file"], "pooling": "mean"}
    refused(mine, "not written by xltune", **flags, output_dir=tmp_path / "out", do_train=True, do_export=True)


def test_an_input_is_never_an_output_however_it_is_spelled(out, tmp_path, monkeypatch, without_work):
    (tmp_path / "link.csv").symlink_to(out / "predictions.csv")
    (tmp_path / "alias").symlink_to(out)
    monkeypatch.chdir(out)
    for path in ("predictions.csv", out / "result/../predictions.csv", "../link.csv", "../alias/predictions.csv"):
        flags = {"predict_file": path, "text_column": "prediction", "do_predict": True}
        refused("predictions.csv", "an input of this call (--predict_file)", **flags, output_dir=out)
    flags = {"train_records": out / "eval.tf_rec*d", "dev_file": reviews(6), "do_dump": True}
    refused("eval.tf_record", "(--train_records)", **flags, output_dir=out)
    for start in ("export", "export/huggingface"):
        flags = {"init_checkpoint": out / start, "export_dir": tmp_path / "alias/export", "do_export": True}
        refused("export", "(--init_checkpoint)", **flags, output_dir=tmp_path / "other")


def test_training_does_not_prune_the_checkpoint_that_the_call_names(out):
    run(output_dir=out, do_train=True, train_steps=3, max_save=1, predict_ckpt=out / "model.ckpt-1")
    assert sorted(path.stem for path in out.glob("*.index")) == ["model.ckpt-1", "model.ckpt-3"]


def test_xlnets_own_prediction_file_does_not_replace_the_training_file(tmp_path, without_work):
    reviews(30).to_csv(table := tmp_path / "custom.tsv", sep="\t", index=False)
    flags = {"init_checkpoint": GOLDEN / "xlnet/pretrained", "train_file": table, "max_seq_length": 24}
    refused(table, "(--train_file)", **flags, output_dir=tmp_path, do_train=True, do_predict=True)


def test_a_run_may_share_a_folder_with_its_config_vocabulary_and_start(first, out, tmp_path):
    folder = tmp_path / "bert"
    config = put(folder / "bert_config.json", first["bert_config_file"].read_bytes())
    flags = first | {"bert_config_file": config, "vocab_file": put(folder / "vocab.txt", VOCABULARY.read_bytes())}
    for suffix in ("index", "data-00000-of-00001"):
        shutil.copy(out / f"model.ckpt-1.{suffix}", folder / f"start.ckpt.{suffix}")
    before = contents(folder)
    run(**flags, init_checkpoint=folder / "start.ckpt", output_dir=folder, do_train=True)
    assert before.items() < contents(folder).items()
    assert xltune.load(folder).labels == ["bad", "good", "so-so"]


@pytest.mark.parametrize(("family", "task"), [("bert", "cola"), ("xlnet", "imdb")])
def test_a_folder_of_the_original_is_written_again(family, task, tmp_path):
    folder = shutil.copytree(GOLDEN / family / "runs" / task, tmp_path / task)
    flags = golden_flags(family, f"runs/{task}", folder)
    if family == "xlnet":
        flags["predict_dir"] = folder / "predict"
    run(**flags | {"do_train": False, "do_eval": True, "do_predict": True})
    for place in filter(Path.is_dir, folder.iterdir()):
        written = Written(str(place))
        assert all(written.may_replace(path.name) for path in place.glob("[!.]*"))
    assert len(list(folder.rglob("predictions.csv"))) == 1


def test_the_files_of_a_folder_without_a_list_are_recognised(out, tmp_path):
    for path in out.rglob(LIST):
        path.unlink()
    stored = shutil.copytree(ROOT / "tests/stored/format_1/run", tmp_path / "stored")
    for folder in (out, out / "result", out / "export", stored, stored / "result", stored / "student"):
        exports = ["huggingface", "saved_model"] if folder.name == "export" else []
        names = Written(str(folder)).matching([*(path.name for path in folder.iterdir() if path.is_file()), *exports])
        names = [name for name in names if not name.startswith(("events.", "."))]
        assert len(names) > 5 and all(map(Written(str(folder)).may_replace, names))
    for name in ("report.html", "vocab.txt", "eval.tf_record", "result/embed_table.npy", "student/eval_results.txt"):
        assert not Written(str(put(stored / name).parent)).may_replace(Path(name).name)
    for name in Written(str(out / "export")).matching(["huggingface", "saved_model"]):
        ours = (out / "export" / name).read_bytes()
        put(out / "export" / name)
        assert not Written(str(out / "export")).may_replace(name)
        put(out / "export" / name, ours)


def without_lists(folder):
    for path in folder.rglob(LIST):
        path.unlink()
    return folder


def relu_xlnet(folder):
    """Its config, unlike any other, says nothing of the form of GELU."""
    config = read_json(GOLDEN / "xlnet/pretrained/xlnet_config.json") | {"ff_activation": "relu", "n_layer": 1}
    path = put(folder / "relu.json", json.dumps(config).encode())
    return {"model_config_path": path, "spiece_model_file": GOLDEN / "xlnet/pretrained/spiece.model"}


@pytest.mark.parametrize("family", ["xlnet", "roberta"])
def test_a_copy_without_lists_has_no_file_that_is_not_known_for_the_runs(family, first, tmp_path):
    if family == "xlnet":
        flags = relu_xlnet(tmp_path)
    else:
        flags = new_relative(tmp_path, family) | {"pooling": "mean", "top_k": 2, "keep_columns": "all"}
        flags |= {"do_audit": True, "do_label": True, "unlabeled_file": first["unlabeled_file"], "do_dump": True}
    flags |= {name: first[name] for name in ("train_file", "predict_file", "train_batch_size", "max_seq_length")}
    stages = dict.fromkeys(("do_train", "do_eval", "do_predict", "do_export"), True)
    run(**flags, **stages, train_steps=1, output_dir=(out := tmp_path / "out"))
    without_lists(out)
    assert sorted(files_of_run(str(out))) == sorted(map(str, contents(out)))
    if family == "xlnet":
        run(output_dir=out, do_export=True, max_seq_length=16)


@pytest.mark.parametrize("name", ["format_1/run", "format_1/halfway", "format_2/auto", "format_2/windows"])
def test_every_file_of_a_stored_run_is_known_without_its_lists(name, tmp_path):
    out = without_lists(shutil.copytree(ROOT / "tests/stored" / name, tmp_path / "out"))
    assert sorted(files_of_run(str(out))) == sorted(map(str, contents(out)))


def test_a_copy_without_lists_keeps_its_model_and_vectors_apart_from_the_users_files(out):
    arrays = (ROOT / "tests/stored/format_2/auto/ngrams.npz").read_bytes()
    for name in (
        "model/familiarity.npz",
        f"vectors/{'0f' * 8}.npz",
        "export/ngrams.npz",
        "export/portable/familiarity.npz",
    ):
        put(out / name, arrays)
    put(out / "export/portable/predictor/kinds/regression.py", Path(regression.__file__).read_bytes())
    mine = [put(out / name, arrays) for name in ("mine.npz", "vectors/mine.npz", "export/mine.npz")]
    mine += [put(out / "export/portable" / name) for name in ("serve.py", "predictor/mine.py", "__pycache__/a.pyc")]
    mine += [put(out / "tokenizer_config.json", b'{\n  "do_lower_case": true\n}')]
    clear_run(str(without_lists(out)))
    assert {path for path in contents(out) if path.name != LIST} == set(mine)


def test_a_new_output_is_guarded_without_being_declared(out, monkeypatch):
    monkeypatch.setattr(pipeline, "_stages", lambda *_: files.write_text(f"{out}/new", "ours"))
    for _ in range(2):
        run(output_dir=out, do_export=True)
    refused(put(out / "new"), "has changed since", output_dir=out, do_export=True)
    assert (out / "new").read_bytes() == MINE


@pytest.mark.parametrize(("stage", "folder"), [("do_dump", "result"), ("do_export", "export")])
def test_a_failed_second_dump_or_export_leaves_the_first(stage, folder, out):
    kept = put(out / "export/huggingface/.gitattributes")
    before, limits = contents(out / folder), resource.getrlimit(resource.RLIMIT_FSIZE)
    flags = {stage: True, "output_dir": out, "predict_ckpt": out / "model.ckpt-1"}
    resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, limits[1]))
    try:
        refused(out / folder, "Could not write", **flags)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(out / folder) == before
    run(**flags)
    assert contents(out / folder) != before and kept.exists()
    assert len(list(out.glob("export/*.index"))) == 1


def test_two_inputs_of_one_name_both_keep_their_shards(out, tmp_path):
    def label(**flags):
        run(output_dir=out, do_label=True, **flags)
        return {path.name: len(read_records(path)) for path in (out / "result/labeled").iterdir()}

    for month, count in (("jan", 1), ("feb", 2), ("feb", 3)):
        write_examples(tmp_path / month / "part", [token_record("soup")] * count)
        label(label_records=tmp_path / month / "part")
        found = label(unlabeled_file=saved(reviews(count)[["text"]], tmp_path / month / "inbox.csv"))
    assert found == {"inbox-00000.tfrecord": 1, "inbox-2-00000.tfrecord": 3, "part": 1, "2-part": 3}
    assert label(unlabeled_file=(tmp_path / "feb").rename(tmp_path / "moved") / "inbox.csv") == found
    refused(
        put(out / "result/labeled/part"),
        "has changed",
        output_dir=out,
        do_label=True,
        label_records=tmp_path / "jan/part",
    )


def test_shards_that_the_caller_names_replace_only_records(tmp_path):
    source = write_examples(tmp_path / "in/part", [token_record("soup")])
    mine = put(tmp_path / "out/part")
    with pytest.raises(xltune.UserError, match="not written by xltune"):
        xltune.create_labels(source, mine.parent, len, len, len)
    with pytest.raises(xltune.UserError, match="not written by xltune"):
        pick(str(source), str(mine), 1, None, None)


def test_any_call_clears_what_a_killed_one_left_but_not_what_a_running_one_writes(out, without_work):
    folders = ("result", "result/labeled_index", "export", "student", "student/export", "pretrained")
    with locked(str(out / "export")):
        left = [put(Path(files.temporary_name(str(out / folder))) / "half") for folder in folders]
        run(output_dir=out, do_eval=True)
        assert [path for path in left if path.exists()] == [left[2]]
    run(output_dir=out, do_eval=True)
    assert not list(out.rglob(".unfinished-*"))


@pytest.mark.parametrize(
    ("stage", "folder"), [("do_distill", "student"), ("do_dump", "result"), ("do_export", "export")]
)
def test_a_stages_own_folder_is_locked_while_it_runs(stage, folder, out, monkeypatch):
    monkeypatch.setattr(pipeline, "_stages", lambda *_: locked(str(out / folder)).__enter__())
    refused(out / folder, "in use by another run", output_dir=out, **{stage: True})


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS])
def test_a_file_system_without_locks_blocks_neither_a_run_nor_its_retry(number, tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", flock)
    mine = put(tmp_path / ".lock")
    with locked(str(tmp_path)), locked(str(tmp_path)):  # the first has tidied nothing, as after a kill
        assert contents(tmp_path) == {} and mine.read_bytes() == MINE


def test_a_read_only_run_predicts_into_another_folder(out, tmp_path, monkeypatch):
    def read_only(path, mode="r", *more, real=open, **options):
        if set(mode) & set("wa+") and Path(str(path)).is_relative_to(out):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        return real(path, mode, *more, **options)

    before, flags = contents(out), {"output_dir": out, "predict_file": reviews(5), "do_predict": True}
    monkeypatch.setattr("builtins.open", read_only)
    run(**flags, predict_dir=tmp_path / "answers")
    assert len(read_table(tmp_path / "answers/predictions.csv")) == 6 and contents(out) == before
    refused(out, "Read-only file system", **flags)


def test_a_cut_manifest_stops_neither_training_nor_a_new_dump(out):
    os.truncate(out / "result/manifest.json", 300)
    assert run(output_dir=out, do_train=True, do_eval=True)["global_step"] == 2
    run(output_dir=out, do_dump=True)
    assert read_json(out / "result/manifest.json")["global_step"] == 2


def test_a_run_inside_a_folder_of_classes_is_not_a_class(first, finished, tmp_path):
    for number, row in enumerate(reviews(6).itertuples()):
        put(tmp_path / row.label / f"{number}.txt", row.text.encode())
    for inside in ("", "out", "runs/first", "good"):
        flags = first | {"train_file": tmp_path, "output_dir": tmp_path / inside}
        refused(tmp_path / inside, "inside --train_file", **flags, do_train=True)
    assert len(list(tmp_path.rglob("*"))) == 9
    shutil.copytree(finished, tmp_path / "earlier")
    assert open_tables({"train": str(tmp_path)}, TableOptions()).task.labels == ("bad", "good", "so-so")


def test_a_bucket_keeps_the_users_files_too(finished):
    folder = f"ram://{uuid.uuid4().hex}"
    flags = {"model_dir": finished, "output_dir": folder, "do_dump": True}
    for seed in (1, 2):
        run(**flags, seed=seed)
    files.write_bytes(f"{folder}/result/embed_table.npy", MINE)
    refused(f"{folder}/result/embed_table.npy", "has changed since", **flags)


@pytest.mark.parametrize("seed", range(2))
def test_no_sequence_of_calls_changes_a_file_of_the_users(seed, first, out):
    """After a refusal the user moves the file that it names, as told, so every call ends up doing its work."""
    rng, mine, refusals = random.Random(seed), {}, 0
    places = [name for name in OUTPUTS if Path(name).name not in ("eval", "labeled", "saved_model", "run.json")]
    calls = [
        {"do_train": True, "train_steps": 3, "max_save": 1},
        {"do_eval": True, "eval_all_ckpt": True},
        {"do_predict": True, "predict_file": first["predict_file"]},
        {"do_label": True, "unlabeled_file": first["unlabeled_file"]},
        {"do_dump": True, "dev_file": reviews(5)},
        {"do_export": True},
    ]
    for call in rng.sample(calls, len(calls)):
        for name in [*rng.sample(places, 8), f"notes-{len(mine)}.txt"]:
            if name != "vocab.txt":  # without which there is no model to call
                content = rng.randbytes(40)
                mine[put(out / name, content)] = content
        for _ in range(len(mine) + 1):
            try:
                run(**call, output_dir=out)
                break
            except xltune.UserError as error:
                path, refusals = Path(str(error).split()[0]), refusals + 1
                assert path in mine, error
                moved = path.rename(out / f"moved-{refusals}")
                mine[moved] = mine.pop(path)
        assert {path: path.read_bytes() for path in mine} == mine
    assert refusals > 3
