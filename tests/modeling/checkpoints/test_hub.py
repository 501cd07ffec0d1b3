import json
import shutil
import socket
import time

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import constants

import xltune
from tests.support import read_json
from tests.support.hub import NAME, Hub
from tests.support.reviews import reviews, run, saved
from xltune.modeling.checkpoints import locate
from xltune.modeling.checkpoints.declarations import Declarations
from xltune.modeling.checkpoints.suggestions import nearest_model
from xltune.processors import UserError

WEIGHTS, PICKLE, TABLE = "model.safetensors", "pytorch_model.bin", "bert/embeddings/word_embeddings"


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    """But for loopback."""
    look_up = socket.getaddrinfo

    def only_loopback(host, *rest, **options):
        return look_up(host, *rest, **options) if host == "127.0.0.1" else pytest.fail(f"looked up {host}")

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """An empty hub, and a client with an empty cache and no token."""
    server = Hub()
    settings = {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_TOKEN_PATH": str(tmp_path / "token"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.delenv("HF_TOKEN", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    huggingface_hub.close_session()  # which holds the proxies
    yield server
    server.stop()
    huggingface_hub.close_session()


@pytest.fixture
def model(huggingface_folder):
    """A tiny BERT's files."""
    return {path.name: path.read_bytes() for path in huggingface_folder("bert").iterdir()}


def edited(files, name="config.json", **changes):
    return files | {name: json.dumps(json.loads(files[name]) | changes).encode()}


def without(files, *names):
    return {name: content for name, content in files.items() if name not in names}


def pickled(files, content=b"never to be read"):
    return without(files, WEIGHTS) | {PICKLE: content}


def doubled(files):
    tensors = safetensors.numpy.load(files[WEIGHTS])
    return files | {WEIGHTS: safetensors.numpy.save({name: 2 * value for name, value in tensors.items()})}


def assert_has_weights(found, files):
    expected = safetensors.numpy.load(files[WEIGHTS])["bert.embeddings.word_embeddings.weight"]
    np.testing.assert_array_equal(found.weights[TABLE], expected)


def assert_opens_from_the_cache(hub, files, **options):
    hub.requests.clear()
    assert_has_weights(locate(NAME, **options), files)
    assert hub.requests == []


@pytest.mark.parametrize("is_mirror", [False, True])
def test_only_needed_files_are_fetched_and_only_once(hub, model, is_mirror):
    hub.is_mirror, commit = is_mirror, hub.commit(model | {PICKLE: b"", "README.md": b"A card."})
    assert locate(NAME).hub == {"name": NAME, "commit": commit}
    tokenizer = ["tokenizer_config.json", "tokenizer.json", "vocab.txt"]
    assert hub.downloads == ["config.json", *tokenizer, "README.md", WEIGHTS]
    assert_opens_from_the_cache(hub, model)


def test_shards_come_through_a_mirror_that_lacks_the_optional_files(hub, model):
    tensors = safetensors.numpy.load(model[WEIGHTS])
    places = {name: f"part-{number % 2}.safetensors" for number, name in enumerate(tensors)}
    files = without(model, WEIGHTS, "tokenizer.json", "tokenizer_config.json")
    for shard in set(places.values()):
        files[shard] = safetensors.numpy.save({name: tensors[name] for name in tensors if places[name] == shard})
    hub.is_mirror = True
    hub.commit(files | {f"{WEIGHTS}.index.json": json.dumps({"weight_map": places}).encode()})
    assert_has_weights(locate(NAME), model)
    assert_opens_from_the_cache(hub, model)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda files: edited(files, model_type="deberta-v2"), "config of owner/tiny has model_type 'deberta-v2'"),
        (lambda files: edited(files, position_embedding_type="alibi"), "alibi"),
        (lambda files: edited(files, quantization_config={"bits": 4}), "quantised"),
        (lambda files: edited(files, hidden_act="mish"), "mish"),
        (lambda files: edited(files, vocab_size=30), "is made for 30"),
        (lambda files: edited(files, "tokenizer_config.json", tokenizer_class="BertJapaneseTokenizer"), "Japanese"),
        (lambda files: without(files, "vocab.txt", "tokenizer.json"), "no vocab.txt"),
        (lambda files: without(files, WEIGHTS) | {"tf_model.h5": b""}, "It has: config.json, tf_model.h5"),
        (pickled, "pickled weights are not loaded"),
    ],
)
def test_a_model_is_refused_before_its_weights_with_another_that_works(hub, model, change, message):
    hub.commit(change(model))
    with pytest.raises(UserError, match=f"{message}.* nearest model that works is sentence-transformers/all-MiniLM"):
        locate(NAME)
    assert not {WEIGHTS, PICKLE} & set(hub.downloads)


