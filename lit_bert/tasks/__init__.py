"""The tasks, each a LightningModule and a LightningDataModule."""

import sys

from lit_bert.tasks import classify, pretrain, tag
from lit_bert.tasks.classify import Classify, ClassifyData
from lit_bert.tasks.embed import Embed, EmbedData
from lit_bert.tasks.pretrain import LM, LMData, Pretrain, PretrainData
from lit_bert.tasks.relate import Relate, RelateData
from lit_bert.tasks.rerank import Rerank, RerankData
from lit_bert.tasks.seq2seq import Seq2Seq, Seq2SeqData
from lit_bert.tasks.span import SpanData, SpanQA
from lit_bert.tasks.tag import Segment, SegmentData, Tag, TagData

__all__ = ["LM", "Classify", "Embed", "Pretrain", "Rerank", "Segment", "Seq2Seq", "SpanQA", "Tag"]
__all__ += ["ClassifyData", "EmbedData", "LMData", "PretrainData", "RerankData"]
__all__ += ["Relate", "RelateData", "SegmentData", "Seq2SeqData", "SpanData", "TagData"]

# In the first release, these classes had modules of their own.
_MOVED = {"lm": pretrain, "segment": tag, "classify_data": classify}
sys.modules |= {f"{__name__}.{name}": package for name, package in _MOVED.items()}
