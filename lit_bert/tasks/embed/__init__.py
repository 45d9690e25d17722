"""Vectors for texts and tokens."""

from lit_bert.tasks.embed.data import EmbedData
from lit_bert.tasks.embed.module import Embed

__all__ = ["Embed", "EmbedData"]
