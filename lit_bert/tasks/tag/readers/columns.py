"""CoNLL columns: a word and its tags on each line, and a blank line after each sentence."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from lit_bert.data.io.cells import TableRow
from lit_bert.data.io.delimited import usual_width
from lit_bert.data.io.source import BadRow
from lit_bert.data.tokenization.chinese import HAN_CHARACTER
from lit_bert.errors import UserError
from lit_bert.tasks.tag.readers import word_tag
from lit_bert.tasks.tag.readers.file import TaggedFile
from lit_bert.tasks.tag.readers.lines import blocks, column_rows
from lit_bert.tasks.tag.readers.sentences import Sentence, is_prefixed

_LONG_WORD = 10  # If the first cells average more characters, the file is texts with classes.


def fits(file: TaggedFile) -> bool:
    rows = list(filter(None, file.first_lines))
    word, tag = (-1, 0) if _has_tags_first(rows) else (0, -1)
    tags = [cells[tag] for cells in rows]
    widths = [len(cells) for cells in rows]
    regular = (
        len(rows) >= (1 if file.labelled else 2)
        and widths[0] > 1
        and widths.count(widths[0]) > 0.9 * len(rows)
        and sum(len(cells[word]) for cells in rows) <= _LONG_WORD * len(rows)
    )
    are_tags = sum(is_prefixed(each) or each in file.options.known_tags for each in tags)
    if regular and (are_tags > 0.9 * len(rows) or file.tag_column):
        return True
    if word_tag.fits(file):
        return False
    if file.labelled:
        tags_recur = "".join(tags).isascii() and len(set(tags)) * 4 <= len(tags)
        return regular and (tags_recur or not file.options.of_words)
    # Unlike prose, a list of words has one word on each line and blank lines between sentences.
    are_words = all(len(cells[0]) == 1 or not HAN_CHARACTER.search(cells[0]) for cells in rows)
    sentences = sum(filled for filled, _ in groupby(file.first_lines, bool))
    return are_words and set(widths) == {1} and len(rows) > 2 * sentences > 2


def _has_tags_first(rows: list[list[str]]) -> bool:
    """Whether each line is a tag and then its word, as in MIT's movie and restaurant corpora."""
    are_tags = all(len(cells) == 2 and is_prefixed(cells[0]) for cells in rows)
    has_entities = any(cells[0].startswith("B-") for cells in rows)
    return are_tags and has_entities and not all(is_prefixed(cells[1]) for cells in rows)


def read(file: TaggedFile) -> Iterator[Sentence]:
    return sentences_in(file, column_rows(file.source))


def sentences_in(file: TaggedFile, rows: Iterable[TableRow]) -> Iterator[Sentence]:
    source, labelled = file.source, file.labelled
    if isinstance(file.tag_column, str):
        raise UserError(f"--data.tag_column must be a number for {source}, not {file.tag_column!r}")
    sample = [cells for _, cells in file.first_rows if cells]
    is_numbered = all(len(cells) > 2 and cells[0][:1].isdigit() for cells in sample)
    chosen = file.options.text_column or ""
    word = int(chosen) - 1 if chosen.isdecimal() and int(chosen) else int(is_numbered)
    tag = file.tag_column - 1 if file.tag_column else -1
    width = max(usual_width(sample), tag + 1, word + 2) if labelled else word + 1
    if not (chosen or file.tag_column) and _has_tags_first(sample):
        word, tag, width = 1, 0, 2

    for block in blocks(source, rows):
        try:
            for number, cells in block:
                where = source.where(number)
                source.check_text("".join(cells))
                if len(cells) < width or (labelled and len(cells) > width):
                    raise BadRow(f"expected {width} columns, found {len(cells)}")
                if labelled and not cells[tag].strip():
                    raise BadRow("the tag is empty")
        except BadRow as error:  # Skip the whole sentence, because a missing word would change it.
            source.reject(where, str(error))
            continue
        tags = [cells[tag].strip() for _, cells in block] if labelled else None
        yield Sentence([cells[word] or " " for _, cells in block], tags, [n for n, _ in block])
