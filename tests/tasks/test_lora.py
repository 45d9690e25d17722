"""`--model.lora`: what it trains, what it saves, and peft on the base model beside it."""

import json
import shutil
from functools import partial

import lightning
import peft
import pytest
import torch
import torch.nn.functional as F
import transformers
from lightning.pytorch.callbacks import LambdaCallback
from torch import nn

from lit_bert import load
from lit_bert.errors import UserError
from lit_bert.model.lora import adapted_layers, merged
from lit_bert.ops import mlm_loss, native
from lit_bert.storage import FORMAT_VERSION
from lit_bert.tasks import (
    LM,
    Classify,
    Embed,
    Pretrain,
    Rerank,
    Seq2Seq,
    SpanQA,
    Tag,
)
from lit_bert.training.optim import peak_lr
from tests.helpers import ARCHITECTURE, REVIEWS, SAMPLES, lit_bert, metrics, trainer, weights
from tests.tasks.oracles import CONFIGS, TEXTS, padded_inputs, save, shake

CLASSIFIER = transformers.AutoModelForSequenceClassification
TAGGER = transformers.AutoModelForTokenClassification
MASKED_LM = transformers.AutoModelForMaskedLM
assert_close = partial(torch.testing.assert_close, rtol=1e-4, atol=1e-4)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    save(folder, "bert", MASKED_LM)
    return folder


def data_for(task, name="reviews_val.tsv", **options):
    return task.data_class(train=SAMPLES / name, val=SAMPLES / name, max_length=48, **options)


def as_if_trained(task, data):
    task.prepare(data, "fit")
    return shake(task), next(iter(data.val_dataloader()))


def with_peft(auto, model):
    """As the manual has it. A tensor that is missing or has no module is an error."""
    adapter, config = model / "adapter", transformers.AutoConfig.from_pretrained(model)
    settings = peft.PeftConfig.from_pretrained(adapter)
    name = settings.base_model_name_or_path
    pretrained = auto.from_pretrained(name, config=config, ignore_mismatched_sizes=True)
    loaded = peft.PeftModel.from_pretrained(pretrained, adapter)
    stored = peft.load_peft_weights(adapter).keys()
    needed = peft.get_peft_model_state_dict(loaded, save_embedding_layers=False).keys()
    assert needed <= stored <= needed | loaded.state_dict().keys()
    return loaded


def fit(folder, task, data=None, resume=None, **options):
    lightning.seed_everything(1, verbose=False)
    fitter = trainer(folder, **{"max_epochs": 1, "num_sanity_val_steps": 0, **options})
    fitter.fit(task, data or data_for(task, batch_size=30), ckpt_path=resume)
    return task


# Beside peft


@pytest.mark.parametrize("name", [name for name in CONFIGS if not name.endswith("-options")])
def test_peft_gives_the_same_logits_in_each_family(tmp_path, name):
    save(tmp_path / "base", name)
    task = Classify(pretrained=tmp_path / "base", lora=3, lora_alpha=2)
    task, batch = as_if_trained(task, data_for(task, batch_size=1))
    logits = task(batch)
    task.save_folder(tmp_path / "model")
    assert_close(load(tmp_path / "model")(batch), logits)

    theirs = with_peft(CLASSIFIER, tmp_path / "model")
    inputs = padded_inputs(batch.packed, theirs)
    theirs.set_requires_grad("default")
    assert_close(expected := theirs(**inputs).logits, logits)
    (expected + logits)[0, 0].backward()
    # Where peft has several modules for one of our layers, they split its B and share its A.
    for part, total in (("B", lambda x: x.square().sum(0)), ("A", lambda x: x.sum(1))):
        grads = [x.grad for key, x in theirs.named_parameters() if f"lora_{part}" in key]
        ours = [x.grad for key, x in task.named_parameters() if f"lora_{part.lower()}" in key]
        assert_close(sum(map(total, ours)), sum(map(total, grads)), rtol=1e-3)


