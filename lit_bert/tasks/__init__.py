"""The tasks, each a LightningModule and a LightningDataModule."""

from lit_bert.tasks.classify import Classify
from lit_bert.tasks.classify_data import ClassifyData
from lit_bert.tasks.embed import Embed, EmbedData
from lit_bert.tasks.lm import LM, LMData
from lit_bert.tasks.pretrain import Pretrain, PretrainData
from lit_bert.tasks.segment import Segment, SegmentData
from lit_bert.tasks.seq2seq import Seq2Seq, Seq2SeqData
from lit_bert.tasks.span import SpanData, SpanQA
from lit_bert.tasks.tag import Tag, TagData

__all__ = [
    "LM",
    "Classify",
    "ClassifyData",
    "Embed",
    "EmbedData",
    "LMData",
    "Pretrain",
    "PretrainData",
    "Segment",
    "SegmentData",
    "Seq2Seq",
    "Seq2SeqData",
    "SpanData",
    "SpanQA",
    "Tag",
    "TagData",
]
