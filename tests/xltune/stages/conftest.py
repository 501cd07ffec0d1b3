import shutil

import pytest

from tests.support import read_json
from tests.support.reviews import reviews, saved, train


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory):
    """A run on a table of three classes, scored and dumped. Not to be written to."""
    folder = tmp_path_factory.mktemp("finished")
    table = saved(reviews(300), folder / "reviews.csv")
    train(folder, train_file=table, labels="so-so,good,bad", save_steps=60, do_eval=True, do_dump=True)
    return folder / "out"


@pytest.fixture
def out(finished_run, tmp_path):
    """A copy of that run."""
    return shutil.copytree(finished_run, tmp_path / "out")


@pytest.fixture(scope="session")
def original(golden):
    """The flags that name a checkpoint fine-tuned by an original program, and what that program computed with it."""

    def find(family, task):
        root = golden / family
        expected, flags = (read_json(root / "runs" / task / name) for name in ("expected.json", "flags.json"))
        paths = ("bert_config_file", "vocab_file", "model_config_path", "spiece_model_file")
        model = {name: root / flags[name] for name in paths if name in flags}
        model |= {name: flags[name] for name in ("max_seq_length", "do_lower_case", "uncased") if name in flags}
        return model | {"init_checkpoint": root / expected["checkpoint"]}, expected

    return find
