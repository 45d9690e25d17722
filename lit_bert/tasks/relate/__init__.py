"""Relation extraction: triples of a subject, a predicate and an object."""

from lit_bert.tasks.relate.data import RelateData
from lit_bert.tasks.relate.module import Relate

__all__ = ["Relate", "RelateData"]
