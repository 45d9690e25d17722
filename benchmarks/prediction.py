"""Compares prediction, from raw texts to probabilities, with transformers."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from benchmarks.models import inference_forms, predicting_in
from benchmarks.settings import Settings
from benchmarks.table import NAMES, Result, Speedup
from benchmarks.timing import SETTLING, fastest, take_turns
from lit_bert.data.io.labelled import LabelledText
from lit_bert.errors import UserError
from lit_bert.hub.locate import locate_model
from lit_bert.tasks import Classify, ClassifyData
from lit_bert.training.module import Task

_TEXTS = 200
_ROUNDS = 5
_BATCH_SIZES = (1, 8, 32)  # The baseline uses its fastest.


@dataclass
class SortedByLength:
    """A baseline that batches the texts by length."""

    model: Any
    context: Callable[[], Any]
    tokenizer: Any
    max_length: int
    batch_size: int

    def __call__(self, texts: list[str]) -> Tensor:
        rows = self.tokenizer(texts, truncation=True, max_length=self.max_length)
        order = torch.tensor([len(ids) for ids in rows["input_ids"]]).argsort(descending=True)
        found = []
        with self.context():
            for indices in order.split(self.batch_size):  # type: ignore[no-untyped-call]
                batch = {name: [each[i] for i in indices.tolist()] for name, each in rows.items()}
                found.append(self.model(**self.tokenizer.pad(batch, return_tensors="pt")).logits)
        return torch.cat(found).float().softmax(-1)[order.argsort()]


def prediction(settings: Settings) -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        try:
            source = locate_model(str(settings.classifier or settings.bert))
        except UserError as error:
            yield f"Prediction was skipped: {error}."
            return
        folder = source if settings.classifier else _with_seeded_head(source, scratch / "model")
        yield from _compare(settings, folder)


def _with_seeded_head(source: Path, folder: Path) -> Path:
    torch.manual_seed(0)
    transformers.AutoModelForSequenceClassification.from_pretrained(source).save_pretrained(folder)
    # We lower-case for a vocabulary with no capitals, and all sides must read the same tokens.
    transformers.AutoTokenizer.from_pretrained(source, do_lower_case=True).save_pretrained(folder)
    return folder


def labelled_texts(settings: Settings, labels: Sequence[str]) -> Sequence[LabelledText]:
    file = settings.texts or settings.file("predict")
    examples = ClassifyData(val=file).examples("val")
    if settings.classifier and not {example.label for example in examples} <= set(labels):
        raise SystemExit(f"--classifier has other labels than {file}")
    return examples


def probabilities(task: Task[Any], texts: list[str]) -> Tensor:
    return torch.tensor([[x["scores"][name] for name in task.labels] for x in task.predict(texts)])


def agreement(found: Tensor, expected: Tensor, gold: Sequence[int] = ()) -> str:
    """Compare two sets of probabilities. Given the right labels, also report the accuracy."""
    same = int((found.argmax(-1) == expected.argmax(-1)).sum())
    note = f"off by up to {(found - expected).abs().max():.1g}, {same} labels the same"
    if not gold:
        return note
    return f"{note}, accuracy {(found.argmax(-1) == torch.tensor(gold)).float().mean():.1%}"


def _compare(settings: Settings, folder: Path) -> Iterator[Result]:
    dtype = settings.dtypes[0]
    task = predicting_in(dtype, Classify(pretrained=folder))
    examples = labelled_texts(settings, task.labels)[:_TEXTS]
    texts = [example.texts[0] for example in examples]
    gold = [task.labels.index(x.label) for x in examples] if settings.classifier else []

    ways = partial(_ways, folder, task.spec.max_length)
    expected = ways(torch.float32)["fp32, batches of 8"](texts)
    baselines = ways(dtype)
    # Try all the texts, because a subset would give large batches more padding.
    best = fastest(baselines, texts, SETTLING)
    contenders: list[Callable[[], Tensor]] = [
        partial(probabilities, task, texts),
        partial(baselines[best], texts),
    ]
    our_notes, notes = (agreement(x(), expected, gold) for x in contenders)  # A warm-up too.
    ours, theirs = take_turns(contenders, settings.rounds or _ROUNDS, warm_up=0, pause=SETTLING)
    work = f"Prediction, {NAMES[dtype]}, {len(texts)} texts"
    yield Speedup.of(work, "transformers", ours, theirs, f"{best}; {notes}")
    yield f"Predictions are compared with those of transformers in fp32. Ours are {our_notes}."


def _ways(folder: Path, max_length: int, dtype: torch.dtype) -> dict[str, SortedByLength]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    forms = inference_forms(transformers.AutoModelForSequenceClassification, folder, dtype)
    return {
        f"{form}, batches of {size}": SortedByLength(model, context, tokenizer, max_length, size)
        for form, (model, context) in forms.items()
        for size in _BATCH_SIZES
    }
