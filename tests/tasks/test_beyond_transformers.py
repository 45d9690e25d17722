"""What transformers lacks, beside bert4torch, pytorch-optimizer and the formulas."""

import json
import re

import pytest
import pytorch_optimizer
import safetensors.torch
import torch
import torch.nn.functional as F
from bert4torch.models import build_transformer_model

from lit_bert import load
from lit_bert.config.optimizer import Optimization
from lit_bert.model.architecture import Architecture
from lit_bert.model.attention import relative_table
from lit_bert.model.transformer import Transformer
from lit_bert.tasks import LM, LMData, Pretrain, PretrainData
from lit_bert.training.lamb import Lamb
from lit_bert.training.optim import make_optimizer
from tests.helpers import SAMPLES, SHAPE
from tests.tasks.oracles import TEXTS, shake, write_tokenizer
from tests.tasks.test_families import assert_same_gradients, first_batch
from tests.tasks.test_hub import loss_of

CONFIG = {
    **{"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 3, "hidden_act": "gelu"},
    **{"intermediate_size": 40, "attention_probs_dropout_prob": 0.0},
}


def write(folder, config_file, config, weights):
    (folder / config_file).write_text(json.dumps(config))
    tensors = {name: x.detach().clone().contiguous() for name, x in weights.items()}
    safetensors.torch.save_file(tensors, folder / "model.safetensors")


def test_the_table_of_relative_positions():
    expected = {
        0: [0.92003, 0.39186, -0.76390, -0.64533],
        1: [0.82683, -0.56245, -0.99883, 0.04842],
        -1: [0.16736, 0.98590, -0.11916, -0.99287],
        -64: [0, 1, 0, 1],
    }
    table = relative_table(64, 64, torch.device("cpu"))
    for distance, values in expected.items():
        assert table[64 + distance, :4].tolist() == pytest.approx(values, abs=1e-5)


def test_nezha_from_huaweis_layout_on_a_row_past_512(tmp_path):
    config = {**CONFIG, "vocab_size": write_tokenizer(tmp_path, "bert").size}
    heads = {"with_mlm": True, "with_pool": True, "with_nsp": True, "max_relative_position": 64}
    oracle = build_transformer_model(model="nezha", max_position_embeddings=600, **heads, **config)
    oracle.mlmDecoder.weight = oracle.embeddings.word_embeddings.weight
    parameters = dict(shake(oracle).named_parameters())
    weights = {b: parameters[a] for a, b in oracle.variable_mapping().items() if a in parameters}
    config |= {"use_relative_position": True, "max_position_embeddings": 512}
    write(tmp_path, "bert_config.json", config, weights)

    text = (SAMPLES / "corpus.txt").read_text("utf-8").split()
    (tmp_path / "long").write_text("\n".join([*text[:200], "", *text[200:]]), "utf-8")
    data = PretrainData(val=tmp_path / "long", max_length=600, batch_size=1)
    task, batch = first_batch(Pretrain(pretrained=tmp_path), data)
    assert batch.packed.max_len > 512
    hidden, _, logits, pair_logits = oracle([batch.packed.ids[None], batch.packed.segments[None]])
    torch.testing.assert_close(task.encoder(batch.packed), hidden[0], rtol=0, atol=1e-5)
    expected = F.cross_entropy(logits[0, batch.target_positions], batch.targets)
    expected = expected + F.cross_entropy(pair_logits, batch.labels)
    torch.testing.assert_close(loss_of(task, batch), expected)
    (loss_of(task, batch) + expected).backward()
    assert_same_gradients(
        task, tmp_path, lambda name: weights[name.replace("nezha.", "bert.")].grad
    )


def published_name(name):
    """bert4torch's name as it is in GPT2-ML's TensorFlow checkpoint."""
    for theirs, published in {
        r"embeddings\.word_embeddings\.weight": "embeddings/word_embed",
        r"embeddings\.position_embeddings\.weight": "embeddings/pos_embed",
        r"embeddings\.layerNorm": "embeddings/LayerNorm_embed_norm",
        r"decoderLayer\.(\d)\.": r"layer0\1/",
        r"multiHeadAttention\.q": "query_layer",
        r"multiHeadAttention\.k": "key_layer",
        r"multiHeadAttention\.v": "value_layer",
        r"multiHeadAttention\.o": "context_projection_layer",
        r"feedForward\.(\w+)Dense": r"\1",
        "attnLayerNorm": "LayerNorm_mlp_ln0",
        "ffnLayerNorm": "LayerNorm_mlp_ln1",
        r"(LayerNorm\w+)\.weight": r"\1/gamma",
        r"(LayerNorm\w+)\.bias": r"\1/beta",
        r"\.weight": "/kernel",
        r"\.bias": "/bias",
    }.items():
        name = re.sub(theirs, published, name)
    return f"newslm/{name}"


def test_gpt2_ml_from_its_published_names(tmp_path):
    size = write_tokenizer(tmp_path, "bert").size
    config = {**CONFIG, "vocab_size": size, "max_position_embeddings": 200}
    oracle = build_transformer_model(
        model="gpt2_ml", segment_vocab_size=0, layer_norm_eps=1e-5, **config
    )
    parameters = {published_name(name): x for name, x in shake(oracle).named_parameters()}

    def turned(name, x):
        return x.T if name.endswith("kernel") else x

    write(
        tmp_path, "config.json", config, {name: turned(name, x) for name, x in parameters.items()}
    )
    data = LMData(val=SAMPLES / "corpus_val.txt", batch_size=1)
    task, batch = first_batch(LM(pretrained=tmp_path), data)
    ids = batch.packed.ids
    assert not set(ids.tolist()) & task.spec.tokenizer.control_ids
    logits = oracle([ids[None]])[0]
    torch.testing.assert_close(task.token_logits(task.encoder(batch.packed)), logits)
    (loss_of(task, batch) + F.cross_entropy(logits[:-1], ids[1:])).backward()
    assert_same_gradients(task, tmp_path, lambda name: turned(name, parameters[name].grad))

    task.save_folder(tmp_path / "out")
    assert load(tmp_path / "out").predict(TEXTS) == task.predict(TEXTS)


def take_steps(optimizer, weights, grads):
    for step in grads:
        for weight, grad in zip(weights, step, strict=True):
            weight.grad = grad.clone()
        optimizer.step()


def test_lamb_against_pytorch_optimizer_with_three_tensors_stacked():
    ours = [(torch.randn(3, 4, 5) * torch.tensor([0.1, 0.5, 1])[:, None, None]).view(12, 5)]
    theirs, grads = [part.clone() for part in ours[0].chunk(3)], torch.randn(8, 12, 5)
    options = {"lr": 0.05, "weight_decay": 0.1}
    lamb = Lamb([{"params": ours, "parts": 3}], bias_correction=False, **options)
    oracle = pytorch_optimizer.Lamb(theirs, weight_decouple=False, adam_debias=True, **options)
    take_steps(lamb, ours, grads[:, None])
    take_steps(oracle, theirs, [grad.chunk(3) for grad in grads])
    torch.testing.assert_close(ours[0], torch.cat(theirs))


def test_lamb_without_its_ratio_is_adamw():
    ours, grads = [torch.randn(4, 5)], torch.randn(8, 1, 4, 5)
    theirs, options = [ours[0].clone()], {"lr": 0.05, "eps": 1e-3, "weight_decay": 0.1}
    take_steps(Lamb([{"params": ours, "parts": 0}], **options), ours, grads)
    take_steps(torch.optim.AdamW(theirs, **options), theirs, grads)
    torch.testing.assert_close(ours, theirs)


def test_lamb_on_a_model_against_the_formula():
    model = shake(Transformer(Architecture(**SHAPE, positions=8), 9))
    model.blocks[0].ffn_out.weight.data.zero_()
    names, weights = zip(*model.named_parameters(), strict=True)
    expected = [weight.detach().clone() for weight in weights]
    grads = [[torch.randn_like(weight) for weight in weights] for _ in range(3)]
    take_steps(
        make_optimizer(model, Optimization("lamb"), lambda _: ("", 0.1), False), weights, grads
    )
    for index, (name, w) in enumerate(zip(names, expected, strict=True)):
        m = v = 0
        excluded = "bias" in name or "norm" in name
        for t, g in enumerate((step[index] for step in grads), 1):
            m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
            u = m / (1 - 0.9**t) / ((v / (1 - 0.999**t)).sqrt() + 1e-6) + (not excluded) * 0.01 * w
            parts = 3 if "qkv" in name else 1
            for w_part, u_part in zip(w.chunk(parts), u.chunk(parts), strict=True):
                ratio = 1 if excluded or not w_part.any() else w_part.norm() / u_part.norm()
                w_part -= 0.1 * ratio * u_part
        torch.testing.assert_close(weights[index].detach(), w, msg=name)
