"""Replaced-token detection, against transformers' generator and discriminator."""

import json
from dataclasses import replace

import pytest
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

from lit_bert import load
from lit_bert.config.pretraining import Detection, Masking, Pretraining
from lit_bert.errors import UserError
from lit_bert.hub.config import write_architecture
from lit_bert.hub.families import ELECTRA
from lit_bert.hub.weights import WeightMap
from lit_bert.model.architecture import Architecture
from lit_bert.tasks import Pretrain
from lit_bert.tasks.pretrain.data import PretrainData
from lit_bert.tasks.pretrain.electra import generator_shape
from lit_bert.training.terms import weighted_loss
from tests.cli.test_variants import Stop
from tests.export.exports import export, results_of_card
from tests.helpers import (
    ARCHITECTURE,
    REVIEWS,
    SAMPLES,
    SMALL,
    lit_bert,
    metrics,
    pack,
    validation_losses,
    weights,
)
from tests.tasks.oracles import TEXTS

CORPUS = SAMPLES / "corpus_val.txt"
NEW = ("-c", "variant/electra", *SMALL)


def fit(run, *options):
    data = ("--data.train", CORPUS, "--data.val", CORPUS, "--data.batch_size", 4)
    lit_bert("fit", "-c", "task/pretrain", *data, *options, "--trainer.default_root_dir", run)
    return run


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return fit(tmp_path_factory.mktemp("electra"), *NEW, "--trainer.max_epochs", 3)


def prepared(**shape):
    architecture = replace(ARCHITECTURE.with_dropout(0), model_type="electra", **shape)
    objective = Pretraining(Masking(mask=0.85, random=0), "none", "electra")
    task = Pretrain(architecture=architecture)
    data = PretrainData(train=CORPUS, pretraining=objective, val_share=0, batch_size=5)
    task.prepare(data)
    return task, next(iter(data.train_dataloader()))


def as_hub(tensors, prefix=""):
    """The generator's tensors, or with no prefix the discriminator's, under the hub's names."""
    own = {k: x for k, x in tensors.items() if k.startswith("generator.") == bool(prefix)}
    return WeightMap(ELECTRA, 2).write({k.removeprefix(prefix): x for k, x in own.items()})


def two_models(task):
    """They share the embedding tables, as in the paper."""
    whole = task.spec.architecture

    def config(shape):
        values = write_architecture(shape, ELECTRA)
        return transformers.ElectraConfig(**values, vocab_size=task.spec.vocab_size, pad_token_id=0)

    discriminator = transformers.ElectraForPreTraining(config(whole))
    discriminator.load_state_dict(as_hub(task.state_dict()))
    generator = transformers.ElectraForMaskedLM(config(generator_shape(whole, None)))
    report = generator.load_state_dict(as_hub(task.state_dict(), "generator."), strict=False)
    assert not report.unexpected_keys
    assert len(report.missing_keys) == 4  # The three tables, and the output layer.
    shared = discriminator.electra.embeddings
    for name in ("word_embeddings", "position_embeddings", "token_type_embeddings"):
        setattr(generator.electra.embeddings, name, getattr(shared, name))
    generator.generator_lm_head.weight = shared.word_embeddings.weight
    return generator, discriminator


@pytest.mark.parametrize("embedding_size", [None, 16])
def test_loss_and_gradients_equal_those_of_transformers_two_models(embedding_size):
    task, batch = prepared(init_std=0.2, embedding_size=embedding_size)
    seen = []
    task.encoder.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].ids))
    loss = weighted_loss(task.losses(task(batch), batch), batch)
    loss.backward()

    def padded(flat, value=0):
        return pad_sequence(flat.split(batch.token_counts), True, value)

    ids, at = batch.packed.ids, batch.target_positions
    generator, discriminator = two_models(task)
    mask = padded(torch.ones_like(ids))
    labels = torch.full_like(ids, -100).index_put((at,), batch.targets)
    replaced = seen[0] != ids.index_put((at,), batch.targets)
    assert 0 < replaced.sum() <= len(at)
    assert task.spec.tokenizer.mask_id not in ids[~replaced]
    expected = generator(padded(ids), mask, labels=padded(labels, -100)).loss
    expected = expected + 50 * discriminator(padded(seen[0]), mask, labels=padded(replaced)).loss
    expected.backward()
    torch.testing.assert_close(loss, expected)

    grads = {name.removeprefix("head."): x.grad for name, x in task.named_parameters()}
    for model, prefix in ((discriminator, ""), (generator, "generator.")):
        theirs = dict(model.named_parameters())
        for name, grad in as_hub(grads, prefix).items():
            # transformers never trains the padding token's embedding as an input.
            rows = slice("word_embeddings" in name, None)
            torch.testing.assert_close(grad[rows], theirs[name].grad[rows], rtol=1e-3, atol=1e-4)


