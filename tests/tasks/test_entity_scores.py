"""An entity's score is its probability, and a threshold on it drops entities."""

import itertools
from collections import Counter

import numpy as np
import pytest
import torch

from lit_bert.data.tokenization.files import save_tokenizer
from lit_bert.errors import UserError
from lit_bert.export.answers import check_answers
from lit_bert.export.folder import MANIFEST
from lit_bert.export.onnx_files import write_crf
from lit_bert.storage import write_json
from lit_bert.tasks import Tag, TagData
from lit_bert.tasks.tag import confidence
from lit_bert.tasks.tag.confidence import Transitions, unit_factors
from lit_bert.tasks.tag.paths import TagPath
from lit_bert.tasks.tag.schemes import Scheme
from tests.helpers import SAMPLES, SHAPE
from tests.tasks.test_tagging import make_crf

SCHEMES = [
    Scheme.of("XY", "BI"),
    Scheme.of("X", "BIES"),
    Scheme.of("XY", "I"),
    Scheme.of(["NN", "VB"], ""),
]


def all_paths(scores, transitions):
    """Each path of tags, with its probability."""
    length, tags = scores.shape
    paths = np.array(list(itertools.product(range(tags), repeat=length)))
    totals = scores[range(length), paths].astype(float).sum(1)
    if transitions is not None:
        start, steps, end = transitions
        totals += start[paths[:, 0]] + steps[paths[:, :-1], paths[:, 1:]].sum(1) + end[paths[:, -1]]
    return zip(paths.tolist(), torch.tensor(totals).softmax(0).tolist(), strict=True)


@pytest.mark.parametrize("scheme", SCHEMES, ids=str)
@pytest.mark.parametrize("head", ["crf", "softmax"])
@pytest.mark.parametrize("cells", [20, 1000])
def test_scores_against_enumeration(monkeypatch, scheme, head, cells):
    monkeypatch.setattr(confidence, "_CELLS_AT_ONCE", cells)
    torch.manual_seed(0)
    crf, lengths = make_crf(scheme), [3, 0, 1, 4, 2, 4, 0]
    scores = torch.randn(sum(lengths), len(scheme.tags)) * 2
    paths, transitions = [row.argmax(1).tolist() for row in scores.split(lengths)], None
    if head == "crf":
        paths = crf.best_paths(scores, lengths)
        transitions = Transitions(*(x.detach().numpy() for x in crf.legal_weights().values()))
    factors = unit_factors(scores.numpy(), paths, scheme.joins, transitions)
    checked = 0
    for row, path, own in zip(scores.split(lengths), paths, factors, strict=True):
        expected = Counter()
        for tags, probability in all_paths(row.numpy(), transitions) if path else ():
            for start, end, kind in scheme.decode(tags):
                # The CRF has one way to tag an entity. A softmax may also start it with `I-`.
                if head == "crf" or tags[start:end] == path[start:end]:
                    expected[start, end, kind] += probability
        for *chunk, score in TagPath(scheme, path, own).entities():
            assert score == pytest.approx(expected[tuple(chunk)], rel=1e-5)
            checked += 1
    assert checked > 3


def test_scores_stay_exact_in_a_long_text_with_extreme_logits():
    scheme = Scheme.of("X", "BI")
    weights = make_crf(scheme).legal_weights().values()
    path = [0, 1, 2] * 1000
    scores = np.eye(3, dtype=np.float32)[path] * 5000
    transitions = Transitions(*(x.detach().numpy() for x in weights))
    [factors] = unit_factors(scores, [path], scheme.joins, transitions)
    np.testing.assert_allclose(factors, 1)


@pytest.mark.parametrize("head", ["crf", "softmax", "pointer"])
def test_a_threshold_drops_the_entities_under_it_and_their_tags(head):
    torch.manual_seed(0)
    task = Tag(architecture=SHAPE, head=head, threshold=1e-4)
    task.prepare(TagData(train=SAMPLES / "entities_val.txt", val_share=0))
    words = list("昨天我们在成都吃了火锅")
    [record] = task.predict([words])
    scores = sorted(each["score"] for each in record["entities"])
    assert 0 < scores[0] < scores[-1] < 1
    [strict] = task.predict([words], threshold=scores[-1] * (1 - 1e-6))
    [best] = strict["entities"]
    assert best == max(record["entities"], key=lambda each: each["score"])
    assert [at for at, tag in enumerate(strict["tags"]) if tag != "O"] == [
        *range(best["start"], best["end"])
    ]
    assert task.predict([words]) == [record]
    with pytest.raises(UserError, match="threshold"):
        task.predict([words], threshold=1)


@pytest.mark.parametrize(
    ("head", "threshold"), [("crf", 0.3), ("softmax", None), ("pointer", 0.001)]
)
def test_the_cards_code_gives_the_same_entities_and_scores(tmp_path, head, threshold):
    torch.manual_seed(0)
    task = Tag(
        architecture=SHAPE | {"init_std": 0.2, "positions": 32}, head=head, threshold=threshold
    )
    task.prepare(TagData(train=SAMPLES / "nested_val.jsonl", val_share=0, max_length=16))
    save_tokenizer(task.spec.tokenizer, tmp_path, 16, True, False)
    write_crf(task, tmp_path)
    write_json(tmp_path / MANIFEST, {"labels": task.labels})
    assert task.predict(["李娜在2021年买了iPhone 12，花了5,999元。"])[0]["entities"]
    check = check_answers(task.eval(), tmp_path, with_onnx=False)
    assert check.inputs > 5 and check.different == 0
