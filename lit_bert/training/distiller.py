"""Trains a task as the student of `--model.teacher`. Each task's subclass compares the outputs."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch
import torch.nn.functional as F
import xxhash
from torch import Tensor

from lit_bert import classes
from lit_bert.config.distillation import Distillation
from lit_bert.data.batch import Batch, Rows
from lit_bert.data.tokenization.tokenizer import Tokenizer
from lit_bert.errors import UserError
from lit_bert.hub.folder import ModelFolder
from lit_bert.model.architecture import Architecture
from lit_bert.training.datamodule import TaskData
from lit_bert.training.distributed import is_sharded
from lit_bert.training.hidden_states import StateMaps, paired_layers, recording
from lit_bert.training.loading import DISTILLATION, load_pretrained
from lit_bert.training.spec import Spec
from lit_bert.training.terms import Term, checked_terms, weighted_loss

if TYPE_CHECKING:
    from lit_bert.training.module import Task

log = logging.getLogger(__name__)

_COMPARED_EXAMPLES = 2000  # Enough to tell whether two tokenizers cut the data alike.


def new_distiller(
    student: "Task[Any]", teacher: str | Path | None, options: Distillation
) -> "Distiller | None":
    if not teacher:
        if options != Distillation():
            log.warning("Warning: --model.distillation has no effect without --model.teacher.")
        return None
    if student.distiller_class is None:
        raise UserError(
            f"task {student.name} cannot learn from a --model.teacher; classify, tag, segment and "
            "embed can"
        )
    return student.distiller_class(str(teacher), options)


def divergence(logits: Tensor, taught: Tensor, temperature: float) -> Tensor:
    """The summed KL divergence of the softened softmaxes over the last dimension.

    The factor keeps the gradient's size the same at any temperature (arXiv 1503.02531).
    """
    ours, theirs = ((x.float() / temperature).log_softmax(-1) for x in (logits, taught))
    return F.kl_div(ours, theirs, reduction="sum", log_target=True) * temperature**2


class Distiller:
    """It is not a module, so the teacher is in no state dict, optimizer or DDP wrapper.

    The teacher is opened only for `fit`. `training/loading.py` calls `start`, `shape` and `attach`.
    """

    teacher: "Task[Any]"

    def __init__(self, name: str, options: Distillation) -> None:
        self.name, self.options = name, options
        self.digest: str | None = None  # Of the teacher's weights, once they are read.
        self.shares_rows = False  # Whether the teacher can read the student's batches.
        self.maps: StateMaps | None = None
        self._rows: Rows | None = None  # The training rows that `attach` has seen.

    # What a task's subclass writes

    def shape(self, spec: Spec, data: TaskData[Any]) -> Spec:
        """A new student's spec, with what it takes from its teacher."""
        theirs = self.teacher.spec
        max_length = data.row_length(spec.architecture, theirs.max_length)
        long_texts = theirs.long_texts
        return replace(spec, labels=theirs.labels, max_length=max_length, long_texts=long_texts)

    def check(self, student: "Task[Any]") -> None:
        """Refuses a pair of models whose outputs cannot be compared."""
        if student.labels != self.teacher.labels:
            raise UserError(
                f"--model.teacher {self.name} has the labels {list(self.teacher.labels)}, but the "
                f"student has {list(student.labels)}"
            )

    def obstacle_to_sharing(self, student: "Task[Any]", data: TaskData[Any]) -> str | None:
        """Why the teacher needs rows of its own, if it does."""
        examples = data.examples("train")
        some = examples[:: 1 + len(examples) // _COMPARED_EXAMPLES]
        texts = [text for example in some for text in data.texts(example)]
        if not _cut_alike(student.spec.tokenizer, self.teacher.spec.tokenizer, texts):
            return "the teacher has another tokenizer"
        if student.spec.max_length > self.teacher.spec.architecture.longest_row:
            return "the teacher has fewer positions than --data.max_length"
        return None

    def index_rows(self, student: "Task[Any]", data: TaskData[Any]) -> None:
        """Notes what the steps will need to know of the training rows."""

    def teach_apart(self, student: "Task[Any]", batch: Batch) -> Tensor:
        """The teacher's outputs for the batch's examples, from rows of its own."""
        raise NotImplementedError

    def labelled_part(
        self, student: "Task[Any]", outputs: Tensor, batch: Batch
    ) -> tuple[Tensor, Batch] | None:
        """What the task's `losses` gets, unless no example of the batch has a label."""
        raise NotImplementedError

    def soft_term(
        self, student: "Task[Any]", outputs: Tensor, taught: Tensor, batch: Batch
    ) -> Term:
        raise NotImplementedError

    # Preparing

    def start(self, student: "Task[Any]", data: TaskData[Any]) -> None:
        """Opens the teacher. A student that the user did not describe starts as a copy of it."""
        if self.digest is None:
            self.teacher = _open(self.name, type(student))
            self.digest = _digest(self.teacher)
        data.teacher_spec = self.teacher.spec
        if not student.pretrained and student.architecture == Architecture():
            student.pretrained = self.name

    def attach(self, student: "Task[Any]", data: TaskData[Any]) -> None:
        """Decides what is compared, and hands the maps to the student, which trains them."""
        if (rows := data.rows("train")) is not self._rows:
            self.check(student)
            obstacle = self.obstacle_to_sharing(student, data)
            self.shares_rows = obstacle is None
            self._make_maps(student)
            self.index_rows(student, data)
            self._rows = rows
            self._describe(student, obstacle)
        # A saved optimizer numbers the parameters, so these must follow any that were rebuilt.
        if hasattr(student, "state_maps"):
            delattr(student, "state_maps")
        if self.maps is not None:
            student.state_maps = self.maps.to(student.device, cast(torch.dtype, student.dtype))

    def _make_maps(self, student: "Task[Any]") -> None:
        """Maps that fit stay, because an optimizer may already have them."""
        ours, theirs = (each.spec.architecture.hidden_size for each in (student, self.teacher))
        has_layers = all(
            each.spec.architecture.is_transformer and _depth(each)
            for each in (student, self.teacher)
        )
        if not (self.shares_rows and self.options.hidden_weight and has_layers):
            self.maps = None
        elif self.maps is None or self.maps.weight.shape != (_depth(student), theirs, ours):
            self.maps = StateMaps(_depth(student), ours, theirs)

    def _describe(self, student: "Task[Any]", obstacle: str | None) -> None:
        ours, theirs = (
            sum(x.numel() for x in each.parameters()) for each in (student, self.teacher)
        )
        sizes = f"{theirs:,} parameters, and the student {ours:,}"
        log.info("The teacher %s has %s.", self.name, sizes)
        if self.maps is not None:
            layers = paired_layers(_depth(student), _depth(self.teacher))
            log.info("The student's layers learn the hidden states of its layers %s.", layers)
        elif obstacle and self.options.hidden_weight:
            log.info("Hidden states are left out of the loss, as %s.", obstacle)
        if classes.is_overridden(type(student), "training_step"):
            log.warning(
                "Warning: the teacher is used only if %s.training_step calls super().",
                type(student).__name__,
            )

    # Training

    def run_both(self, student: "Task[Any]", batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Both models' outputs, and for each example the distance of their hidden states."""
        teacher = self.teacher
        if (teacher.device, teacher.dtype) != (student.device, student.dtype):
            teacher.to(student.device, student.dtype)
        depth, teacher_depth = _depth(student), _depth(teacher)
        layers = [] if self.maps is None else paired_layers(depth, teacher_depth)
        with torch.no_grad(), recording(teacher.encoder, teacher_depth, layers) as theirs:
            taught = teacher(batch) if self.shares_rows else self.teach_apart(student, batch)
        with recording(student.encoder, depth, range(1, len(layers) + 1)) as ours:
            outputs = student(batch)
        if not (isinstance(outputs, Tensor) and isinstance(taught, Tensor)):
            raise UserError("with --model.teacher, both models' forward must return one tensor")
        if self.maps is None:
            return outputs, taught, outputs.new_zeros(len(batch.token_counts))
        if any(x.tokens != len(batch.packed.ids) for x in (*ours.values(), *theirs.values())):
            raise UserError(
                "hidden states can be compared only if forward runs the encoder once on each "
                "token; set --model.distillation.hidden_weight 0"
            )
        paired = [theirs[layer] for layer in layers]
        maps = student.get_submodule("state_maps")
        return outputs, taught, maps([*ours.values()], paired, batch.token_counts)

    def loss(self, student: "Task[Any]", batch: Batch) -> Tensor:
        """This batch's part of the loss of the global batch."""
        outputs, taught, distances = self.run_both(student, batch)
        labelled = self.labelled_part(student, outputs, batch)
        terms = self.weighted(
            checked_terms(student.losses(*labelled)) if labelled else {},
            self.soft_term(student, outputs, taught, batch),
            Term(distances.sum(), per="rows"),
        )
        _, targets, tokens, examples = batch.step_counts  # Unlabelled rows count too.
        counts = torch.stack([examples, targets, tokens, examples])
        return weighted_loss(terms, replace(batch, step_counts=counts))

    def weighted(self, on_labels: Mapping[str, Term], soft: Term, hidden: Term) -> dict[str, Term]:
        parts = {name: (term, self.options.label_weight) for name, term in on_labels.items()}
        parts["soft targets"] = soft, self.options.soft_weight
        parts["hidden states"] = hidden, self.options.hidden_weight
        return {name: replace(x, weight=x.weight * weight) for name, (x, weight) in parts.items()}

    # Resuming

    def add_to_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self.digest is None:
            return
        maps: Any = None if self.maps is None else self.maps.weight.detach()
        whole = maps.full_tensor() if is_sharded(maps) else maps
        checkpoint[DISTILLATION] = {"teacher": self.digest, "maps": whole}

    def resume(self, stored: Mapping[str, Any]) -> None:
        """Takes what `add_to_checkpoint` stored."""
        ours, saved = self.maps and self.maps.weight, stored.get("maps")
        if getattr(ours, "shape", None) != getattr(saved, "shape", None):
            raise UserError(
                "whether hidden states are learned, and the teacher's width, cannot change on "
                "resuming; start a new run from --model.pretrained RUN"
            )
        if stored.get("teacher") != self.digest:
            log.warning("Warning: the checkpoint did not learn from the weights of %s.", self.name)
        if ours is not None and saved is not None:
            cast(Tensor, ours).detach().copy_(saved)


def _open(name: str, student_class: "type[Task[Any]]") -> "Task[Any]":
    """A subclass of the student's is not the teacher's, unless that was trained as one."""
    kind: Any = next(each for each in student_class.__mro__ if not classes.is_users_class(each))
    try:
        folder = ModelFolder.open(name)
        kind = classes.defined_class(folder.notes.get("class", ""), kind) or kind
        options = (
            folder.notes.get("prediction", {}) if folder.notes.get("task") == kind.name else {}
        )
        accepted = options.keys() & classes.accepted_options(kind)
        teacher: Task[Any] = kind(**{option: options[option] for option in accepted})
        teacher.pretrained = name
        load_pretrained(teacher, folder)
    except UserError as error:
        raise type(error)(f"--model.teacher: {error}") from None
    return teacher.requires_grad_(False).eval()


def _digest(teacher: "Task[Any]") -> str:
    digest = xxhash.xxh3_128()
    for tensor in teacher.state_dict().values():
        digest.update(tensor.float().contiguous().numpy())
    return digest.hexdigest()


def _depth(task: "Task[Any]") -> int:
    """The number of layers that the task computes."""
    return max(task.features.layers)


def _cut_alike(one: Tokenizer, other: Tokenizer, texts: list[str]) -> bool:
    """The same tokenizer may be written in many ways, so this compares what the two do."""
    if one.backend.get_vocab() != other.backend.get_vocab():
        return False
    word = one.ordinary_ids[:1]

    def arrays(tokenizer: Tokenizer) -> list[Any]:
        return [*tokenizer.join(word), *tokenizer.join(word, word), *tokenizer.encode(texts)]

    return all(map(np.array_equal, arrays(one), arrays(other)))
