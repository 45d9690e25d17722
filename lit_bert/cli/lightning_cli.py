"""`fit`, `validate`, `test`, `predict`, `inspect`, `sweep` and `mine`, on LightningCLI."""

import logging
import os
import re
import sys
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from lightning import Callback, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from lit_bert.cli.commands.inspect import inspect
from lit_bert.cli.commands.mine import mine
from lit_bert.cli.compose import Composition
from lit_bert.cli.environment import is_first_rank, is_typed, return_freed_tensors
from lit_bert.cli.hardware import Hardware
from lit_bert.cli.help import help_text, help_topic
from lit_bert.cli.int8_cost import Int8Cost
from lit_bert.cli.output import check_output
from lit_bert.cli.predictions import OutputFormat, PredictionWriter
from lit_bert.cli.progress import RunProgress
from lit_bert.cli.saved_config import SavedConfig, refuse_changes, resolve
from lit_bert.cli.tables import print_scores
from lit_bert.cli.trained_options import trained_arguments
from lit_bert.config.pretraining import Pretraining
from lit_bert.data.splits import SPLITS
from lit_bert.errors import UserError
from lit_bert.ops import backend
from lit_bert.registry import TASKS, TaskClass
from lit_bert.runs.best import read_monitor
from lit_bert.runs.files import numbered_folder, refuse_to_overwrite, reserve_run_folder
from lit_bert.runs.folder import RunFolder
from lit_bert.runs.interruptions import passing_on_stops
from lit_bert.runs.logs import RunLog, explain_trainer_errors
from lit_bert.storage import FORMAT_VERSION, reserving
from lit_bert.training.loading import prepare, restore
from lit_bert.training.module import Task
from lit_bert.training.optim import peak_lr
from lit_bert.training.saving import python_only
from lit_bert.training.trainer_checks import check_monitors, check_run, check_strategy

log = logging.getLogger(__name__)

_PREPARING = ("inspect", "sweep")  # They take the options of `fit`, and train nothing themselves.
_USING_A_MODEL = ("validate", "test", "predict", "mine")
_NEW_RUN = "LIT_BERT_NEW_RUN"  # Hands a numbered folder to the ranks that Lightning starts.

# Each option has a name, a type, a default and a help text.
_OPTIONS = (
    ("task", str, None, "The task: a name, or a class as package.module:Class."),
    ("format_version", int, FORMAT_VERSION, "The format version of this config."),
    ("ckpt_path", str | None, None, "A checkpoint to resume or use: a file, `last` or `best`."),
)
_OUTPUT_OPTIONS: list[tuple[str, Any, Any, str]] = [
    ("output", str, "-", "The file to write, or - for stdout."),
    ("output_format", OutputFormat | None, None, "By default that of the suffix."),
]
_MARGIN = (
    "A negative must score below the positive by this fraction of the positive's score. With "
    "null, it may score above it."
)
_COMMAND_OPTIONS: dict[str, list[tuple[str, Any, Any, str]]] = {
    "predict": _OUTPUT_OPTIONS,
    "mine": [
        *_OUTPUT_OPTIONS,
        ("negatives", int | None, None, "How many to add. By default --data.negatives, or 7."),
        ("margin", float | None, 0.05, _MARGIN),
    ],
    "inspect": [
        ("output", str | None, None, "A JSON Lines file to write an epoch's rows to."),
        ("rows", int, 4, "The number of rows to show."),
    ],
    "sweep": [("trials", int | None, None, "The number of trials. By default the grid, or 20.")],
}


class Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        """Reports the error in one line, without the page of usage that would bury it."""
        if re.match(r"unrecognized arguments: [^-]", message, re.IGNORECASE):
            message += " (put a glob in quotes, and write a list as [a,b])"
        raise UserError(re.sub(r"\s*\n\s*", " ", message))

    def add_class_arguments(self, kind: type, *args: Any, **kwargs: Any) -> Any:
        """On the command line, a task's `optimizer` and `lr_scheduler` are top-level options."""
        if issubclass(kind, Task):
            kwargs["skip"] = python_only(kind)
        return super().add_class_arguments(kind, *args, **kwargs)


def _refuse_unused_objectives(task: TaskClass, typed: list[str], pairs: str) -> None:
    """Only typed options are refused, because a variant's file also gives an architecture."""
    used = task.data_class.pretraining_options
    for option in typed:
        if match := re.match(r"--pretraining\.(\w+)[\w.]*", option):
            turns_pairs_off = used and match[1] == "pairs" and pairs == "none"
            if match[1] not in used and not turns_pairs_off:
                raise UserError(
                    f"{match[0]} is for task/pretrain, and has no effect on task/{task.name}"
                )


