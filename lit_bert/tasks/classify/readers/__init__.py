"""Finds the layout of a file of labelled texts. Each layout has a reader in this package."""

from collections.abc import Callable, Iterator
from typing import Literal, get_args

from lit_bert.config.groups import check_choice
from lit_bert.data.io.labelled import LabelledText, stream_examples
from lit_bert.data.io.source import Source
from lit_bert.data.splits import Split, SplitInputs
from lit_bert.errors import UserError
from lit_bert.tasks.classify.readers import doccano, fasttext, label_studio, toutiao
from lit_bert.tasks.classify.readers.folders import ClassFolders, find_folders
from lit_bert.tasks.classify.readers.request import ReadRequest

ClassifyLayout = Literal["table", "fasttext", "folders", "label_studio", "doccano", "toutiao"]
Reader = Callable[[Source, ReadRequest], Iterator[LabelledText]]

# The layouts that a single file can show, in the order in which they are tried.
_LAYOUTS: dict[str, tuple[Callable[[Source, ReadRequest], bool], Reader]] = {
    "fasttext": (fasttext.fits, fasttext.read),
    "toutiao": (toutiao.fits, toutiao.read),
    "label_studio": (label_studio.fits, label_studio.read),
    "doccano": (doccano.fits, doccano.read),
}


class TextReader:
    """Reads the files of a DataModule's splits, in whichever layout they have."""

    def __init__(self, layout: ClassifyLayout | None) -> None:
        check_choice("--data.layout", layout, (*get_args(ClassifyLayout), None))
        self.layout = layout
        # This layout shows only in all of a split's files together.
        self.folders: dict[Split, ClassFolders | None] = {}

    def read(
        self, source: Source, inputs: SplitInputs, split: Split, request: ReadRequest
    ) -> Iterator[LabelledText]:
        is_given = self.layout == "folders"
        may_be_folders = not (self.layout or request.columns.label or request.columns.texts)
        if source.path and (is_given or may_be_folders):
            if split not in self.folders:
                known, whole_files = request.known_labels, request.whole_files
                self.folders[split] = find_folders(inputs, split, known, is_given, whole_files)
            if folders := self.folders[split]:
                return folders.read(source, request.labelled)
        if is_given:
            raise UserError(f"--data.layout folders cannot be used for {source}")
        return _read_file(source, self.layout, request)


def _read_file(
    source: Source, layout: ClassifyLayout | None, request: ReadRequest
) -> Iterator[LabelledText]:
    for name, (fits, read) in _LAYOUTS.items():
        if name == layout or (layout is None and fits(source, request)):
            source.note(f"{source} has the layout {name} (--data.layout overrides this).")
            return read(source, request)
    return stream_examples(
        source, request.columns, request.known_labels, request.labelled, request.problem
    )
