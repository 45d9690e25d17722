"""`lit-bert sweep`: runs `fit` for each point of a search, and records the trials with Optuna."""

import itertools
import logging
import math
import random
import re
import shutil
import sqlite3
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import optuna
import yaml
from jsonargparse import Namespace, dict_to_namespace
from lightning.pytorch.cli import LightningArgumentParser
from optuna import distributions
from optuna.trial import FrozenTrial, TrialState

from lit_bert.archives import is_damaged
from lit_bert.cli.compose import EARLIER_DEFAULTS, Composition, take_options
from lit_bert.cli.failures import TRY_AGAIN, as_trial
from lit_bert.cli.tables import print_table
from lit_bert.config.groups import check_range
from lit_bert.errors import ResourceError, UserError
from lit_bert.runs.best import read_monitor
from lit_bert.runs.files import (
    CHOOSE_ANOTHER,
    LOCK,
    lock_run_folder,
    numbered_folder,
    read_model_metrics,
    read_yaml,
)
from lit_bert.storage import FORMAT_VERSION, check_format, replacing, write_json
from lit_bert.training.datamodule import TaskData
from lit_bert.training.module import Task

log = logging.getLogger(__name__)

BERT_GRID = ("data.batch_size=[16,32]", "model.lr=[5e-5,3e-5,2e-5]", "trainer.max_epochs=[2,3,4]")
LORA_GRID = (BERT_GRID[0], "model.lr=[5e-4,3e-4,2e-4]", BERT_GRID[2])  # Adapters need these rates.
_MAY_CHANGE = ("search", "trials", "trainer.default_root_dir", "format_version")  # On resuming.
_DEFAULT_TRIALS = 20
_ASKS_PER_TRIAL = 5
_KILLED = -9  # The return code after SIGKILL, which the system sends when memory runs out.

SearchSpace = dict[str, distributions.BaseDistribution]


def read_space(searches: list[str], typed: list[str], has_lora: bool = False) -> SearchSpace:
    """Parse `--search`. The default is BERT's grid, without the options that the user typed."""
    fixed = {word[2:].split("=")[0].replace("max_steps", "max_epochs") for word in typed}
    space = dict(map(_read_search, searches or (LORA_GRID if has_lora else BERT_GRID)))
    space = {name: values for name, values in space.items() if searches or name not in fixed}
    if not space:
        raise UserError("your options fix every value of the default grid; give --search")
    return space


def _read_search(search: str) -> tuple[str, distributions.BaseDistribution]:
    name, _, values = search.removeprefix("--").partition("=")
    try:
        if match := re.fullmatch(r"(\d+)\.\.(\d+)", values):
            return name, distributions.IntDistribution(int(match[1]), int(match[2]))
        if match := re.fullmatch(r"([\d.e+-]+?)\.\.([\d.e+-]+)", values):
            low, high = map(float, match.groups())
            return name, distributions.FloatDistribution(low, high, log=0 < low * 5 <= high)
        # Keep each value as text, so that `fit` parses it as if the user had typed it.
        choices = yaml.load(values if values.startswith("[") else f"[{values}]", yaml.BaseLoader)
        texts = dict.fromkeys(x if isinstance(x, str) else _as_typed(x) for x in choices)
        return name, distributions.CategoricalDistribution(list(texts))
    except (ValueError, yaml.YAMLError):
        raise UserError(f"--search {search}: write OPTION=[A,B,...] or OPTION=LOW..HIGH") from None


def _as_typed(nested: object) -> str:
    return yaml.dump(nested, default_flow_style=True).replace("'", "").strip()


def extremes(values: distributions.BaseDistribution) -> list[Any]:
    """Return a range's two ends or a list's choices, to be checked before any training."""
    if isinstance(values, distributions.IntDistribution | distributions.FloatDistribution):
        return [values.low, values.high]
    return list(values.choices)  # type: ignore[attr-defined]


