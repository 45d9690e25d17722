"""The loss of a student's first step, beside the same loss in plain formulas."""

from dataclasses import replace
from itertools import product

import pytest
import torch
import torch.nn.functional as F

from lit_bert import load
from lit_bert.tasks import Classify, Embed, Tag
from lit_bert.tasks.tag.distiller import marginals, path_divergence
from tests.distillation.models import (
    ENTITIES,
    NARROW,
    TEACHER,
    batch_for,
    first_loss,
    reviews,
    untrained,
    without_labels,
)

WEIGHTS = {"temperature": 3, "soft_weight": 0.7, "hidden_weight": 2, "label_weight": 0.4}
RECORDS = reviews("val")[:8]
LABELS = {
    "single_label": ["b", "a", "c", "a", "b", "c", "a", "a"],
    "multi_label": [["a", "b"], ["c"], ["a"], ["b", "c"]] * 2,
    "regression": [10.5, 30.0, 22.5, 14.0, 50.0, 41.5, 12.0, 33.0],
}


def kl(ours, theirs, temperature=3):
    p, q = ((x / temperature).softmax(-1) for x in (theirs, ours))
    return torch.xlogy(p, p).sum() - torch.xlogy(p, q).sum()


def hidden_loss(student, teacher, batch, last_at=None):
    """The sum over the texts, for a student of two layers under a teacher of four."""
    ours, theirs = (list(x.encoder.hidden_states(batch.packed)) for x in (student, teacher))
    total = 0
    for layer, weight in enumerate(student.state_maps.weight, 1):
        a, b = (F.layer_norm(x, x.shape[1:]) for x in (ours[layer], theirs[2 * layer]))
        errors = (a @ weight.T - b).square().mean(1)
        for text in torch.arange(len(errors)).split(batch.token_counts):
            is_limited = layer == 2 and last_at is not None
            total += errors[text[torch.isin(text, last_at)] if is_limited else text].mean() / 2
    return total


@pytest.mark.parametrize("problem", LABELS)
def test_classify(tmp_path, problem):
    records = [{**x, "label": y} for x, y in zip(RECORDS, LABELS[problem], strict=True)]
    untrained(tmp_path, Classify, records, reading={"problem": problem})
    student = Classify(teacher=tmp_path, architecture=NARROW, distillation=WEIGHTS, lr=0)
    files = {"train": records[:5], "unlabelled": without_labels(records[5:])}
    found = first_loss(student, accumulate=2, batch_size=4, **files)

    teacher, gold = load(tmp_path), LABELS[problem][:5]
    batch = batch_for(teacher, without_labels(records))
    with torch.no_grad():
        ours, theirs = student(batch), teacher(batch)
        hidden = hidden_loss(student, teacher, batch, batch.packed.starts)
    if problem == "single_label":
        soft = 9 * kl(ours, theirs)
        hard = -sum(ours.log_softmax(1)[i, "abc".index(label)] for i, label in enumerate(gold))
    elif problem == "multi_label":
        p, q = (theirs / 3).sigmoid(), (ours / 3).sigmoid()
        soft = 9 * (p * (p / q).log() + (1 - p) * ((1 - p) / (1 - q)).log()).mean(1).sum()
        flags = torch.tensor([[float(name in each) for name in "abc"] for each in gold])
        hard = F.binary_cross_entropy(ours[:5].sigmoid(), flags) * 5
    else:
        values = torch.tensor(LABELS[problem])
        soft = (ours - theirs).square().sum()
        hard = (ours[:5, 0] - (values[:5] - values.mean()) / values.std(0, False)).square().sum()
    assert min(soft, hard, hidden) > 0.1
    assert found == pytest.approx(float(0.7 * soft + 2 * hidden + 0.4 * hard) / 8, rel=1e-4)


def test_windows_in_several_parts_give_the_same_gradients(tmp_path, monkeypatch):
    """The backward pass then computes the hidden states again."""
    untrained(tmp_path, Classify, RECORDS, reading={"long_texts": "windows", "max_length": 8})

    def gradients(**options):
        student = Classify(teacher=tmp_path, architecture=NARROW, **options)
        torch.manual_seed(0)
        student.prepare(data := student.data_class(train=RECORDS, val_share=0))
        batch = next(iter(data.train_dataloader()))
        assert len(batch.packed.ids) > 2 * len(RECORDS) * 8
        student.encoder.checkpoint_activations = student.checkpoint_activations
        return torch.autograd.grad(student.distiller.loss(student, batch), [*student.parameters()])

    whole = gradients()
    monkeypatch.setattr("lit_bert.training.windows._FEWEST_TOKENS", 1)
    torch.testing.assert_close(gradients(checkpoint_activations=True), whole)