def test_replacements_follow_the_generators_probabilities():
    task, batch = prepared(init_std=0.5)
    generator, count = task.head.generator, 20_000
    hidden = generator(batch)[:1].detach()
    evenly = (torch.arange(count)[:, None] + 0.5) / count
    tokens = generator.sample(hidden.expand(count, -1).contiguous(), evenly)
    found = torch.bincount(tokens, minlength=task.spec.vocab_size) / count
    torch.testing.assert_close(found, generator.logits(hidden)[0].softmax(0), rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("width", "heads", "expected"), [(256, 4, (64, 1)), (768, 12, (256, 4)), (128, 2, (32, 1))]
)
def test_the_generator_has_the_published_size(width, heads, expected):
    shape = generator_shape(Architecture(hidden_size=width, heads=heads, ffn_size=4 * width), None)
    assert (shape.hidden_size, shape.heads, shape.ffn_size) == (*expected, 4 * expected[0])


def test_the_run_is_a_discriminator_in_transformers(run):
    first, second, third = validation_losses(run)
    assert first > second > third
    scores = metrics(run)
    assert scores["val/loss"] == pytest.approx(scores["val/mlm_loss"] + 50 * scores["val/rtd_loss"])
    auto = transformers.AutoModelForPreTraining
    model, report = auto.from_pretrained(run / "model", output_loading_info=True)
    assert type(model) is transformers.ElectraForPreTraining
    assert not report["missing_keys"]
    tokenizer, task = transformers.AutoTokenizer.from_pretrained(run / "model"), load(run)
    inputs = tokenizer(TEXTS, padding=True, return_tensors="pt")
    torch.testing.assert_close(
        task.head.discriminator(task.encoder(pack(inputs))),
        model(**inputs).logits[inputs["attention_mask"].bool()],
    )


def test_the_generators_loss_chooses_the_checkpoint_unless_the_user_does(run):
    assert load(run).monitor == ("val/mlm_loss", "min")
    assert load(run, monitor="val/loss").monitor == ("val/loss", "min")


def test_scoring_says_that_the_model_keeps_its_own_settings(run, tmp_path, capsys):
    lit_bert(
        *("test", "-c", "task/pretrain", *NEW[:2], "--pretraining.detection.weight", 1),
        *("--model.pretrained", run, "--data.test", CORPUS, "--trainer.default_root_dir", tmp_path),
    )
    assert "keeps its own pretraining.detection" in capsys.readouterr().err
    assert metrics(tmp_path)["test/loss"] == pytest.approx(metrics(run)["val/loss"])


def test_its_generator_fills_in_masks_also_once_exported(run):
    prompts = ["房间很[MASK][MASK]", ""]
    records = load(run).predict(prompts)
    assert [len(record["masks"]) for record in records] == [2, 0]
    assert records == load(run / "checkpoints/best.ckpt").predict(prompts)
    export(run)
    assert "Each answer was the same" in (run / "export/README.md").read_text("utf-8")
    assert results_of_card(run / "export").keys() == {"lit_bert", "transformers", "ONNX Runtime"}


def test_it_fine_tunes_as_an_electra(run, tmp_path):
    lit_bert(
        *("fit", "-c", "task/classify", "--model.pretrained", run, *REVIEWS),
        *("--trainer.max_steps", 1, "--trainer.default_root_dir", tmp_path),
    )
    config = json.loads((tmp_path / "model/config.json").read_text())
    assert config["architectures"] == ["ElectraForSequenceClassification"]


def test_more_pretraining_keeps_the_generator(run, tmp_path):
    fit(tmp_path, *NEW[:2], "--model.pretrained", run, "--model.lr", 0, "--trainer.max_steps", 1)
    torch.testing.assert_close(weights(tmp_path), weights(run, "best"), rtol=0, atol=0)
    assert metrics(tmp_path)["val/loss"] == pytest.approx(metrics(run)["val/loss"])


def test_it_resumes_exactly(tmp_path):
    fit(tmp_path / "whole", *NEW, "--trainer.max_steps", 5)
    stop = f"--trainer.callbacks+={Stop.__module__}.Stop"
    fit(tmp_path / "parts", *NEW, "--trainer.max_steps", 5, stop)
    assert metrics(tmp_path / "parts")["train/steps"] == 3
    lit_bert("fit", "--ckpt_path", tmp_path / "parts/checkpoints/last.ckpt")
    found, expected = weights(tmp_path / "parts"), weights(tmp_path / "whole")
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("variant", "masking", "model_type"),
    [
        ("modern", "word", "modernbert"),
        ("deberta", "ngram", "deberta-v2"),
        ("albert", "entity", "albert"),
        ("nezha", "token", "nezha"),
    ],
)
def test_it_trains_any_architecture_and_unit(tmp_path, variant, masking, model_type):
    parts = ("-c", f"variant/{variant}", *NEW, "-c", f"masking/{masking}")
    fit(tmp_path, *parts, "--data.max_length", 64, "--trainer.max_steps", 2)
    assert json.loads((tmp_path / "model/config.json").read_text())["model_type"] == model_type
    assert len(load(tmp_path).predict(["房间很[MASK]"])[0]["masks"]) == 1


def test_its_options_are_refused_where_they_have_no_effect():
    with pytest.raises(UserError, match="detection is for objective electra, not mlm"):
        Pretraining(detection=Detection(weight=1))
    with pytest.raises(UserError, match="pairs none"):
        Pretraining(objective="electra")
