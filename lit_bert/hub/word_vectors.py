"""Static vectors in text files: a line for each word, with its numbers after it.

word2vec's format starts with a line of the count and the width. GloVe's has no such line.
"""

import logging
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_bert.data.io.options import ReadOptions
from lit_bert.data.io.source import Source
from lit_bert.data.tokenization.tokenizer import Tokenizer
from lit_bert.data.tokenization.vocabulary import of_words
from lit_bert.errors import UserError

log = logging.getLogger(__name__)

WORD2VEC_FILE, GLOVE_FILE = "word2vec.txt", "glove.txt"

_HEADER = re.compile(r"([0-9]+) ([1-9][0-9]*)")
_WITH_NUMBERS = re.compile(r"[^ ]+( [-+.0-9eE]+){2,}")

Lines = Iterator[tuple[int, str]]


def read_word_vectors(path: Path) -> tuple[Tokenizer, Tensor]:
    """The tokenizer of the file's words, and its table. Special tokens have zeros."""
    count, width, lines = _open(path)
    vectors: dict[str, NDArray[np.float32]] = {}
    found = 0
    for number, line in lines:
        word, *numbers = line.rsplit(" ", width)  # A few of GloVe's words have spaces in them.
        vector = _as_vector(numbers)
        if len(vector) != width or _ends_with_fraction(word):
            raise UserError(f"{path}, line {number}: expected a word and {width} numbers")
        vectors.setdefault(word, vector)
        found += 1
    if count not in (None, found) or not found:
        raise UserError(f"{path} has {found:,} vectors, but its first line says {count:,}")
    tokenizer = of_words(list(vectors))
    table = np.zeros((tokenizer.size, width), np.float32)
    for word, vector in vectors.items():
        table[tokenizer.backend.token_to_id(word)] = vector
    log.info("%s has %s words, with vectors of %s.", path, f"{len(vectors):,}", width)
    return tokenizer, torch.from_numpy(table)


def _open(path: Path) -> tuple[int | None, int, Lines]:
    """The count that the file states, the width, and the lines of vectors."""
    source = Source(path, ReadOptions(format="lines"))
    # Python's own idea of a space includes U+3000, which is a word in many Chinese files.
    trimmed = ((number, line.replace("\t", " ").rstrip(" ")) for number, line in source.lines())
    lines = (each for each in trimmed if each[1])
    advice = "give the folder of a model or of a run, or word vectors in a text file"
    try:
        first = next(lines, (0, ""))
    except UserError as error:
        raise UserError(f"{path} is a file; {advice} ({error})") from None
    if header := _HEADER.fullmatch(first[1]):
        return int(header[1]), int(header[2]), lines
    if not _WITH_NUMBERS.fullmatch(first[1]):
        raise UserError(f"{path} is {'a' if first[1] else 'an empty'} file; {advice}")
    return None, first[1].count(" "), chain([first], lines)


def _as_vector(numbers: list[str]) -> NDArray[np.float32]:
    """It is empty unless they are all finite numbers."""
    try:
        vector = np.array(numbers, np.float32)
    except ValueError:
        return np.empty(0, np.float32)
    return vector if np.isfinite(vector).all() else vector[:0]


def _ends_with_fraction(word: str) -> bool:
    """Then the line has too many numbers, and not a word with a space in it."""
    return " " in word and re.search(r" -?[0-9]+\.[0-9]+(e-?[0-9]+)?$", word) is not None


def write_word_vectors(folder: Path, tokenizer: Tokenizer, table: Tensor) -> None:
    """Writes both formats. Nine digits give back the same fp32 numbers."""
    ids = tokenizer.ordinary_ids.tolist()
    with (
        (folder / WORD2VEC_FILE).open("w", encoding="utf-8", newline="\n") as word2vec,
        (folder / GLOVE_FILE).open("w", encoding="utf-8", newline="\n") as glove,
    ):
        word2vec.write(f"{len(ids)} {table.shape[1]}\n")
        for index in ids:
            word = re.sub(r"[ \t\r\n]", "_", tokenizer.token(index))
            line = " ".join([word, *(f"{x:.9g}" for x in table[index].tolist())]) + "\n"
            word2vec.write(line)
            glove.write(line)
