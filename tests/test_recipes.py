import pytest

from tests.support import ROOT
from xltune.api import checked_settings
from xltune.cli.command_line import read_flags


@pytest.mark.parametrize("path", sorted((ROOT / "recipes").glob("*.flags")), ids=lambda path: path.stem)
def test_a_recipe_is_a_valid_request(path):
    checked_settings(read_flags(["xltune", f"--flagfile={path}", "--output_dir=out"]))