TASKS = {
    "regression": (Classify, None, CLASSIFIER),
    "rerank": (Rerank, "faq_val.csv", CLASSIFIER),
    "softmax": (partial(Tag, head="softmax"), "entities_val.txt", TAGGER),
    "span": (SpanQA, "questions_val.jsonl", transformers.AutoModelForQuestionAnswering),
    "pretrain": (Pretrain, "corpus_val.txt", transformers.AutoModelForPreTraining),
    "lm": (LM, "corpus_val.txt", transformers.AutoModelForCausalLM),
    "seq2seq": (Seq2Seq, "titles_val.tsv", MASKED_LM),
    "embed": (partial(Embed, chunk_size=3), "faq_val.csv", transformers.AutoModel),
}


@pytest.mark.parametrize("name", TASKS)
def test_each_task_trains_and_peft_gives_the_outputs_of_its_model(tmp_path, base, name):
    kind, file, auto = TASKS[name]
    if not file:
        file = tmp_path / "prices.tsv"
        rows = "".join(f"{100.5 + 7 * n}\t{TEXTS[n % 3]} {n}\n" for n in range(30))
        file.write_text(f"label\ttext\n{rows}", "utf-8")
    task = kind(pretrained=base, lora=2, lr=0.02, warmup=0)
    fit(tmp_path, task, data_for(task, file, batch_size=4), max_steps=2, limit_val_batches=0)
    assert all(layer.lora_b.any() for layer in adapted_layers(task).values())

    ids = torch.randint(5, 100, (2, 9))
    expected = auto.from_pretrained(tmp_path / "model")(input_ids=ids)
    found = with_peft(auto, tmp_path / "model")(input_ids=ids)
    keys = [key for key in expected if "logits" in key or key == "last_hidden_state"]
    assert keys
    assert_close([found[key] for key in keys], [expected[key] for key in keys])


def test_what_peft_cannot_hold_is_named(tmp_path, base, messages):
    class Scaled(Classify):
        def build(self):
            super().build()
            self.gain = nn.Linear(2, 2)

        def forward(self, batch):
            return self.gain(super().forward(batch))

    tagger = Tag(pretrained=base, lora=2, head="crf")
    fit(tmp_path / "crf", tagger, data_for(tagger, "entities_val.txt"), max_steps=1)
    assert "no place for chain;" in messages.text
    with_peft(TAGGER, tmp_path / "crf/model")

    task = fit(tmp_path / "own", Scaled(pretrained=base, lora=2, lr=0.02), max_steps=2).eval()
    assert "no place for pooler, classifier, gain;" in messages.text
    batch = next(iter(task.trainer.datamodule.val_dataloader()))
    encoder = with_peft(transformers.AutoModel, tmp_path / "own/model")
    inputs = padded_inputs(batch.packed, encoder)
    hidden = encoder(**inputs).last_hidden_state[inputs["attention_mask"].bool()]
    assert_close(hidden, task.encoder(batch.packed))
    assert_close(load(tmp_path / "own")(batch), task(batch))


def test_there_is_no_adapter_if_the_weights_under_it_have_changed(tmp_path, base, messages):
    task = Classify(pretrained=base, lora=2)
    task, batch = as_if_trained(task, data_for(task))
    task.encoder.blocks[1].ffn_norm.weight.data += 0.1
    task.save_folder(tmp_path / "model")
    assert "are no longer those of" in messages.text
    assert not (tmp_path / "model/adapter").exists()
    assert_close(load(tmp_path / "model")(batch), task(batch))


# What is trained


def test_frozen_weights_get_no_gradient_and_no_state(tmp_path, base, messages):
    with_gradients = set()

    def note(_, task):
        with_gradients.update(k for k, x in task.named_parameters() if x.grad is not None)

    task = Pretrain(pretrained=base, lora=2, lora_targets=["ffn_in", "qkv"], freeze=1)
    data = data_for(task, "corpus_val.txt", pretraining={"pairs": "none"})
    callbacks = [LambdaCallback(on_after_backward=note)]
    fit(tmp_path, task, data, max_steps=2, callbacks=callbacks)
    layers = ("encoder.blocks.1.qkv", "encoder.blocks.1.ffn_in")
    assert with_gradients == {f"{layer}.lora_{part}" for layer in layers for part in "ab"}
    assert len(task.trainer.optimizers[0].state) == 4
    assert "LoRA trains 2 adapters of rank 2 and alpha 32 on qkv, ffn_in: 320 of" in messages.text
    assert peak_lr(task) == pytest.approx(10 * Pretrain.base_lr * 768 / 24)


