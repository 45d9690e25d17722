"""Model folders as their makers publish them, and as an editor may leave them."""

import json

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from lit_bert.data.tokenization.files import read_tokenizer
from lit_bert.errors import UserError
from lit_bert.hub.config import find_family, read_architecture
from lit_bert.tasks import Pretrain
from tests.data.published import write_tokenizer
from tests.helpers import pack
from tests.tasks.oracles import save

_SANS_POS = {
    "model_type": "modernbert",
    "position_embedding_type": "sans_pos",
    "local_rope_theta": 160000,
    "is_causal": False,
    "causal_mask": False,
}
_NOMIC = {
    "model_type": "nomic_bert",
    **{"n_embd": 768, "n_head": 12, "n_layer": 12, "n_inner": 3072, "n_positions": 8192},
    **{"activation_function": "swiglu", "rotary_emb_fraction": 1.0, "rotary_emb_base": 1000},
    **{"rotary_emb_scale_base": None, "rotary_scaling_factor": None, "qkv_proj_bias": False},
}
_NOMIC_FOR_TRANSFORMERS = {
    "max_position_embeddings": 2048,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1000.0},
}


def read(config):
    return read_architecture(config, find_family(config, (), "model"), "model")


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (_SANS_POS | {"max_position_embeddings": 7999}, {"longest_row": 7999, "window": 64}),
        (_SANS_POS | {"cls_token_id": 1}, {"local_base": 160000, "rotary": "halves"}),
        (_SANS_POS | {"local_rope_theta": None, "global_rope_theta": 8e4}, {"local_base": 8e4}),
        (_NOMIC, {"longest_row": 8192, "rotary_base": 1000, "activation": "silu"}),
        (_NOMIC | _NOMIC_FOR_TRANSFORMERS, {"longest_row": 2048, "rotary_base": 1000}),
    ],
    ids=["ettin", "mmbert", "one base", "nomic", "nomic with both spellings"],
)
def test_the_settings_that_set_a_model_apart(config, expected):
    architecture = read(config)
    assert {name: getattr(architecture, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("model_type", "key", "value", "wanted"),
    [
        ("gte", "hidden_size", 768.0, "a whole number"),
        ("nomic_bert", "n_layer", "12", "a whole number"),
        ("modernbert", "norm_eps", "1e-5", "a number"),
        ("roformer", "rotary_value", "false", "true or false"),
        ("bert", "is_decoder", "false", "true or false"),
    ],
)
def test_a_value_of_the_wrong_type_is_refused_by_name(model_type, key, value, wanted):
    with pytest.raises(UserError, match=f"model has {key} {value!r}; supported: {wanted}"):
        read({"model_type": model_type, key: value})


@torch.no_grad()
def test_nomics_original_masked_lm_head_has_no_biases(tmp_path):
    oracle = save(tmp_path, "nomic_bert", transformers.AutoModelForMaskedLM)
    weights = load_file(file := tmp_path / "model.safetensors")
    lacking = ("predictions.bias", "decoder.bias", "transform.dense.bias")
    save_file({name: x.clone() for name, x in weights.items() if not name.endswith(lacking)}, file)
    for name, parameter in oracle.named_parameters(remove_duplicate=False):
        if name.endswith(lacking):
            parameter.zero_()
    task = Pretrain(pretrained=tmp_path)
    task.predict([])
    inputs = {"input_ids": torch.arange(5, 25)[None], "attention_mask": torch.ones(1, 20).long()}
    logits = task.token_logits(task.eval().encoder(pack(inputs)))
    torch.testing.assert_close(logits, oracle(**inputs).logits[0], rtol=1e-5, atol=1e-5)


def test_blank_lines_at_the_end_of_a_vocabulary_count_only_before_added_tokens(tmp_path):
    size = read_tokenizer(write_tokenizer(tmp_path, "roformer")).size
    file = tmp_path / "vocab.txt"
    file.write_text(file.read_text("utf-8") + "  \n\n", "utf-8")
    assert read_tokenizer(tmp_path).size == size
    (tmp_path / "added_tokens.json").write_text(json.dumps({"remdesivir": size + 2}))
    assert read_tokenizer(tmp_path).encode(["remdesivir"])[0].tolist() == [size + 2]
