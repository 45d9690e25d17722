"""The loss of question answering, which scores a whole batch at once."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from lit_bert.data.batch import Row, collate
from lit_bert.model.architecture import Architecture
from lit_bert.packed import IGNORE
from lit_bert.tasks.span.data import ANSWERABLE, UNANSWERABLE
from lit_bert.tasks.span.heads import SpanHead
from tests.dispatched import Dispatched


def window(length, marks=()):
    """Two tokens of a question, `length` of the passage, and a last one. Marks are (at, edge)."""
    ids, sources = np.zeros(length + 3, np.int32), np.array([-1, -1, *range(length), -1])
    at, edges = np.array(marks, np.int64).reshape(-1, 2).T
    return Row(ids, ids, target_positions=at + 2, targets=edges, sources=sources)


def question(label, first, *more):
    return replace(first, label=label, more=more)


QUESTIONS = [
    question(ANSWERABLE, window(4, [(1, 0), (2, 1)])),
    question(IGNORE, window(0)),
    question(ANSWERABLE, window(6, [(5, 0)]), window(6, [(2, 0), (4, 1)]), window(3, [(1, 1)])),
    question(UNANSWERABLE, window(6), window(2)),
    question(ANSWERABLE, window(1, [(0, 0), (0, 1)])),
]


def make_case(questions, allows_no_answer=True, causal=False):
    spec = SimpleNamespace(architecture=Architecture(causal=causal))
    batch = collate(questions, range(len(questions)))
    logits = torch.randn(len(batch.sources), 2, requires_grad=True)
    return SpanHead(4, spec, allows_no_answer), logits, batch


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("allows_no_answer", [False, True])
def test_it_is_the_sum_of_a_softmax_for_each_question(allows_no_answer, causal):
    head, logits, batch = make_case(QUESTIONS, allows_no_answer, causal)
    expected = 0
    for first, own in zip(QUESTIONS, logits.split(batch.token_counts), strict=True):
        if first.label == IGNORE or (first.label == UNANSWERABLE and not allows_no_answer):
            continue
        rows = [first, *first.more]
        parts = own.split([len(row.ids) for row in rows])
        null = min((part[-1 if causal else 0] for part in parts), key=sum)
        choices = [part[2:-1] for part in parts] + ([null[None]] if allows_no_answer else [])
        for edge in (0, 1):
            pairs = zip(rows, parts, strict=True)
            right = torch.cat(
                [x[row.target_positions[row.targets == edge], edge] for row, x in pairs]
            )
            score = right.logsumexp(0) if len(right) else null[edge]
            expected += (torch.cat(choices)[:, edge].logsumexp(0) - score) / 2
    loss = head.loss(logits, batch)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x, logits) for x in (loss, expected)))


@pytest.mark.parametrize("questions", [[], QUESTIONS[1:2]])
def test_a_batch_with_nothing_to_learn_has_a_zero_gradient(questions):
    head, logits, batch = make_case(questions, allows_no_answer=False)
    loss = head.loss(logits, batch)
    assert loss == 0
    assert not torch.autograd.grad(loss, logits)[0].any()


def test_a_larger_batch_takes_no_more_ops():
    found = []
    for questions in (QUESTIONS, QUESTIONS * 8):
        head, logits, batch = make_case(questions)
        with Dispatched() as ops:
            head.loss(logits, batch).backward()
        found.append(ops.names)
    assert found[0] == found[1]
    assert len(found[0]) < 120
