"""Finds the encoding of a text file, and splits its text into lines.

chardet makes the guess. Each check around it covers a kind of file that it would silently misread.
"""

import codecs
import re
from collections.abc import Iterator
from functools import partial
from typing import IO

# Invalid bytes decode to this character, which no codec produces. A reader can then name or skip
# the row that has them.
INVALID = "\udcff"
MARK_INVALID = "lit_bert.mark_invalid"
codecs.register_error(MARK_INVALID, lambda error: (INVALID, error.end))

BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_BLOCK = 1 << 16
_SURE_BYTES = 100  # With fewer bytes that are not ASCII, chardet is often wrong.
_LONGEST_WORD = 10_000_000
_FROM_ZERO = bytes(range(ord("0"), 256))


def find_encoding(stream: IO[bytes]) -> str | None:
    """Return the name of the file's encoding, or None if the file is not text."""
    head = stream.read(_BLOCK)
    for mark, encoding in BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    if head.count(0) > 1 + len(head) // 500:  # One stray NUL only makes its own row bad.
        return _utf16_without_mark(head)
    stream.seek(0)
    words = _non_ascii_words(stream)
    # chardet rules out UTF-8 at the first bad byte, and would read a damaged file as Windows-1252.
    as_utf8 = re.sub("[\0-\x7f]+", "", b"".join(words).decode("utf-8", MARK_INVALID))
    bad = as_utf8.count(INVALID)
    if bad * (2 if bad == 1 else 4) <= len(as_utf8):  # A few Chinese words can be half valid.
        return "utf-8"
    encoding = _detect(b"".join(dict.fromkeys(words)))
    # chardet has one model for both kinds of Big5, which differ only in rare characters.
    return "cp950" if encoding == "big5hkscs" and _is_valid(stream, "cp950") else encoding


def doubtful_readings(stream: IO[bytes], guess: str) -> dict[str, list[str]]:
    """Return the file's first words in the guessed encoding and in each Chinese one that fits.

    The result is empty unless the file has too few words for a sure guess, as when only its labels
    are Chinese.
    """
    words = list(dict.fromkeys(_non_ascii_words(stream)))
    runs = {run for word in words for run in re.findall(rb"[\x80-\xff]+", word)}
    if sum(map(len, runs)) >= _SURE_BYTES:
        return {}
    readings: dict[str, list[str]] = {}
    for encoding in (guess, "gb18030", "cp950"):
        read = [word.decode(encoding, MARK_INVALID).strip() for word in words]
        if encoding == guess or not (INVALID in "".join(read) or read in readings.values()):
            readings[encoding] = read
    shown = {name: [word[:20] for word in read[:5]] for name, read in readings.items()}
    return shown if len(shown) > 1 else {}


def _detect(sample: bytes) -> str:
    """Ask chardet. If nothing fits, return UTF-8, so that reading names the first bad line."""
    import chardet  # Most files are UTF-8, and never get here.

    pairs = len(re.findall(rb"[\x80-\xff]{2}", sample))
    has_wide_characters = pairs * 4 > len(re.findall(rb"[\x80-\xff]", sample))
    # A guess needs this much confidence. Otherwise a few Chinese words could pass for Japanese or
    # Korean, and a damaged Chinese file for Windows-1252.
    needed = dict.fromkeys(("utf-8", "gb18030", "big5hkscs"), 0.0)
    needed |= dict.fromkeys(("cp932", "euc_jis_2004", "cp949"), 0.1)
    needed["cp1252"] = 0.01 if has_wide_characters else 0
    guesses = chardet.detect_all(
        sample.replace(b"\xa3\xe1", b"\xa4\xe1"),  # chardet's Big5 lacks the euro sign of CP950.
        ignore_threshold=True,
        include_encodings=needed,
        no_match_encoding="utf-8" if has_wide_characters else "cp1252",
        compat_names=False,
    )
    for guess in guesses:
        if guess["encoding"] and guess["confidence"] >= needed[guess["encoding"]]:
            return guess["encoding"]
    return "utf-8"


def _non_ascii_words(stream: IO[bytes]) -> list[bytes]:
    """Sample the first words that are not ASCII, however far down the file they are."""
    words: list[bytes] = []
    rest = b""
    while sum(map(len, words)) < _BLOCK and (block := rest + (more := stream.read(_BLOCK))):
        # None of the encodings has a byte below "0" inside a character, so it is safe to cut there.
        end = len(block.rstrip(_FROM_ZERO)) if more and len(block) < _LONGEST_WORD else len(block)
        block, rest = block[:end], block[end:]
        if not block.isascii():
            words += [word + b" " for word in re.split(rb"[\0-/]+", block) if not word.isascii()]
    return words


def _utf16_without_mark(head: bytes) -> str | None:
    """Choose the byte order that gives more separators. chardet misses long lines of Chinese."""
    texts = {
        encoding: codecs.getincrementaldecoder(encoding)(MARK_INVALID).decode(head)
        for encoding in ("utf-16-le", "utf-16-be")
    }
    best = max(texts, key=lambda encoding: len(re.findall('[\t\n\r ,"]', texts[encoding])))
    return None if re.search(f"[\0-\b{INVALID}]", texts[best]) else best


def _is_valid(stream: IO[bytes], encoding: str) -> bool:
    stream.seek(0)
    blocks = iter(partial(stream.read, _BLOCK), b"")
    return not any(INVALID in text for text in codecs.iterdecode(blocks, encoding, MARK_INVALID))


def split_lines(text: IO[str], limit: int) -> Iterator[str]:
    """Yield each line with its ending. A longer line is cut just past `limit` characters.

    A file that was converted for Windows twice ends its lines in CR CR LF. That is one ending.
    """
    held = ""  # A line that ended in CR.
    returns = 0  # The number of further CRs after it.
    for line in iter(partial(text.readline, limit + 3), ""):
        if held and line == "\r":
            returns += 1
            continue
        if held and line == "\r\n":
            line = held + "\n"
        elif held:
            yield held
            yield from "\r" * returns
        held = line if line[-1] == "\r" else ""
        returns = 0
        if not held:
            yield line
    if held:
        yield held
        yield from "\r" * returns
