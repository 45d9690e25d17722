"""A classifier learns its teacher's probabilities, or in regression its values."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_bert.data.batch import Batch, collate
from lit_bert.errors import UserError
from lit_bert.packed import IGNORE
from lit_bert.tasks.classify.data import problem_of
from lit_bert.training.datamodule import data_of
from lit_bert.training.distiller import Distiller, divergence
from lit_bert.training.terms import Term
from lit_bert.transfer import to_device


class ClassifyDistiller(Distiller):
    teacher: Any

    def check(self, student: Any) -> None:
        super().check(student)
        if (ours := problem_of(student.spec)) != (theirs := problem_of(self.teacher.spec)):
            raise UserError(f"--model.teacher {self.name} is for {theirs}, not for {ours}")

    def start(self, student: Any, data: Any) -> None:
        super().start(student, data)
        if data.problem not in (None, theirs := problem_of(self.teacher.spec)):
            raise UserError(f"--data.problem is {data.problem}, but the teacher is for {theirs}")

    def teach_apart(self, student: Any, batch: Batch) -> Tensor:
        data, indices = data_of(student.trainer), batch.indices or [0]  # The dummy is row 0.
        examples = [replace(data.examples("train")[index], label=None) for index in indices]
        rows = data.make_rows(examples, self.teacher.spec, "predict")
        own = collate([rows.draw(i, np.random.default_rng(0)) for i in range(len(rows))], indices)
        logits: Tensor = self.teacher(student.transfer_batch_to_device(own, student.device, 0))
        return logits

    def labelled_part(
        self, student: Any, logits: Tensor, batch: Batch
    ) -> tuple[Tensor, Batch] | None:
        labelled = [index for index, label in enumerate(batch.host_labels) if label != IGNORE]
        if not labelled:
            return None
        at = to_device(torch.tensor(labelled), logits.device)
        host_labels = [batch.host_labels[index] for index in labelled]
        return logits[at], replace(batch, labels=batch.labels[at], host_labels=host_labels)

    def soft_term(self, student: Any, logits: Tensor, taught: Tensor, batch: Batch) -> Term:
        problem, temperature = problem_of(student.spec), self.options.temperature
        if problem == "regression":  # Each head standardizes the values in its own way.
            values = (self.teacher.head.exported(taught) - student.head.mean) / student.head.std
            return Term((logits - values).square().sum(), per="rows")
        if problem == "multi_label":  # A sigmoid is the softmax of the logit and a zero.
            ours, theirs = (torch.stack([x, torch.zeros_like(x)], -1) for x in (logits, taught))
            return Term(divergence(ours, theirs, temperature) / logits.shape[1], per="rows")
        return Term(divergence(logits, taught, temperature), per="rows")
