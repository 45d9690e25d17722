"""Whatever the hub does, a model is one commit's whole files, or the error gives the cause."""

import errno
import shutil
import time
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import torch
from huggingface_hub import constants

from lit_bert.data.tokenization.files import read_tokenizer
from lit_bert.errors import UserError
from lit_bert.hub.locate import locate_tokenizer
from lit_bert.tasks import Classify, ClassifyData, Embed
from tests.data.published import assert_as_in_transformers, write_tokenizer
from tests.faults.foreign import (
    configure_tokenizer,
    our_tokens,
    save_model,
    their_tokens,
    update_json,
)
from tests.faults.mock_hub import NAME, MockHub
from tests.faults.runs import into
from tests.helpers import ARCHITECTURE, ROOT, SAMPLES, json_lines, lit_bert
from tests.tasks.embedders import write_old_form

LOWER, CASED = [["[CLS]", "nba", "[SEP]"]], [["[CLS]", "NBA", "[SEP]"]]


@pytest.fixture
def folder(tmp_path):
    """Only its tokenizer_config.json says that this model lower-cases."""
    save_model(tmp_path / "source")
    configure_tokenizer(tmp_path / "source", do_lower_case=True)
    return tmp_path / "source"


@pytest.fixture
def pauses(monkeypatch):
    """The pauses before retries, which are recorded and skipped."""
    asked = []
    monkeypatch.setattr(time, "sleep", asked.append)
    return asked


@pytest.fixture
def hub(folder, tmp_path, monkeypatch, pauses):
    server = MockHub()
    server.publish(folder)
    settings = {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_ETAG_TIMEOUT": 20,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    try:
        if not huggingface_hub.hf_hub_url("a/b", "c").startswith(server.url):
            pytest.skip("this huggingface_hub would send the requests to the real hub")
        yield server
    finally:
        server.close()


def vector(model):
    return Embed(pretrained=model).predict(["a b"])[0]["vector"]


@pytest.mark.parametrize(
    ("file", "fault", "cause"),
    [
        ("tokenizer_config.json", 503, "HTTP 503 for tokenizer_config.json"),
        ("tokenizer_config.json", "drop", "connection .* failed for tokenizer_config.json"),
        ("tokenizer.json", 500, "HTTP 500 for tokenizer.json"),
        ("special_tokens_map.json", 429, "HTTP 429 for special_tokens_map.json"),
        ("added_tokens.json", 403, "denies access to added_tokens.json"),
    ],
)
def test_a_failed_request_is_not_taken_for_a_missing_file(hub, file, fault, cause):
    hub.faults = {file: fault}
    with pytest.raises(UserError, match=cause):
        our_tokens(NAME, "NBA")
    hub.faults = {"*": 503}
    with pytest.raises(UserError, match="HTTP 503"):
        our_tokens(NAME, "NBA")
    hub.faults = {}
    assert our_tokens(NAME, "NBA") == LOWER


def test_a_tokenizer_alone_is_downloaded_as_carefully(hub):
    hub.faults = {"tokenizer_config.json": 503}
    data = ClassifyData(train=SAMPLES / "reviews_val.tsv", tokenizer=NAME)
    with pytest.raises(UserError, match="HTTP 503"):
        Classify(architecture=ARCHITECTURE).prepare(data, "fit")


def test_a_half_filled_cache_is_refused_offline(hub, monkeypatch):
    for file in ("config.json", "vocab.txt", "model.safetensors"):
        huggingface_hub.hf_hub_download(NAME, file)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match=r"HF_HUB_OFFLINE.* lacks tokenizer_config\.json"):
        our_tokens(NAME, "NBA")


def test_a_cache_that_another_program_filled_serves_with_a_warning(hub, folder, messages):
    for file in folder.iterdir():
        huggingface_hub.hf_hub_download(NAME, file.name)
    hub.faults = {"*": 503}
    assert our_tokens(NAME, "NBA") == LOWER
    assert "has no special_tokens_map.json" in messages.text


