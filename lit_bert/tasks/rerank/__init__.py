"""Reranking: a cross-encoder scores each document for a query."""

from lit_bert.tasks.rerank.data import RerankData
from lit_bert.tasks.rerank.module import Rerank

__all__ = ["Rerank", "RerankData"]
