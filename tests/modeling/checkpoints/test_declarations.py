import json
from functools import partial

import pytest
from huggingface_hub import ModelCard

from xltune.modeling.checkpoints.declarations import read_declarations
from xltune.processors import UserError, files

PROMPTS = "config_sentence_transformers.json"


@pytest.fixture
def declared(tmp_path):
    def read(contents, *arguments, **options):
        for name, content in contents.items():
            (tmp_path / name).write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
        return read_declarations(partial(files.file_in, str(tmp_path)), *arguments, **options)

    return read


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "metadata",
    [
        "language: en\nlicense: mit",
        "tags:\n- a\nlanguage: \n- multilingual\n- 'no'\nlanguage_bcp47:\n- fr-ca",
        'language: [de, "pt-br"]  # two',
        "language:\n  - de\n  - fr",
        "license: mit\nwidget:\n  language: de",
    ],
)
def test_languages_are_those_that_the_hub_library_finds(declared, metadata, newline):
    card = f"---\n{metadata}\n---\nlanguage: prose\n".replace("\n", newline)
    expected = ModelCard(card).data.language or []
    assert list(declared({"README.md": card}).languages) == ([expected] if isinstance(expected, str) else expected)


def test_only_the_default_prompt_is_used(declared):
    prompts = {"prompts": {"query": "ask: ", "topic": "sort: "}}
    assert declared({PROMPTS: prompts | {"default_prompt_name": None}}).prompt == ""
    assert declared({PROMPTS: prompts | {"default_prompt_name": "topic"}}).prompt == "sort: "
    with pytest.raises(UserError, match="default_prompt_name 'other'"):
        declared({PROMPTS: prompts | {"default_prompt_name": "other"}})


def test_e5_is_known_by_its_name_or_its_card(declared):
    names = ["intfloat/e5-small-v2", "intfloat/multilingual-e5-base", "intfloat/multilingual-e5-large-instruct", ""]
    assert [declared({}, name).prompt for name in names] == ["query: ", "query: ", "", ""]
    card = {"README.md": 'Texts should start with "query: ".'}
    assert (declared(card).prompt, declared(card, has_head=True).prompt) == ("query: ", "")
