"""What a task of your own is built on. docs/new_task.md describes all of it."""

from lit_bert.data.batch import Batch
from lit_bert.data.io.source import BadRow
from lit_bert.model.heads import OutputLayer
from lit_bert.tasks.seq2seq.custom import GeneratorData, GeneratorTask
from lit_bert.tasks.tag.heads import CRFHead, SoftmaxHead, TagHead
from lit_bert.training.custom_data import EncoderData, TextRow
from lit_bert.training.module import Task as EncoderTask
from lit_bert.training.terms import Term

__all__ = ["EncoderData", "EncoderTask", "GeneratorData", "GeneratorTask"]  # The bases of a task.
__all__ += ["BadRow", "Batch", "Term", "TextRow"]  # What its methods take and give.
__all__ += ["CRFHead", "OutputLayer", "SoftmaxHead", "TagHead"]