@pytest.mark.parametrize("name", ["bert", "roberta", "modernbert-options", "gte"])
def test_a_new_head_that_predicts_tokens_trains_in_full(tmp_path, name):
    save(tmp_path / "base", name)
    task = Pretrain(pretrained=tmp_path / "base", lora=2, lr=1e-5)
    data = data_for(task, "corpus_val.txt", batch_size=1, pretraining={"pairs": "none"})
    task, batch = as_if_trained(task, data)
    assert all(x.requires_grad for x in task.mlm.parameters())
    assert peak_lr(task) == 1e-5
    task.save_folder(tmp_path / "model")
    theirs = with_peft(MASKED_LM, tmp_path / "model")
    logits = theirs(**padded_inputs(batch.packed, theirs)).logits[0]
    assert_close(logits, task.token_logits(task.encoder(batch.packed)))


def test_new_tokens_make_the_token_table_train(tmp_path, base, messages):
    task = Classify(pretrained=base, lora=2)
    fit(tmp_path, task, data_for(task, add_tokens=["房间", "服务"]), max_steps=1)
    assert "and all of the token table, pooler, classifier:" in messages.text
    table = with_peft(CLASSIFIER, tmp_path / "model").get_input_embeddings().weight
    assert torch.equal(table, task.encoder.embeddings.tokens)


def test_the_kernels_keep_and_compute_nothing_for_a_frozen_weight():
    x, weight = torch.randn(5, 8, requires_grad=True), torch.randn(11, 8)
    labels, kept = torch.arange(5), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
        logits = native.linear(x, weight, None, x.dtype)
        assert [each.shape for each in kept] == [weight.shape]
        kept.clear()
        loss = mlm_loss(x, weight, None, labels)
        assert weight.shape not in [each.shape for each in kept]
    for found in (loss, F.cross_entropy(logits, labels)):
        expected = F.cross_entropy(x @ weight.T, labels)
        assert_close(*(torch.autograd.grad(each, x) for each in (found, expected)))


def test_the_input_of_a_blocks_last_layer_is_not_kept(base):
    task = Classify(pretrained=base, lora=2)
    task, batch = as_if_trained(task, data_for(task))
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
        task.encoder(batch.packed)
    wide = {x.data_ptr() for x in kept if x.shape == (len(batch.packed.ids), 40)}
    assert len(wide) == len(task.encoder.blocks)  # The input of each activation.


def test_lamb_does_not_hold_back_an_adapter_that_starts_at_zero(tmp_path, base):
    task = Pretrain(pretrained=base, lora=2, lr=0.01, warmup=0, schedule="constant")
    data = data_for(task, "corpus_val.txt", pretraining={"optimizer": {"name": "lamb"}})
    fit(tmp_path, task, data, max_steps=3, max_epochs=3, limit_val_batches=0)
    assert task.encoder.blocks[0].qkv.lora_b.abs().max() > 0.02


@pytest.mark.parametrize("precision", ["bf16-mixed", "bf16-true"])
def test_bf16_trains_and_keeps_the_adapter(tmp_path, base, precision):
    task = fit(tmp_path, Classify(pretrained=base, lora=3), max_steps=1, precision=precision)
    assert all(layer.lora_b.any() for layer in adapted_layers(task).values())
    stored = peft.load_peft_weights(tmp_path / "model/adapter")
    key = "base_model.model.bert.encoder.layer.1.output.dense.lora_B.weight"
    assert torch.equal(stored[key], task.encoder.blocks[1].ffn_out.lora_b)


def test_recomputing_activations_changes_nothing(tmp_path, base):
    kept, recomputed = (
        fit(tmp_path / str(x), Classify(pretrained=base, lora=2, checkpoint_activations=x))
        for x in (False, True)
    )
    torch.testing.assert_close(recomputed.state_dict(), kept.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lora": 0}, "a whole number from 1 up"),
        ({"lora": True}, "a whole number from 1 up"),
        ({"lora": None, "lora_alpha": 8}, "need --model.lora RANK"),
        ({"lora_alpha": 0}, "lora_alpha must be above 0"),
        ({"lora_targets": "query"}, "must be qkv, attention_out, ffn_in or ffn_out"),
        ({"lora_targets": []}, "must be qkv"),
        ({"freeze": "all"}, "no layer to adapt"),
        ({"layers": 0}, "no layer to adapt"),
        ({"pretrained": None, "architecture": ARCHITECTURE}, "as --model.pretrained"),
    ],
)
def test_refusals(tmp_path, base, options, message):
    with pytest.raises(UserError, match=message):
        fit(tmp_path, Classify(**{"pretrained": base, "lora": 2, **options}))


