"""Limits the notes and warnings of a split, which may have thousands of similar files."""

import re
from collections import Counter
from collections.abc import Iterator

_MOST_ALIKE = 3  # Messages that differ only in the file's name and in counts.
_MOST_OF_A_KIND = 10  # Messages that also differ in what they quote.
_COUNT = re.compile(r"(?<!column )\b\d[\d,]*")
_QUOTED = re.compile(r"""(?:(?:'[^']*'|"[^"]*"|column \d+)(?:, | and )?)+""")


class NoteLimit:
    """Lets the first few messages of each kind through, and counts the others."""

    def __init__(self) -> None:
        self._alike = Counter[str]()
        self._shown = Counter[str]()
        self._held = Counter[str]()
        self._first_held: dict[str, tuple[int, str]] = {}

    def admits(self, message: str, level: int, file: str) -> bool:
        wording = _COUNT.sub("", message.replace(file, ""))
        kind = _QUOTED.sub("", wording)
        if self._alike[wording] < _MOST_ALIKE and self._shown[kind] < _MOST_OF_A_KIND:
            self._alike[wording] += 1
            self._shown[kind] += 1
            return True
        self._held[kind] += 1
        self._first_held.setdefault(kind, (level, message))
        return False

    def take_summaries(self) -> Iterator[tuple[int, str]]:
        """Yield a level and a message for each kind that was held back since the last call."""
        while self._first_held:
            kind = next(iter(self._first_held))
            level, message = self._first_held.pop(kind)
            others = self._held.pop(kind) - 1
            yield level, f"{message} Likewise {others:,} more." if others else message
