"""The base DataModule of all tasks: files become examples, examples rows, and rows batches."""

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress, filterfalse
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, TypeVar

import numpy as np
import torch
from lightning import LightningDataModule, Trainer
from lightning_utilities import apply_to_collection
from numpy.typing import NDArray

from lit_bert.config.groups import check_range
from lit_bert.config.optimizer import Optimization
from lit_bert.data import resuming
from lit_bert.data.batch import Batch, Row, Rows
from lit_bert.data.holdout import choose_held_out, held_out_count, split_options
from lit_bert.data.io.files import Inputs, in_memory
from lit_bert.data.io.options import DecimalMark, Format, ReadOptions
from lit_bert.data.io.source import Source
from lit_bert.data.kept_columns import ColumnChoice
from lit_bert.data.loader import Loader, Position, Shard, Stream, collator
from lit_bert.data.resuming import Groups, SeenData, SeenValidation
from lit_bert.data.splits import SPLITS, Split, SplitInputs
from lit_bert.data.statistics import ExampleSummary, Statistics
from lit_bert.data.tokenization.long_texts import LongTexts
from lit_bert.data.tokenization.tokenizer import Tokenizer
from lit_bert.data.tokenization.vocabulary import for_masked_lm
from lit_bert.data.unlabelled import StudentReader
from lit_bert.errors import ResourceError, UserError
from lit_bert.model.architecture import Architecture
from lit_bert.runs.best import BestScore
from lit_bert.runs.checkpoint import KEY, plain
from lit_bert.storage import from_stored
from lit_bert.training.layer_choice import UNCUT_DEPTH
from lit_bert.training.prediction_inputs import Input, stream_of
from lit_bert.training.saving import own_options
from lit_bert.training.spec import Schema, Spec
from lit_bert.training.tokenizers import KIND_NAMES, TokenizerOptions

log = logging.getLogger(__name__)

Example = TypeVar("Example")
Division = tuple[Sequence[Example], Sequence[Example]]  # Those to train on, and those held out.

_READ_BY = dict(zip(("fit", "validate", "test", "predict"), SPLITS, strict=True))


def data_of(trainer: Trainer) -> "TaskData[Any]":
    data: TaskData[Any] = trainer.datamodule  # type: ignore[attr-defined]
    return data


def _seen_by(checkpoint: Mapping[str, Any]) -> SeenData | SeenValidation | None:
    ours = checkpoint[KEY]
    if ours.get("seen_data"):
        return from_stored(SeenData, ours["seen_data"])
    digest = BestScore.in_checkpoint(checkpoint).scored_on
    return SeenValidation(digest, ours["blueprint"]["max_length"]) if digest else None


def _students_schema(teacher: Schema) -> Schema:
    of_its_run = ("options", "input_columns", UNCUT_DEPTH)
    details = {name: x for name, x in teacher.details.items() if name not in of_its_run}
    return Schema(labels=teacher.labels, paired=teacher.paired, details=details)


