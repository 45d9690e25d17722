"""Ties tokens to the characters and words that they came from, and cuts texts to fit a row."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Self

import numpy as np

from lit_bert.data.tokenization.scripts import whole_characters
from lit_bert.data.tokenization.sentences import Span
from lit_bert.data.tokenization.settings import AS_IN_BERT, TokenizerSettings
from lit_bert.data.tokenization.tokenizer import Ids, Offsets, Tokenizer
from lit_bert.data.tokenization.units import Units

_UNITS_AT_ONCE = 4096
_REMEMBERED_UNITS = 100_000


@dataclass(frozen=True)
class Passage:
    text: str
    ids: Ids
    offsets: Offsets

    @classmethod
    def encode(
        cls, texts: Sequence[str], tokenizer: Tokenizer, limit: int | None = None
    ) -> dict[str, Self]:
        """With a limit, only that many tokens are kept, on the side that truncation keeps."""
        texts, kept = list(dict.fromkeys(texts)), slice(None)
        if limit and tokenizer.settings.truncation_side == "left":
            kept = slice(-limit, None)
            limit = None
        encoded = zip(texts, tokenizer.encode_with_offsets(texts, limit), strict=True)
        return {text: cls(text, ids[kept], offsets[kept]) for text, (ids, offsets) in encoded}

    @classmethod
    def by_units(cls, text: str, encoder: "UnitEncoder") -> Self:
        """No token crosses the edge of a unit, and each has the offsets of its whole unit."""
        edges = np.fromiter(chain.from_iterable(encoder.units.spans(text)), np.int32)
        ids, lengths = array("i"), array("i")
        for piece in encoder(text, encoder.units.spans(text)):
            ids.frombytes(piece.tobytes())
            lengths.append(len(piece))
        offsets = np.repeat(edges.reshape(-1, 2), lengths, axis=0)
        return cls(text, np.array(ids, np.int32), offsets)

    def tokens_of(self, span: Span) -> Span | None:
        """The first and the last token. In BPE one character may be several."""
        inside = np.flatnonzero((self.offsets[:, 1] > span[0]) & (self.offsets[:, 0] < span[1]))
        return (int(inside[0]), int(inside[-1])) if len(inside) else None

    def characters_of(self, first: int, last: int) -> Span:
        """Whole characters, without the spaces that some tokenizers count as part of a token."""
        start, end = int(self.offsets[first, 0]), int(self.offsets[last, 1])
        text = self.text[start:end]
        start += len(text) - len(text.lstrip())
        return whole_characters(self.text, start, start + len(text.strip()))


def encode_units(
    units: Sequence[str], tokenizer: Tokenizer, limit: int | None = None
) -> Iterator[Ids]:
    """Tokenizes each word or character alone, with any leading space, to at least one token."""
    unknown = np.array([tokenizer.special_ids.get("unk_token", 0)], np.int32)
    for unit, ids in zip(units, tokenizer.encode(units, limit and limit + 1), strict=True):
        if len(ids) > 1 and unit[0] != " " and tokenizer.token(ids[0]) == "▁":
            ids = ids[1:]  # SentencePiece's mark for a space that is not there.
        yield ids[:limit] if len(ids) else unknown


@dataclass
class UnitEncoder:
    """Gives the ids of each unit of a text. It remembers them, because most units recur."""

    units: Units
    tokenizer: Tokenizer
    limit: int | None = None  # The most tokens of one unit.
    _known: dict[str, Ids] = field(default_factory=dict)

    def __call__(self, text: str, spans: Iterable[Span]) -> Iterator[Ids]:
        remaining = (self.units.with_space(text, start, end) for start, end in spans)
        while some := list(islice(remaining, _UNITS_AT_ONCE)):
            if len(self._known) > _REMEMBERED_UNITS:
                self._known.clear()
            if new := list({unit for unit in some if unit not in self._known}):
                self._known |= zip(new, encode_units(new, self.tokenizer, self.limit), strict=True)
            yield from [self._known[unit] for unit in some]


def encode_whole(examples: Sequence[Sequence[str]], tokenizer: Tokenizer) -> list[list[Ids]]:
    """The ids of each example's texts."""
    encoded = iter(tokenizer.encode([text for example in examples for text in example]))
    return [list(islice(encoded, len(example))) for example in examples]


def encode_to_truncate(
    examples: Sequence[Sequence[str]], tokenizer: Tokenizer, max_length: int
) -> list[list[Ids]]:
    """The ids of each example's texts, as far as `truncate` needs them to fit `max_length`."""
    texts, limit = [text for example in examples for text in example], max_length + 1
    if tokenizer.settings.truncation_side == "left":
        encoded = (tokenizer.encode_end(text, limit) for text in texts)
    else:
        encoded = (ids for ids in tokenizer.encode(texts, limit))
    found = [[next(encoded) for _ in example] for example in examples]
    for index, each in enumerate(found):
        if [*map(len, each)] == [limit, limit] and not tokenizer.settings.favours_first_text:
            found[index] = tokenizer.encode(examples[index])  # It matters which text is longer.
    return found


def truncate(
    texts: Sequence[Ids], room: int, settings: TokenizerSettings = AS_IN_BERT
) -> list[Ids]:
    """The longer text loses tokens until both fit."""
    lengths = [min(len(texts[0]), room)]
    if len(texts) == 2:
        first, second = map(len, texts)
        share = room - room // 2 if settings.favours_first_text or first > second else room // 2
        first = min(first, max(room - second, share))
        lengths = [first, min(second, room - first)]
    pairs = zip(texts, lengths, strict=True)
    if settings.truncation_side == "left":
        return [text[len(text) - length :] for text, length in pairs]
    return [text[:length] for text, length in pairs]
