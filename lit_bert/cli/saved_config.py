"""The resolved config: written to the run folder, kept in checkpoints, and guarded on resuming."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentParser, Namespace
from lightning import Callback, Trainer

from lit_bert.errors import UserError
from lit_bert.runs.checkpoint import KEY, plain
from lit_bert.storage import FORMAT_VERSION, replacing

log = logging.getLogger(__name__)

_HEADER = "# Written by lit-bert fit.\n"
# These options cannot change, because the weights or the order of the rows depend on them.
_FIXED = (
    *("model.pretrained", "model.revision", "model.architecture", "model.keep_layers"),
    *("pretraining.pairs", "pretraining.objective", "pretraining.detection", "pretraining.context"),
    *("data.tokenizer", "data.lowercase", "data.vocab_size", "data.new_tokenizer"),
    *("data.add_tokens", "data.problem"),
)
_FIXED_IN_FIT = (
    *("seed_everything", "optimizer.class_path", "lr_scheduler"),
    *("pretraining.optimizer.name", "pretraining.optimizer.bias_correction"),
)
_FIXED_IF_HELD_OUT = ("data.val_share", "data.split_seed")


def refuse_changes(config: Namespace, stored: Namespace, command: str) -> None:
    holds_out = command in ("fit", "validate") and not config.data.val
    fixed = [*_FIXED, *_FIXED_IN_FIT] if command == "fit" else list(_FIXED)
    if holds_out:
        fixed += _FIXED_IF_HELD_OUT
    for key in fixed:
        given, had = (
            plain(x.as_dict() if isinstance(x, Namespace) else x)
            for x in (config.get(key), stored.get(key))
        )
        if given != had:
            if isinstance(had, dict) and isinstance(given, dict):
                had = {name: value for name, value in had.items() if given.get(name) != value}
            raise UserError(f"--{key} cannot change with --ckpt_path, whose run had {had}")


def resolve(parser: ArgumentParser, config: Namespace, paths: Sequence[str]) -> dict[str, Any]:
    """The config as plain values. Its paths are absolute, so the run resumes from any folder."""
    values: dict[str, Any] = yaml.safe_load(parser.dump(config, skip_unset=False))
    del values["ckpt_path"]
    data, masking = values["data"], values["pretraining"]["masking"]
    data |= {name: _absolute(data[name]) for name in data.keys() & {*paths, "unlabelled"}}
    if (teacher := values["model"].get("teacher")) and Path(teacher).expanduser().exists():
        values["model"]["teacher"] = _absolute(teacher)  # Otherwise it is a name on the hub.
    for name in ("dictionary", "lexicon", "phrase_lexicon"):
        masking[name] = _absolute(masking[name])
    return values | {"format_version": FORMAT_VERSION}


class SavedConfig(Callback):
    def __init__(self, values: dict[str, Any], folder: Path, sources: list[Path]) -> None:
        self.values = values
        self.target = folder / "config.yaml"
        self.sources = sources

    def on_train_start(self, trainer: Trainer, task: Any) -> None:
        if not trainer.is_global_zero or trainer.fast_dev_run:  # type: ignore[attr-defined]
            return
        target = self.target
        is_ours = not target.exists() or target.read_bytes().startswith(_HEADER.encode())
        if not is_ours or (target.exists() and any(map(target.samefile, self.sources))):
            target = target.with_name("config.resolved.yaml")
            log.info("Leaving %s as it is, and writing this run's to %s.", self.target, target)
        with replacing(target) as draft:
            text = yaml.safe_dump(self.values, sort_keys=False, allow_unicode=True)
            draft.write_text(_HEADER + text, encoding="utf-8")

    def on_save_checkpoint(self, trainer: Trainer, task: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint.setdefault(KEY, {})["config"] = self.values


def _absolute(paths: str | list[str] | None) -> Any:
    if isinstance(paths, list):
        return [_absolute(path) for path in paths]
    return paths if paths in (None, "", "-") else str(Path(str(paths)).expanduser().absolute())