def test_a_model_without_a_vocabulary_takes_the_users(hub, model, golden):
    hub.commit(without(model, "vocab.txt", "tokenizer.json"))
    assert_has_weights(locate(NAME, vocabulary_path=golden / "bert/pretrained/vocab.txt"), model)


@pytest.mark.parametrize(
    ("name", "config", "expected"),
    [
        ("microsoft/deberta-v3-base", {"model_type": "deberta-v2", "vocab_size": 128_100}, "/roberta-base"),
        ("microsoft/mdeberta-v3-base", {"model_type": "deberta-v2", "hidden_size": 768}, "/xlm-roberta-base"),
        ("someone/small", {"vocab_size": 250_002, "hidden_size": 384}, "multilingual-MiniLM-L12-v2"),
        ("allenai/longformer-base-4096", {"max_position_embeddings": 4098}, "/ModernBERT-base"),
        ("someone/pickled", {"model_type": "albert", "hidden_size": "large"}, "/albert-base-v2"),
        ("albert/albert-base-v2", {"model_type": "albert"}, "/roberta-base"),
    ],
)
def test_the_nearest_model_keeps_language_length_and_family(name, config, expected):
    assert nearest_model(name, config).endswith(expected)


def test_the_prompt_and_the_languages_come_with_a_download(hub, model):
    prompts = {"prompts": {"a": "the ", "b": "old "}, "default_prompt_name": "b"}
    card = b"---\nlanguage: de\n---\n"
    hub.commit(model | {"README.md": card, "config_sentence_transformers.json": json.dumps(prompts).encode()})
    assert locate(NAME).declared == Declarations("old ", ("de",))
    assert_opens_from_the_cache(hub, model)


def test_each_revision_has_its_own_weights(hub, model):
    first, later = hub.commit(model, "v1"), doubled(model)
    hub.commit(later)
    assert locate(NAME, revision="v1").hub["commit"] == first
    assert_has_weights(locate(NAME), later)
    for revision in ("v1", first):
        assert_opens_from_the_cache(hub, model, revision=revision)
    with pytest.raises(UserError, match="no branch, tag or commit v2"):
        locate(NAME, revision="v2")


def test_the_bots_conversion_of_the_present_pickle_is_used(hub, model):
    main = pickled(model)
    hub.pull_request(main | doubled(model), author="stranger")
    hub.pull_request(main | doubled(model), title="Another change")
    hub.pull_request(pickled(model, b"earlier weights") | doubled(model))
    converted = hub.pull_request(main | model)
    commit = hub.commit(edited(main, hidden_dropout_prob=0.25))  # main has changed since, but not its weights
    found = locate(NAME)
    assert found.hub == {"name": NAME, "commit": commit, "weights_commit": converted}
    assert found.config.hidden_dropout_prob == 0.25
    assert PICKLE not in hub.downloads and {method for method, _ in hub.requests} == {"GET", "HEAD"}
    for revision in (None, commit):
        assert_opens_from_the_cache(hub, model, revision=revision)


def test_the_conversion_of_a_private_model_is_its_owners(hub, model):
    hub.commit(pickled(model))
    hub.pull_request(pickled(model) | model, author="owner")
    hub.is_private = True
    assert_has_weights(locate(NAME), model)


def test_on_a_mirror_a_conversion_is_named_by_the_user(hub, model):
    hub.commit(pickled(model))
    hub.pull_request(pickled(model) | model)
    hub.is_mirror = True
    with pytest.raises(UserError, match="--model_revision=refs/pr/N"):
        locate(NAME)
    assert_has_weights(locate(NAME, revision="refs/pr/1"), model)