@dataclass
class Sweep:
    folder: Path
    arguments: list[str]  # The arguments for `fit`.
    settings: dict[str, Any]  # The resolved options. They must not change when resuming.
    space: SearchSpace
    score: str
    maximize: bool

    def run(self, trials: int | None) -> None:
        with lock_run_folder(self.folder, "sweep"), _explain_study_errors(self.database):
            self.study = self._open()
            self._recover()
            self._search(trials)
            self._report()

    @property
    def database(self) -> Path:
        return self.folder / "sweep.db"

    def _search(self, trials: int | None) -> None:
        if grid := self._grid():
            if trials and trials < len(grid):  # A fixed order lets --trials be raised later.
                random.Random(0).shuffle(grid)
            for point in grid[:trials]:
                if point not in self._points(TrialState.COMPLETE, TrialState.FAIL):
                    self._fit(point)
        else:
            self._sample(trials or _DEFAULT_TRIALS)

    def _open(self) -> optuna.Study:
        database = self.database
        if not database.exists() and any(path.name != LOCK for path in self.folder.iterdir()):
            raise UserError(f"{self.folder} is not empty; {CHOOSE_ANOTHER}")
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        study = optuna.create_study(
            storage=f"sqlite:///{database}",
            study_name="sweep",
            direction="maximize" if self.maximize else "minimize",
            load_if_exists=True,
        )
        space = {name: distributions.distribution_to_json(x) for name, x in self.space.items()}
        plan = {"format_version": FORMAT_VERSION, "settings": self.settings, "space": space}
        stored: dict[str, Any] = plan | study.user_attrs
        check_format(stored["format_version"], database)
        for name, default in EARLIER_DEFAULTS.items():
            if f"model.{name}" in self.settings.keys() - stored["settings"].keys():
                # The sweep began before this option, and its trials must stay comparable.
                self.arguments = [*self.arguments, f"--model.{name}={default}"]
                del self.settings[f"model.{name}"]
        shared = stored["settings"].keys() & self.settings.keys()
        changed = sorted(key for key in shared if stored["settings"][key] != self.settings[key])
        if changed or stored["space"] != space:
            option = [*changed, "search"][0]
            raise UserError(f"{self.folder} has a sweep with another --{option}; {CHOOSE_ANOTHER}")
        for key, value in plan.items():
            study.set_user_attr(key, value)
        return study

    def _recover(self) -> None:
        """A kill or a full disk may have come while a trial was only partly recorded."""
        for _ in self._trials(TrialState.WAITING):
            self.study.ask(self.space)
        for trial in self._trials(TrialState.RUNNING):
            if trial.params.keys() != self.space.keys():
                self.study.tell(trial.number, state=TrialState.PRUNED)

    def _grid(self) -> list[dict[str, Any]]:
        if not all(hasattr(values, "choices") for values in self.space.values()):
            return []
        points = itertools.product(*map(extremes, self.space.values()))
        return [dict(zip(self.space, point, strict=True)) for point in points]

    def _sample(self, trials: int) -> None:
        for point in self._points(TrialState.RUNNING):
            self._fit(point)
        while len(tried := self._points(TrialState.COMPLETE, TrialState.FAIL)) < trials:
            asked = len(self.study.trials)
            if asked >= _ASKS_PER_TRIAL * trials:  # Every value of a small range has been tried.
                break
            self.study.sampler = optuna.samplers.TPESampler(seed=asked)  # Seeded for resuming.
            trial = self.study.ask(self.space)
            if trial.params in tried:
                self.study.tell(trial, state=TrialState.PRUNED)
            else:
                self._fit(trial.params)

    def _points(self, *states: TrialState) -> list[dict[str, Any]]:
        return [trial.params for trial in self._trials(*states)]

    def _trials(self, *states: TrialState) -> list[FrozenTrial]:
        return self.study.get_trials(states=states)

    def _fit(self, point: dict[str, Any]) -> None:
        """Run one trial in a new process, which frees all its memory and can start more ranks."""
        unfinished = [trial for trial in self._trials(TrialState.RUNNING) if trial.params == point]
        if not unfinished:
            self.study.enqueue_trial(point)
        number = unfinished[0].number if unfinished else self.study.ask(self.space).number
        run, options = self._run_of(number), [f"--{name}={value}" for name, value in point.items()]
        log.info("Trial %s: %s", number + 1, " ".join(options))
        if last := _checkpoint_to_resume(run):
            options = [f"--ckpt_path={last}"]
        else:
            options = [*self.arguments, *options, f"--trainer.default_root_dir={run}"]
        with as_trial():
            status = subprocess.call([sys.executable, "-m", "lit_bert", "fit", *options])
        if status == TRY_AGAIN:
            raise ResourceError(
                f"trial {number + 1} in {run} could not go on, for the reason above; when that is "
                "put right, run the same command to retry it"
            )
        metrics = read_model_metrics(run)
        if status == 0 and "train/steps" in metrics:
            self.study.tell(number, metrics[self.score])
        elif 0 < status < 128 or self.study.user_attrs.get("killed") == number:
            # The trial diverged, its options conflict, or it ran out of memory twice.
            self.study.tell(number, state=TrialState.FAIL)
        else:
            self.study.set_user_attr("killed", number if status == _KILLED else None)
            raise UserError(f"trial {number + 1} was interrupted; run the same command to resume")
        self._keep_only_the_best_weights()

    def _run_of(self, number: int) -> Path:
        return self.folder / f"trial-{number + 1}"

    def _ranked(self) -> list[FrozenTrial]:
        sign = -1 if self.maximize else 1
        trials = self._trials(TrialState.COMPLETE, TrialState.FAIL)
        return sorted(trials, key=lambda t: math.inf if t.value is None else sign * t.value)

    def _keep_only_the_best_weights(self) -> None:
        """Free disk space: each trial of a base model writes 3 GB."""
        for trial, name in itertools.product(self._ranked()[1:], ("checkpoints", "model")):
            shutil.rmtree(self._run_of(trial.number) / name, ignore_errors=True)

    def _report(self) -> None:
        ranked = self._ranked()
        if ranked[0].value is None:
            raise UserError("every trial failed; their messages are above")
        table = [{"trial": t.number + 1, **t.params, self.score: t.value} for t in ranked]
        print_table(table)
        best = self._run_of(ranked[0].number)
        config = read_yaml(best / "config.yaml")
        config["trainer"]["default_root_dir"] = None
        with replacing(self.folder / "best.yaml") as draft:
            draft.write_text(yaml.safe_dump(config, sort_keys=False, allow_unicode=True), "utf-8")
        write_json(self.folder / "trials.json", table)
        log.info("The best run is %s, and its settings are in %s.", best, self.folder / "best.yaml")


