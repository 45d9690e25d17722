"""What a tagger stores about its training data, and the units that it therefore tags."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from lit_bert.data.tokenization.chinese import HAN
from lit_bert.data.tokenization.scripts import word_pattern
from lit_bert.data.tokenization.sentences import Span
from lit_bert.data.tokenization.units import Units
from lit_bert.storage import from_stored
from lit_bert.tasks.tag.example import Tagged
from lit_bert.training.spec import Details, Schema


@dataclass(frozen=True)
class TagDetails(Details):
    by_character: bool | None = None  # Whether each character gets a tag. Hub models do not say.
    joint: bool = False  # Whether the model finds the words along with their tags.
    words: str = ""  # In segmentation, the words of the training data.
    units: Mapping[str, Any] | None = None  # The fields of `Units`.


class GivenWords(Units):
    """The units of a tagger from the hub, which learned from words: the input's, if it has any."""

    @property
    def pattern(self) -> str:
        return word_pattern(HAN)


class CodePointUnits(GivenWords):
    """The units of a run that stores none. It learned with most marks cut off their letters."""

    @property
    def pattern(self) -> str:
        letter = rf"[[\p{{L}}\p{{N}}\u0300-\u036f]--[{HAN}]]"
        return r"\S" if self.by_character else rf"(?V1){letter}++|\S"


def units_of(schema: Schema) -> Units:
    """How a tagger cuts text."""
    details = TagDetails.of(schema)
    if details.units is not None:
        return from_stored(Units, details.units)
    return GivenWords() if details.by_character is None else CodePointUnits(details.by_character)


def cut(example: Tagged, units: Units, training: bool) -> Iterable[Span]:
    """An example's units. Only a model that stores none looks at more than the text."""
    if not isinstance(units, GivenWords):
        return units.spans(example.text)
    found = example.words or units.spans(example.text)
    if example.words and units.by_character:
        return [(at, at + 1) for start, end in found for at in range(start, end)]
    if not training:
        return found
    edges = {edge for start, end, _ in example.spans or () for edge in (start, end)}
    cuts = ([a, *filter(edges.__contains__, range(a + 1, b)), b] for a, b in found)
    return [part for each in cuts for part in pairwise(each)]
