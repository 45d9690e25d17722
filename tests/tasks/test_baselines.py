"""Skip-gram, GloVe and ELMo: their losses by the papers' formulas, and their use in every task."""

import math
from collections import Counter
from itertools import product

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from lit_bert import load
from lit_bert.cli.commands.serve import open_server
from lit_bert.config.pretraining import Context, Pretraining
from lit_bert.data.batch import Row, collate
from lit_bert.data.corpus.corpus import Corpus
from lit_bert.data.objectives import contexts
from lit_bert.errors import UserError
from lit_bert.model.architecture import Architecture
from lit_bert.model.lstm import TwoWayLSTM
from lit_bert.tasks import Classify, Embed, Pretrain
from lit_bert.tasks.pretrain.data import PretrainData
from lit_bert.training.terms import weighted_loss
from tests.cli.test_variants import Stop
from tests.data.test_pretraining import draw_all, numbered_corpus
from tests.export.exports import export, results_of_card
from tests.helpers import (
    BASELINES,
    REVIEWS,
    SAMPLES,
    SMALL,
    lit_bert,
    metrics,
    validation_losses,
    weights,
)
from tests.long_runs.test_splits import FILES

CORPUS = SAMPLES / "corpus_val.txt"


def pretrain(run, variant, *options):
    lit_bert(
        *("fit", "-c", "task/pretrain", "-c", f"variant/{variant}", *SMALL, *options),
        *("--data.train", SAMPLES / "corpus.txt", "--data.val", CORPUS),
        *("--trainer.default_root_dir", run),
    )
    return run


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    epochs = ("--trainer.max_epochs", 3)
    return {name: pretrain(tmp_path_factory.mktemp(name), name, *epochs) for name in BASELINES}


def prepared(objective, encoder, **context):
    shape = Architecture(encoder=encoder, layers=2, hidden_size=8, init_std=0.5, hidden_dropout=0)
    options = Pretraining(pairs="none", objective=objective, context=Context(**context))
    data = PretrainData(train=CORPUS, pretraining=options, val_share=0, batch_size=3, max_length=9)
    task = Pretrain(architecture=shape)
    task.prepare(data)
    for name, parameter in task.named_parameters():
        if "bias" in name:
            torch.nn.init.normal_(parameter)
    batch = next(iter(data.train_dataloader()))
    return task, batch, weighted_loss(task.losses(task(batch), batch), batch)


def test_skipgrams_loss_is_the_mean_of_word2vecs_over_its_window_sizes():
    task, batch, loss = prepared("skipgram", "static", window=3, negatives=2)
    inputs, outputs = task.encoder.embeddings.tokens, task.head.output_tokens.table
    negatives, total = iter(batch.target_values.astype(int).tolist()), 0
    for ids in batch.packed.ids.split(batch.token_counts):
        for place, token in enumerate(ids):
            of_noise = -F.logsigmoid(-outputs[next(negatives)] @ inputs[token]).sum()
            for window, other in product((1, 2, 3), range(len(ids))):
                if 0 < abs(other - place) <= window:
                    total += (of_noise - F.logsigmoid(outputs[ids[other]] @ inputs[token])) / 3
    torch.testing.assert_close(loss, total / len(batch.targets) / 4)


def test_skipgram_drops_frequent_tokens_and_draws_negatives_as_word2vec_does():
    _, tokenizer = numbered_corpus([[2]])
    corpus = Corpus([["龘" * 50 + "一" * 900 + "丁" * 100]], tokenizer)
    options = Pretraining(pairs="none", objective="skipgram", context=Context(subsampling=0.1))
    rows = draw_all(contexts.SkipGramRows(corpus, tokenizer, 512, options), epochs=20)
    kept = Counter(tokenizer.token(token) for row in rows for token in row.ids.tolist())
    assert kept == pytest.approx({"一": 20 * 900 * (1 / 3 + 1 / 9), "丁": 20 * 100}, rel=0.03)
    drawn = np.concatenate([row.target_values.ravel() for row in rows]).astype(int).tolist()
    noise = Counter(map(tokenizer.token, drawn))
    assert noise.keys() == {"一", "丁"}
    assert noise["一"] / noise["丁"] == pytest.approx(9**0.75, rel=0.05)


@pytest.mark.parametrize("block", [2, 7, 1000])
def test_glove_counts_each_pair_by_its_distance_within_a_document(monkeypatch, block):
    monkeypatch.setattr(contexts, "_BLOCK", block)
    _, tokenizer = numbered_corpus([[4]])
    texts = ["一丁一一丂龘七丁丁一", "七", "丂丁一七七"]
    expected = Counter()
    for text in texts:
        for i, j in product(range(len(text)), repeat=2):
            if 0 < abs(i - j) <= 3 and "龘" not in text[i] + text[j]:
                expected[text[i] + text[j]] += 1 / abs(i - j)
    pairs, counts = contexts.count_pairs(Corpus([[x] for x in texts], tokenizer), tokenizer, 3)
    names = ["".join(map(tokenizer.token, divmod(x, tokenizer.size))) for x in pairs.tolist()]
    assert len(names) == len(expected)
    assert dict(zip(names, counts, strict=True)) == pytest.approx(expected)


