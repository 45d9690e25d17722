"""What all DataModules share. A subclass turns files into examples, and those into rows."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

from lightning import LightningDataModule

from lit_bert.data.adapting import with_words
from lit_bert.data.batch import Row, Rows
from lit_bert.data.files import Paths, as_list, find_files
from lit_bert.data.loader import Loader, Position, Split
from lit_bert.data.terms import read_terms
from lit_bert.data.tokenizer import Tokenizer
from lit_bert.data.vocabulary import find_tokenizer_file, read_tokenizer, train_bpe, train_tokenizer
from lit_bert.errors import UserError
from lit_bert.hub.locate import locate_tokenizer
from lit_bert.optimization import Optimization
from lit_bert.options import check_choice
from lit_bert.tasks.blueprint import Blueprint, Schema

log = logging.getLogger(__name__)

Example = TypeVar("Example")
Part = Literal["train", "val", "test", "predict"]

PARTS: tuple[Part, ...] = ("train", "val", "test", "predict")
_NEEDED_BY: dict[str, Part] = {
    "fit": "train",
    "validate": "val",
    "test": "test",
    "predict": "predict",
}


class TaskData(LightningDataModule, ABC, Generic[Example]):
    default_max_length = 128
    variant_max_length: int | None = None
    optimization = Optimization()

    def __init__(
        self,
        train: Paths = None,
        val: Paths = None,
        test: Paths = None,
        predict: Paths = None,
        batch_size: int = 16,
        max_length: int | None = None,
        tokenizer: str | Path | None = None,
        lowercase: bool | None = None,
        vocab_size: int = 30000,
        encoding: str | None = None,
        workers: int = 0,
        new_tokenizer: Literal["wordpiece", "bpe"] = "wordpiece",
        add_tokens: str | Path | list[str | int] | None = None,
    ) -> None:
        """The input files, and how they become batches.

        Args:
            train: A file, a folder, a glob, or a list of those.
            val: Likewise, for validation.
            test: Likewise, for `test`.
            predict: Likewise, for `predict`.
            batch_size: Rows per device.
            max_length: Tokens per row. By default 128, or what the model was trained with.
            tokenizer: A hub name, folder or file, for a model that brings none. Otherwise one is
                trained on the data.
            lowercase: By default as the tokenizer was made, or yes if it has no capitals.
            vocab_size: The size that a newly trained tokenizer grows to.
            encoding: Of the files. Detected by default.
            workers: Processes that build batches; 0 builds them in the main one.
            new_tokenizer: The kind to train if there is none: WordPiece or byte-level BPE.
            add_tokens: Words to make single tokens: a list of them, or a file with one a line.
        """
        super().__init__()
        self.save_hyperparameters(logger=False)
        for name, value, least in (
            ("batch_size", batch_size, 1),
            ("max_length", max_length, 3),
            ("vocab_size", vocab_size, 1),
            ("workers", workers, 0),
        ):
            if value is not None and value < least:
                raise UserError(f"--data.{name} must be at least {least}, not {value}")
        check_choice("--data.new_tokenizer", new_tokenizer, ("wordpiece", "bpe"))
        self.patterns = dict(zip(PARTS, map(as_list, (train, val, test, predict)), strict=True))
        self.batch_size, self.max_length, self.workers = batch_size, max_length, workers
        self.tokenizer_name, self.lowercase, self.vocab_size = tokenizer, lowercase, vocab_size
        self.encoding, self.new_tokenizer, self.add_tokens = encoding, new_tokenizer, add_tokens
        self.schema = Schema()
        self.seed, self.position = 0, Position()  # The task keeps these up to date.
        self._examples: dict[Part, list[Example]] = {}
        self._rows: dict[Part, Rows] = {}
        self._blueprint: Blueprint | None = None

    @abstractmethod
    def read(self, path: Path, part: Part) -> list[Example]: ...

    @abstractmethod
    def parse(self, item: Any) -> Example:
        """An input to `Task.predict` as an example."""

    @abstractmethod
    def texts(self, example: Example) -> Sequence[str]:
        """What a new tokenizer should learn from."""

    @abstractmethod
    def find_schema(self, tokenizer: Tokenizer) -> Schema:
        """The head that the training data calls for."""

    @abstractmethod
    def make_rows(self, examples: list[Example], blueprint: Blueprint, part: Part) -> Rows: ...

    @property
    def copies(self) -> int | None:
        """After how many epochs the training rows' random draws come round again."""
        return None

    def label_names(self) -> Sequence[str]:
        """What each value of `Row.label` means."""
        return self.schema.labels

    def marked_spans(self, row: Row) -> list[tuple[int, int, str]] | None:
        """For `inspect`, where the targets are not tokens: the spans that they mark, with names."""
        return None

    def files(self, part: Part) -> list[Path]:
        return find_files(self.patterns[part], f"--data.{part}")

    def parts_for(self, stage: str) -> list[Part]:
        """The parts that a command reads, once it is known that their files are there."""
        parts = [_NEEDED_BY[stage]]
        if not self.patterns[parts[0]]:
            raise UserError(f"{stage} needs --data.{parts[0]}")
        if stage == "fit" and self.patterns["val"]:
            parts.append("val")
        for part in parts:
            self.files(part)
        return parts

    def examples(self, part: Part) -> list[Example]:
        if part not in self._examples:
            found = [example for path in self.files(part) for example in self.read(path, part)]
            if not found:
                raise UserError(f"--data.{part}: no text in {', '.join(self.patterns[part])}")
            self._examples[part] = found
        return self._examples[part]

    def choose_tokenizer(self, model_folder: Path | None) -> Tokenizer:
        """The pretrained model's, else the one that was named, else a new one."""
        if model_folder and (find_tokenizer_file(model_folder) or not self.tokenizer_name):
            if self.tokenizer_name:
                log.warning("Ignoring --data.tokenizer: the pretrained model has its own.")
            return read_tokenizer(model_folder, self.lowercase)
        if self.tokenizer_name:
            return read_tokenizer(locate_tokenizer(str(self.tokenizer_name)), self.lowercase)
        texts = [text for example in self.examples("train") for text in self.texts(example)]
        if self.new_tokenizer == "bpe":
            kind, train, lowercase = "byte-level BPE", train_bpe, bool(self.lowercase)
        else:
            kind, train, lowercase = "WordPiece", train_tokenizer, self.lowercase is not False
        tokenizer = train(texts, self.vocab_size, lowercase)
        log.info("Trained a %s tokenizer of %s tokens.", kind, f"{tokenizer.size:,}")
        return tokenizer

    def with_added_tokens(self, tokenizer: Tokenizer) -> tuple[Tokenizer, dict[int, list[int]]]:
        """See `with_words`."""
        if not self.add_tokens:
            return tokenizer, {}
        if isinstance(words := self.add_tokens, str | Path):
            if str(words).startswith("["):
                raise UserError(f"--data.add_tokens: put each word of {words} in quotes")
            words = [term.text for term in read_terms(words, "--data.add_tokens")]
        tokenizer, pieces_of = with_words(tokenizer, list(map(str, words)))
        log.info("Added %s of %s words as new tokens.", f"{len(pieces_of):,}", f"{len(words):,}")
        return tokenizer, pieces_of

    def bind(self, blueprint: Blueprint, stage: str) -> None:
        """Makes a command's rows for this model now, so that bad data fails before any training."""
        if blueprint is not self._blueprint:
            self._blueprint, self._rows, self.schema = blueprint, {}, blueprint.schema
        for part in self.parts_for(stage):
            if part in self._rows:
                continue
            examples = self.examples(part)
            try:
                self._rows[part] = self.make_rows(examples, blueprint, part)
            except UserError as error:
                raise UserError(f"--data.{part}: {error}") from None

    def split(self, training: bool) -> Split:
        if self.trainer is None:
            return Split(self.batch_size)
        accumulation = self.trainer.accumulate_grad_batches if training else 1
        return Split(
            self.batch_size, self.trainer.world_size, self.trainer.global_rank, accumulation
        )

    def row_count(self, part: Part) -> int:
        return len(self._rows[part])

    def train_dataloader(self) -> Loader:
        split = self.split(training=True)
        return Loader(self._rows["train"], split, self.workers, self.seed, self._start, self.copies)

    def val_dataloader(self) -> Loader | list[Loader]:
        return self._in_order("val") if self.patterns["val"] else []

    def test_dataloader(self) -> Loader:
        return self._in_order("test")

    def predict_dataloader(self) -> Loader:
        return self._in_order("predict")

    def _in_order(self, part: Part) -> Loader:
        return Loader(self._rows[part], self.split(training=False), self.workers)

    def _start(self) -> Position:
        epoch = self.trainer.current_epoch if self.trainer else self.position.epoch
        return self.position if self.position.epoch == epoch else Position(epoch)
