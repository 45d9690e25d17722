"""Finds the layout of a file of labelled texts. Each layout has a reader in this package."""

from collections.abc import Callable, Iterator
from typing import Literal

from lit_bert.data.io.labelled import LabelledText, stream_examples
from lit_bert.data.io.source import Source
from lit_bert.tasks.classify.readers import doccano, fasttext, label_studio, toutiao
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


def read_file(
    source: Source, layout: ClassifyLayout | None, request: ReadRequest
) -> Iterator[LabelledText]:
    for name, (fits, read) in _LAYOUTS.items():
        if name == layout or (layout is None and fits(source, request)):
            source.note(f"{source} has the layout {name} (--data.layout overrides this).")
            return read(source, request)
    return stream_examples(
        source, request.columns, request.known_labels, request.labelled, request.problem
    )
