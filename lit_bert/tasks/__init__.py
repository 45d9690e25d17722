"""The tasks, each a LightningModule and a LightningDataModule."""

from lit_bert.tasks.classify import Classify, ClassifyData
from lit_bert.tasks.pretrain import Pretrain, PretrainData

__all__ = ["Classify", "ClassifyData", "Pretrain", "PretrainData"]