def test_a_teacher_with_another_tokenizer_reads_its_own_tokens(tmp_path, messages):
    teacher = untrained(tmp_path / "teacher", Classify, RECORDS, reading={"new_tokenizer": "bpe"})
    start = untrained(tmp_path / "start", Classify, RECORDS, NARROW)
    student = Classify(teacher=teacher, pretrained=start, distillation=WEIGHTS, lr=0)
    texts = without_labels(RECORDS)
    found = first_loss(student, train=texts)
    with torch.no_grad():
        ours, theirs = (task(batch_for(task, texts)) for task in (load(start), load(teacher)))
    assert found == pytest.approx(float(0.7 * 9 * kl(ours, theirs)) / 8, rel=1e-4)
    assert "Hidden states are left out of the loss, as the teacher has another tok" in messages.text


def path_scores(chain, length):
    emissions, start, transitions, end = chain
    paths = torch.tensor(list(product(range(len(start)), repeat=length)))
    inner = emissions[torch.arange(length), paths].sum(1)
    inner = inner + transitions[paths[:, :-1], paths[:, 1:]].sum(1)
    return paths, start[paths[:, 0]] + inner + end[paths[:, -1]]


def test_the_divergence_of_two_crfs_is_that_over_all_paths():
    shapes, lengths = [(5, 3), (3,), (3, 3), (3,)], [4, 1]
    ours = [torch.randn(shape, requires_grad=True) for shape in shapes]
    theirs = [torch.randn(shape) * 2 for shape in shapes]
    expected, shares = 0, []
    for part, length in zip((slice(4), slice(4, 5)), lengths, strict=True):
        paths, taught = path_scores([theirs[0][part], *theirs[1:]], length)
        expected += kl(path_scores([ours[0][part], *ours[1:]], length)[1], taught, 1)
        shares.append((F.one_hot(paths) * taught.softmax(0)[:, None, None]).sum(0))
    found = path_divergence(ours, theirs, lengths)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x, ours) for x in (found, expected)))
    torch.testing.assert_close(marginals(theirs, lengths), torch.cat(shares))


TAGGED = [
    {"text": "甲乙丙丁", "entities": [{"start": 0, "end": 2, "type": "X"}]},
    {"text": "丁甲戊", "entities": [{"start": 2, "end": 3, "type": "X"}]},
]


def legal_path_scores(task, emissions):
    """Of every path of one text. A head with no CRF adds nothing for the legal steps."""
    size = len(task.labels)
    legal = torch.from_numpy(task.scheme.legal_steps(*[("O", *task.labels)] * 2))
    steps = torch.zeros(size + 1, size + 1)
    if crf := getattr(task.head, "chain", None):
        steps[0, 1:], steps[1:, 1:] = crf.start_transitions, crf.transitions
        steps[1:, 0] = crf.end_transitions
    steps = steps.masked_fill(~legal, -1e4)
    return path_scores([emissions, steps[0, 1:], steps[1:, 1:], steps[1:, 0]], len(emissions))


@pytest.mark.parametrize(("ours", "theirs"), product(("crf", "softmax"), repeat=2))
def test_tag(tmp_path, ours, theirs):
    untrained(tmp_path, Tag, TAGGED, head=theirs)
    options = {"architecture": NARROW, "distillation": WEIGHTS, "lr": 0, "crf_lr": 0}
    student = Tag(teacher=tmp_path, head=ours, **options)
    found = first_loss(student, train=TAGGED[:1], unlabelled=without_labels(TAGGED[1:]))

    teacher, gold, soft = load(tmp_path), torch.tensor([1, 2, 0, 0]), 0
    batch = batch_for(teacher, without_labels(TAGGED))
    with torch.no_grad():
        hidden = hidden_loss(student, teacher, batch, batch.target_positions)
        scores, taught = (task(batch).split([4, 3]) for task in (student, teacher))
        for a, b in zip(scores, taught, strict=True):
            paths, by_path = legal_path_scores(teacher, b)
            if ours == "crf":
                soft += kl(legal_path_scores(student, a)[1], by_path)
            elif theirs == "crf":
                shares = (F.one_hot(paths) * (by_path / 3).softmax(0)[:, None, None]).sum(0)
                soft += kl(a, 3 * shares.log())
            else:
                soft += kl(a, b)
        hard = F.cross_entropy(scores[0], gold, reduction="sum")
        if ours == "crf":
            paths, by_path = legal_path_scores(student, scores[0])
            hard = -by_path.log_softmax(0)[(paths == gold).all(1)]
    assert student.labels == ("O", "B-X", "I-X")
    assert found == pytest.approx(float((0.7 * 9 * soft + 0.4 * hard) / 7 + hidden), rel=1e-4)


