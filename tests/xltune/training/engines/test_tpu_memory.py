"""`--compile_for_tpu`. libtpu is loaded only in a process with no network; elsewhere CPU devices stand in for chips."""

import dataclasses
import json
import shutil
import subprocess
import sys
from unittest import mock

import pytest

import xltune
from tests.support import ROOT, read_variables
from tests.support.runs import BERT, one_layer, training
from tests.support.steps import NETWORKS, job_of
from xltune.training.engines import which_engine as choice
from xltune.training.engines.jax_installation import has_libtpu
from xltune.training.engines.tpu_slices import GIB, SLICES
from xltune.training.model_fn import Compute


@pytest.fixture
def tpu_memory(with_jax, monkeypatch):
    import jax

    from xltune.training.engines import tpu_memory

    monkeypatch.setattr(choice, "has_libtpu", lambda: True)
    monkeypatch.setattr(tpu_memory, "chips_of", lambda tpu: jax.devices()[: tpu.chips])
    return tpu_memory


@pytest.mark.slow
@pytest.mark.parametrize(("tpu", "names"), [("v5e-4", NETWORKS), ("v6e-1", ["bert", "xlnet"])])
def test_libtpu_compiles_every_network(tpu, names):
    if not has_libtpu():
        pytest.skip("needs libtpu: install jax[tpu]")
    offline = ["unshare", "--map-root-user", "--net"]
    if not shutil.which("unshare") or subprocess.run([*offline, "true"], check=False).returncode:
        pytest.skip("libtpu may ask a metadata server, and no network namespace can be made to stop it")
    program = [*offline, sys.executable, "-m", "tests.support.steps", tpu, *names]
    done = subprocess.run(program, cwd=ROOT, stdout=subprocess.PIPE, text=True, timeout=1800, check=True)
    sizes = json.loads(done.stdout.splitlines()[-1])
    assert list(sizes) == names
    assert all(training > 0 and prediction > 0 for training, prediction in sizes.values())


@pytest.mark.slow
def test_it_names_the_accumulation_that_fits_and_trains_nothing(tpu_memory, monkeypatch, capsys, tmp_path):
    flags = training(tmp_path / "run", **one_layer(tmp_path), train_batch_size=4 * 67, do_eval=True)  # 67 is prime
    room = 1 << 20  # for the weights, but not for 67 rows at once
    monkeypatch.setitem(SLICES, "v5e-4", dataclasses.replace(SLICES["v5e-4"], chip_bytes=room))
    found = xltune.run(**flags, compile_for_tpu="v5e-4")["training_memory"]

    assert (found["fits"], found["grad_accum_steps"], found["eval_fits"]) == (False, 67, True)
    weights = read_variables(BERT / "pretrained/bert_model.ckpt")
    used = sum(value.nbytes for name, value in weights.items() if "embeddings" in name or "layer_0" in name)
    assert found["bytes"] > room > found["eval_bytes"] > 4 * used  # two moments, and the copy that is scored
    first, remedy, scoring = capsys.readouterr().out.splitlines()
    assert first.startswith("Training on a v5e-4 with --grad_accum_steps=1 needs") and first.endswith("does not fit.")
    assert remedy.startswith("With --grad_accum_steps=67 it needs") and scoring.endswith("it fits.")
    assert not [*(tmp_path / "run").glob("model.ckpt*"), *(tmp_path / "run").glob("run.json")]


@pytest.mark.parametrize(("enough", "expected"), [(2, 2), (3, 4), (8, 8), (9, None)])
def test_the_fewest_parts_that_fit_divide_a_chips_rows(enough, expected, tpu_memory, monkeypatch):
    monkeypatch.setattr(tpu_memory, "training_need", lambda job, *_: tpu_memory.Need(1, job.accumulation >= enough))
    found = tpu_memory.fewest_parts_that_fit(job_of("cnn"), Compute(), SLICES["v5e-1"])
    assert (found and found[0]) == expected


@pytest.mark.parametrize(
    ("words", "size"), [("memory space hbm. Used 21.50G of 15.75G hbm.", int(21.5 * GIB)), ("HBM temporaries", None)]
)
def test_a_program_that_the_compiler_finds_too_large_does_not_fit(words, size, tpu_memory, monkeypatch):
    import jax

    program = mock.Mock()
    program.lower().compile.side_effect = jax.errors.JaxRuntimeError(
        f"RESOURCE_EXHAUSTED: Ran out of memory in {words}"
    )
    monkeypatch.setattr(tpu_memory, "train_program", lambda *_: program)
    assert tpu_memory.training_need(job_of("cnn"), Compute(), SLICES["v5e-1"]) == tpu_memory.Need(size, fits=False)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"compile_for_tpu": "v5e-3"}, "v5e-3 is not known. Give v5e or v6e"),
        ({"do_train": False, "do_eval": True}, "needs --do_train or --do_pretrain"),
        ({"auto": True}, "cannot go with --auto"),
        ({"overwrite": True}, "cannot go with --auto, --overwrite"),
        ({}, r"needs JAX and the TPU compiler, libtpu. Install xltune\[tpu\]"),
    ],
)
def test_what_cannot_be_compiled_is_refused_at_once(flags, message, monkeypatch, tmp_path):
    monkeypatch.setattr(choice, "has_libtpu", lambda: False)
    with pytest.raises(xltune.UserError, match=message):
        xltune.run(**training(tmp_path / "run", compile_for_tpu="v5e-8") | flags)
    assert not (tmp_path / "run").exists()


def test_the_batch_must_divide_among_the_chips(tpu_memory, tmp_path):
    with pytest.raises(xltune.UserError, match="--train_batch_size=6 cannot be divided among 4 device"):
        xltune.run(**training(tmp_path, compile_for_tpu="v6e-4", train_batch_size=6))