# Checkpoints


@pytest.fixture(scope="module")
def run(tmp_path_factory, base):
    """A run whose base model is gone."""
    folder = tmp_path_factory.mktemp("lora")
    shutil.copytree(base, folder / "base")
    lit_bert(
        *("fit", "-c", "task/classify", "--model.pretrained", folder / "base", "--model.lora", 4),
        *(*REVIEWS, "--trainer.max_epochs", 1, "--trainer.default_root_dir", folder / "run"),
    )
    shutil.rmtree(folder / "base")
    return folder / "run"


def test_a_checkpoint_is_merged_to_predict(run, tmp_path):
    best = run / "checkpoints/best.ckpt"
    task = load(best)
    assert not adapted_layers(task)
    torch.testing.assert_close(task.state_dict(), load(run).state_dict(), rtol=0, atol=0)

    lit_bert("test", "--ckpt_path", best, "--data.test", SAMPLES / "reviews_val.tsv")
    assert metrics(run)["test/loss"] == pytest.approx(metrics(run)["val/loss"], abs=1e-5)
    assert not (run / "model_metrics.json").exists()  # These are known to be model/'s weights.
    for name, source in (("best", best), ("run", run)):
        lit_bert("export", source, "--format", "hf", "-o", tmp_path / name)
        assert load(tmp_path / name).predict(TEXTS) == task.predict(TEXTS)
        card = (tmp_path / name / "README.md").read_text("utf-8")
        assert "`--model.lora`" in card
        assert "Steps behind these weights" in card


def test_int8_quantizes_the_merged_weights(run):
    best, expected = run / "checkpoints/best.ckpt", load(run, quantize="int8").predict(TEXTS)
    assert expected != load(run).predict(TEXTS)
    assert load(best, quantize="int8").predict(TEXTS) == expected
    assert Classify.load_from_checkpoint(best, quantize="int8").predict(TEXTS) == expected


def test_earlier_releases_refuse_the_checkpoint_and_open_the_model(run):
    checkpoint = torch.load(run / "checkpoints/last.ckpt", weights_only=True)
    assert checkpoint["lit_bert"]["format_version"] > FORMAT_VERSION
    config = (run / "model/config.json").read_text()
    assert json.loads(config)["lit_bert"]["format_version"] == FORMAT_VERSION
    assert "lora" not in config


def test_a_student_with_fewer_layers_has_no_adapter_for_peft(run, tmp_path, messages):
    student = fit(tmp_path, Classify(teacher=run, keep_layers=1, lora=2), max_steps=1).eval()
    assert len(adapted_layers(student)) == 4
    assert "no place for" not in messages.text
    assert "no longer has the architecture of" in messages.text
    assert not (tmp_path / "model/adapter").exists()
    assert_close(load(tmp_path).state_dict(), merged(student.state_dict()))


def test_what_shapes_the_adapters_cannot_change_on_resuming(run, tmp_path, base):
    last = run / "checkpoints/last.ckpt"
    for options in ({}, {"lora": 2}, {"lora": 4, "lora_alpha": 4}, {"lora": 4, "freeze": 1}):
        with pytest.raises(UserError, match="cannot change"):
            fit(tmp_path, Classify(pretrained=base, **options), resume=last)


def test_training_goes_on_from_a_checkpoint_or_from_the_run(run, tmp_path):
    task = Classify.load_from_checkpoint(run / "checkpoints/best.ckpt")
    torch.testing.assert_close(task.state_dict(), weights(run, "best"), rtol=0, atol=0)
    fit(tmp_path / "on", task, max_steps=1)
    assert (tmp_path / "on/model/adapter").is_dir()

    again = fit(tmp_path / "again", Classify(pretrained=run, lora=2, lr=0.0), max_steps=1)
    torch.testing.assert_close(merged(again.state_dict()), load(run).state_dict(), rtol=0, atol=0)
    settings = peft.PeftConfig.from_pretrained(tmp_path / "again/model/adapter")
    assert settings.base_model_name_or_path == str(run / "model")
