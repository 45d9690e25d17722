"""Reads texts with triples: lists of strings, or the relations of a labelling tool.

The tools' files are parsed by the readers of `tag`, which also find how their offsets count.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from unicodedata import normalize

from lit_bert.data.io.columns import TEXT_NAMES
from lit_bert.data.io.records import Record, first_field
from lit_bert.data.io.source import BadRow, Source
from lit_bert.data.label_studio import is_flat
from lit_bert.errors import UserError
from lit_bert.tasks.relate.example import Entity, Related, Triple
from lit_bert.tasks.relate.mentions import find_mentions
from lit_bert.tasks.tag.example import Tagged
from lit_bert.tasks.tag.readers import brat, doccano, label_studio, raw_text
from lit_bert.tasks.tag.readers.conversion import Annotated
from lit_bert.tasks.tag.readers.documents import Document, Link, SpanLocator
from lit_bert.tasks.tag.readers.evidence import OffsetEvidence
from lit_bert.tasks.tag.readers.file import TRIPLE_NAMES, TaggedFile

_MAIN_SLOT = "@value"
_EXPECTED = (
    'expected a "spo_list" or a "triple_list", with each triple as [subject, predicate, object] '
    "or as an object with those keys"
)

Named = tuple[str, str | None]  # An entity's string and its type.
Read = Callable[[TaggedFile], Iterable[Annotated]]


def read_related(file: TaggedFile) -> Iterator[Related]:
    if brat.fits(file):
        return _from_tool(file, brat.read)
    if label_studio.fits(file):
        if file.labelled and all(map(is_flat, file.first_records)):
            raise UserError(
                f"{file.source} is Label Studio's JSON-MIN or CSV export, whose relations are not "
                "read; export its full JSON"
            )
        return _from_tool(file, label_studio.read)
    if not file.labelled:
        has_fields = file.source.has_records and file.source.options.format != "lines"
        return _from_tool(file, doccano.read if has_fields else raw_text.read)
    if file.has_triples:
        if any(file.field(record, ["relations"]) for record in file.first_records):
            file.source.warn(
                f'{file.source} has a list of triples and also "relations". Only the list is read; '
                'remove it if the "relations" are your annotations.'
            )
        return file.source.parsed(file.records(), lambda record, n: _from_strings(file, record, n))
    if any(file.key(record, ["relations"]) for record in file.first_records):
        return _from_tool(file, doccano.read)
    if file.source.kind == "text" and not file.source.head().strip():
        raise UserError(f"{file.source} is empty")
    raise UserError(
        f'{file.source} has no relations: expected records with a "spo_list" or a "triple_list", '
        "or an export with relations from doccano, Label Studio or brat"
    )


# Lists of strings


def _from_strings(file: TaggedFile, record: Record, line: int) -> Related:
    text = file.field(record, TEXT_NAMES, file.options.text_column)
    if not isinstance(text, str):
        raise BadRow('expected a "text", or the field that --data.text_column names')
    if not isinstance(items := file.field(record, TRIPLE_NAMES), list):
        raise BadRow(_EXPECTED)
    named = [each for item in items for each in _named_triples(item)]
    mentions = find_mentions(text, (string for s, _, o in named for string, _ in (s, o)))

    def entity(string: str, kind: str | None) -> Entity:
        spans = mentions[string]
        return Entity(text[slice(*spans[0])] if spans else string, spans, kind)

    triples = (Triple(entity(*s), predicate, entity(*o)) for s, predicate, o in named)
    return Related(text, list(dict.fromkeys(triples)), where=file.source.where(line))


def _named_triples(item: Any) -> Iterator[tuple[Named, str, Named]]:
    """An object with several slots, as in DuIE 2, gives a triple for each of them."""
    if isinstance(item, list) and len(item) == 3:
        item = dict(zip(("subject", "predicate", "object"), item, strict=True))
    if not isinstance(item, dict):
        raise BadRow(_EXPECTED)
    predicate = _name(first_field(item, "predicate", "relation"))
    subject = _named(first_field(item, "subject"), first_field(item, "subject_type"))
    slots, kinds = _slots(first_field(item, "object")), _slots(first_field(item, "object_type"))
    if not (predicate and slots):
        raise BadRow(_EXPECTED)
    for slot, string in slots.items():
        name = predicate if slot == _MAIN_SLOT else f"{predicate}_{slot}"
        yield subject, name, _named(string, kinds.get(slot))


def _slots(value: Any) -> Record:
    """Parquet gives each object all the slots of its file, and leaves the others null."""
    slots = value if isinstance(value, dict) else {_MAIN_SLOT: value}
    return {slot: each for slot, each in slots.items() if each is not None}


def _named(string: Any, kind: Any) -> Named:
    if not _is_scalar(string):
        raise BadRow(_EXPECTED)
    return str(string).strip(), _name(kind)


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str | int | float) and not isinstance(value, bool)


def _name(value: Any) -> str | None:
    """A predicate or a type. macOS writes an accent as a separate character."""
    return normalize("NFC", str(value).strip()) or None if _is_scalar(value) else None


# Labelling tools


def _from_tool(file: TaggedFile, read: Read) -> Iterator[Related]:
    if not file.labelled:
        yield from (Related(each.text) for each in read(file) if isinstance(each, Tagged))
        return
    source, unit, ends = file.source, file.options.offsets, file.options.ends

    def documents() -> Iterator[Document]:
        return (each for each in read(file) if isinstance(each, Document))

    evidence = OffsetEvidence(source, unit, ends)
    for document in documents():
        evidence.add(document)
    locator = SpanLocator(source, evidence.counting(), unit, ends)
    yield from filter(None, (_linked(each, locator, source) for each in documents()))


def _linked(document: Document, locator: SpanLocator, source: Source) -> Related | None:
    """Return None if the document is skipped."""
    if (parts := locator.parts(document)) is None:
        return None
    entities = defaultdict[str | None, list[Entity]](list)  # By their ids.
    for mention, own in zip(document.mentions, parts, strict=True):
        start, end = own[0][0], own[-1][1]
        entity = Entity(document.text[start:end], ((start, end),), _name(mention.kind))
        entities[_name(mention.id)].append(entity)
        if len(own) > 1:
            source.warn(f"{source}: a discontinuous span is read with the text between its parts.")
    triples = []
    for link in document.links:
        try:
            triples.append(_triple(link, entities))
        except BadRow as error:
            source.reject(f"{document.place} {link.line or document.line}", str(error))
            return None
    return Related(document.text, list(dict.fromkeys(triples)), True, document.where)


def _triple(link: Link, entities: dict[str | None, list[Entity]]) -> Triple:
    subject, predicate, target = map(_name, (link.subject, link.predicate, link.object))
    if not (subject and predicate and target):
        raise BadRow(
            'a relation needs a type and the ids of two entities, as in {"from_id": 1, "to_id": 2, '
            '"type": "lives_in"} or in \'R1<tab>lives_in Arg1:T1 Arg2:T2\''
        )
    for name in (subject, target):
        if name not in entities:
            raise BadRow(f"the relation {predicate!r} names {name!r}, which is no entity's id")
        # Label Studio's region with several labels is several entities at one place.
        if len({entity.spans for entity in entities[name]}) > 1:
            raise BadRow(f"the relation {predicate!r} names {name!r}, the id of several entities")
    return Triple(entities[subject][0], predicate, entities[target][0])
