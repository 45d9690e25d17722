"""Makes examples of what a layout's reader yields."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from unicodedata import is_normalized, normalize

from lit_bert.tasks.tag.example import Tagged
from lit_bert.tasks.tag.readers.documents import Document, SpanLocator
from lit_bert.tasks.tag.readers.evidence import OffsetEvidence
from lit_bert.tasks.tag.readers.file import TaggedFile
from lit_bert.tasks.tag.readers.sentences import Sentence, Tagging

Annotated = Sentence | Document | Tagged  # Words with tags, a text with spans, or a bare text.


def examples_of(
    file: TaggedFile, read: Callable[[TaggedFile], Iterable[Annotated]], has_fields: bool
) -> Iterator[Tagged]:
    """Labelled input is read twice: first to find its tag scheme, and how it counts offsets."""
    source, unit, ends = file.source, file.options.offsets, file.options.ends
    tags, evidence, has_links = set[str](), OffsetEvidence(source, unit, ends), False
    for each in read(file) if file.labelled else ():
        if isinstance(each, Sentence):
            tags.update(each.tags or ())
        elif isinstance(each, Document):
            evidence.add(each)
            has_links = has_links or bool(each.links)
    if has_links or (file.labelled and has_fields and file.has_relations):
        source.warn(f"{source} has relations, which are ignored; task/relate learns them.")
    tagging, locator = Tagging.of(tags), SpanLocator(source, evidence.counting(), unit, ends)
    # A model that was trained with decomposed types keeps them.
    composes = all(is_normalized("NFC", tag) for tag in file.options.known_tags)
    for each in read(file):
        if isinstance(each, Tagged):
            yield each
            continue
        example = (
            tagging.example(each, source) if isinstance(each, Sentence) else locator.example(each)
        )
        if example is not None:
            yield _with_composed_types(example) if composes else example


def _with_composed_types(example: Tagged) -> Tagged:
    """macOS writes an accent as a separate character, which would make a second type."""
    if not example.spans or all(is_normalized("NFC", kind) for _, _, kind in example.spans):
        return example
    return replace(example, spans=[(a, b, normalize("NFC", kind)) for a, b, kind in example.spans])
