"""Parses a list or a dict that JSON, Python or NumPy wrote into a cell.

`ast.literal_eval` does not fit: it joins NumPy's `['a' 'b']` into one string, and refuses `array`.
"""

import ast
import re
import warnings
from contextlib import suppress
from typing import Any

from lit_bert.data.io.records import DECODER, plain_value
from lit_bert.data.io.source import NESTING, TOO_DEEP, BadRow

_CALL = r"(?:np\.|numpy\.)\w+|array|tensor|list|tuple|set|frozenset"
_START = re.compile(rf"[\[({{]|(?:{_CALL})\(")
_TOKEN = re.compile(
    rf"""\s*+(?:
        (?P<string>u?'(?:[^'\\]|\\.)*+'|u?"(?:[^"\\]|\\.)*+")
      | (?P<number>[+-]?\d++(?:\.\d*+)?(?:[eE][+-]?\d++)?)(?![\w.+-])
      | (?P<keyword>(?:dtype|shape|device)=(?:'[^']*+'|\([\d, ]*+\)|[\w.]++))
      | (?P<call>{_CALL})\(
      | (?P<name>[A-Za-z][\w.]*+|<NA>)
      | (?P<mark>\.\.\.|\S)
    )""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_CONSTANTS = {
    **dict.fromkeys(("None", "null", "nan", "NaN", "<NA>"), None),
    **dict.fromkeys(("True", "true", "np.True_"), True),
    **dict.fromkeys(("False", "false", "np.False_"), False),
}
_CLOSING = {"[": "]", "(": ")", "{": "}"}


def parse_literal(cell: str) -> list[Any] | dict[str, Any] | None:
    """Return the list or dict that a cell holds, or None if the cell is any other text.

    Tuples, sets and arrays become lists. As in JSON records, decimal numbers are kept as text.
    """
    text = cell.strip()
    if not _START.match(text):
        return None
    value = plain_value(_parse(text))
    return value if isinstance(value, list | dict) else None


def _parse(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return DECODER.decode(text)
    try:
        return _LiteralParser(text).whole()
    except BadRow:
        raise
    except (ValueError, SyntaxError):
        return None


class _LiteralParser:
    """Raises `ValueError` for text that is not a literal. Commas between items are optional."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0
        self.is_shortened = False
        self._advance()

    def whole(self) -> Any:
        value = self._value(1)
        if self.kind:
            raise ValueError(self.token)
        if self.is_shortened:
            raise BadRow("NumPy shortened this list with '...'; call tolist() before saving it")
        return value

    def _advance(self) -> None:
        match = _TOKEN.match(self.text, self.at)
        self.kind = match.lastgroup if match else None
        self.token = match[self.kind] if match and self.kind else ""
        self.at = match.end() if match else self.at

    def _take(self, mark: str) -> bool:
        if found := self.kind == "mark" and self.token == mark:
            self._advance()
        return found

    def _value(self, depth: int) -> Any:
        if depth > 2 * NESTING:  # A call such as `array(` is a level here, but not in the result.
            raise BadRow(TOO_DEEP)
        kind, token = self.kind, self.token
        self._advance()
        if kind == "string":
            return _string(token)
        if kind == "number":
            return _number(token)
        if kind == "name" and token in _CONSTANTS:
            return _CONSTANTS[token]
        if kind == "call":
            arguments = self._items(")", depth)
            if not isinstance(arguments, list) or len(arguments) > 1:
                raise ValueError(token)
            return arguments[0] if arguments else []
        if token not in _CLOSING:
            raise ValueError(token)
        return self._items(_CLOSING[token], depth, needs_commas=token == "(")

    def _items(self, closing: str, depth: int, needs_commas: bool = False) -> Any:
        """Read up to the closing bracket. Without its comma, `(1)` is a text and not a tuple."""
        items: list[Any] = []
        fields: dict[str, Any] = {}
        commas = 0
        while not self._take(closing):
            if self.kind == "keyword":
                self._advance()
            elif items and self._take("..."):
                self.is_shortened = True
            else:
                item = self._value(depth + 1)
                if closing == "}" and self._take(":"):
                    fields[str(item)] = self._value(depth + 1)
                else:
                    items.append(item)
            commas += self._take(",")
        if items and (fields or (needs_commas and not commas)):
            raise ValueError(closing)
        return fields or items


def _string(token: str) -> str:
    if "\\" not in token:
        return token.removeprefix("u")[1:-1]
    with warnings.catch_warnings(action="ignore"):  # Python warns of an unknown escape.
        return str(ast.literal_eval(token))


def _number(token: str) -> Any:
    if token.lstrip("+-").isdigit():
        return int(token)
    return token + "0" if token.endswith(".") else token
