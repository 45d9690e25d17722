"""Tells when two texts are copies of one another."""

import unicodedata

_MARKS = ".,;:!?。、\"'“”‘’「」"


def essence(text: str) -> str:
    """Equal for texts that differ only in case, width, spacing or the punctuation around them."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split()).strip(_MARKS) or text
