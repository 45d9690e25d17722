"""The encoders with rotary positions."""

from dataclasses import replace

from lit_bert.hub.families import rotary_settings
from lit_bert.hub.families.bert import BERT, BERT_EMBEDDINGS, BERT_KEYS, ELECTRA, SIZE_KEYS
from lit_bert.hub.families.family import Family, block_names, classes_of, without
from lit_bert.model.architecture import HEAD_DROPOUTS

_NO_DROPOUT = {"hidden_dropout": 0.0, "attention_dropout": 0.0}
_LOADED_BLOCK = block_names(
    "layers.{n}.",
    ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    *("self_attn.o_proj", "post_attention_layernorm"),
    *(("mlp.gate_proj", "mlp.up_proj"), "mlp.down_proj", "post_mlp_layernorm"),
)

ROFORMER = replace(
    ELECTRA,
    model_type="roformer",
    classes=classes_of("RoFormer", lm="ForCausalLM"),
    keys={**without(ELECTRA.keys, *HEAD_DROPOUTS), "rotary_values": "rotary_value"},
    implied={"rotary": "adjacent", "positions": 1536},
    # RoFormerV2 has the same model_type, and differs in the last two.
    assumed={"add_cross_attention": False, "norm_type": "layer_norm", "use_bias": True},
    read=rotary_settings.read_roformer,
    constants=rotary_settings.roformer_table,
    prefixes=("roformer.",),
    heads=without(BERT.heads, "next_sentence"),
)

MODERNBERT = Family(
    model_type="modernbert",
    classes=classes_of("ModernBert"),
    keys={
        **SIZE_KEYS,
        "ffn_size": "intermediate_size",
        "activation": "hidden_activation",
        "norm_eps": "norm_eps",
        "init_std": "initializer_range",
        "hidden_dropout": "mlp_dropout",
        "attention_dropout": "attention_dropout",
        "embedding_dropout": "embedding_dropout",
        **dict.fromkeys(HEAD_DROPOUTS, "classifier_dropout"),
        "attention_bias": "attention_bias",
        "ffn_in_bias": "mlp_bias",
        "ffn_out_bias": "mlp_bias",
        "norm_bias": "norm_bias",
        "transform_bias": "classifier_bias",
        "transform_activation": "classifier_activation",
        "classifier_pooling": "classifier_pooling",
        "tie_word_embeddings": "tie_word_embeddings",
    },
    implied={
        **_NO_DROPOUT,
        **dict.fromkeys(("embedding_dropout", *HEAD_DROPOUTS), 0.0),
        **dict.fromkeys(("attention_bias", "ffn_in_bias", "ffn_out_bias", "norm_bias"), False),
        "layers": 22,
        "positions": 8192,
        "segments": 0,
        "norm_eps": 1e-5,
        "block_order": "pre",
        "first_norm": False,
        "rotary": "halves",
        "gated": True,
        "dropout_places": "modernbert",
        "head_transform": True,
        "transform_activation": "gelu",
        "transform_bias": False,
    },
    assumed={"decoder_bias": True, "is_causal": False, "causal_mask": False},
    read=rotary_settings.read_modernbert,
    write=rotary_settings.write_modernbert,
    token_keys={"cls_token_id": "bos_token_id", "sep_token_id": "eos_token_id"},
    prefixes=("model.",),
    body={
        "embeddings.tokens": "embeddings.tok_embeddings.weight",
        "embeddings.norm": "embeddings.norm",
        # Each of our blocks ends with the LayerNorm that begins the next.
        "blocks.last.ffn_norm": "final_norm",
        **block_names(
            "layers.",
            "{n}.attn.Wqkv",
            *("{n}.attn.Wo", "{n}.mlp_norm", "{n}.mlp.Wi", "{n}.mlp.Wo", "{next}.attn_norm"),
        ),
    },
    heads={
        # All heads share these two names, so a new head starts from the pretrained layers.
        **dict.fromkeys(("mlm.transform", "transform.dense"), "head.dense"),
        **dict.fromkeys(("mlm.norm", "transform.norm"), "head.norm"),
        "mlm.bias": "decoder.bias",
        "mlm.table": "decoder.weight",
    },
    task_heads={"span": {"qa_outputs": "classifier"}},
)

