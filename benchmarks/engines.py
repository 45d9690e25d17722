"""Compares prediction with ONNX Runtime and OpenVINO: in fp32 and int8, in bulk and one by one."""

import statistics
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer

import lit_bert
from benchmarks.models import predicting_in, random_model
from benchmarks.peer import Engine, Peer, padded
from benchmarks.prediction import agreement, labelled_texts, probabilities
from benchmarks.settings import MINILM_CONFIG, Settings
from benchmarks.table import Result, Speedup
from benchmarks.timing import SETTLING, fastest, take_turns
from lit_bert.data.io.labelled import LabelledText
from lit_bert.hub.locate import locate_model
from lit_bert.tasks import Classify, ClassifyData
from lit_bert.training.module import Task

Predict = Callable[[list[str]], object]
Contender = tuple[str, str]  # A library and a precision.

SHAPES = {
    "BERT-base": transformers.BertConfig(),
    "DistilBERT": transformers.DistilBertConfig(),
    "MiniLM": transformers.BertConfig.from_dict(MINILM_CONFIG),
}
BATCH_SIZES = (4, 8, 16, 32)  # Each peer uses its fastest.
CALIBRATION_TEXTS = 100
_GROUPS = 4  # Of texts of similar length. Each fills the largest batch.
_SINGLE_TEXTS = 32
_BULK_ROUNDS, _SINGLE_ROUNDS = 3, 7
_OURS = "lit_bert"


def engines(settings: Settings, shapes: Mapping[str, Any] = SHAPES) -> Iterator[Result]:
    if settings.classifier:
        folder = locate_model(str(settings.classifier))
        task = predicting_in(torch.float32, Classify(pretrained=folder))
        examples = labelled_texts(settings, task.labels)
        yield from _compare(settings, settings.classifier.name, task, folder, examples)
        return
    examples = ClassifyData(val=settings.file("short_texts")).examples("val")
    auto_class = transformers.AutoModelForSequenceClassification
    for name, config in shapes.items():
        with random_model(auto_class, config, "classify", settings, "short_training") as folder:
            task = predicting_in(torch.float32, Classify(pretrained=folder))
            yield from _compare(settings, name, task, folder, examples)


