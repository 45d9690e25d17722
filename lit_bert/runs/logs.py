"""The run's own CSV log, and the errors of the loggers and callbacks that write beside it."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from lightning import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger

from lit_bert.errors import ResourceError
from lit_bert.write_errors import explain_write_errors, is_write_failure, write_error


class RunLog(CSVLogger):
    """A CSV log in `RUN/logs`, whose errors name their file."""

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        with explain_write_errors(Path(self.log_dir, "hparams.yaml")):
            super().log_hyperparams(*args, **kwargs)

    def save(self) -> None:
        with explain_write_errors(Path(self.log_dir, "metrics.csv")):
            super().save()

    def finalize(self, status: str) -> None:
        """After a failure, a second error would hide the first, and stop Lightning's cleanup."""
        with suppress(ResourceError) if status == "failed" else nullcontext():
            super().finalize(status)


def add_csv_logger(trainer: Trainer, run: Path) -> None:
    """Adds a CSV log beside the user's loggers, so that the run folder has its own curves."""
    ours = RunLog(run, "logs")
    roots = [Path(x.root_dir).resolve() for x in trainer.loggers if isinstance(x, CSVLogger)]
    if trainer.loggers and Path(ours.root_dir).resolve() not in roots:
        trainer.loggers = [*trainer.loggers, ours]


@contextmanager
def explain_trainer_errors(trainer: Trainer) -> Iterator[None]:
    """Names where the user's loggers and callbacks write, if one fails without naming a file."""
    try:
        yield
    except OSError as error:
        if error.filename or not is_write_failure(error):
            raise
        loggers = (x for x in trainer.loggers if not isinstance(x, RunLog))
        savers = (x for x in trainer.checkpoint_callbacks if isinstance(x, ModelCheckpoint))
        places = [*(x.log_dir or x.save_dir for x in loggers), *(x.dirpath for x in savers)]
        named = " or ".join(dict.fromkeys(str(place) for place in places if place))
        raise write_error(f"in {named or trainer.default_root_dir}", error) from None
