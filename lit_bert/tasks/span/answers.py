"""Parses a question's answers, and finds them in its passage."""

import re
from itertools import zip_longest
from typing import Any

from lit_bert.data.io.literals import parse_literal
from lit_bert.data.io.records import as_offset
from lit_bert.data.io.source import BadRow
from lit_bert.data.offsets import countings
from lit_bert.data.tokenization.sentences import Span

_CUT_OFF = re.compile(r"""\[?\{\s*["'](text|answer_start)["']\s*:""")


def answers_in(answers: Any, starts: Any, context: str) -> list[tuple[str, int | None]]:
    """Return each answer's text and start. `starts` is the record's own `answer_start`."""
    answers = _parsed(answers, context)
    if isinstance(answers, dict):
        answers, starts = answers.get("text"), answers.get("answer_start")
    starts = _parsed(starts, "")
    items = answers if isinstance(answers, list) else [answers]
    starts = starts[: len(items)] if isinstance(starts, list) else [starts] * len(items)
    found = []
    for item, start in zip_longest(items, starts):
        answer = item if isinstance(item, dict) else {"text": item, "answer_start": start}
        text, offset = answer.get("text"), as_offset(answer.get("answer_start"))
        if not isinstance(text, str | int | float):
            raise BadRow("the answer is missing; give an empty answer if the question has none")
        if str(text).strip():
            found.append((str(text), offset if isinstance(offset, int) else None))
    return found


def _parsed(value: Any, context: str) -> Any:
    """Parse a list or a dict that was saved as text. An answer such as `[1]` is in its passage."""
    if not isinstance(value, str) or (value in context and value != "[]"):
        return value
    if (literal := parse_literal(value)) is None and _CUT_OFF.match(value):
        raise BadRow(
            f"the answers {value!r:.60} begin as a list or a dict, but are not a whole one"
        )
    return value if literal is None else literal


class StartFinder:
    """Finds answers in their passages, however the file counts `answer_start`."""

    def __init__(self) -> None:
        self.countings = [each for each in countings(ends="exclusive") if not each.after_mark]
        self.last = self.countings[0]  # It is tried first, because an answer may occur twice.

    def locate(self, text: str, start: int | None, context: str) -> Span | None:
        indent = len(text) - len(text.lstrip())
        for counting in () if start is None else (self.last, *self.countings):
            at = counting.position(context, start or 0)
            if at is not None and context.startswith(text, at):
                self.last = counting
                return at + indent, at + indent + len(text.strip())
        return _nearest(text.strip(), (start or 0) + indent, context)


def _nearest(text: str, start: int, context: str) -> Span | None:
    """Find the occurrence nearest to `start`. Prefer whole words, and then the same letter case."""
    pattern = re.escape(text)
    for each in (rf"(?<![A-Za-z0-9]){pattern}(?![A-Za-z0-9])", pattern, f"(?i){pattern}"):
        if spans := [match.span() for match in re.finditer(each, context)]:
            return min(spans, key=lambda span: abs(span[0] - start))
    return None