def test_a_gated_model_needs_a_token(hub, model, monkeypatch):
    hub.commit(model)
    hub.gate = "hf_invented"
    with pytest.raises(UserError, match=f"gated model. Accept its terms at {hub.url}/{NAME}, and set HF_TOKEN"):
        locate(NAME)
    monkeypatch.setenv("HF_TOKEN", hub.gate)
    assert_has_weights(locate(NAME), model)


@pytest.mark.parametrize("is_mirror", [False, True])
def test_an_unknown_name_may_be_either_mistake(hub, is_mirror):
    hub.is_mirror = is_mirror
    with pytest.raises(UserError, match=r"owner/tinny is not a local path, and the hub has no .* Check the spelling"):
        locate("owner/tinny")


def test_offline_only_cached_models_open(hub, model, monkeypatch):
    hub.commit(model)
    hub.commit(model, "v1")
    locate(NAME)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert_opens_from_the_cache(hub, model)
    with pytest.raises(UserError, match=r"is not in the cache .* HF_HUB_OFFLINE"):
        locate(NAME, revision="v1")
    assert hub.requests == []


def test_a_hub_that_is_down_is_named(hub, monkeypatch):
    hub.stop()
    monkeypatch.setattr(time, "sleep", lambda seconds: None)  # between the library's attempts
    with pytest.raises(UserError, match=f"could not be fetched from the hub at {hub.url} .*refused"):
        locate(NAME)


@pytest.mark.parametrize(("path", "status"), [("config.json", 403), (WEIGHTS, 500), ("discussions", 500), ("pr", 400)])
def test_a_refusal_is_given_with_the_servers_own_words(hub, model, monkeypatch, path, status):
    hub.commit(model if "." in path else pickled(model))
    hub.pull_request(pickled(model) | model)
    hub.failing = path, status, "Ask the help desk"
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    with pytest.raises(UserError, match=f"status {status}: Ask the help desk"):
        locate(NAME)


def test_a_plain_file_server_is_told_from_a_hub_that_is_down(hub, model):
    hub.commit(model)
    hub.is_mirror = hub.is_file_server = True
    with pytest.raises(UserError, match="Set HF_ENDPOINT to a server that sends the hub's X-Repo-Commit and ETag"):
        locate(NAME)


def test_a_cache_that_cannot_be_written_is_named(hub, model, tmp_path):
    hub.commit(model)
    (tmp_path / "cache").write_text("a file")
    with pytest.raises(UserError, match=r"Error: .*cache"):
        locate(NAME)


@pytest.mark.parametrize("is_down", [False, True])
def test_a_model_that_another_program_cached_gets_its_pooling_or_a_warning(hub, model, monkeypatch, caplog, is_down):
    modules = [{"type": kind, "path": kind} for kind in ("Transformer", "Pooling", "Normalize")]
    hub.commit(model | {"modules.json": json.dumps(modules).encode()})
    for file in model:
        huggingface_hub.hf_hub_download(NAME, file)
    if is_down:
        hub.stop()
        monkeypatch.setattr(time, "sleep", lambda seconds: pytest.fail("waited for the hub"))
    assert locate(NAME).own_pooling.unit_length is not is_down
    assert ("used as it is cached" in caplog.text and "refused" in caplog.text) is is_down


def test_a_run_records_its_commit_and_resumes_from_it_after_main_has_moved(hub, model, tmp_path):
    commit, out = hub.commit(edited(model, num_hidden_layers=1)), tmp_path / "out"
    flags = {"init_checkpoint": NAME, "train_file": saved(reviews(9), tmp_path / "train.csv"), "output_dir": out}
    flags |= {"do_train": True, "train_steps": 1, "train_batch_size": 2}
    run(**flags)
    hub.commit(doubled(model))
    shutil.rmtree(tmp_path / "cache")
    run(**flags)
    assert read_json(out / "run.json")["hub"] == {"name": NAME, "commit": commit}
    with pytest.raises(UserError, match="starting weights"):
        run(**flags, model_revision="main")
    with pytest.raises(UserError, match="--model_revision is for an --init_checkpoint that names a hub model"):
        xltune.load(out, revision="main")
