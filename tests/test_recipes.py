import pytest

from tests.support import ROOT
from xltune.cli.command_line import read_flags
from xltune.settings.parsing import build_settings, check_request, parse_flags


@pytest.mark.parametrize("path", sorted((ROOT / "recipes").glob("*.flags")), ids=lambda path: path.stem)
def test_a_recipe_is_a_valid_request_and_says_where_its_figure_is_from(path):
    settings = build_settings(parse_flags(read_flags(["xltune", f"--flagfile={path}", "--output_dir=out"])))
    check_request(settings)
    assert settings.stages.do_train and settings.stages.do_eval
    assert ("Measured: eval_" in path.read_text()) != ("Published, not run here: eval_" in path.read_text())
