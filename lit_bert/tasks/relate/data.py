"""The DataModule of relation extraction."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

from lit_bert.data.batch import Row
from lit_bert.data.io.source import Source
from lit_bert.data.offsets import Ends, OffsetUnit
from lit_bert.data.splits import Split
from lit_bert.data.statistics import ExampleSummary
from lit_bert.data.tokenization.sentences import Span
from lit_bert.data.tokenization.tokenizer import Tokenizer
from lit_bert.errors import UserError
from lit_bert.tasks.relate.details import RelateDetails
from lit_bert.tasks.relate.example import Related
from lit_bert.tasks.relate.readers import read_related
from lit_bert.tasks.relate.rows import ROW_LABELS, RelateRows, windows_of
from lit_bert.tasks.tag.data import find_units
from lit_bert.tasks.tag.example import Tagged
from lit_bert.tasks.tag.readers.file import TaggedFile, TagOptions
from lit_bert.tasks.tag.schemes import Chunk
from lit_bert.training.datamodule import TaskData
from lit_bert.training.spec import Schema, Spec


def _tagged(example: Related) -> Tagged:
    entities = (x for triple in example.triples or () for x in (triple.subject, triple.object))
    return Tagged(example.text, [(*span, "") for entity in entities for span in entity.spans])


class RelateData(TaskData[Related]):
    default_max_length = 256

    def __init__(
        self,
        *,
        text_column: str | int | None = None,
        offsets: OffsetUnit | None = None,
        ends: Ends | None = None,
        **kwargs: Any,
    ) -> None:
        """The input files, and how they become batches.

        Args:
            text_column: The field or column that has the texts. By default it is detected.
            offsets: What the offsets of entities count. By default this is detected.
            ends: Whether an entity's end is after its last character, or is that character. By
                default this is detected.
        """
        super().__init__(**kwargs)
        column = None if text_column is None else str(text_column)
        self.read_options = TagOptions(text_column=column, offsets=offsets, ends=ends)

    def read(self, source: Source, split: Split) -> Iterator[Related]:
        options = replace(self.read_options, paths=self.splits[split].paths)
        return read_related(TaggedFile(source, split != "predict", options))

    def parse(self, item: Any) -> Related:
        if not isinstance(item, str):
            raise UserError(f"an input must be a text, not {item!r}")
        return Related(item)

    def texts(self, example: Related) -> Sequence[str]:
        # Each character must be a token of its own too, because Chinese is read by character.
        return [example.text, " ".join(set(example.text))]

    def summarize(self, example: Related) -> ExampleSummary:
        return ExampleSummary([example.text], sorted(x.predicate for x in example.triples or ()))

    def find_schema(self, tokenizer: Tokenizer) -> Schema:
        examples = self.examples("train")
        triples = [triple for example in examples for triple in example.triples or ()]
        if not triples:
            raise UserError("--data.train has no relations")
        predicates = sorted({triple.predicate for triple in triples})
        pairs: dict[str, set[tuple[str, str]]] = {predicate: set() for predicate in predicates}
        for triple in triples:
            if triple.subject.type and triple.object.type:
                pairs[triple.predicate].add((triple.subject.type, triple.object.type))
        types = sorted({kind for own in pairs.values() for pair in own for kind in pair})
        details = RelateDetails(
            units=find_units(list(map(_tagged, examples))).to_plain(),
            has_offsets=any(example.has_offsets for example in examples),
            types=types,
            type_pairs=[sorted([*map(types.index, x)] for x in own) for own in pairs.values()],
        )
        return Schema(labels=tuple(predicates), details=asdict(details))

    def make_rows(self, examples: Sequence[Related], spec: Spec, split: Split) -> RelateRows:
        return RelateRows(examples, spec, split)

    def label_names(self) -> Sequence[str]:
        return ROW_LABELS

    def marked_spans(self, row: Row) -> list[Chunk]:
        """Each entity with its roles. A number ties the subject of a triple to its object."""
        window, roles = windows_of([row])[0], defaultdict[Span, list[str]](list)
        for number, triple in enumerate(window.triples, 1):
            roles[triple.subject].append(f"subject {number}")
            roles[triple.object].append(f"object {number}: {self.schema.labels[triple.predicate]}")
        at = window.edges.tolist()
        return [(at[a], at[b + 1], ", ".join(names)) for (a, b), names in sorted(roles.items())]
