"""What a run recorded about one model's training, as far as it is fit to publish."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import torch
from jsonargparse import Namespace, dict_to_namespace

from lit_bert.errors import DamagedFileError
from lit_bert.hub.download import Repository
from lit_bert.hub.locate import hub_name
from lit_bert.model.lora import merged
from lit_bert.runs.best import BestScore
from lit_bert.runs.checkpoint import KEY, read_checkpoint
from lit_bert.runs.files import read_model_metrics, read_run_config
from lit_bert.runs.folder import Metrics
from lit_bert.training.module import Task

log = logging.getLogger(__name__)

# The options that shape the weights and name no file, each with its default, which is not listed.
_OPTIONS: dict[str, object] = {
    **dict.fromkeys(("seed_everything", "data.batch_size", "data.batch_tokens")),
    **dict.fromkeys(("model.lr", "model.head_lr", "model.warmup", "model.weight_decay")),
    **dict.fromkeys(("model.dropout", "model.class_weights", "model.patience")),
    **dict.fromkeys(("model.schedule", "optimizer.class_path", "lr_scheduler.class_path")),
    **dict.fromkeys(("model.lora", "model.lora_alpha", "model.lora_targets")),
    **{"model.head_init": "scaled", "model.keep_layers": None, "model.unread_layers": "drop"},
    **{"model.layer_decay": 1, "model.freeze": 0, "model.label_smoothing": 0},
    **{"trainer.max_epochs": None, "trainer.max_steps": -1, "trainer.accumulate_grad_batches": 1},
}
_OBJECTIVE = ("objective", "pairs", "masking.unit", "masking.rate")


@dataclass(frozen=True)
class History:
    base_model: str | None = None  # Its name on the hub.
    base_revision: str | None = None  # None for the main branch.
    is_from_scratch: bool | None = None  # None where no run is known.
    settings: dict[str, Any] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)  # Known to be of these weights.
    # The runs of earlier releases do not say which of their checkpoints a command scored.
    run_scores: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of_base(cls, name: str, revision: str | None = None) -> Self:
        """All that is known of a model from its name, which says nothing if it is a folder's."""
        if not (base_model := hub_name(name)):
            return cls()
        revision = revision or Repository.parse(name).revision
        return cls(base_model, None if revision == "main" else revision)

    @classmethod
    def of(cls, task: Task[Any], path: Path) -> Self:
        """`path` is the checkpoint or the model folder that the task was loaded from."""
        run = run_of(path)
        checkpoint = read_checkpoint(path) if path.is_file() else _checkpoint_of(task, run)
        stored = _config_in(checkpoint) if checkpoint else run and read_run_config(run)
        if not stored:
            return cls()
        config = dict_to_namespace(stored)
        best = BestScore.in_checkpoint(checkpoint)
        is_best = best.best_step == checkpoint.get("global_step")
        scores = best.best_scores if is_best else {}
        # The run's figures are usually of its `model/`, so a later checkpoint gets none of them.
        metrics = read_model_metrics(run) if is_best or best.best_step is None else {}
        scored = {k: x for k, x in metrics.items() if k.startswith(("val/", "test/"))}
        pretrained, teacher = config.get("model.pretrained"), config.get("model.teacher")
        taught = {"Teacher": hub_name(teacher) or "a model of the author's"} if teacher else {}
        return replace(
            cls.of_base(pretrained, config.get("model.revision")) if pretrained else cls(),
            is_from_scratch=None if teacher and not pretrained else not pretrained,
            settings=_progress(task, checkpoint, metrics) | taught | _options(task, config),
            scores=scores,
            run_scores={k: x for k, x in scored.items() if k not in scores and x is not None},
        )


def run_of(path: Path) -> Path | None:
    """The run that a checkpoint or a `model/` lies in."""
    path = path.absolute()
    if path.is_file():
        return path.parents[1] if path.parent.name == "checkpoints" else None
    return path.parent if path.name == "model" and (path.parent / "metrics.json").exists() else None


def _checkpoint_of(task: Task[Any], run: Path | None) -> dict[str, Any]:
    """The run's checkpoint with these very weights, if it still has one."""
    paths = [run / f"checkpoints/{name}.ckpt" for name in ("best", "last") if run]
    for path in filter(Path.is_file, paths):
        try:
            checkpoint = read_checkpoint(path)
        except DamagedFileError as error:  # It is `model/` that is exported.
            log.warning("Warning: %s.", error)
            continue
        stored = merged(checkpoint["state_dict"])
        if all(  # Not `equal`: a regression head is rescaled on its way through `model/`.
            name in stored
            and stored[name].shape == x.shape
            and torch.allclose(stored[name].to(x.dtype), x, atol=1e-7)
            for name, x in task.state_dict().items()
        ):
            return checkpoint
    return {}


def _config_in(checkpoint: dict[str, Any]) -> dict[str, Any]:
    data = checkpoint.get("datamodule_hyper_parameters", {})
    from_python = {"model": checkpoint["hyper_parameters"], "data": data}
    return dict(checkpoint[KEY].get("config", from_python))


def _progress(task: Task[Any], checkpoint: dict[str, Any], metrics: Metrics) -> dict[str, Any]:
    groups = (x for state in checkpoint.get("optimizer_states", ()) for x in state["param_groups"])
    rates = sorted({group.get("initial_lr", group["lr"]) for group in groups})
    facts = {
        "Peak learning rates": ", ".join(f"{rate:.2g}" for rate in rates) or None,
        "Training examples": metrics.get("train/examples"),
        "Steps behind these weights": checkpoint.get("global_step"),
        "Precision": task.trained_precision,
    }
    return {name: value for name, value in facts.items() if value is not None}


def _options(task: Task[Any], config: Namespace) -> dict[str, Any]:
    used = task.data_class.pretraining_options
    objective = (f"pretraining.{name}" for name in _OBJECTIVE if name.split(".")[0] in used)
    defaults = _OPTIONS | dict.fromkeys(objective)
    values = {name: config.get(name) for name in defaults}
    return {f"`--{name}`": x for name, x in values.items() if x not in (None, defaults[name])}