class TaskData(LightningDataModule, ABC, Generic[Example]):
    """A subclass writes `read`, `parse`, `texts`, `find_schema` and `make_rows`."""

    default_max_length = 128
    default_architecture: ClassVar[Architecture] = Architecture()  # For use without a task.
    input_names: Sequence[str] = ("input", "input_2")  # The columns of the inputs in a CSV output.
    path_options: ClassVar[Sequence[str]] = SPLITS  # A saved config makes these paths absolute.
    # The options that name the columns which the model reads. `Task.predict` remembers them.
    input_column_options: ClassVar[Sequence[str]] = ("text_columns", "text_column", "source_column")
    long_texts: LongTexts | None = None  # The user's choice, in a task that has this option.
    # Whether a student has its teacher's labels, so that its training examples may lack them.
    takes_teachers_labels: ClassVar[bool] = False

    # What `-c variant/...` sets for the tasks that learn from plain text:
    pretraining_options: ClassVar[Sequence[str]] = ()  # The `pretraining.*` that have an effect.
    variant_max_length: int | None = None
    variant_optimizer = Optimization()
    mask_copies: int | None = None  # After this many epochs, the same masks are used again.

    def __init__(
        self,
        train: Inputs = None,
        val: Inputs = None,
        test: Inputs = None,
        predict: Inputs = None,
        batch_size: int = 16,
        max_length: int | None = None,
        tokenizer: str | Path | None = None,
        lowercase: bool | None = None,
        vocab_size: int = 30000,
        encoding: str | None = None,
        workers: int = 0,
        new_tokenizer: Literal["wordpiece", "bpe", "words"] = "wordpiece",
        add_tokens: str | Path | list[str | int] | None = None,
        *,
        batch_tokens: int | None = None,
        val_share: float | None = None,
        split_seed: int = 0,
        skip_bad_rows: bool = False,
        format: Format | None = None,
        delimiter: str | None = None,
        quoted: bool | None = None,
        header: bool | int | None = None,
        sheet: str | int | None = None,
        decimal: DecimalMark | None = None,
        keep_columns: ColumnChoice = None,
        unlabelled: Inputs = None,
    ) -> None:
        """The input files, and how they become batches.

        Args:
            train: The training data: a file, a folder, a glob, a list of those, or - for stdin.
            val: The validation data. By default a fraction of `train` is held out.
            test: The data that `test` scores.
            predict: The data that `predict` reads, or - for stdin.
            batch_size: The number of examples per device.
            max_length: The most tokens in a sequence. By default the length that the model was
                trained with, or else the task's default.
            tokenizer: A hub name, folder or file, for a model that has no tokenizer. By default a
                new one is trained on the data.
            lowercase: Whether to lower-case the text. By default the tokenizer's own setting, or
                true if its vocabulary has no capitals.
            vocab_size: The largest size of a newly trained tokenizer.
            encoding: The encoding of the files. By default it is detected.
            workers: The number of processes that build batches. 0 uses the main process.
            new_tokenizer: The kind of tokenizer to train: WordPiece, byte-level BPE or whole words.
            add_tokens: Words to add as single tokens: a list, or a file with one word per line.
            batch_tokens: The average number of tokens per device. In training it replaces
                `batch_size`.
            val_share: The fraction of `train` to hold out when there is no `val`. By default a
                tenth, up to 2,000 examples. 0 holds out nothing.
            split_seed: The seed that chooses the held-out examples.
            skip_bad_rows: Skips and counts the rows that cannot be used. `predict` never skips.
            format: The format of text files. By default it is detected.
            delimiter: The character or mark between a table's columns. By default it is detected.
            quoted: Whether a table's quotes enclose fields. By default this is detected.
            header: Whether a table has a header, or its line number. By default it is detected.
            sheet: The sheet of a workbook, by name or by number from 1.
            decimal: The decimal mark of numeric labels. By default it is detected.
            keep_columns: The columns of `predict` to copy into each prediction, such as an id:
                one, a list of them, or `all`.
            unlabelled: Further training texts, from which the model learns only what
                `--model.teacher` makes of them. They are read as `predict` is.
        """
        super().__init__()
        given = dict(zip(SPLITS, (train, val, test, predict), strict=True))
        # A checkpoint names its data files, but does not hold data.
        held = [name for name, x in [*given.items(), ("unlabelled", unlabelled)] if in_memory(x)]
        self.save_hyperparameters(ignore=held, logger=False)
        check_range("--data.batch_size", batch_size, at_least=1)
        check_range("--data.batch_tokens", batch_tokens, at_least=1)
        check_range("--data.max_length", max_length, at_least=3)
        check_range("--data.vocab_size", vocab_size, at_least=1)
        check_range("--data.workers", workers, at_least=0)
        check_range("--data.split_seed", split_seed, at_least=0)
        check_range("--data.val_share", val_share, at_least=0, below=1)
        reading = ReadOptions(
            encoding, format, delimiter, quoted, header, sheet, decimal, skip_bad_rows
        )
        self.splits = {split: SplitInputs(split, given[split], reading) for split in SPLITS}
        self.unlabelled = SplitInputs("unlabelled", unlabelled, reading)
        self.tokenizer_options = TokenizerOptions(
            tokenizer, lowercase, vocab_size, new_tokenizer, add_tokens
        )
        self.batch_size = batch_size
        self.batch_tokens = batch_tokens
        self.max_length = max_length
        self.workers = workers
        self.val_share = val_share
        self.split_seed = split_seed
        # A DataFrame may have a column named 0.
        self.keep_columns: ColumnChoice = [0] if keep_columns == 0 else keep_columns

        # These two decide the order and the masks of the training rows. `StepTracker` sets them.
        self.seed = int(os.environ.get("PL_GLOBAL_SEED", "0"))
        self.position = Position()

        self.is_for_student = False
        self.teacher_spec: Spec | None = None  # A teacher is opened only for `fit`.

        self.seen_data: SeenData | None = None  # For checkpoints, once the training data is read.
        self._resumed: SeenData | SeenValidation | None = None
        self._spec: Spec | None = None
        self._examples: dict[Split, Sequence[Example]] = {}
        self._rows: dict[Split, Rows] = {}
        self._predictions: Stream[Input] | None = None

    # What a task's DataModule writes

    @abstractmethod
    def read(self, source: Source, split: Split) -> Iterable[Example]:
        """The examples of one file."""

    @abstractmethod
    def parse(self, item: Any) -> Example:
        """Makes an example of one input to `Task.predict`."""

    @abstractmethod
    def texts(self, example: Example) -> Sequence[str]:
        """The texts that a new tokenizer should learn from."""

    @abstractmethod
    def find_schema(self, tokenizer: Tokenizer) -> Schema:
        """What the training data says about the head."""

    @abstractmethod
    def make_rows(self, examples: Sequence[Example], spec: Spec, split: Split) -> Rows:
        """The token sequences that the model reads."""

    def schema_without_training(self) -> Schema:
        """What the options alone say about the head of a pretrained model."""
        return Schema()

    def row_check(self, spec: Spec) -> Callable[[Example], object]:
        """A function that raises `BadRow` for an example that this model cannot take."""
        return lambda example: None

    def summarize(self, example: Example) -> ExampleSummary:
        """The texts and labels of an example, for holding out and for statistics."""
        return ExampleSummary(self.texts(example))

    def is_labelled(self, example: Example) -> bool:
        """Only a student has training examples that are not."""
        return True

    def for_scoring(self, examples: Sequence[Example]) -> Sequence[Example]:
        """The examples of a validation or test set, if they are not simply those that were read."""
        return examples

    def for_decoding(self, examples: Sequence[Example], split: Split) -> Sequence[Any]:
        """The examples as the task's `decode` and `score` get them."""
        return examples

    def input_texts(self, example: Any) -> Sequence[str]:
        """The texts of an example from `for_decoding`, to show beside its prediction."""
        return self.summarize(example).texts

    def truncated(self, rows: Any) -> int:
        """The number of examples that lost text because their row was too short."""
        return int(getattr(rows, "truncated", 0))

    def truncation_advice(self) -> str:
        """The end of the warning that examples were truncated."""
        return "see --data.max_length"

    def label_names(self) -> Sequence[str]:
        """For `inspect`: what each value of `Row.label` means."""
        return self.schema.labels

    def marked_spans(self, row: Row) -> list[tuple[int, int, str]] | None:
        """For `inspect`, if the targets are not tokens: the spans that they mark, with names."""
        return None

    def row_roles(self, row: Row) -> Sequence[str]:
        """For `inspect`, if a row and its `more` are different texts: what each of them is."""
        return [""] * (1 + len(row.more))

    # Examples

    def files(self, split: Split) -> list[Path]:
        more = self.unlabelled.sources if split == "train" else []
        return [source.path for source in (*self.splits[split].sources, *more) if source.path]

    def splits_for(self, stage: str) -> list[Split]:
        """The splits that a stage reads. It checks that their files exist."""
        main = "train" if stage == "validate" and self._holds_out() else _READ_BY[stage]
        has_unlabelled = stage == "fit" and self.unlabelled.is_given
        if not (self.splits[main].is_given or has_unlabelled):
            raise UserError(f"{stage} needs --data.{main}")
        has_val = stage == "fit" and self.splits["val"].is_given
        splits: list[Split] = [main, "val"] if has_val else [main]
        for split in splits:
            self.files(split)
        return splits

    def stream(self, split: Split) -> Iterator[Example]:
        """A split's examples as its files have them, one at a time."""
        if split == "train" and self._may_lack_labels:
            check = self.row_check(self._spec or self.teacher_spec or self.spec)
            examples = StudentReader(self.read, check).stream(self.splits[split], self.unlabelled)
            return (x for x in examples if self.is_labelled(x) or "".join(self.texts(x)).strip())
        return self.splits[split].stream(lambda source: self.read(source, split))

    def serve_student(self, has_teacher: bool, stage: str) -> None:
        """The task says whether it has a teacher, before any file is read."""
        self.is_for_student, self.teacher_spec = has_teacher, None
        if stage == "fit" and self.unlabelled.is_given and not has_teacher:
            raise UserError("--data.unlabelled needs a --model.teacher")

    @property
    def _may_lack_labels(self) -> bool:
        return self.is_for_student and self.takes_teachers_labels

    def load(self, split: Split) -> Sequence[Example]:
        return list(self.stream(split))

    def examples(self, split: Split) -> Sequence[Example]:
        """Once there is a spec, the held-out examples belong to `val` and not to `train`."""
        if split not in self._examples:
            read = self.load(split)
            self._examples[split] = self.for_scoring(read) if split in ("val", "test") else read
        return self._examples[split]

    def filter(self, split: Split, check: Callable[[Example], object]) -> Sequence[Example]:
        self._examples[split] = self.splits[split].filter(self.examples(split), check)
        return self._examples[split]

    # Holding out

    @property
    def has_validation(self) -> bool:
        return self.splits["val"].is_given or "val" in self._examples

    def _holds_out(self) -> bool:
        validates = self.trainer is None or self.trainer.limit_val_batches != 0
        wanted = validates and self.val_share != 0 and self.splits["train"].is_given
        return wanted and not self.splits["val"].is_given

    def train_and_held_out(self) -> Division[Example]:
        """The examples that stay in training, and those that are still to be held out."""
        examples = self.examples("train")
        if self.has_validation or not self._holds_out():
            return examples, []
        if not self._may_lack_labels:
            return self._division_of(examples)
        kept, held = self._division_of(list(filter(self.is_labelled, examples)))
        return [*kept, *filterfalse(self.is_labelled, examples)], held

    def _division_of(self, examples: Sequence[Example]) -> Division[Example]:
        resumed = self._resumed
        if isinstance(resumed, SeenData):  # Any other example may have been trained on.
            is_held = resumed.holds_out(self.group_hashes(examples))
            return self.select_examples(examples, ~is_held), self.select_examples(examples, is_held)
        kept, held = self.divide(examples, held_out_count(len(examples), self.val_share))
        if resumed and not resumed.matches(map(self.summarize, held)):
            return examples, []
        return kept, held

    def divide(self, examples: Sequence[Example], count: int) -> Division[Example]:
        held = choose_held_out(list(map(self.summarize, examples)), count, self.split_seed)
        kept = [example for index, example in enumerate(examples) if index not in held]
        return kept, [examples[index] for index in sorted(held)]

    def group_hashes(self, examples: Sequence[Example]) -> Groups:
        return resuming.group_hashes(map(self.summarize, examples))

    def select_examples(
        self, examples: Sequence[Example], wanted: NDArray[np.bool_]
    ) -> Sequence[Example]:
        return list(compress(examples, wanted))

    def _hold_out(self) -> None:
        """Does nothing if too few examples can be spared, or they cannot be validated on."""
        if self.has_validation or not self._holds_out():
            return
        kept, held = self.train_and_held_out()
        if not held and self._resumed:
            if self._resumed.has_held_out:
                log.warning("Warning: %s", resuming.NOTHING_LEFT_TO_VALIDATE_ON)
            return
        try:
            if not held:
                raise UserError("there are too few different examples")
            scored = self.for_scoring(held)
            self._rows["val"] = self.make_rows(scored, self.spec, "val")
        except ResourceError:
            raise
        except UserError as error:
            log.info("Nothing is held out for validation: %s.", error)
            return
        self._examples |= {"train": kept, "val": scored}
        counts = f"{len(held):,} of {len(held) + len(kept):,}"
        log.info("Holding out %s examples to validate on (--data.val_share).", counts)

    # Resuming

    def resume_from(self, checkpoint: Mapping[str, Any]) -> None:
        """A resumed run holds out what its checkpoint held out, whatever has become of the data."""
        options = split_options(checkpoint.get("datamodule_hyper_parameters", {}))
        resumed = _seen_by(checkpoint)
        own = {"val_share": self.val_share, "split_seed": self.split_seed}
        if (options, resumed) != (own, self._resumed):
            self.val_share = options["val_share"]
            self.split_seed = options["split_seed"]
            self.hparams.update(options)
            self._resumed = resumed
            if not self.splits["val"].is_given:
                self.reset()
            elif self.seen_data:
                self._warn_if_changed(self.seen_data)

    def _divide_training_data(self) -> None:
        """The digest is taken now, because the files may be edited while the run goes on."""
        if self.seen_data is None:
            examples = self.examples("train")
            digest = resuming.training_digest(self.files("train"), map(self.summarize, examples))
            self.seen_data = SeenData(digest, len(examples))
            self._warn_if_changed(self.seen_data)
        self._hold_out()
        if self.has_validation and not self.splits["val"].is_given:
            self.seen_data = self.seen_data.holding_out(self.group_hashes(self.examples("val")))

    def _warn_if_changed(self, seen: SeenData) -> None:
        resumed, has_val_data = self._resumed, self.splits["val"].is_given
        if isinstance(resumed, SeenData) and (change := resumed.change_to(seen, has_val_data)):
            log.warning("Warning: %s", change)

    def validation_digest(self) -> str:
        """It changes when the validation data does, and scores are then no longer comparable."""
        examples = self.examples("val") if self.has_validation else ()
        summaries = map(self.summarize, examples)
        digest = resuming.validation_digest(self.files("val"), summaries, self.spec.max_length)
        return digest if self.spec.long_texts == "start" else f"{digest} {self.spec.long_texts}"

    # Deciding a spec

    def new_spec(self, architecture: Architecture) -> Spec:
        """The spec of a new model for this data."""
        max_length = self.row_length(architecture)
        tokenizer, _ = self.extend_tokenizer(self.new_tokenizer(), training=True)
        if not architecture.causal:
            tokenizer = for_masked_lm(tokenizer)
        if architecture.position_offset:
            # transformers starts at the pad id + 1. If that is large, the model is saved as a BERT.
            pad_id = tokenizer.special_ids.get("pad_token", -1)
            architecture = replace(architecture, position_offset=pad_id + 1 if pad_id < 8 else 0)
        return Spec(
            **vars(self.schema_for(tokenizer)),
            architecture=architecture,
            vocab_size=tokenizer.size,
            tokenizer=tokenizer,
            max_length=max_length,
        )

    def new_tokenizer(self) -> Tokenizer:
        if self.tokenizer_options.name:
            return self.tokenizer_options.named()
        if self.teacher_spec:
            log.info("The new model has its teacher's tokenizer (--data.tokenizer overrides this).")
            return self.teacher_spec.tokenizer
        tokenizer = self.learn_tokenizer(self.examples("train"))
        kind = KIND_NAMES[self.tokenizer_options.new_kind]
        log.info("Trained a %s tokenizer of %s tokens.", kind, f"{tokenizer.size:,}")
        return tokenizer

    def extend_tokenizer(
        self, tokenizer: Tokenizer, training: bool
    ) -> tuple[Tokenizer, dict[int, list[int]]]:
        """The tokenizer with any new tokens, and the pieces that each was made of before."""
        return self.tokenizer_options.add_tokens_to(tokenizer)

    def learn_tokenizer(self, examples: Sequence[Example]) -> Tokenizer:
        texts = [text for example in examples for text in self.texts(example)]
        return self.tokenizer_options.train_on(texts)

    def schema_for(self, tokenizer: Tokenizer) -> Schema:
        """Rows may depend on the options of a user's subclass, so the model stores those too."""
        teacher = self.teacher_spec if self.takes_teachers_labels else None
        schema = _students_schema(teacher) if teacher else self.find_schema(tokenizer)
        columns = {name: plain(self.hparams.get(name)) for name in self.input_column_options}
        named = {name: value for name, value in columns.items() if value is not None}
        stored = {"options": own_options(self), "input_columns": named}
        return replace(schema, details={**schema.details, **{k: v for k, v in stored.items() if v}})

    def row_length(self, architecture: Architecture, trained: int | None = None) -> int:
        """The user's choice, else the variant's, else the trained model's, else the task's."""
        if self.max_length is not None and self.max_length > architecture.longest_row:
            raise UserError(
                f"--data.max_length is {self.max_length}, but the model has only "
                f"{architecture.positions} positions"
            )
        wanted = self.max_length or self.variant_max_length or trained or self.default_max_length
        return int(min(wanted, architecture.longest_row))

    # Rows

    @property
    def spec(self) -> Spec:
        if self._spec is None:
            raise UserError(
                'the data has no model yet: call its setup("fit"), or give a checkpoint or a '
                "pretrained model"
            )
        return self._spec

    @property
    def schema(self) -> Schema:
        """What a reader may know of the model. While training data is read, only a teacher's."""
        return self._spec or self.teacher_spec or Schema()

    def setup(self, stage: str) -> None:
        """Without a task, the rows are those of a new model. A task hands over its own spec."""
        trainer = self.trainer
        is_running = trainer is not None and trainer.state.status == "running"
        if trainer and is_running and hasattr(trainer.lightning_module, "data_class"):
            return
        self.splits_for(stage)
        if self._spec is None and not self.splits["train"].is_given:
            raise UserError(
                "the tokenizer and the labels come from the training data or from a model; give "
                f"`train` too, or call task.prepare(data, {stage!r})"
            )
        self.use(self._spec or self.new_spec(self.default_architecture), stage)

    def teardown(self, stage: str) -> None:
        self._predictions = None  # The input may have changed by the next time.

    def reset(self) -> None:
        """Forgets all that depends on a spec, which includes the examples that were kept."""
        if self._spec is not None:
            self._spec, self._predictions, self.seen_data = None, None, None
            self._examples, self._rows = {}, {}

    def adopt_spec(self, spec: Spec) -> None:
        if spec != self._spec:
            self.reset()
            self._spec = spec

    def use(self, spec: Spec, stage: str) -> None:
        """Builds a stage's rows now, so that bad data fails before any training."""
        options = own_options(self)
        for name, trained in spec.details.get("options", {}).items():
            if options.get(name, trained) != trained:
                raise UserError(f"--data.{name} cannot change: the model has {trained!r}")
        self.adopt_spec(spec)
        if stage == "predict":
            self._predictions = self._predictions or stream_of(self)
            return
        unread = [split for split in self.splits_for(stage) if split not in self._rows]
        for split in unread:
            self.filter(split, self.row_check(spec))
        if "train" in unread:
            self._divide_training_data()
        if stage == "fit" and not self.examples("train"):
            raise UserError("--data.train has only the examples that the checkpoint held out")
        if stage == "validate" and not self.has_validation:
            raise UserError("validate needs --data.val")
        validates = stage == "fit" and self.has_validation
        used: list[Split] = ["train", "val"] if validates else [_READ_BY[stage]]
        for split in used:
            if split not in self._rows:
                self._rows[split] = self.split_rows(self.examples(split), split)
                for warning in self.statistics(split).warnings():
                    log.warning("Warning: --data.%s: %s.", split, warning)

    def rows(self, split: Split) -> Rows:
        if split not in self._rows:
            examples = self.filter(split, self.row_check(self.spec))
            self._rows[split] = self.split_rows(examples, split)
        return self._rows[split]

    def split_rows(self, examples: Sequence[Example], split: Split) -> Rows:
        try:
            return self.make_rows(examples, self.spec, split)
        except UserError as error:
            raise UserError(f"--data.{split}: {error}") from None

    def statistics(self, split: Split) -> Statistics:
        summaries = list(map(self.summarize, self.examples(split)))
        trained_on = self.trained_on(split)
        training = None if trained_on is None else list(map(self.summarize, trained_on))
        truncated, skipped = self.truncated(self.rows(split)), self.splits[split].skipped
        advice = self.truncation_advice()
        unlabelled = {i for i, x in enumerate(self.examples(split)) if not self.is_labelled(x)}
        tokenizer = self.spec.tokenizer
        return Statistics(summaries, tokenizer, truncated, skipped, training, advice, unlabelled)

    def trained_on(self, split: Split) -> Sequence[Example] | None:
        """The examples that an evaluation split should not repeat, if they have been read."""
        return self._examples.get("train") if split in ("val", "test") else None

    # Batches

    def train_dataloader(self) -> Loader:
        return self.training_loader(self.trainer)

    def training_loader(self, trainer: Trainer | None) -> Loader:
        rows, shard = self.rows("train"), self.batch_shard(training=True, trainer=trainer)
        return Loader(rows, shard, self.workers, self.seed, self._start, self.mask_copies)

    def val_dataloader(self) -> Loader | list[Loader]:
        return self._evaluation_loader("val") if self.has_validation else []

    def test_dataloader(self) -> Loader:
        return self._evaluation_loader("test")

    def predict_dataloader(self) -> Stream[Input]:
        self._predictions = self._predictions or stream_of(self)
        self._predictions.shard = self.batch_shard(training=False)
        return self._predictions

    def set_epoch(self, epoch: int) -> None:
        """In a loop without a Trainer, this gives each epoch its own order and masks."""
        self.position = Position(epoch)

    def on_before_batch_transfer(self, batch: Batch, dataloader_idx: int) -> Batch:
        """On a rank with an empty batch, trains on a dummy row to keep DDP in step."""
        if batch.indices or not (self.trainer and self.trainer.training):
            return batch
        rows = self.rows("train")
        dummy = collator(rows)([rows.draw(0, np.random.default_rng(0))], [])
        return replace(dummy, step_counts=batch.step_counts, rows_done=batch.rows_done)

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        if device.type == "cuda":  # A copy from memory that is not pinned may wait for the GPU.
            batch = apply_to_collection(batch, torch.Tensor, torch.Tensor.pin_memory)
        return super().transfer_batch_to_device(batch, device, dataloader_idx)

    def _evaluation_loader(self, split: Split) -> Loader:
        rows, examples = self.rows(split), self.for_decoding(self.examples(split), split)
        return Loader(rows, self.batch_shard(training=False), self.workers, examples=examples)

    def batch_shard(self, training: bool, trainer: Trainer | None = None) -> Shard:
        shard = Shard(self.batch_size, batch_tokens=self.batch_tokens if training else None)
        if (trainer := trainer or self.trainer) is None:
            return shard
        shard = replace(shard, ranks=trainer.world_size, rank=trainer.global_rank)
        return replace(shard, accumulation=trainer.accumulate_grad_batches) if training else shard

    def _start(self) -> Position:
        epoch = self.trainer.current_epoch if self.trainer else self.position.epoch
        return self.position if self.position.epoch == epoch else Position(epoch)
