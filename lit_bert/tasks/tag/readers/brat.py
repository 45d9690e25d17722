"""brat's standoff format, https://brat.nlplab.org/standoff.html: `a.ann` annotates `a.txt`.

Either file stands for the document. If both are among the inputs, it is read with the `.ann` file.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import permutations
from pathlib import Path

from lit_bert.data.io.source import RECORD_SIZE, TOO_LARGE, BadRow, Source
from lit_bert.data.offsets import Mention
from lit_bert.errors import UserError
from lit_bert.tasks.tag.example import Tagged
from lit_bert.tasks.tag.readers.conversion import Annotated
from lit_bert.tasks.tag.readers.documents import Document, Link
from lit_bert.tasks.tag.readers.file import TaggedFile

_SETTINGS = ("annotation.conf", "visual.conf", "tools.conf", "kb_shortcuts.conf")
_NOTES = re.compile(r"(?i)(readme|licen[cs]e)(\.\w+)?|.*\.md")
_FRAGMENT = "[0-9]{1,18} [0-9]{1,18}"
_TEXT_BOUND = re.compile(rf"(T\S*)\s+(\S+) ({_FRAGMENT}(?:; ?{_FRAGMENT})*)(?:\s([^\t]*).*)?")
# Relations, events, attributes, normalizations, notes and equivalences have no spans of their own.
_OTHER = re.compile(r"[REAMN#*]\S*\s")
_LINKING = re.compile(r"[RE*]\S*\s")


def fits(file: TaggedFile) -> bool:
    if (path := file.source.path) is None:
        return False
    if path.suffix.lower() == ".txt" or _NOTES.fullmatch(path.name):
        return _is_annotated(path) or path.parent in _annotated_folders(file.options.paths)
    return path.suffix.lower() == ".ann" or path.name in _SETTINGS


def _partner(path: Path, suffix: str) -> Path:
    """Return the document's file with this suffix, which may be in capitals."""
    if path.suffix.lower() == suffix:
        return path
    usual, capital = path.with_suffix(suffix), path.with_suffix(suffix.upper())
    return capital if capital.is_file() and not usual.is_file() else usual


def _is_annotated(path: Path) -> bool:
    return path.suffix.lower() == ".txt" and _partner(path, ".ann").is_file()


def _is_no_document(path: Path) -> bool:
    is_note = _NOTES.fullmatch(path.name) is not None and not _partner(path, ".ann").is_file()
    return is_note or path.name in _SETTINGS


@lru_cache(1)  # Each of thousands of files may ask.
def _annotated_folders(paths: frozenset[Path]) -> set[Path]:
    return {path.parent for path in paths if _is_annotated(path)}


def read(file: TaggedFile) -> Iterator[Annotated]:
    source, path = file.source, file.source.path
    if path is not None and _is_no_document(path):
        return
    if path is None or path.suffix.lower() not in (".ann", ".txt"):
        raise file.unknown_layout("is not a .txt or an .ann file of brat")
    texts, annotations = _partner(path, ".txt"), _partner(path, ".ann")
    if path == texts and annotations in file.options.paths:
        return
    if not texts.is_file():
        raise UserError(f"{source} needs its text in {texts}, which is missing")
    if file.labelled and not annotations.is_file():
        source.warn(f"{source} has no {annotations.name} beside it, and is left out.")
        return
    text = _text(source if path == texts else Source(texts, source.options))
    if not file.labelled:
        source.set_row({"file": str(texts)})
        yield Tagged(text)
        return
    lines = source if path == annotations else Source(annotations, source.options)
    filled = list(_filled_lines(lines))
    mentions = list(filter(None, lines.parsed(filled, _mention)))
    source.skipped |= lines.skipped
    if not lines.skipped and (text.strip() or mentions):  # A missing entity would be trained as O.
        yield Document(text, mentions, lines.place, 1, "exclusive", links=list(_links(filled)))


def _text(source: Source) -> str:
    """Return the text with its own line endings, because the offsets may count them."""
    with source.text() as stream:
        text = stream.read(RECORD_SIZE + 1)
    if len(text) > RECORD_SIZE:
        raise UserError(f"{source}: {TOO_LARGE}")
    try:
        return source.check_text(text)
    except BadRow as error:
        raise UserError(f"{source}: {error}") from None


def _filled_lines(source: Source) -> Iterator[tuple[int, str]]:
    return ((number, line.strip()) for number, line in source.lines() if line.strip())


def _mention(line: str, number: int) -> Mention | None:
    if _OTHER.match(line):
        return None
    if not (match := _TEXT_BOUND.fullmatch(line)):
        raise BadRow("expected an annotation of brat, such as 'T1<tab>LOC 0 4<tab>Oslo'")
    name, kind, offsets, text = match.groups()
    pairs = (fragment.split() for fragment in offsets.split(";"))
    return Mention(tuple((int(start), int(end)) for start, end in pairs), kind, text, number, name)


def _links(lines: list[tuple[int, str]]) -> Iterator[Link]:
    """Yield the relations, the equivalences, and a link from an event's trigger to each role."""
    annotations = [(number, line.split()) for number, line in lines if _LINKING.match(line)]
    triggers = {x[0]: x[1].partition(":")[2] for _, x in annotations if x[0][0] == "E"}

    def span_of(argument: str) -> str:
        name = argument.rpartition(":")[2]
        return triggers.get(name, name)

    for number, (name, kind, *arguments) in annotations:
        spans = list(map(span_of, arguments))
        if name[0] == "*":
            yield from (Link(a, kind, b, number) for a, b in permutations(spans, 2))
        elif name[0] == "E":  # A role that recurs has a number, as in `Theme2`.
            roles = (each.partition(":")[0].rstrip("0123456789") for each in arguments)
            for role, span in zip(roles, spans, strict=True):
                yield Link(triggers[name], role, span, number)
        elif len(spans) == 2:
            first, second = spans[::-1] if arguments[0].startswith("Arg2:") else spans
            yield Link(first, kind, second, number)
        else:
            yield Link(line=number)
