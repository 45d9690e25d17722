"""Chooses a model's tokenizer: the pretrained model's, one that the user named, or a new one."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from lit_bert.config.groups import check_choice
from lit_bert.data.tokenization import vocabulary
from lit_bert.data.tokenization.config import is_sentencepiece
from lit_bert.data.tokenization.files import find_tokenizer_file, lowercasing_first, read_tokenizer
from lit_bert.data.tokenization.lexicon import read_terms
from lit_bert.data.tokenization.tokenizer import Tokenizer
from lit_bert.errors import UserError
from lit_bert.hub.families import GPT2_ML
from lit_bert.hub.folder import ModelFolder
from lit_bert.hub.locate import hub_name, locate_tokenizer
from lit_bert.hub.modules import StatedInputs
from lit_bert.hub.pairing import find_mismatch

log = logging.getLogger(__name__)

KIND_NAMES = {"wordpiece": "WordPiece", "bpe": "byte-level BPE", "words": "whole-word"}


def _may_belong(tokenizer: Tokenizer, folder: ModelFolder, source: str) -> bool:
    """Whether a folder's own tokenizer may be the right one, despite the evidence against it."""
    if not folder.notes:  # Its author may have left any number of embeddings unused.
        is_only_small = find_mismatch(tokenizer, folder.config, tokenizer.size) is None
        return is_only_small or hub_name(source) is not None
    # An earlier release wrote no digest, and always wrote this file.
    return "tokenizer" not in folder.notes and (folder.path / "tokenizer.json").is_file()


@dataclass(frozen=True)
class TokenizerOptions:
    """The `--data.*` options that concern the tokenizer. `TaskData` describes each."""

    name: str | Path | None
    lowercase: bool | None
    vocab_size: int
    new_kind: Literal["wordpiece", "bpe", "words"]
    added_words: str | Path | list[str | int] | None

    def __post_init__(self) -> None:
        check_choice("--data.new_tokenizer", self.new_kind, tuple(KIND_NAMES))

    def named(self) -> Tokenizer:
        return read_tokenizer(locate_tokenizer(str(self.name)), self.lowercase)

    def of_pretrained(
        self, folder: ModelFolder, source: str, training: bool, stated: StatedInputs | None = None
    ) -> Tokenizer:
        if folder.words is not None:
            if self.name or self.lowercase is not None:
                raise UserError(f"the words of {source} decide --data.tokenizer and .lowercase")
            return folder.words
        path, subject = folder.path, f"the tokenizer in {source}"
        own = find_tokenizer_file(folder.path)
        if self.name and (own is None or is_sentencepiece(own)):  # We do not read every such model.
            path, subject = locate_tokenizer(str(self.name)), f"--data.tokenizer {self.name}"
        elif self.name:
            log.warning("Ignoring --data.tokenizer: the pretrained model has its own.")
        tokenizer = read_tokenizer(path, self.lowercase, guess=stated is None)
        if tokenizer.size > folder.vocab_size:
            raise UserError(
                f"the tokenizer has {tokenizer.size:,} tokens, but {source} has embeddings for "
                f"only {folder.vocab_size:,}"
            )
        mismatch = find_mismatch(tokenizer, folder.config, folder.vocab_size)
        if mismatch and self.lowercase is not None:  # The user may change a model's casing.
            mismatch = find_mismatch(read_tokenizer(path), folder.config, folder.vocab_size)
        if mismatch:
            problem = f"{subject} does not belong to the weights: {mismatch}"
            if path != folder.path or not _may_belong(tokenizer, folder, source):
                raise UserError(problem)
            log.warning("Warning: it seems that %s.", problem)
        if stated and stated.lowercases and self.lowercase is None:
            tokenizer = lowercasing_first(tokenizer)
        if folder.notes and not training:
            trained = folder.notes.get("tokenizer", {}).get("favours_first_text", True)
            tokenizer.settings = replace(tokenizer.settings, favours_first_text=trained)
        if not (tokenizer.opener or folder.architecture.causal):
            raise UserError(f"the tokenizer of {source} lacks an opening token such as [CLS]")
        # GPT2-ML has BERT's vocabulary, but was trained without its [CLS] and [SEP].
        if folder.family is GPT2_ML and not folder.notes:
            return vocabulary.without_special_tokens(tokenizer)
        return tokenizer

    def train_on(self, texts: list[str]) -> Tokenizer:
        if self.new_kind == "bpe":
            return vocabulary.train_bpe(texts, self.vocab_size, bool(self.lowercase))
        train = vocabulary.train_words if self.new_kind == "words" else vocabulary.train_tokenizer
        return train(texts, self.vocab_size, self.lowercase is not False)

    def add_tokens_to(self, tokenizer: Tokenizer) -> tuple[Tokenizer, dict[int, list[int]]]:
        """The larger tokenizer, and the pieces that each new token was made of before."""
        if not (words := self.added_words):
            return tokenizer, {}
        if isinstance(words, str | Path):
            if str(words).startswith("["):
                raise UserError(f"--data.add_tokens: put each word of {words} in quotes")
            words = [entry.text for entry in read_terms(words, "--data.add_tokens")]
        tokenizer, pieces_of = vocabulary.with_words(tokenizer, list(map(str, words)))
        log.info("Added %s of %s words as new tokens.", f"{len(pieces_of):,}", f"{len(words):,}")
        return tokenizer, pieces_of
