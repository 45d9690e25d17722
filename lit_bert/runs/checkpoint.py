"""Our part of a Lightning checkpoint: plain values only, so it loads with `weights_only=True`."""

import os
from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import IO, Any
from zipfile import is_zipfile

import torch
from lightning import Trainer
from lightning.pytorch.plugins import TorchCheckpointIO
from torch import Tensor

from lit_bert.archives import is_damaged, version_of
from lit_bert.errors import DamagedFileError, UserError
from lit_bert.storage import check_format, replacing

Weights = dict[str, Tensor]

KEY = "lit_bert"
SLIMMED = "REMOVED.txt"  # `lit-bert slim` leaves it in place of a run's checkpoints.

_FAILS_CRC = "is damaged: it is cut short, or does not match its CRC checksums"


def names_checkpoint(path: Path) -> bool:
    """PyTorch writes a zip file. Any other file may hold word vectors."""
    return path.suffix == ".ckpt" or (path.is_file() and is_zipfile(path))


def read_checkpoint(path: Path) -> dict[str, Any]:
    refuse_removed(path)
    if not path.is_file():
        raise UserError(f"there is no checkpoint file {path}")
    version = version_of(path)
    check_checkpoint(path)
    try:
        checkpoint: dict[str, Any] = torch.load(path, "cpu", weights_only=True, mmap=True)
    except Exception as error:  # A damaged file fails in a dozen ways.
        if version == version_of(path):
            message = f"{path} is damaged, or not a checkpoint{_alternative(path)}"
            raise DamagedFileError(message) from error
    if version != version_of(path):  # torch opens it twice, and a running fit has replaced it.
        return read_checkpoint(path)
    our_part(checkpoint, path)
    return checkpoint


def was_removed(path: Path) -> bool:
    is_ours = path.name in ("last.ckpt", "best.ckpt")
    return is_ours and not path.exists() and path.with_name(SLIMMED).is_file()


def refuse_removed(path: Path) -> None:
    if was_removed(path):
        run = path.absolute().parents[1]
        raise UserError(
            f"lit-bert slim has removed {path}, so the run cannot be resumed. Its model is left: "
            f"give {run} to export, serve or lit_bert.load, and to the other commands as "
            f"-c task/NAME --model.pretrained {run}"
        )


def check_checkpoint(source: str | os.PathLike[str] | IO[bytes]) -> None:
    """Refuses a damaged file or stream. A URL or a file that never was is left to Lightning."""
    if not isinstance(source, str | os.PathLike):
        if is_damaged(source):
            raise DamagedFileError(f"{getattr(source, 'name', 'the checkpoint')} {_FAILS_CRC}")
    elif (path := Path(source).expanduser()).is_file() and is_damaged(path):
        raise DamagedFileError(f"{path} {_FAILS_CRC}{_alternative(path)}")
    else:
        refuse_removed(path)


def _alternative(damaged: Path) -> str:
    """Points to the run's other checkpoint."""
    name = {"last.ckpt": "best.ckpt", "best.ckpt": "last.ckpt"}.get(damaged.name)
    if not name or not (other := damaged.with_name(name)).is_file():
        return ""
    if name == "best.ckpt":
        return f"; to go on from the best checkpoint, give --ckpt_path {other}"
    return f"; `lit-bert fit --ckpt_path {other}` repairs it"


class CheckedIO(TorchCheckpointIO):
    """Refuses a damaged checkpoint before the Trainer loads it."""

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        check_checkpoint(path)
        return super().load_checkpoint(path, *args, **kwargs)


def save_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    with replacing(path) as draft, draft.open("wb") as file:
        try:
            torch.save(checkpoint, file)
        except RuntimeError as error:  # It complains of a short file, which hides the reason.
            raise (error.__context__ or error) from None


class _AtomicIO(TorchCheckpointIO):
    """Lightning's own holds two more copies in memory, and goes through the temporary folder."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.weights: Weights = {}

    def save_checkpoint(self, checkpoint: dict[str, Any], *_: Any, **__: Any) -> None:
        self.weights = checkpoint["state_dict"]
        if self.path:
            save_checkpoint(checkpoint, self.path)


def write_checkpoint(trainer: Trainer, path: Path | None) -> Weights:
    """Returns the checkpoint's weights on rank 0, also with no path. All ranks must call it.

    A callback that averages weights puts other weights than the model's into a checkpoint.
    """
    usual = trainer.strategy.checkpoint_io
    trainer.strategy.checkpoint_io = writer = _AtomicIO(path)
    try:
        trainer.save_checkpoint(path or "", weights_only=False)
    finally:
        trainer.strategy.checkpoint_io = usual
    return writer.weights


def our_part(checkpoint: object, source: object = "the checkpoint") -> dict[str, Any]:
    if not isinstance(checkpoint, dict) or KEY not in checkpoint:
        raise UserError(f"{source} was not written by lit_bert")
    part: dict[str, Any] = checkpoint[KEY]
    check_format(part.get("format_version"), source)
    return part


def plain(value: Any) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        return plain(asdict(value))
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def is_plain(value: Any) -> bool:
    """Whether both JSON and a `weights_only` checkpoint can hold the value."""
    if isinstance(value, dict | list):
        return all(map(is_plain, [*value, *value.values()] if isinstance(value, dict) else value))
    return value is None or type(value) in (bool, int, float, str)