class LitBertCLI(LightningCLI):
    """A CLI for one command and one task, whose options are plain `--model.*` and `--data.*`."""

    model: Task[Any]

    def __init__(self, command: str, options: list[str]) -> None:
        self.command = command
        self.composition = Composition.scan(command, options)
        self.help_topic = help_topic(options)
        wants_only_help = self.composition.task is None and self.help_topic is not None
        self.task_class = TASKS["classify"] if wants_only_help else self.composition.required_task()
        prog = f"lit-bert {command}"
        with ExitStack() as self.reserved:  # The folder and the files that this command writes.
            super().__init__(
                self.task_class,
                self.task_class.data_class,
                parser_class=Parser,
                parser_kwargs={"prog": prog, "description": None, "usage": f"{prog} [options]"},
                save_config_callback=None,
                seed_everything_default=42,
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,
                run=False,
            )
            if self.trainer.is_global_zero:
                self._reserve_outputs()
            with explain_trainer_errors(self.trainer):
                self._run()

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        for name, kind, default, meaning in (*_OPTIONS, *_COMMAND_OPTIONS.get(self.command, ())):
            parser.add_argument(f"--{name}", type=kind, default=default, help=meaning)
        if self.command == "sweep":
            meaning = "OPTION=[A,B,...] or OPTION=LOW..HIGH, per option. By default BERT's grid."
            parser.add_argument("--search", action="append", default=[], help=meaning)
        parser.add_optimizer_args()
        parser.add_lr_scheduler_args()
        # Every task takes this group, so that a variant's file composes with fine-tuning too.
        parser.add_class_arguments(Pretraining, "pretraining", instantiate=True)
        if self.task_class.data_class.pretraining_options:
            parser.link_arguments("pretraining", "data.pretraining", apply_on="instantiate")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        if self.help_topic is not None:
            task = self.task_class if self.composition.task else None
            print(help_text(parser, self.command, task, self.help_topic))
            parser.exit()
        self.composition.check_parts(self.task_class)
        self.config = parser.parse_args(self.composition.arguments())
        uses_a_folder = self.command in _USING_A_MODEL and not self.composition.checkpoint
        pretrained = self.config.model.get("pretrained") if uses_a_folder else None
        if trained := trained_arguments(pretrained, self.task_class):
            self.config = parser.parse_args([*trained, *self.composition.arguments()])
        if inherited := self.composition.inherited_arguments():
            refuse_changes(self.config, parser.parse_args(inherited), self.command)
            # The command that began a run may resume it, and would append its callbacks again.
            for name in ("trainer.callbacks", "trainer.logger"):
                if isinstance(listed := self.config[name], list):
                    self.config[name] = [x for at, x in enumerate(listed) if x not in listed[:at]]
        typed, pairs = self.composition.typed, self.config.pretraining.pairs
        _refuse_unused_objectives(self.task_class, typed, pairs)
        if not 0 <= self.config.seed_everything < 2**32:
            raise UserError("--seed_everything must be from 0 to 4294967295")

    def before_instantiate_classes(self) -> None:
        backend.requested()
        if self.config.trainer.limit_val_batches == 0 and not self.composition.checkpoint:
            self.config.data.val_share = 0.0  # Held-out rows would be wasted.
        self.folder = self._choose_folder()
        if self.folder and self.folder.exists() and not self.folder.is_dir():
            raise UserError(f"--trainer.default_root_dir: {self.folder} is not a folder")
        if self.folder and self.command == "fit":
            refuse_to_overwrite(self.folder, self.composition.checkpoint_path)

    def instantiate_classes(self) -> None:
        try:
            super().instantiate_classes()
        except ValueError as error:  # jsonargparse buries that a logger's package is missing.
            cause: BaseException | None = error
            while cause and not isinstance(cause, ModuleNotFoundError):
                cause = cause.__cause__
            if cause is None:
                raise
            raise UserError(f"--trainer: {' '.join(str(cause).split())}") from None
        names = (name for name in ("optimizer", "lr_scheduler") if self.config.get(name))
        classes = {name: self.config[name].as_dict() for name in names}
        self.model.optimizer_options = replace(self.model.optimizer_options, **classes)

    def _choose_folder(self) -> Path | None:
        if self.command in (*_PREPARING, "mine"):
            return None
        if root := self.config.trainer.default_root_dir:
            return Path(root).expanduser()
        path = self.composition.checkpoint_path
        if path and path.absolute().parent.name == "checkpoints":
            return path.absolute().parents[1]
        if self.command != "fit":
            return path.absolute().parent if path else None
        if _NEW_RUN not in os.environ or os.environ.get("LOCAL_RANK", "0") == "0":
            folder = numbered_folder(self.task_class.name, create=is_first_rank())
            os.environ[_NEW_RUN] = str(self.reserved.enter_context(folder))
        return Path(os.environ[_NEW_RUN])

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        options = dict(self.config_init["trainer"])
        check_strategy(options["strategy"])  # Lightning would first ask for a GPU or a package.
        fitting = self.command == "fit"
        callbacks = options["callbacks"] or []
        callbacks = callbacks if isinstance(callbacks, list) else [callbacks]
        options["callbacks"] = [*callbacks, *self._built_in_callbacks(options, callbacks)]
        options["default_root_dir"] = self.folder
        hardware = Hardware(options, self.composition, fitting)
        options |= hardware.trainer_options()
        if self.model.quantize and not is_typed("precision", self.composition.typed):
            options["precision"] = "32-true"  # The run's own may have been another.
        options["enable_checkpointing"] = None if self.folder else False
        if options["logger"] in (None, True):
            options["logger"] = RunLog(self.folder, "logs") if fitting and self.folder else False
        if options["max_epochs"] is None and options["max_steps"] == -1:
            options["max_epochs"] = self.task_class.default_epochs
        for name, default in (("enable_model_summary", False), ("num_sanity_val_steps", 0)):
            if options[name] is None:
                options[name] = default
        try:
            trainer = Trainer(**options)
        except (MisconfigurationException, ValueError, TypeError) as error:
            raise UserError(f"--trainer: {' '.join(str(error).split())}") from None
        if fitting and hasattr(trainer.strategy, "sharding"):
            return_freed_tensors()
        if self.command not in _PREPARING:
            hardware.report_idle_gpus(trainer)
        return trainer

    def _built_in_callbacks(self, options: dict[str, Any], added: list[Callback]) -> list[Callback]:
        callbacks: list[Callback] = []
        if self.folder:
            callbacks.append(RunFolder(self.folder, options["enable_checkpointing"] is not False))
        if self.folder and self.command == "fit":
            values = resolve(self.parser, self.config, self.datamodule.path_options)
            callbacks.append(SavedConfig(values, self.folder, self.composition.files))
        if self.command == "predict":
            are_vectors = self.task_class.predicts_vectors
            output, form = self.config.output, self.config.output_format
            callbacks.append(PredictionWriter(output, form, self._inputs(), are_vectors))
        has_bar = any(isinstance(callback, ProgressBar) for callback in added)
        to_terminal = self.config.get("output") == "-" and sys.stdout.isatty()
        if to_terminal and not has_bar:  # The bar would draw over the records.
            options["enable_progress_bar"] = False
        if options["enable_progress_bar"] is not False and not has_bar:
            callbacks.append(RunProgress())
        return callbacks

    def _reserve_outputs(self) -> None:
        """A second writer is refused here, before either has spent minutes on its data."""
        trainer: Any = self.trainer
        if self.command == "fit" and self.folder and not trainer.fast_dev_run:
            self.reserved.enter_context(reserve_run_folder(self.folder))
        if self.command == "sweep" and (root := self.config.trainer.default_root_dir):
            self.reserved.enter_context(reserve_run_folder(Path(root).expanduser(), "sweep"))
        writers = (each for each in trainer.callbacks if isinstance(each, PredictionWriter))
        files: list[Path | None] = [file for writer in writers for file in writer.files]
        if self.command in ("inspect", "mine") and self.config.output:
            files.append(check_output(self.config.output, self._inputs()))
        for file in filter(None, files):
            self.reserved.enter_context(reserving(file))

    def _inputs(self) -> list[Path]:
        """The files that no output may replace."""
        data, files = self.datamodule, list(self.composition.files)
        for split in SPLITS:
            with suppress(UserError):  # A checkpoint's training files may be long gone.
                files += data.files(split)
        return [*files, *filter(None, [self.composition.checkpoint_path])]

    def _check_pipes(self) -> None:
        """A pipe gives its data once, to one process."""
        data = self.datamodule
        files = (file for split in data.splits_for(self._stage()) for file in data.files(split))
        pipes = [file for file in files if not file.is_file()]
        if len(set(pipes)) < len(pipes):
            raise UserError("only one of the --data options can read standard input")
        has_ranks = self.command != "inspect" and self.trainer.world_size > 1
        if pipes and (has_ranks or self.command == "sweep"):
            raise UserError("several devices or trials cannot share a pipe; save it to a file")

    def _stage(self) -> str:
        given = {name for name, split in self.datamodule.splits.items() if split.is_given}
        if self.command == "inspect" and "predict" in given and "train" not in given:
            return "predict"
        return "fit" if self.command in _PREPARING else self.command

    def _run(self) -> None:
        task, data, trainer = self.model, self.datamodule, self.trainer
        if self.command == "mine":
            return mine(
                self.config, self.composition.checkpoint, task, data, trainer, self._inputs()
            )
        if self.composition.checkpoint:
            restore(task, self.composition.checkpoint)
            if self._stage() in ("fit", "validate"):
                data.resume_from(self.composition.checkpoint)
        else:  # Paths that are only stored for later commands should be right too.
            for split in SPLITS:
                data.files(split)
        # Here, before other ranks are started, a mistake in the data is reported only once.
        self._check_pipes()
        int8_cost = Int8Cost(task, trainer) if task.quantize and self.command == "test" else None
        prepare(task, data, self._stage(), dry_run=self.command in _PREPARING)
        if self.command == "inspect":
            data.seed = self.config.seed_everything
            shown, output = self.config.rows, self.config.output
            return inspect(data, task.spec.tokenizer, shown, output, self._inputs())
        if self.command == "sweep":
            try:
                from lit_bert.cli.commands.sweep import start_sweep
            except ModuleNotFoundError:
                raise UserError("sweep needs Optuna: pip install 'lit-bert[sweep]'") from None
            return start_sweep(self.parser, self.config, self.composition, task, data)
        path = self.composition.checkpoint_path
        arguments = {"datamodule": data, "ckpt_path": path and str(path), "weights_only": True}
        try:
            if self.command == "fit":
                self._fit(arguments)
            elif self.command == "predict":
                trainer.predict(task, return_predictions=False, **arguments)
            elif int8_cost:
                int8_cost.run(task, lambda: trainer.test(task, verbose=False, **arguments))
            else:
                self._score(arguments)
        except MisconfigurationException as error:
            raise UserError(f"--trainer: {' '.join(str(error).split())}") from None

    def _score(self, arguments: dict[str, Any]) -> None:
        task, trainer = self.model, self.trainer
        try:
            getattr(trainer, self.command)(task, verbose=False, **arguments)
        finally:  # The scores may have taken hours, so they are shown even if storing them failed.
            if trainer.is_global_zero:
                print_scores(task.scores, task.scores.tables if self.command == "test" else {})

    def _fit(self, arguments: dict[str, Any]) -> None:
        task, trainer = self.model, self.trainer
        if not self.datamodule.has_validation:
            trainer.limit_val_batches = 0
        check_run(trainer, task, self.datamodule)
        check_monitors(trainer, task)
        self._describe_training()
        with passing_on_stops(trainer):
            trainer.fit(task, **arguments)
        checkpoint = self.composition.checkpoint
        if checkpoint and trainer.global_step == checkpoint["global_step"]:
            log.info("The run had ended; raise --trainer.max_epochs, max_steps or max_time.")
        elif not trainer.fast_dev_run:  # type: ignore[attr-defined]
            log.info("The run is in %s.", self.folder)

    def _describe_training(self) -> None:
        task, trainer = self.model, self.trainer
        size = sum(weight.numel() for weight in task.parameters() if weight.requires_grad)
        devices = f"{trainer.world_size} x {trainer.strategy.root_device.type}"
        has_our_optimizer = type(task).configure_optimizers is Task.configure_optimizers
        rate = f", at a peak learning rate of {peak_lr(task):.2g}" if has_our_optimizer else ""
        log.info("%s", f"Training {size:,} parameters on {devices} in {trainer.precision}{rate}.")
        if self.datamodule.has_validation:
            name, mode = read_monitor(task.monitor)
            log.info("best.ckpt goes by the %s %s.", "lowest" if mode == "min" else "highest", name)
