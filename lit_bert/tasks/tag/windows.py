"""Cuts a text's units into windows that fit a row.

`offsets` has the number of tokens before each unit, and then the total. `room` is in tokens.
"""

from collections.abc import Sequence

import numpy as np

from lit_bert.data.batch import Row
from lit_bert.data.tokenization.sentences import Span
from lit_bert.data.tokenization.tokenizer import Ids, Tokenizer


def reach(offsets: Ids, start: int, room: int) -> int:
    """The end of the longest window from the unit `start`."""
    return int(np.searchsorted(offsets, offsets[start] + room, "right")) - 1


def overlapping_windows(offsets: Ids, room: int, parts: int = 4) -> list[Span]:
    """Each window shares the last of its `parts` with the next. An empty text has one window."""
    windows = [(0, reach(offsets, 0, room))]
    while (end := windows[-1][1]) < len(offsets) - 1:
        start = end - (end - windows[-1][0]) // parts
        start = start if reach(offsets, start, room) > end else end
        windows.append((start, reach(offsets, start, room)))
    return windows


def window_row(tokenizer: Tokenizer, pieces: Sequence[Ids]) -> Row:
    """The row of some units' tokens. It has a target of 0 at the first token of each unit."""
    ids, segments, text = tokenizer.join(np.concatenate([np.empty(0, np.int32), *pieces]))
    firsts = np.cumsum([0, *map(len, pieces)])[:-1]
    targets = np.zeros(len(pieces), np.int32)
    return Row(ids, segments, target_positions=text[firsts], targets=targets)
