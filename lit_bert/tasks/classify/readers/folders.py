"""Reads a folder for each class, in which each file is one text."""

import logging
import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from unicodedata import normalize

from lit_bert.data.io.cells import Choices, is_number
from lit_bert.data.io.columns import Columns
from lit_bert.data.io.delimited import shows_columns
from lit_bert.data.io.labelled import LabelledText
from lit_bert.data.io.labels import FASTTEXT_PREFIX
from lit_bert.data.io.source import RECORD_SIZE, TOO_LARGE, BadRow, Source
from lit_bert.data.splits import Split, SplitInputs
from lit_bert.errors import UserError

log = logging.getLogger(__name__)

_SPLIT_FOLDERS: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "训练集"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "验证集"), "val"),
    **dict.fromkeys(("test", "testing", "测试集"), "test"),
}
_SAMPLED_FILES = 15


def find_folders(
    inputs: SplitInputs, split: Split, known: Collection[str], is_given: bool, whole_files: bool
) -> "ClassFolders | None":
    """Return a split's class folders, or None if it has another layout.

    `is_given` means that the user named this layout, and `whole_files` that the model learned it.
    """
    parents = {_absolute(path).parent for path in inputs.paths}
    if not is_given:
        is_one_file = len(inputs.paths) < 2 and not any(map(os.path.isdir, inputs.patterns))
        if is_one_file or inputs.options.format or inputs.options.describe_a_table:
            return None
        are_labels = sum(_label(parent.name) in known for parent in parents) * 2 > len(parents)
        may_fit = whole_files if split == "predict" else len(parents) > 1
        if not ((may_fit or are_labels) and _are_texts(inputs.sources)):
            return None
    folders = ClassFolders.of(parents, split, known)
    classes = "" if split == "predict" else f", and each folder in {folders.root} is a class"
    log.info("%s: each file is one text%s (--data.layout overrides this).", inputs.option, classes)
    if split == "train" and len(inputs.paths) == len(parents):
        log.warning(
            "Warning: %s: each class has one file, and so only one example. If each line is an "
            "example, put the lines in a table with their labels.",
            inputs.option,
        )
    return folders


def _are_texts(sources: Sequence[Source]) -> bool:
    """Whether most of the files are plain text. Folders may also hold the parts of a table."""
    sample = sources[:: 1 + len(sources) // _SAMPLED_FILES]
    return sum(map(_is_table, sample)) * 2 < len(sample)


def _is_table(source: Source) -> bool:
    if source.kind != "text" or shows_columns(source, Columns().is_name):
        return True
    lines = [line for line in re.split("[\r\n]", source.head()) if line.strip()]
    if any(FASTTEXT_PREFIX in line for line in lines[:1]):
        return True
    # A table without a header has numbers, or labels that repeat, in its first or last column.
    rows = [cells for line in lines if len(cells := re.split("[\t,;]", line)) > 1]
    edges = [{cells[index] for cells in rows} for index in (0, -1)]
    has_labels = any(len(x) * 2 <= len(rows) and all(0 < len(y) < 30 for y in x) for x in edges)
    has_numbers = len(rows) > 1 and any(all(map(is_number, edge)) for edge in edges)
    return bool(rows) and len(rows) >= 0.9 * len(lines) and (has_labels or has_numbers)


@dataclass(frozen=True)
class ClassFolders:
    root: Path  # The folder whose subfolders are the classes.

    @classmethod
    def of(cls, parents: Collection[Path], split: Split, known: Collection[str]) -> Self:
        """Find the classes. If the folders are named after splits, take this split's."""
        root = Path(os.path.commonpath(parents))
        if len(parents) == 1 or (root in parents and _label(root.name) in known):
            return cls(root.parent)
        below = [parent.relative_to(root).parts for parent in parents if parent != root]
        names = {parts[0] for parts in below}
        splits = [name for name in names if name.lower() in _SPLIT_FOLDERS and name not in known]
        has_classes = any(len(parts) > 1 and parts[0] in splits for parts in below)
        if split == "predict" or not (has_classes or len(splits) == len(names) > 1):
            return cls(root)
        for name in sorted(splits):
            if _SPLIT_FOLDERS[name.lower()] == split:
                return cls(root / name)
        raise UserError(
            f"--data.{split}: {root} holds the splits {', '.join(sorted(splits))}; give the folder "
            "of one of them"
        )

    def read(self, source: Source, labelled: bool) -> Iterator[LabelledText]:
        assert source.path is not None
        path = _absolute(source.path)
        parts = path.relative_to(self.root).parts if path.is_relative_to(self.root) else ()
        if labelled and len(parts) < 2:
            source.warn(f"{source} is not read, as it is not in a class's folder in {self.root}.")
            return
        try:
            text = _whole_text(source)
            if labelled and not text:
                raise BadRow("the file is empty")
        except BadRow as error:
            source.reject(str(source), str(error))
            return
        source.set_row({"file": str(source), "folder": path.parent.name, "text": text})
        label = Choices.of([_label(parts[0])]) if labelled else None
        yield LabelledText((text,), label, str(source))


def _absolute(path: Path) -> Path:
    """Unlike `resolve`, this keeps a link in the folder that it was put in."""
    return Path(os.path.normpath(path.absolute()))


def _label(folder: str) -> str:
    return normalize("NFC", folder)  # macOS writes an accent as a separate character.


def _whole_text(source: Source) -> str:
    with source.text() as file:
        text = file.read(RECORD_SIZE + 3)
    if len(text.removesuffix("\n").removesuffix("\r")) > RECORD_SIZE:
        raise BadRow(TOO_LARGE)
    return re.sub("\r+\n?", "\n", source.check_text(text)).strip()
