"""Keeps the control characters in users' text from acting on a terminal."""

import re

# The C0 and C1 controls, line separators, and the marks that reorder the text after them.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str, keep: str = "") -> str:
    """Writes each control character that is not in `keep` as an escape, such as `\\x1b`."""
    return _CONTROL.sub(lambda match: match[0] if match[0] in keep else repr(match[0])[1:-1], text)


def printable_json(text: str) -> str:
    """The same JSON value, with escapes for the control characters that JSON allows to be raw."""
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
