"""Finds the local folder for a hub name, a model folder or a run folder."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

from lit_bert.data.tokenization.files import TOKENIZER_FILES
from lit_bert.errors import UserError

CONFIG_FILES = ("config.json", "bert_config.json", "albert_config.json", "ernie_config.json")
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")


def locate_model(name: str) -> Path:
    return _locate(name, [CONFIG_FILES[:1], WEIGHT_FILES], [TOKENIZER_FILES])


def find_config(folder: Path, name: str) -> Path:
    for file in CONFIG_FILES:
        if (folder / file).is_file():
            return folder / file
    raise UserError(f"{name} is not a model or a finished run: it has no config.json")


def locate_tokenizer(name: str) -> Path:
    """Return the tokenizer's folder, or its file if `name` is a file."""
    path = Path(name).expanduser()
    return path if path.is_file() else _locate(name, [TOKENIZER_FILES], [])


def _locate(name: str, needed: list[Sequence[str]], optional: list[Sequence[str]]) -> Path:
    """Each entry of `needed` and `optional` lists alternative file names, best first."""
    path = Path(name).expanduser()
    if path.is_dir():
        return path / "model" if (path / "model" / "config.json").is_file() else path
    if path.exists():
        raise UserError(f"{name} is a file; give the folder of a model or of a run")
    try:
        validate_repo_id(name)
    except HFValidationError:
        raise UserError(f"there is no folder {name}") from None

    folder, *_ = [_download(name, choices).parent for choices in needed]
    for choices in [*optional, ("tokenizer_config.json",)]:
        with suppress(UserError):
            _download(name, choices)
    if not (folder / TOKENIZER_FILES[0]).is_file():  # Older tokenizers have several files.
        for file in ("merges.txt", "added_tokens.json"):
            with suppress(UserError):
                _download(name, [file])
    return folder


def _download(name: str, choices: Sequence[str]) -> Path:
    for filename in choices:
        try:
            return Path(huggingface_hub.hf_hub_download(name, filename))
        except Exception as error:  # The hub's and its HTTP client's errors share no base class.
            reason = type(error).__name__
    raise UserError(
        f"there is no folder {name}, and the Hugging Face hub gave no {' or '.join(choices)} for "
        f"that name ({reason}); check the name and the connection"
    )
