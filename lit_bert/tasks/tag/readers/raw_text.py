"""Texts with no tags, to predict: plain lines, or a column of a table."""

from collections.abc import Iterator

from lit_bert.data.io.columns import Columns
from lit_bert.data.io.labelled import stream_examples
from lit_bert.errors import UserError
from lit_bert.tasks.tag.example import Tagged
from lit_bert.tasks.tag.readers.file import TaggedFile


def fits(file: TaggedFile) -> bool:
    return True


def read(file: TaggedFile) -> Iterator[Tagged]:
    source, column = file.source, file.options.text_column
    if file.labelled and source.kind == "text" and not source.head().strip():
        raise UserError(f"{source} is empty")
    if file.labelled:
        raise file.unknown_layout(
            "has no tags: expected a word and its tag on each line, word/tag text, or texts with "
            "spans"
        )
    for example in stream_examples(source, Columns([column] if column else []), (), labelled=False):
        if len(example.texts) > 1:
            raise UserError(
                f"{source} has two columns of text; choose with --data.text_column, or if it "
                "is plain lines, set --data.format lines"
            )
        yield Tagged(example.texts[0])