def _checkpoint_to_resume(run: Path) -> Path | None:
    """If the trial has no usable checkpoint, this empties its folder for a new start."""
    last = run / "checkpoints/last.ckpt"
    with lock_run_folder(run):  # A trial may outlive a sweep that was killed.
        if last.exists() and not is_damaged(last):
            return last
        if last.exists():
            log.warning("Warning: %s is damaged, so the trial starts again.", last)
        shutil.rmtree(run, ignore_errors=True)
    return None


@contextmanager
def _explain_study_errors(database: Path) -> Iterator[None]:
    """Optuna and SQLAlchemy each wrap SQLite's error in one of their own."""
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, sqlite3.DatabaseError):
            cause = cause.__cause__ or cause.__context__
        if cause is None:
            raise
        if isinstance(cause, sqlite3.OperationalError):
            raise ResourceError(f"cannot write {database}: {cause}") from None
        raise UserError(f"cannot read {database}: {cause}") from None


def start_sweep(
    parser: LightningArgumentParser,
    config: Namespace,
    composition: Composition,
    task: Task[Any],
    data: TaskData[Any],
) -> None:
    """Checks the options before any trial runs, and then runs the trials."""
    if composition.checkpoint:
        raise UserError("sweep starts each trial afresh; give --model.pretrained, not --ckpt_path")
    if not data.has_validation:
        raise UserError("sweep needs --data.val, to compare its trials on")
    check_range("--trials", config.trials, at_least=1)
    space = read_space(config.search, composition.typed, task.lora_options is not None)
    arguments = take_options(composition.arguments(), "--search", "--trials")[1]
    for name, values in space.items():
        for value in extremes(values):
            parser.parse_args([*arguments, f"--{name}={value}"])
    values = dict_to_namespace(yaml.safe_load(parser.dump(config, skip_unset=False)))
    settings = {name: value for name, value in values.items() if name not in _MAY_CHANGE}
    score, mode = read_monitor(task.monitor)
    task.to("meta")  # The trials need the memory.
    root = config.trainer.default_root_dir
    with nullcontext(Path(root).expanduser()) if root else numbered_folder("sweep") as folder:
        advice = "to resume it, give that as --trainer.default_root_dir"
        log.info("The sweep is in %s; %s.", folder, advice)
        Sweep(folder, arguments, settings, space, score, mode == "max").run(config.trials)