def test_gloves_loss_is_the_papers_and_the_encoder_has_the_sum_of_its_two_vectors():
    task, batch, loss = prepared("glove", "static", full_count=2.0)
    corpus = PretrainData(train=CORPUS).corpus_of(
        PretrainData(train=CORPUS).examples("train"), task.spec.tokenizer
    )
    counts = dict(zip(*contexts.count_pairs(corpus, task.spec.tokenizer, 5), strict=True))
    own, total = task.head.output_tokens, 0
    words = (task.encoder.embeddings.tokens + own.table) / 2
    neighbours = task.encoder.embeddings.tokens - words
    for i, j in zip(batch.packed.ids.tolist(), batch.targets.tolist(), strict=True):
        count = counts[i * task.spec.vocab_size + j]
        guess = words[i] @ neighbours[j] + own.input_bias[i] + own.bias[j]
        error = guess - math.log(count * 1e6 / len(corpus.tokens))
        total += min(1, count / 2) ** 0.75 * error**2
    torch.testing.assert_close(loss, total / len(batch.targets))


def test_elmos_loss_is_the_mean_of_two_language_models():
    task, batch, loss = prepared("elmo", "lstm")
    own, total = task.head.output_tokens, 0
    for ids in batch.packed.ids.split(batch.token_counts):
        for direction, read in (("forwards", ids), ("backwards", ids.flip(0))):
            x = task.encoder.embeddings.tokens[read[:-2]]
            for layer in (getattr(block, direction) for block in task.encoder.blocks):
                x = x + layer.projection(layer.cells(x)[0])
            total += F.cross_entropy(x @ own.table.T + own.bias, read[1:-1], reduction="sum") / 2
    torch.testing.assert_close(loss, total / len(batch.targets))


def test_an_lstm_gives_the_same_for_a_row_in_any_batch_and_at_any_tokens():
    encoder = TwoWayLSTM(Architecture(encoder="lstm", layers=2, hidden_size=8), 20).eval()
    rows = [Row(ids, ids * 0) for ids in map(np.arange, (5, 1, 9))]
    alone = torch.cat([encoder(collate([row], [0]).packed) for row in rows])
    together, at = collate(rows, range(3)).packed, torch.tensor([0, 5, 7])
    torch.testing.assert_close(encoder(together), alone)
    torch.testing.assert_close(encoder(together, at), alone[at])
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(encoder(together), alone, rtol=0, atol=1e-2)


@pytest.mark.parametrize(("variant", "freeze"), list(product(BASELINES, (0, "all"))))
def test_it_pretrains_and_then_classifies(runs, tmp_path, variant, freeze):
    first, second, third = validation_losses(runs[variant])
    assert first > second > third
    lit_bert(
        *("fit", "-c", "task/classify", "--model.pretrained", runs[variant], *REVIEWS),
        *("--model.freeze", freeze, "--trainer.max_epochs", 1 if freeze else 3),
        *("--trainer.default_root_dir", tmp_path),
    )
    before, after = weights(runs[variant], "best"), weights(tmp_path)
    changed = {k for k in before.keys() & after.keys() if not torch.equal(before[k], after[k])}
    assert changed == (set() if freeze else {k for k in before if k.startswith("encoder.")})
    assert ("features.mix" in after) == (variant == "elmo")
    assert freeze or metrics(tmp_path)["val/accuracy"] >= 0.8
    assert load(tmp_path).predict(["很好"]) == load(tmp_path / "checkpoints/best.ckpt").predict(
        ["很好"]
    )


@pytest.mark.parametrize("task", ["tag", "segment", "relate", "span", "rerank", "embed"])
@pytest.mark.parametrize("variant", ["glove", "elmo"])
def test_the_other_heads_train_on_it_and_load_again(runs, tmp_path, variant, task):
    file = SAMPLES / FILES.get(task, "faq_val.csv")
    start = ("-c", f"task/{task}", "--trainer.default_root_dir", tmp_path)
    lit_bert(
        *("fit", *start, "--model.pretrained", runs[variant], "--trainer.max_steps", 2),
        *("--data.train", file, "--data.val", file),
    )
    lit_bert("test", *start, "--model.pretrained", tmp_path, "--data.test", file)
    scores = metrics(tmp_path)
    names = [name.removeprefix("test/") for name in scores if name.startswith("test/")]
    assert len(names) > 1
    assert [scores[f"test/{x}"] for x in names] == pytest.approx(
        [scores[f"val/{x}"] for x in names]
    )


