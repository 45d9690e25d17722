"""The callbacks that a task adds to its Trainer, and the one that builds the model."""

import logging
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint

from lit_bert.errors import UserError
from lit_bert.runs.folder import RunFolder
from lit_bert.runs.interruptions import Interruptions
from lit_bert.runs.start import StartScorer
from lit_bert.training.evaluation import Evaluator
from lit_bert.training.prediction import ColumnKeeper
from lit_bert.training.quantizing import Quantizer
from lit_bert.training.steps import StepTracker
from lit_bert.training.trainer_checks import check_strategy

log = logging.getLogger(__name__)


class ModelBuilder(Callback):
    """Builds the model before other callbacks are set up, because some copy or freeze it."""

    def setup(self, trainer: Trainer, task: Any, stage: str) -> None:
        data = trainer.datamodule  # type: ignore[attr-defined]
        if not isinstance(data, task.data_class):
            raise UserError(
                f"{type(task).__name__} needs a {task.data_class.__name__} as its data; pass the "
                "DataModule itself to the Trainer, not its loaders"
            )
        if stage == "fit" and type(data) is not task.data_class:
            problem = f"the run will reload without {type(data).__name__}"
            log.warning("Warning: %s; make it the `data_class` of a subclass of the task.", problem)
        # With neither weights nor training data, the model comes from a checkpoint, later.
        if task.built_spec or task.pretrained or stage == "fit":
            task.prepare(data, stage)


def add_callbacks(trainer: Trainer) -> list[Callback]:
    """Adds and returns those that the Trainer lacks. `RunFolder` replaces `ModelCheckpoint()`."""
    check_strategy(trainer.strategy)  # No other hook of ours comes before the strategy's setup.
    callbacks: list[Callback] = trainer.callbacks  # type: ignore[attr-defined]
    if any(isinstance(callback, ModelBuilder) for callback in callbacks):
        return []
    first: list[Callback] = [
        ModelBuilder(),
        Quantizer(),
        StepTracker(),
        Evaluator(),
        ColumnKeeper(),
    ]
    given = [callback for callback in callbacks if isinstance(callback, RunFolder)]
    run_folder = given[0] if given else RunFolder(checkpointing=bool(trainer.checkpoint_callbacks))
    last = [StartScorer(run_folder), Interruptions(run_folder), run_folder]
    default = vars(ModelCheckpoint())
    replaced = [x for x in callbacks if type(x) is ModelCheckpoint and vars(x) == default]
    others = [callback for callback in callbacks if callback not in (run_folder, *replaced)]
    callbacks[:] = [*first, *others, *last]
    return [*first, *last]
