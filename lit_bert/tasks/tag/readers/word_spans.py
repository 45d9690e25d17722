"""Records with tokens, and spans whose offsets count those tokens, as GENIA and SpERT have them."""

from collections.abc import Iterator
from typing import Any

from lit_bert.data.io.columns import TEXT_NAMES
from lit_bert.data.io.records import Record
from lit_bert.data.io.source import BadRow
from lit_bert.data.offsets import Mention
from lit_bert.data.tokenization.sentences import Span
from lit_bert.tasks.tag.example import Tagged, from_words
from lit_bert.tasks.tag.readers.conversion import Annotated
from lit_bert.tasks.tag.readers.file import SPAN_NAMES, TAG_NAMES, TaggedFile, is_string_list
from lit_bert.tasks.tag.readers.span_lists import mentions_in
from lit_bert.tasks.tag.schemes import Chunk

_SPAN_NAMES = ("entitymentions", *SPAN_NAMES, "ner")


def fits(file: TaggedFile) -> bool:
    """A file that has tags too is read by them, unless `--data.tag_column` names its spans."""
    if not file.labelled or file.options.of_words:
        return False
    records = [x for x in file.first_records if is_string_list(_words(file, x))]
    has_tags = any(is_string_list(file.field(x, TAG_NAMES, file.tag_column)) for x in records)
    lists = [items for x in records if isinstance(items := _spans(file, x), list)]
    has_spans = any(isinstance(item, list | dict) for items in lists for item in items)
    return not has_tags and (has_spans or (bool(lists) and not any(lists)))


def read(file: TaggedFile) -> Iterator[Annotated]:
    def parse(record: Record, line: int) -> Tagged:
        if not (is_string_list(words := _words(file, record)) and all(words)):
            raise BadRow('expected "tokens", a list of strings that are not empty')
        bare = from_words(words)
        if not file.labelled:
            return bare
        mentions = mentions_in(_spans(file, record), "")
        if any(x.text is None for x in mentions) and _may_count_characters(file, record, words):
            file.source.warn(
                f"{file.source} has both a text and tokens, and its offsets are read as counting "
                "tokens. Give --data.layout word_spans if they do, or else name the text's field "
                "with --data.text_column."
            )
        spans = set[Chunk]()
        for mention in mentions:
            first, after = _words_of(mention, words, file)
            assert bare.words is not None
            spans.add((bare.words[first][0], bare.words[after - 1][1], mention.kind))
        lines = [line] * len(spans)
        return Tagged(bare.text, sorted(spans), bare.words, place=file.source.place, lines=lines)

    return file.source.parsed(file.records(), parse)


def _words(file: TaggedFile, record: Record) -> Any:
    return file.field(record, ("tokens", "words"), file.options.text_column)


def _spans(file: TaggedFile, record: Record) -> Any:
    return file.field(record, _SPAN_NAMES, file.tag_column)


def _may_count_characters(file: TaggedFile, record: Record, words: list[str]) -> bool:
    text, options = file.field(record, TEXT_NAMES), file.options
    is_chosen = options.layout or options.text_column
    return not is_chosen and isinstance(text, str) and list(text) != words


def _words_of(mention: Mention, words: list[str], file: TaggedFile) -> Span:
    """A span's own text shows whether its end is inclusive. Otherwise `--data.ends` says so."""
    [(start, end)] = mention.fragments
    ends = {"exclusive": [end], "inclusive": [end + 1]}.get(file.options.ends or "")
    for after in ends or ([end] if mention.text is None else [end, end + 1]):
        if 0 <= start < after <= len(words):
            held = "".join(words[start:after])
            if mention.text is None or "".join(mention.text.split()) == "".join(held.split()):
                return start, after
    wanted = "any of the" if mention.text is None else f"{mention.text!r:.100} from the"
    raise BadRow(
        f"the span {start}-{end} does not select {wanted} {len(words)} tokens. Give --data.ends "
        "inclusive if an end is the last token, or --data.text_column if offsets count the "
        "characters of a text"
    )
