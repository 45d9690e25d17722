"""Times a student's prediction in int8 beside its teacher's, in fp32 and in int8."""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

import lit_bert
from benchmarks.models import predicting_in
from benchmarks.table import Speedup
from benchmarks.timing import SETTLING, take_turns
from lit_bert.tasks import ClassifyData

_TEXTS, _ROUNDS = 128, 3


def compare(teacher: Path, student: Path, file: Path) -> Iterator[Speedup]:
    examples = ClassifyData(val=file).examples("val")[:_TEXTS]
    texts = [example.texts[0] for example in examples]
    teachers = {"fp32": lit_bert.load(teacher), "int8": lit_bert.load(teacher, quantize="int8")}
    tasks = [lit_bert.load(student, quantize="int8"), *teachers.values()]
    calls = [partial(predicting_in(torch.float32, task).predict, texts) for task in tasks]
    ours, *theirs = take_turns(calls, _ROUNDS, pause=SETTLING)
    work = f"The student, {len(texts)} texts, int8"
    for precision, times in zip(teachers, theirs, strict=True):
        yield Speedup.of(work, f"its teacher, {precision}", ours, times)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("teacher", type=Path, help="a classifier's run")
    parser.add_argument("student", type=Path, help="its student's run")
    parser.add_argument("file", type=Path, help="labelled texts")
    print(Speedup.HEADER, *compare(**vars(parser.parse_args())), sep="\n")
