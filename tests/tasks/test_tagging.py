"""Tag schemes, the CRF, windows, and taggers from elsewhere."""

import itertools
import random
from types import SimpleNamespace

import numpy as np
import pytest
import seqeval.metrics
import torch
import transformers

from lit_bert.data.tokenization.vocabulary import train_bpe
from lit_bert.model.architecture import Architecture
from lit_bert.tasks import Tag
from lit_bert.tasks.tag import metrics as spans
from lit_bert.tasks.tag.example import Tagged, from_words
from lit_bert.tasks.tag.heads import CRFHead
from lit_bert.tasks.tag.rows import TagRows
from lit_bert.tasks.tag.schemes import OUTSIDE, Scheme, chunks_of
from lit_bert.training.spec import Spec
from tests.data.test_pretraining import numbered_corpus
from tests.dispatched import Dispatched
from tests.tasks.oracles import LINES, save


def make_crf(scheme):
    crf = CRFHead(4, SimpleNamespace(labels=scheme.tags, architecture=Architecture())).chain
    for parameter in crf.parameters():
        parameter.data.normal_()
    return crf


@pytest.mark.parametrize(
    "scheme",
    [
        Scheme.of("XY", "BI"),
        Scheme.of("X", "BIES"),
        Scheme.of([""], "BMES", False),
        Scheme.of(["NN", "VB"], ""),
    ],
    ids=str,
)
def test_the_crf_against_enumeration(scheme):
    crf, lengths = make_crf(scheme), [4, 0, 1, 3]
    emissions = (torch.randn(8, len(scheme.tags)) * 2).requires_grad_()
    expected_loss, golds, expected_paths = 0, [], []
    for row in emissions.split(lengths):
        # A path is legal if it is how the scheme itself would write its chunks.
        every = itertools.product(range(len(scheme.tags)), repeat=len(row))
        paths = [list(p) for p in every if scheme.encode(scheme.decode(p), len(p)) == list(p)]
        scores = torch.stack(
            [
                row[range(len(p)), p].sum()
                + crf.transitions[p[:-1], p[1:]].sum()
                + crf.start_transitions[p[:1]].sum()
                + crf.end_transitions[p[-1:]].sum()
                for p in paths
            ]
        )
        golds += paths[len(paths) // 2]
        expected_loss += scores.logsumexp(0) - scores[len(paths) // 2]
        expected_paths.append(paths[scores.argmax()])
    loss = crf.loss(emissions, torch.tensor(golds), lengths)
    torch.testing.assert_close(loss, expected_loss)
    inputs = [emissions, *crf.parameters()]
    torch.testing.assert_close(*(torch.autograd.grad(x, inputs) for x in (loss, expected_loss)))
    assert crf.best_paths(emissions, lengths) == expected_paths


def test_the_steps_that_a_scheme_allows():
    def may_follow(roles):
        return lambda before, tag: bool(Scheme.of("XY", roles).legal_steps([before], [tag])[0, 0])

    bio, bioes = may_follow("BI"), may_follow("BIES")
    assert [bio("B-X", tag) for tag in (OUTSIDE, "B-Y", "I-X", "I-Y")] == [True, True, True, False]
    assert [bioes("B-X", tag) for tag in (OUTSIDE, "S-X", "E-X", "E-Y")] == [
        False,
        False,
        True,
        False,
    ]


def test_a_batch_with_no_units_keeps_every_parameter_in_the_graph():
    crf, emissions = make_crf(Scheme.of("X", "BI")), torch.zeros(0, 3, requires_grad=True)
    loss = crf.loss(emissions, torch.zeros(0).long(), [0])
    assert loss == 0
    assert not any(grad.any() for grad in torch.autograd.grad(loss, [*crf.parameters()]))
    assert crf.best_paths(emissions, [0, 0]) == [[], []]


def test_longer_and_more_sequences_take_the_crf_no_more_ops():
    crf, found = make_crf(Scheme.of("X", "BI")), []
    for lengths in ([2], [128] * 16):
        emissions, tags = torch.randn(sum(lengths), 3), torch.zeros(sum(lengths)).long()
        inputs = [emissions.requires_grad_(), *crf.parameters()]
        with Dispatched() as ops:
            torch.autograd.grad(crf.loss(emissions, tags, lengths), inputs)
            crf.best_paths(emissions, lengths)
        found.append(ops.names)
    assert found[0] == found[1]
    assert len(found[0]) < 80


@pytest.mark.parametrize("backend", ["native", "reference"])
def test_decoding_reads_from_the_device_once(monkeypatch, backend):
    monkeypatch.setenv("LIT_BERT_BACKEND", backend)
    crf, read = make_crf(Scheme.of("X", "BI")), []
    monkeypatch.setattr(torch.Tensor, "tolist", lambda x: read.append(x) or x.numpy().tolist())
    with Dispatched() as ops:
        crf.best_paths(torch.randn(30, 3), [10, 0, 20])
    assert len(read) == 1
    assert "_local_scalar_dense" not in ops.names


def test_the_crf_computes_in_fp32_with_bf16_parameters():
    crf, emissions = make_crf(Scheme.of("WXYZ", "BI")).bfloat16(), torch.randn(256, 9).bfloat16()
    arguments = (torch.zeros(256).long(), [256])
    with torch.autocast("cpu"):
        loss, paths = crf.loss(emissions, *arguments), crf.best_paths(emissions, [256])
    assert loss == crf.float().loss(emissions.float(), *arguments)
    assert paths == crf.best_paths(emissions.float(), [256])


@pytest.mark.parametrize("prefixes", ["BI", "BIES"])
def test_entity_scores_agree_with_seqeval_on_any_tags(prefixes):
    tags, draw = Scheme.of(["LOC", "PER"], prefixes).tags, random.Random(0)
    gold = [draw.choices(tags, k=draw.randint(1, 9)) for _ in range(300)]
    ours = [[draw.choice(tags) if draw.random() < 0.2 else tag for tag in row] for row in gold]
    scores = spans.entities(
        [("", chunks_of(a), chunks_of(b)) for a, b in zip(ours, gold, strict=True)]
    )
    report = seqeval.metrics.classification_report(gold, ours, output_dict=True)
    names = {"precision": "precision", "recall": "recall", "f1": "f1-score"}
    assert scores == pytest.approx({a: report["micro avg"][b] for a, b in names.items()})
    for row in scores.tables["classes"]:
        theirs = report[row["label"]]
        assert (row["f1"], row["support"]) == pytest.approx((theirs["f1-score"], theirs["support"]))


def spec_of(tokenizer, scheme, max_length, by_character):
    model = {"architecture": Architecture(), "vocab_size": tokenizer.size, "tokenizer": tokenizer}
    details = {"by_character": by_character}
    return Spec(**model, max_length=max_length, labels=scheme.tags, details=details)


@pytest.mark.parametrize("max_length", [3, 7, 12, 128])
@pytest.mark.parametrize("training", [True, False])
def test_windows_lose_no_unit(max_length, training):
    corpus, tokenizer = numbered_corpus([[61]])
    text, scheme = tokenizer.decode(corpus.tokens.tolist()), Scheme.of("X", "BMES")
    found = [(3, 7, "X"), (9, 10, "X"), (18, 22, "X"), (57, 61, "X")]
    rows = TagRows([Tagged(text, found)], spec_of(tokenizer, scheme, max_length, True), training)
    rows = [window for row in rows for window in (row, *row.more)]
    assert max(len(row.ids) for row in rows) <= max_length
    assert (
        np.concatenate([row.ids[row.target_positions] for row in rows]).tolist()
        == corpus.tokens.tolist()
    )
    if training:
        assert all(
            scheme.encode(scheme.decode(r.targets), len(r.targets)) == r.targets.tolist()
            for r in rows
        )
    if max_length > 3 or not training:
        assert scheme.decode(np.concatenate([row.targets for row in rows])) == found


def test_words_that_come_split_get_the_ids_of_running_text():
    tokenizer, example = (
        train_bpe(LINES, 500, False),
        from_words(["the", "Software", "is", "provided"]),
    )
    (row,) = TagRows([example], spec_of(tokenizer, Scheme.of("X", "BI"), 64, False), False)
    assert row.ids[1:-1].tolist() == tokenizer.encode(["the Software is provided"])[0].tolist()


@pytest.mark.parametrize("name", ["bert", "roberta", "distilbert", "albert", "gpt2"])
def test_a_tagger_comes_in_and_goes_back_out(tmp_path, name):
    auto, tags = transformers.AutoModelForTokenClassification, ["B-X", "O", "I-X"]
    oracle = save(tmp_path / "in", name, auto, id2label=dict(enumerate(tags)))
    task, words = (
        Tag(pretrained=tmp_path / "in"),
        ["the", "software", "is", "provided", "without", "any", "warranty"],
    )
    (record,) = task.predict([words])
    task.save_folder(tmp_path / "out")
    inputs = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")(
        " ".join(words), return_tensors="pt"
    )
    firsts = [inputs.word_ids().index(word) for word in range(len(words))]
    for model in (oracle, auto.from_pretrained(tmp_path / "out")):
        assert record["tags"] == [tags[i] for i in model(**inputs).logits[0, firsts].argmax(-1)]