NOMIC_BERT = Family(
    model_type="nomic_bert",
    classes=without(classes_of("NomicBert"), "span"),
    keys=without(BERT_KEYS, "causal"),
    older_keys={
        "layers": "n_layer",
        "hidden_size": "n_embd",
        "heads": "n_head",
        "ffn_size": "n_inner",
        "positions": "n_positions",
        "norm_eps": "layer_norm_epsilon",
        "hidden_dropout": "resid_pdrop",
        "attention_dropout": "attn_pdrop",
        "embedding_dropout": "embd_pdrop",
        "rotary_base": "rotary_emb_base",
    },
    implied={
        **_NO_DROPOUT,
        **dict.fromkeys(("attention_bias", "ffn_in_bias", "ffn_out_bias"), False),
        "positions": 2048,
        "activation": "silu",
        "rotary": "halves",
        "rotary_base": 1000.0,
        "gated": True,
    },
    assumed={  # Only its original code has these settings.
        **dict.fromkeys(("qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias", "causal"), False),
        **dict.fromkeys(("prenorm", "parallel_block", "use_rms_norm", "norm_mlp"), False),
        "activation_function": "swiglu",
        "rotary_emb_fraction": 1,
        "rotary_emb_interleaved": False,
        "rotary_emb_scale_base": None,
        "scale_attn_weights": True,
        "scale_attn_by_inverse_layer_idx": False,
        "moe_every_n_layers": 0,
    },
    read=rotary_settings.read_nomic_bert,
    write=rotary_settings.write_rope,
    original_code=r".*_hf_nomic_bert\.NomicBert\w+",
    prefixes=("nomic_bert.", "bert."),
    body={
        **BERT_EMBEDDINGS,
        "embeddings.norm": "emb_ln",
        **block_names(
            "encoder.layers.{n}.",
            "attn.Wqkv",
            *("attn.out_proj", "norm1", ("mlp.fc12", "mlp.fc11"), "mlp.fc2", "norm2"),
        ),
        "pooler": "pooler.dense",
    },
    heads={
        **without(BERT.heads, "next_sentence"),
        "mlm.norm": "cls.predictions.transform.layer_norm",
    },
    renamed_on_loading=_LOADED_BLOCK,
    zero_if_absent=("mlm.transform.bias", "mlm.bias"),  # The original code has neither.
)

GTE = Family(
    model_type="gte",
    classes=without(classes_of("Gte"), "span"),
    keys=without(BERT_KEYS, "causal"),
    implied={
        "positions": 8192,
        "segments": 1,
        "attention_dropout": 0.0,
        "rotary": "halves",
        "rotary_base": 160000.0,
        "gated": True,
        "ffn_in_bias": False,
        "dropout_places": "gte",
        "transform_activation": "gelu",
    },
    assumed={  # Only its original code has these settings.
        "position_embedding_type": "rope",
        "layer_norm_type": "layer_norm",
        "pack_qkv": True,
        "logn_attention_scale": False,
    },
    read=rotary_settings.read_rope,
    write=rotary_settings.write_rope,
    original_code=r".*\.(New|Gte)(Config|Model|For\w+)",
    prefixes=("gte.", "new."),
    body={
        **BERT_EMBEDDINGS,
        **block_names(
            "encoder.layer.{n}.",
            "attention.qkv_proj",
            *("attention.o_proj", "attn_ln", "mlp.up_gate_proj", "mlp.down_proj", "mlp_ln"),
        ),
        "pooler": "pooler.dense",
    },
    heads={
        "mlm.transform": "lm_head.dense",
        "mlm.norm": "lm_head.norm",
        "mlm.bias": "lm_head.decoder.bias",
        "mlm.table": "lm_head.decoder.weight",
    },
    renamed_on_loading={**_LOADED_BLOCK, "mlm.norm": "lm_head.layer_norm"},
    gates_second_half=True,
)
