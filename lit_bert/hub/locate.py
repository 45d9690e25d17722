"""Finds the local folder for a hub name, a model folder or a run folder."""

from itertools import filterfalse
from pathlib import Path

from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

from lit_bert.data.io.files import read_json_object
from lit_bert.data.tokenization.config import (
    CONFIG_FILE,
    OLDER_CONFIG_FILES,
    TokenizerConfig,
    is_sentencepiece,
)
from lit_bert.data.tokenization.files import TOKENIZER_FILES, find_tokenizer_file
from lit_bert.errors import UserError
from lit_bert.hub.config import find_family, read_architecture
from lit_bert.hub.download import OnlineSnapshot, Repository, Snapshot, download
from lit_bert.hub.modules import (
    MODEL_FILE,
    MODULES_FILE,
    SETTINGS_FILES,
    encoder_subfolder,
    readable_modules,
)
from lit_bert.hub.weights import WEIGHT_FILES, weight_files

CONFIG_FILES = ("config.json", "bert_config.json", "albert_config.json", "ernie_config.json")


def locate_model(name: str) -> Path:
    """Return the whole folder. Its encoder may lie in a subfolder; see `encoder_subfolder`."""
    landmarks = (CONFIG_FILES[0], MODULES_FILE)
    return _local_folder(name) or download(_repository(name), landmarks, _collect_model)


def locate_tokenizer(name: str) -> Path:
    """Return the tokenizer's folder, or its file if `name` is a file."""
    if (path := Path(name).expanduser()).is_file():
        return path
    return _local_folder(name) or download(_repository(name), TOKENIZER_FILES, _collect_tokenizer)


def find_config(folder: Path, name: str) -> Path:
    for file in CONFIG_FILES:
        if (folder / file).is_file():
            return folder / file
    raise UserError(f"{name} is not a model or a finished run: it has no config.json")


def hub_name(name: str) -> str | None:
    """A downloaded model's name on the hub, without its revision.

    A folder such as `runs/tiny` looks like a hub name, so the hub's cache must know it.
    """
    repository = Repository.parse(name)
    is_cached = any(repository.cache.glob("snapshots/*/**/config.json"))
    return repository.name if is_cached and not Path(name).exists() else None


def _local_folder(name: str) -> Path | None:
    path = Path(name).expanduser()
    if path.is_dir():
        return path / "model" if (path / "model" / "config.json").is_file() else path
    if path.exists():
        raise UserError(f"{name} is a file; give the folder of a model or of a run")
    return None


def _repository(name: str) -> Repository:
    repository = Repository.parse(name)
    if repository.name and Path(repository.name).expanduser().is_dir():
        raise UserError(f"{repository.name} is a folder, and only a model on the hub has revisions")
    try:
        validate_repo_id(repository.name)
    except HFValidationError:
        is_address = name.startswith(("http://", "https://"))
        hint = "; give a model on the hub as OWNER/NAME, and a mirror as HF_ENDPOINT"
        raise UserError(f"there is no folder {name}{hint if is_address else ''}") from None
    return repository


# These ask for the small files first. So a download that stopped early has no weights, or no
# vocabulary, and cannot pass for a whole one. Each returns a necessary file that is missing.


def _collect_model(snapshot: Snapshot) -> str | None:
    _collect_modules(snapshot)
    return _collect_encoder(snapshot.within(encoder_subfolder(snapshot.folder)))


def _collect_modules(snapshot: Snapshot) -> None:
    """The files of sentence-transformers. The task that needs one says so if it is missing."""
    if snapshot.has(MODULES_FILE):
        snapshot.has(MODEL_FILE)
    for module in readable_modules(snapshot.folder):
        files = snapshot.within(module.path)
        if module.kind == "Transformer":
            files.first_of(SETTINGS_FILES)
        elif module.kind in ("Pooling", "Dense", "Normalize"):
            files.has("config.json")
        if module.kind == "Dense":
            files.first_of(WEIGHT_FILES[::2])
    snapshot.seldom_read.update(snapshot.unknown)


def _collect_encoder(snapshot: Snapshot) -> str | None:
    if not snapshot.has("config.json"):
        return "config.json"
    is_online, name = isinstance(snapshot, OnlineSnapshot), str(snapshot.repository)
    if is_online:  # Refuse an unsupported model before its weights are downloaded.
        config = read_json_object(snapshot.folder / "config.json")
        read_architecture(config, find_family(config, (), name), name)
    missing = _collect_tokenizer(snapshot)
    if vocabulary := find_tokenizer_file(snapshot.folder):  # --data.tokenizer may name another.
        if missing:
            return missing
        if is_online and not is_sentencepiece(vocabulary):  # --data.tokenizer may replace that.
            TokenizerConfig.beside(vocabulary)
    if not (weights := snapshot.first_of(WEIGHT_FILES)):
        return " or ".join(WEIGHT_FILES)
    return next(filterfalse(snapshot.has, weight_files(snapshot.folder / weights)), None)


def _collect_tokenizer(snapshot: Snapshot) -> str | None:
    for file in ("config.json", CONFIG_FILE, *OLDER_CONFIG_FILES):
        snapshot.has(file)
    if not (vocabulary := snapshot.first_of(TOKENIZER_FILES)):
        return " or ".join(TOKENIZER_FILES)
    if vocabulary == "vocab.json" and not snapshot.has("merges.txt"):
        return "merges.txt"
    # Nearly every tokenizer has this file, and it decides the casing.
    return CONFIG_FILE if snapshot.full_name(CONFIG_FILE) in snapshot.unknown else None
