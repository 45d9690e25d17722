"""Removes a finished run's checkpoints, once it is certain that `model/` has their best weights."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lit_bert import locks
from lit_bert.data.io.files import is_our_model
from lit_bert.errors import UserError
from lit_bert.runs.best import BestScore
from lit_bert.runs.checkpoint import SLIMMED, read_checkpoint
from lit_bert.runs.files import LOCK, read_metrics
from lit_bert.runs.saved_model import holds_weights
from lit_bert.storage import replacing

log = logging.getLogger(__name__)

_LOSSES = (
    "The run cannot be resumed, and --ckpt_path no longer works. To predict, score, export, serve "
    "or train further, give the run's folder, as in --model.pretrained RUN."
)


def slim(run: Path, load: Callable[[Path], Any], dry_run: bool, unfinished: bool) -> None:
    """`load` opens the task of a checkpoint or of a model folder."""
    last, best = (run / f"checkpoints/{name}.ckpt" for name in ("last", "best"))
    if not (last.is_file() or best.is_file() or is_our_model(run / "model")):
        raise _not_a_run(run)
    with locks.locked(run / LOCK, run, f"a fit is still writing to {run}; wait for it to end"):
        # In this order, a command that was killed midway can be run again.
        if not (checkpoints := [path for path in (last, best) if path.is_file()]):
            log.info("%s has no checkpoints to remove.", run)
            return
        if last.is_file():
            _check_has_ended(run, last, best, unfinished)
        _check_model(run, checkpoints[-1], load)
        for path in checkpoints:
            log.info("%s %s (%s).", "Would remove" if dry_run else "Removing", path, _size([path]))
        kept = [path for path in run.rglob("*") if path.is_file() and path not in checkpoints]
        if not dry_run:
            with replacing(last.with_name(SLIMMED)) as draft:
                draft.write_text(f"lit-bert slim removed the checkpoints.\n{_LOSSES}\n", "utf-8")
            for path in checkpoints:
                path.unlink()
        model = _size([path for path in kept if path.is_relative_to(run / "model")])
        log.info("All else stays: %s, of which model/ is %s. %s", _size(kept), model, _LOSSES)
        for path in kept:
            if path.suffix == ".ckpt":
                log.info("%s stays too, as model/ may not have its weights.", path)


def _not_a_run(path: Path) -> UserError:
    near = [*(each.parent for each in sorted(path.glob("*/checkpoints"))), *path.parents[:2]]
    hint = next((f"; try {each}" for each in near if (each / "checkpoints").is_dir()), "")
    problem = "has no checkpoints and no model/" if path.exists() else "does not exist"
    return UserError(f"{path} {problem}{hint}")


def _check_has_ended(run: Path, last: Path, best: Path, unfinished: bool) -> None:
    checkpoint = read_checkpoint(last)
    step, resume = checkpoint["global_step"], f"`lit-bert fit --ckpt_path {last}`"
    if not unfinished and read_metrics(run).get("train/steps") != step:
        raise UserError(
            f"{run} stopped at step {step}, before its end; finish it with {resume}, or give up "
            "the steps since its best model with --unfinished"
        )
    # A run that is killed between its two checkpoints has its best weights only in the last.
    is_best = BestScore.in_checkpoint(checkpoint).best_step == step
    if is_best and best.is_file() and read_checkpoint(best)["global_step"] != step:
        raise UserError(f"only {last} has the best weights; {resume} saves them")


def _check_model(run: Path, checkpoint: Path, load: Callable[[Path], Any]) -> None:
    """`model/` must open by itself, and have the checkpoint's weights, labels and tokenizer."""
    trained = load(checkpoint)
    advice = f"so nothing is removed; `lit-bert export {checkpoint}` writes them as a folder"
    if not holds_weights(run, trained, trained.state_dict()):
        raise UserError(f"{run / 'model'} does not have the weights of {checkpoint}, {advice}")
    try:
        saved = load(run / "model").spec
    except UserError as error:
        raise UserError(f"{error}. Only {checkpoint} has usable weights, {advice}") from None
    vocabularies = (spec.tokenizer.backend.get_vocab() for spec in (saved, trained.spec))
    if saved.labels != trained.labels or next(vocabularies) != next(vocabularies):
        raise UserError(f"{run / 'model'} has other labels or tokens than {checkpoint}, {advice}")


def _size(files: list[Path]) -> str:
    return f"{sum(path.stat().st_size for path in files) / 1e6:,.1f} MB"