@pytest.mark.parametrize("fault", ["refused", "drop", "hang", 503])
def test_a_cached_model_starts_without_retries(hub, fault, pauses, messages):
    hub.is_mirror = True
    our_tokens(NAME, "NBA")
    hub.faults, hub.requested = {"*": fault}, []
    if fault == "refused":
        hub.close()
    assert our_tokens(NAME, "NBA") == LOWER
    assert len(hub.requested) <= 1
    assert not pauses
    assert "using the cached copy" in messages.text
    assert ("timed out" in messages.text) == (fault == "hang")
    assert "assuming" not in messages.text


def test_a_commit_during_the_download_is_not_mixed_in(hub, folder, tmp_path):
    save_model(tmp_path / "newer")
    configure_tokenizer(tmp_path / "newer", do_lower_case=False)
    hub.after_request = lambda: hub.publish(tmp_path / "newer")
    task = Embed(pretrained=NAME)
    expected = Embed(pretrained=folder).predict(["NBA"])[0]["vector"]
    np.testing.assert_array_equal(task.predict(["NBA"])[0]["vector"], expected)
    assert our_tokens(NAME, "NBA") == CASED


def test_a_failed_update_leaves_the_cached_commit_in_use(hub, folder):
    before = vector(NAME)
    save_model(folder)
    configure_tokenizer(folder, do_lower_case=False)
    hub.publish(folder)
    for failing in ("model.safetensors", "*"):
        hub.faults = {failing: 503}
        assert our_tokens(NAME, "NBA") == LOWER
        np.testing.assert_array_equal(vector(NAME), before)


@pytest.mark.parametrize(
    ("file", "key", "value"),
    [
        ("config.json", "model_type", "t5"),
        ("config.json", "position_embedding_type", "relative_key"),
        ("tokenizer_config.json", "tokenizer_class", "BertweetTokenizer"),
    ],
)
def test_an_unsupported_model_is_refused_before_its_weights(hub, folder, file, key, value):
    update_json(folder / file, **{key: value})
    hub.publish(folder)
    with pytest.raises(UserError, match=f"{key} '{value}'"):
        vector(NAME)
    assert "model.safetensors" not in hub.requested


@pytest.mark.parametrize("name", ["albert", "xlm-roberta"])
def test_a_model_whose_tokenizer_is_only_a_sentencepiece_model(hub, tmp_path, name):
    folder = write_tokenizer(tmp_path / name, name)
    save_model(folder, name, words=None, vocab_size=read_tokenizer(folder).size)
    hub.publish(folder)
    assert our_tokens(NAME, "去了哈尔滨") == their_tokens(folder, "去了哈尔滨")


def test_a_tokenizer_that_is_only_a_sentencepiece_model(hub, tmp_path):
    hub.publish(folder := write_tokenizer(tmp_path / "deberta", "deberta-v2"))
    assert_as_in_transformers(read_tokenizer(locate_tokenizer(NAME)), folder)


@pytest.mark.parametrize("encoder", ["", "0_Transformer"])
def test_an_embedder_comes_with_its_modules(hub, tmp_path, encoder, monkeypatch, messages):
    folder = write_old_form(tmp_path / "embedder", ["cls"], dense=True, encoder=encoder)
    hub.publish(folder)
    np.testing.assert_array_equal(vector(NAME), vector(folder))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    np.testing.assert_array_equal(vector(NAME), vector(folder))
    assert "Warning" not in messages.text


def test_an_embedder_that_was_cached_without_its_modules(hub, tmp_path, monkeypatch, messages):
    folder = write_old_form(tmp_path / "embedder", ["cls"])
    hub.publish(folder)
    for file in ("config.json", "tokenizer_config.json", "vocab.txt", "model.safetensors"):
        huggingface_hub.hf_hub_download(NAME, file)
    hub.faults = {"*": 503}
    our_tokens(NAME, "NBA")
    assert "modules.json" not in messages.text  # It matters only to the embedder's own vectors.
    vector(NAME)
    assert "downloaded without modules.json" in messages.text
    hub.faults = {"1_Pooling/config.json": 503}
    with pytest.raises(UserError, match=r"1_Pooling.config\.json is missing"):
        vector(NAME)
    hub.faults = {}
    np.testing.assert_array_equal(vector(NAME), vector(folder))


