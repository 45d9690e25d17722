"""The tasks, each a LightningModule and a LightningDataModule."""

from lit_bert.tasks.classify import Classify, ClassifyData
from lit_bert.tasks.embed import Embed, EmbedData
from lit_bert.tasks.lm import LM, LMData
from lit_bert.tasks.pretrain import Pretrain, PretrainData

__all__ = [
    "LM",
    "Classify",
    "ClassifyData",
    "Embed",
    "EmbedData",
    "LMData",
    "Pretrain",
    "PretrainData",
]
