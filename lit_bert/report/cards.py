"""Lays out each mistake as a card: a few labelled lines of highlighted text."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import partial
from itertools import pairwise
from pathlib import PurePath
from typing import Any, Literal

from lit_bert.data.overlaps import in_layers
from lit_bert.data.tokenization.chinese import is_chinese
from lit_bert.data.tokenization.scripts import WORD
from lit_bert.metrics.ranking import DEPTH
from lit_bert.metrics.scores import Mistake, Mistakes, Place

_SHOWN_WHOLE = 240  # A text of up to this many characters is not shortened.
_AROUND = 60  # Characters of context on each side of a mark in a longer text.
_MAX_SHOWN = 1500
_MAX_EXCERPTS = 6  # The number shown of one long text.
_LINE = {True: 30, False: 70}  # Characters per line, for Chinese (True) and other text.

TypedSpans = set[tuple[int, int, str]]
Tone = Literal["right", "missed", "wrong"]


@dataclass(frozen=True)
class Mark:
    start: int
    end: int
    tone: Tone
    label: str = ""


@dataclass(frozen=True)
class Piece:
    text: str
    tones: Sequence[str] = ()  # CSS classes: one per overlapping mark, or "gap" for omitted text.
    labels: Sequence[str] = ()  # The labels of the marks that end with this piece.


CardLines = list[tuple[str, list[Piece]]]

_GAP = Piece("…", ("gap",))
_NONE = [Piece("none", ("gap",))]


def _wrong_lines(text: str, marks: Sequence[Mark]) -> list[tuple[int, int]]:
    """Return the lines that have an error. They are short, so that two versions line up."""
    size = _LINE[is_chinese([text])]
    cuts = [0]
    inside = {at for mark in marks for at in range(mark.start + 1, mark.end)}
    for token in WORD.finditer(text):
        is_due = token.end() - cuts[-1] >= size * (2 if token[0].isalnum() else 1)
        if is_due and token.end() not in inside and len(text) - token.end() >= size:
            cuts.append(token.end())
    errors = {bisect_right(cuts, mark.start) - 1 for mark in marks if mark.tone != "right"}
    return [line for number, line in enumerate(pairwise([*cuts, len(text)])) if number in errors]


def _excerpts(text: str, marks: Sequence[Mark]) -> list[tuple[int, int]]:
    """Choose the spans to show: those around the marks, or the beginning if there are no marks."""
    errors = sorted((mark.start, mark.end) for mark in marks)
    if len(text) <= _SHOWN_WHOLE or not errors:
        return [(0, min(len(text), _MAX_SHOWN))]
    joined: list[tuple[int, int]] = []
    for start, end in errors:
        start, end = max(0, start - _AROUND), min(len(text), end + _AROUND)
        if joined and start <= joined[-1][1] + _AROUND // 2:
            start, end = joined[-1][0], max(joined.pop()[1], end)
        joined.append((start, end))
    shown, room = [], _MAX_SHOWN
    for start, end in joined:
        if room > 0:
            shown.append((start, min(end, start + room)))
        room -= end - start
    return shown


def _pieces(
    text: str, marks: Sequence[Mark] = (), shown: Sequence[tuple[int, int]] | None = None
) -> list[Piece]:
    result, done = [], 0
    for start, end in shown or _excerpts(text, marks):
        if start > done:
            result.append(_GAP)
        result += _cut(text, marks, start, end)
        done = end
    return [*result, _GAP] if done < len(text) else result


def _cut(text: str, marks: Sequence[Mark], start: int, end: int) -> list[Piece]:
    over: dict[int, list[Mark]] = defaultdict(list)
    edges = {start, end}
    for mark in marks:
        if inside := range(max(start, mark.start), min(end, mark.end)):
            edges |= {inside.start, inside.stop}
            for at in inside:
                over[at].append(mark)
    return [
        Piece(
            text[first:last],
            sorted({mark.tone for mark in over[first]}),
            [mark.label for mark in over[first] if mark.label and min(mark.end, end) == last],
        )
        for first, last in pairwise(sorted(edges))
    ]


@dataclass(frozen=True)
class MistakeCard:
    where: str
    figures: dict[str, float]
    lines: CardLines
    is_chinese: bool  # Without lang="zh", a browser may use Japanese glyphs.


def cards_of(mistakes: Mistakes) -> list[MistakeCard]:
    lines = _LINES.get(mistakes.kind, _label)
    cards = []
    for each in mistakes.worst:
        where = PurePath(each.where).name or f"example {each.example + 1:,}"
        cards.append(MistakeCard(where, each.figures, lines(each), is_chinese(each.texts)))
    return cards


def _comparison(mistake: Mistake, gold: list[Piece], predicted: list[Piece]) -> CardLines:
    texts = mistake.texts
    names = ["Text"] if len(texts) == 1 else [f"Text {n}" for n in range(1, len(texts) + 1)]
    inputs = zip(names, map(_pieces, texts), strict=True)
    return [*inputs, ("Gold", gold or _NONE), ("Model", predicted or _NONE)]


def _label(mistake: Mistake, number_format: str = "") -> CardLines:
    gold, predicted = format(mistake.gold, number_format), format(mistake.predicted, number_format)
    return _comparison(mistake, [Piece(gold, ["missed"])], [Piece(predicted, ["wrong"])])


def _labels(mistake: Mistake) -> CardLines:
    def line(own: Sequence[str], other: Sequence[str], tone: Tone) -> list[Piece]:
        return [Piece(label, ["right" if label in other else tone]) for label in own]

    gold, predicted = mistake.gold, mistake.predicted
    return _comparison(mistake, line(gold, predicted, "missed"), line(predicted, gold, "wrong"))


def _layers(marks: Sequence[Mark], start: int, end: int) -> list[list[Mark]]:
    """The marks that overlap others go on further copies of their line."""
    shown = (mark for mark in marks if mark.start < end and mark.end > start)
    return in_layers(shown, lambda mark: (mark.start, mark.end))


def _spans(mistake: Mistake) -> CardLines:
    """Show the text twice, because gold and predicted spans can overlap in any way."""

    def marks(own: TypedSpans, other: TypedSpans, tone: Tone) -> list[Mark]:
        return [Mark(a, b, "right" if (a, b, x) in other else tone, x) for a, b, x in sorted(own)]

    gold, ours = ({(a, b, x) for a, b, x in side} for side in (mistake.gold, mistake.predicted))
    sides = {"Gold": marks(gold, ours, "missed"), "Model": marks(ours, gold, "wrong")}
    text = mistake.texts[-1]
    excerpts = _wrong_lines(text, [*sides["Gold"], *sides["Model"]])
    lines = [
        ("" if depth else name, _pieces(text, layer, [excerpt]))
        for excerpt in excerpts[:_MAX_EXCERPTS]
        for name, side in sides.items()
        for depth, layer in enumerate(_layers(side, *excerpt))
    ]
    if more := excerpts[_MAX_EXCERPTS:]:
        lines.append(("", [Piece(f"and {len(more):,} more lines with errors", ["gap"])]))
    return lines


def _triples(mistake: Mistake) -> CardLines:
    """Show each triple that only one side has, and below it where the text has its entities."""
    text, lines = mistake.texts[-1], CardLines()
    sides: list[tuple[Tone, Any]] = [("missed", mistake.gold), ("wrong", mistake.predicted)]
    for tone, triples in sides:
        for each in triples[:_MAX_EXCERPTS]:
            subject, predicate, target = each["triple"]
            triple = [Piece(subject, [tone]), Piece(f" {predicate} "), Piece(target, [tone])]
            roles = zip(each["spans"], ("subject", "object"), strict=False)
            marks = [Mark(start, end, tone, role) for (start, end), role in roles]
            absent = [] if marks else [Piece("not in the text", ["gap"])]
            lines += [(tone.capitalize(), triple + absent), ("", _pieces(text, marks))]
        if more := triples[_MAX_EXCERPTS:]:
            lines.append(("", [Piece(f"and {len(more):,} more {tone} triples", ["gap"])]))
    return lines


def _answer(mistake: Mistake) -> CardLines:
    *questions, passage = mistake.texts
    golds = list(dict.fromkeys(mistake.gold))
    predicted = [mistake.predicted] if mistake.predicted else []
    marks = [
        *_found(passage, predicted, mistake.places[0], "wrong"),
        *_found(passage, golds, mistake.places[1], "missed"),
    ]
    return [
        *(("Question", _pieces(question)) for question in questions),
        ("Passage", _pieces(passage, marks)),
        ("Gold", [Piece(gold, ["missed"]) for gold in golds] or _NONE),
        ("Model", [Piece(answer, ["wrong"]) for answer in predicted] or _NONE),
    ]


def _found(passage: str, answers: list[str], place: Place, tone: Tone) -> list[Mark]:
    """Mark an answer at its known position, or else where its text first occurs."""
    if place:
        return [Mark(*place, tone)] if answers else []
    starts = ((passage.find(answer), answer) for answer in answers)
    return [Mark(at, at + len(answer), tone) for at, answer in starts if at >= 0][:1]


def _text(mistake: Mistake) -> CardLines:
    """Mark the words that differ between the gold text and the generated text."""
    gold, ours = (list(WORD.finditer(text)) for text in (mistake.gold, mistake.predicted))
    before, after = ([token[0].lower() for token in side] for side in (gold, ours))
    missed, wrong = [], []
    for change, a, b, c, d in SequenceMatcher(None, before, after, False).get_opcodes():
        if change in ("replace", "delete"):
            missed.append(Mark(gold[a].start(), gold[b - 1].end(), "missed"))
        if change in ("replace", "insert"):
            wrong.append(Mark(ours[c].start(), ours[d - 1].end(), "wrong"))
    return _comparison(mistake, _pieces(mistake.gold, missed), _pieces(mistake.predicted, wrong))


def _ranking(mistake: Mistake) -> CardLines:
    """Show the first documents that were found, and where the wanted ones were ranked."""
    lines: CardLines = [("Query", _pieces(mistake.texts[0]))]
    for rank, (text, is_relevant) in enumerate(mistake.predicted, 1):
        lines.append((f"Found {rank}", [Piece(text, ["right" if is_relevant else "wrong"])]))
    for text, rank in mistake.gold:
        place = f"rank {rank}" if rank else f"not in the first {DEPTH}"
        lines.append(("Wanted", [Piece(text, ["missed"], [place])]))
    return lines


_LINES: dict[str, Callable[[Mistake], CardLines]] = {
    "labels": _labels,
    "value": partial(_label, number_format=",.6g"),
    "entities": _spans,
    "words": _spans,
    "triples": _triples,
    "answer": _answer,
    "text": _text,
    "ranking": _ranking,
}