def test_revisions(hub, folder, tmp_path):
    configure_tokenizer(folder, do_lower_case=False)
    commit = hub.publish(folder, "v2")
    assert our_tokens(f"{NAME}@v2", "NBA") == CASED
    assert our_tokens(NAME, "NBA") == LOWER
    hub.requested = []
    assert our_tokens(f"{NAME}@{commit}", "NBA") == CASED
    assert not hub.requested

    (tmp_path / "in.txt").write_text("NBA\n")
    lit_bert(
        *("predict", "-c", "task/embed", "--model.pretrained", NAME, "--model.revision", "v2"),
        *("--model.pooling", "tokens", "--data.predict", tmp_path / "in.txt"),
        *("--output", tmp_path / "out.jsonl"),
    )
    assert [record["tokens"] for record in json_lines(tmp_path / "out.jsonl")] == CASED
    with pytest.raises(UserError, match="only a model on the hub has revisions"):
        vector(f"{folder}@v2")


def test_an_export_names_the_revision(hub, folder, tmp_path, monkeypatch):
    hub.publish(folder, "refs/pr/1")
    monkeypatch.chdir(tmp_path)
    lit_bert("export", f"{NAME}@refs/pr/1", "--format", "hf")
    lit_bert("export", NAME, "--format", "hf")
    base = ("--model.pretrained", NAME, "--model.revision", "refs/pr/1")
    options = ("--data.train", SAMPLES / "reviews_val.tsv", "--trainer.max_steps", 1)
    lit_bert("fit", "-c", "task/classify", *base, *options, *into("run"))
    lit_bert("export", "run", "--format", "hf")
    for export in ("model@refs-pr-1-export-hf", "run/export-hf"):
        assert f"{NAME}) at revision `refs/pr/1`." in Path(export, "README.md").read_text("utf-8")
    assert f"{NAME})." in Path("model-export-hf/README.md").read_text("utf-8")


@pytest.mark.parametrize("whole", ["model.safetensors", "pytorch_model.bin"])
def test_sharded_weights(hub, folder, whole):
    expected = vector(folder)
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    shards = {name: f"{index % 2}-{whole}" for index, name in enumerate(weights)}
    save = torch.save if whole.endswith(".bin") else safetensors.torch.save_file
    for shard in set(shards.values()):
        save({name: x for name, x in weights.items() if shards[name] == shard}, folder / shard)
    update_json(folder / f"{whole}.index.json", weight_map=shards)
    hub.publish(folder)
    for model in (folder, NAME):
        np.testing.assert_array_equal(vector(model), expected)

    shutil.move(folder / f"1-{whole}", folder.parent)
    hub.publish(folder)
    for model in (folder, NAME):
        with pytest.raises(UserError, match=f"1-{whole}"):
            vector(model)
    update_json(folder / f"{whole}.index.json", weight_map={"a": f"../1-{whole}"})
    with pytest.raises(UserError, match="files in its own folder"):
        vector(folder)


@pytest.mark.parametrize(
    ("name", "fault", "cause"),
    [
        ("someone/other", None, "has no such model"),
        (f"http://127.0.0.1/{NAME}", None, "as OWNER/NAME, and a mirror as HF_ENDPOINT"),
        (f"{NAME}@v9", None, "has no revision 'v9'"),
        (NAME, (401, "GatedRepo"), "is gated; accept its terms .* HF_TOKEN"),
        (NAME, 502, "HTTP 502"),
        (NAME, 404, "has no config.json"),
        (NAME, 200, "does not answer as a hub does"),
        (NAME, "refused", "the connection to the hub at http://127.0.0.1.* failed"),
        (NAME, "offline", "offline mode"),
    ],
)
def test_errors_give_the_cause(hub, monkeypatch, name, fault, cause):
    if fault == "refused":
        hub.close()
    elif fault == "offline":
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    else:
        hub.faults = {"*": fault}
    with pytest.raises(UserError, match=cause):
        vector(name)


@pytest.mark.parametrize("page", ["README.md", "README.zh.md"])
def test_the_readmes_say_how_to_do_without_the_hub(page):
    text = (ROOT / page).read_text("utf-8")
    assert "HF_ENDPOINT" in text and "HF_HUB_OFFLINE" in text


def test_a_full_disk_is_named(hub, monkeypatch, tmp_path):
    def fill_disk(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(huggingface_hub.file_download, "http_get", fill_disk)
    with pytest.raises(UserError, match="No space left on device") as error:
        vector(NAME)
    assert str(tmp_path / "cache") in str(error.value)