def like_the_whole(lengths: Sequence[int]) -> list[int]:
    """Choose neighbors by length, so that sorted batches have as little padding as all would."""
    size = max(BATCH_SIZES)
    parts = np.array_split(np.argsort(lengths, kind="stable"), _GROUPS)
    middles = (part[max(0, len(part) - size) // 2 :][:size] for part in parts)
    return sorted(int(index) for middle in middles for index in middle)


def _compare(
    settings: Settings, name: str, task: Task[Any], folder: Path, examples: Sequence[LabelledText]
) -> Iterator[Result]:
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(task.spec.max_length)
    rows = tokenizer.encode_batch([example.texts[0] for example in examples])
    chosen = like_the_whole(list(map(len, rows)))
    texts = [examples[index].texts[0] for index in chosen]
    labels = [examples[index].label for index in chosen] if settings.classifier else []
    gold = list(map(task.labels.index, labels))
    # The texts that are not timed come first, so they calibrate if there are enough of them.
    others = sorted(range(len(rows)), key=set(chosen).__contains__)[:CALIBRATION_TEXTS]
    forms = _peers(folder, [padded([rows[index]]) for index in others])
    tasks = _ours(task)
    ours = {(_OURS, precision): each.predict for precision, each in tasks.items()}

    expected = probabilities(task, texts)
    in_bulk = {peer: _best_in_bulk(each, tokenizer, texts) for peer, each in forms.items()}
    notes = {
        peer: f"{way}; {agreement(torch.from_numpy(predict(texts)), expected, gold)}"
        for peer, (way, predict) in in_bulk.items()
    }
    ours_in_int8 = agreement(probabilities(tasks["int8"], texts), expected, gold)
    contenders = ours | {peer: predict for peer, (_, predict) in in_bulk.items()}
    times = _times(contenders, [texts], settings.rounds or _BULK_ROUNDS, warm_up=0)
    yield from _rows(f"{name}, {len(texts)} texts", times, notes)

    singles = [[text] for text in texts[:_SINGLE_TEXTS]]
    one_by_one = {peer: _best_one_by_one(each, tokenizer, singles) for peer, each in forms.items()}
    contenders = ours | {peer: predict for peer, (_, predict) in one_by_one.items()}
    times = _times(contenders, singles, settings.rounds or _SINGLE_ROUNDS, warm_up=1)
    yield from _rows(f"{name}, one text", times, {x: way for x, (way, _) in one_by_one.items()})

    tokens = statistics.mean(len(rows[index]) for index in chosen)
    yield (
        f"{name}: a text has {tokens:.0f} tokens on average. Probabilities are compared with ours "
        f"in fp32. Ours in int8 are {ours_in_int8}."
    )


def _ours(task: Task[Any]) -> dict[str, Task[Any]]:
    """`lit_bert.load` opens only our own folders, so the model is saved as one."""
    with tempfile.TemporaryDirectory() as scratch:
        task.save_folder(saved := Path(scratch, "model"))
        return {"fp32": lit_bert.load(saved), "int8": lit_bert.load(saved, quantize="int8")}


def _peers(folder: Path, calibration: list[Any]) -> dict[Contender, dict[str, Engine]]:
    from benchmarks import onnx_peer, openvino_peer  # Slow to import, and no other part uses them.

    with tempfile.TemporaryDirectory() as scratch:
        libraries = {
            "ONNX Runtime": onnx_peer.engines(folder, Path(scratch)),
            "OpenVINO": openvino_peer.engines(folder, calibration),
        }
    return {(name, kind): each[kind] for name, each in libraries.items() for kind in each}


def _best_in_bulk(
    forms: Mapping[str, Engine], tokenizer: Tokenizer, texts: list[str]
) -> tuple[str, Peer]:
    """Find the fastest form at a middling batch size, and then its fastest batch size."""
    by_form = {form: Peer(engine, tokenizer, 8) for form, engine in forms.items()}
    form = fastest(by_form, texts, SETTLING)
    ways = {f"{form}, batches of {n}": replace(by_form[form], batch_size=n) for n in BATCH_SIZES}
    best = fastest(ways, texts, SETTLING)
    return best, ways[best]


def _best_one_by_one(
    forms: Mapping[str, Engine], tokenizer: Tokenizer, singles: list[list[str]]
) -> tuple[str, Peer]:
    peers = {form: Peer(engine, tokenizer, 1) for form, engine in forms.items()}
    best = fastest({form: partial(_call, x) for form, x in peers.items()}, singles, SETTLING)
    return best, peers[best]


def _call(predict: Predict, calls: list[list[str]]) -> None:
    for texts in calls:
        predict(texts)


def _times(
    contenders: Mapping[Contender, Predict], calls: list[list[str]], rounds: int, warm_up: int
) -> dict[Contender, list[float]]:
    """Return the mean time of a call in each round."""
    work = [partial(_call, predict, calls) for predict in contenders.values()]
    laps = zip(contenders, take_turns(work, rounds, warm_up, SETTLING), strict=True)
    return {contender: [lap / len(calls) for lap in each] for contender, each in laps}


def _rows(
    work: str, times: Mapping[Contender, list[float]], notes: Mapping[Contender, str]
) -> Iterator[Speedup]:
    """Each peer meets us in its precision. If one in fp32 is the fastest, it meets our int8 too."""
    best = min(notes, key=lambda peer: statistics.median(times[peer]))
    for precision in ("fp32", "int8"):
        for peer, note in notes.items():
            is_the_bar = precision == "int8" and peer == best
            if is_the_bar or peer[1] == precision:
                ours, said = times[_OURS, precision], f"the fastest peer; {note}"
                title, baseline = f"{work}, {precision}", ", ".join(peer)
                yield Speedup.of(title, baseline, ours, times[peer], said if is_the_bar else note)