@pytest.mark.parametrize("variant", BASELINES)
def test_it_resumes_exactly_and_is_scored_on_its_own_objective(tmp_path, variant):
    whole = pretrain(tmp_path / "whole", variant, "--trainer.max_steps", 5)
    stop = f"--trainer.callbacks+={Stop.__module__}.Stop"
    parts = pretrain(tmp_path / "parts", variant, "--trainer.max_steps", 5, stop)
    lit_bert("fit", "--ckpt_path", parts / "checkpoints/last.ckpt")
    torch.testing.assert_close(weights(parts), weights(whole), rtol=0, atol=0)
    lit_bert(
        *("test", "-c", "task/pretrain", "--model.pretrained", whole, "--data.test", CORPUS),
        *("--trainer.default_root_dir", tmp_path),
    )
    assert metrics(tmp_path)["test/loss"] == pytest.approx(metrics(whole)["val/loss"])


@pytest.mark.parametrize("variant", ["skipgram", "elmo"])
def test_its_run_is_exported_as_an_embedder(runs, tmp_path, variant):
    """The export itself compares the graph with the model on padded batches of several shapes."""
    export(runs[variant], "--output", tmp_path)
    results = results_of_card(tmp_path)
    expected = results["lit_bert"][0]["vector"]
    np.testing.assert_allclose(results["ONNX Runtime"]["vector"], expected, atol=1e-5)
    assert (tmp_path / "word2vec.txt").exists() == (variant == "skipgram")


@pytest.mark.parametrize("name", ["word2vec.txt", "glove.txt"])
@pytest.mark.parametrize("tokenizer", ["wordpiece", "words"])
def test_exported_vectors_open_as_the_same_model(tmp_path, name, tokenizer):
    options = ("--trainer.max_steps", 1, "--data.new_tokenizer", tokenizer)
    run = pretrain(tmp_path, "skipgram", *options)
    export(run, "--format", "hf", "--output", tmp_path / "out")
    texts = ["酒店的房间很干净。", "龘 WiFi", ""]
    found, expected = (
        Embed(pretrained=model, pooling="tokens").predict(texts)
        for model in (tmp_path / "out" / name, run)
    )
    assert ("酒店" in expected[0]["tokens"]) == (tokenizer == "words")
    assert [x["tokens"] for x in found] == [x["tokens"] for x in expected]
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours["vectors"], theirs["vectors"])


def test_an_lstm_learns_from_a_transformer(tmp_path):
    same = ("fit", "-c", "task/classify", *SMALL, *REVIEWS, "--trainer.max_steps", 2)
    lit_bert(*same, "--trainer.default_root_dir", tmp_path / "teacher")
    student = ("-c", "variant/elmo", "--model.teacher", tmp_path / "teacher")
    lit_bert(*same, *student, "--trainer.default_root_dir", tmp_path / "student")
    exact, int8 = (load(tmp_path / "student", quantize=x).predict(["很好"]) for x in (None, "int8"))
    assert int8[0]["scores"] == pytest.approx(exact[0]["scores"], abs=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-c task/classify -c head/cls", "a static vector knows nothing of the others"),
        ("-c task/classify --model.lora 4", "this model has none"),
        ("-c task/pretrain", "choose -c variant/skipgram or -c variant/glove"),
        ("-c task/lm", "task lm needs a transformer"),
        ("-c task/seq2seq", "task seq2seq needs a transformer"),
    ],
)
def test_what_needs_a_transformer_says_so(runs, tmp_path, capsys, options, message):
    file = SAMPLES / FILES[options.split()[1].removeprefix("task/")]
    with pytest.raises(SystemExit):
        lit_bert(
            *("fit", *options.split(), "--model.pretrained", runs["glove"], "--data.train", file),
            *("--trainer.default_root_dir", tmp_path),
        )
    assert message in " ".join(capsys.readouterr().err.split())


def test_a_pretraining_run_points_to_embed_for_predictions(runs):
    with pytest.raises(UserError, match="task/embed"):
        load(runs["elmo"]).predict(["房间很[MASK]"])


def test_serving_a_pretraining_run_is_refused_before_any_request(runs):
    with pytest.raises(UserError, match="serve its run with --task embed"):
        open_server([str(runs["elmo"]), "--port", "0"])


def test_a_size_cannot_give_static_vectors_layers():
    task = Classify(architecture={"encoder": "static", "layers": 2, "hidden_size": 50, "heads": 12})
    assert (task.architecture.layers, task.architecture.hidden_size) == (0, 50)