def test_a_tagger_gets_its_teachers_scores_for_the_same_characters(tmp_path):
    """The two cut long texts into other windows. This teacher sees no context, so that is moot."""
    blind = replace(TEACHER, position_embeddings=False)
    reading = {"new_tokenizer": "bpe", "max_length": 12, "vocab_size": 400}
    teacher = untrained(tmp_path / "teacher", Tag, ENTITIES, blind, reading, layers=0, crf=False)
    start = untrained(tmp_path / "start", Tag, ENTITIES, NARROW, crf=False)
    distillation = {"label_weight": 0, "temperature": 3}
    student = Tag(teacher=teacher, pretrained=start, distillation=distillation, lr=0)
    texts = without_labels(RECORDS)
    found = first_loss(student, train=texts, max_length=9)

    rows, taught = student.trainer.datamodule.train_dataloader(), load(teacher)
    with torch.no_grad():
        ours = student(next(iter(replace(rows, seed=None))))
        theirs = taught(batch_for(taught, texts))
    assert len(texts) < len(rows.rows) != len(student.distiller.their_rows)
    assert found == pytest.approx(float(9 * kl(ours, theirs)) / len(ours), rel=1e-4)


def vectors(task, texts, **options):
    found = [torch.from_numpy(record["vector"]) for record in task.predict(texts, **options)]
    return F.normalize(torch.stack(found))


def test_embed_on_bare_texts(tmp_path):
    texts = without_labels(RECORDS)
    teacher = load(untrained(tmp_path, Embed, texts, replace(TEACHER, hidden_dropout=0.1)))
    options = {"distillation": WEIGHTS, "lr": 0, "temperature": 0.1}
    shape = replace(TEACHER, layers=2)
    student = Embed(teacher=tmp_path, architecture=shape, matryoshka=8, chunk_size=3, **options)
    found = first_loss(student, accumulate=2, batch_size=4, unlabelled=texts)

    ours, theirs = vectors(student, texts), vectors(teacher, texts)
    others = ~torch.eye(8, dtype=torch.bool)
    whole, short, taught = (
        (x @ x.T / 0.1)[others].view(8, 7) for x in (ours, F.normalize(ours[:, :8]), theirs)
    )
    soft = 9 * (kl(whole, taught) + kl(short, taught)) + (8 - (ours * theirs).sum()) / 0.1
    with torch.no_grad():
        hidden = hidden_loss(student, teacher, batch_for(teacher, texts))
    assert found == pytest.approx(float(0.7 * soft + 2 * hidden) / 8, rel=1e-4)


def test_embed_on_queries_and_bare_texts_with_other_prompts_and_width(tmp_path, messages):
    queries, documents = ([x["text"] for x in part] for part in (RECORDS[:4], RECORDS[4:]))
    pairs = [{"query": a, "positive": b} for a, b in zip(queries, documents, strict=True)]
    teacher = load(untrained(tmp_path, Embed, pairs, query_prompt="书，", document_prompt="很，"))
    options = {"distillation": WEIGHTS, "lr": 0, "query_prompt": "", "chunk_size": 3}
    student = Embed(teacher=tmp_path, architecture=NARROW, **options)
    bare = without_labels(reviews("test")[:2])
    found = first_loss(student, train=pairs, unlabelled=bare)

    def logits(task):
        sides = vectors(task, queries, prompt="query"), vectors(task, documents, prompt="document")
        rows, columns = (torch.cat([side, vectors(task, bare)]) for side in sides)
        scores = rows @ columns.T / 0.05
        scores[[4, 5], [4, 5]] = -torch.inf
        return scores

    ours, theirs = logits(student), logits(teacher)
    hard = F.cross_entropy(ours[:4, :4], torch.arange(4), reduction="sum")
    assert found == pytest.approx(float(0.7 * 9 * kl(ours, theirs) + 0.4 * hard) / 6, rel=1e-4)
    assert "as the teacher has other prompts" in messages.text
    assert "have 16 dimensions and the teacher's 32" in messages.text
