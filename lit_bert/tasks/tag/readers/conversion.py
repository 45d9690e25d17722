"""Makes examples of what a layout's reader yields."""

from collections.abc import Callable, Iterable, Iterator

from lit_bert.tasks.tag.example import Tagged
from lit_bert.tasks.tag.readers.documents import Document, SpanLocator
from lit_bert.tasks.tag.readers.evidence import OffsetEvidence
from lit_bert.tasks.tag.readers.file import TaggedFile
from lit_bert.tasks.tag.readers.sentences import Sentence, Tagging

Annotated = Sentence | Document | Tagged  # Words with tags, a text with spans, or a bare text.


def examples_of(
    file: TaggedFile, read: Callable[[TaggedFile], Iterable[Annotated]]
) -> Iterator[Tagged]:
    """Labelled input is read twice: first to find its tag scheme, and how it counts offsets."""
    source, unit, ends = file.source, file.options.offsets, file.options.ends
    tags, evidence = set[str](), OffsetEvidence(source, unit, ends)
    for each in read(file) if file.labelled else ():
        if isinstance(each, Sentence):
            tags.update(each.tags or ())
        elif isinstance(each, Document):
            evidence.add(each)
    tagging, locator = Tagging.of(tags), SpanLocator(source, evidence.counting(), unit, ends)
    for each in read(file):
        if isinstance(each, Tagged):
            yield each
        elif isinstance(each, Sentence):
            yield from filter(None, [tagging.example(each, source)])
        else:
            yield from filter(None, [locator.example(each)])
