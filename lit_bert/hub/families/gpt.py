"""The left-to-right models."""

from dataclasses import replace

from lit_bert.hub.families.bert import BERT_KEYS, SIZE_KEYS
from lit_bert.hub.families.family import ACTIVATIONS, Family, block_names, classes_of, without

_GPT_KEYS = {
    "layers": "n_layer",
    "hidden_size": "n_embd",
    "heads": "n_head",
    "positions": "n_positions",
    "norm_eps": "layer_norm_epsilon",
    "hidden_dropout": "resid_pdrop",
    "attention_dropout": "attn_pdrop",
    "embedding_dropout": "embd_pdrop",
    "init_std": "initializer_range",
    "tie_word_embeddings": "tie_word_embeddings",
}
_LEFT_TO_RIGHT = {"causal": True, "segments": 0, "lm_transform": False, "norm_eps": 1e-5}
_GPT_BLOCK = block_names(
    "h.{n}.", "attn.c_attn", "attn.c_proj", "ln_1", "mlp.c_fc", "mlp.c_proj", "ln_2"
)

GPT = Family(
    model_type="openai-gpt",
    classes=without(classes_of("OpenAIGPT", lm="LMHeadModel"), "tag", "span", "masked_lm"),
    keys={**_GPT_KEYS, "activation": "afn"},
    aliases=SIZE_KEYS,
    implied={**_LEFT_TO_RIGHT, "embedding_norm": False, "activation": "gelu_tanh"},
    activations={"gelu_tanh": ("gelu",), "relu": ("relu",)},
    prefixes=("transformer.",),
    body={
        "embeddings.tokens": "tokens_embed.weight",
        "embeddings.positions": "positions_embed.weight",
        **_GPT_BLOCK,
    },
    heads={"mlm.table": "lm_head.weight"},
    task_heads={"classify": {"classifier": "score"}},
    transposed=True,
    pooling="last",
)

GPT2 = replace(
    GPT,
    model_type="gpt2",
    classes=without(classes_of("GPT2", lm="LMHeadModel"), "masked_lm"),
    keys={
        **_GPT_KEYS,
        "activation": "activation_function",
        "ffn_size": "n_inner",
        "tagger_dropout": "classifier_dropout",
    },
    implied={**GPT.implied, "block_order": "pre", "positions": 1024},
    assumed={
        "scale_attn_weights": True,
        "scale_attn_by_inverse_layer_idx": False,
        "add_cross_attention": False,
    },
    activations=ACTIVATIONS,
    body={
        "embeddings.tokens": "wte.weight",
        "embeddings.positions": "wpe.weight",
        # Each of our blocks ends with the LayerNorm that begins GPT-2's next block.
        "first_norm": "h.0.ln_1",
        "blocks.last.ffn_norm": "ln_f",
        **_GPT_BLOCK,
        "blocks.{n}.attention_norm": "h.{n}.ln_2",
        "blocks.{n}.ffn_norm": "h.{next}.ln_1",
    },
)

GPT2_ML = Family(
    model_type="gpt2_ml",
    classes={"base": "Gpt2MlModel"},
    # Its code applies dropout only to the sub-layers' outputs, whatever its config says.
    keys=without(BERT_KEYS, "segments", "causal", "attention_dropout", "tie_word_embeddings"),
    assumed={"tie_word_embeddings": True},
    implied={
        **_LEFT_TO_RIGHT,
        "block_order": "gpt2_ml",
        "attention_dropout": 0.0,
        "embedding_dropout": 0.0,
    },
    prefixes=("newslm/",),
    body={
        "embeddings.tokens": "embeddings/word_embed",
        "embeddings.positions": "embeddings/pos_embed",
        "embeddings.norm": "embeddings/LayerNorm_embed_norm",
        **block_names(
            "layer{n:02}/",
            ("query_layer", "key_layer", "value_layer"),
            *("context_projection_layer", "LayerNorm_mlp_ln0"),
            *("intermediate", "output", "LayerNorm_mlp_ln1"),
        ),
    },
    transposed=True,
    spellings={"norm.weight": "/gamma", "norm.bias": "/beta", "weight": "/kernel", "bias": "/bias"},
    pooling="last",
)
