"""The supported model types. Each has a set of config keys and a map of weight names."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from lit_bert.model.architecture import Architecture

Names = Mapping[str, str | tuple[str, ...]]

# The suffix of the transformers class name for each fine-tuning task.
TASK_CLASSES = {
    "classify": "ForSequenceClassification",
    "tag": "ForTokenClassification",
    "span": "ForQuestionAnswering",
}
# The names that a config may use for each activation. We write the first.
ACTIVATIONS = {
    "gelu": ("gelu", "gelu_python"),
    "gelu_tanh": ("gelu_new", "gelu_pytorch_tanh", "gelu_fast"),
    "relu": ("relu",),
}


@dataclass(frozen=True)
class Family:
    """A model type's config keys and weight names.

    A name map goes from a prefix of our weight name to a prefix of Hugging Face's. `{n}` is the
    block's index and `{next}` is `n + 1`. `last` stands for the final block, where that block is an
    exception. If one of our weights maps to several, it is their concatenation.
    """

    model_type: str  # As in config.json.
    classes: Mapping[str, str]  # The transformers class for each use. `base` has no head.
    keys: Mapping[str, str]  # The config key of each `Architecture` field.
    # Other config keys for the same fields, which transformers prefers if they are present.
    aliases: Mapping[str, str] = field(default_factory=dict)
    # Default values of `Architecture` fields, where they differ from BERT's.
    implied: Mapping[str, Any] = field(default_factory=dict)
    # Config values that we require. With others, the model would compute wrong results.
    assumed: Mapping[str, Any] = field(default_factory=dict)
    activations: Mapping[str, tuple[str, ...]] = field(default_factory=ACTIVATIONS.copy)
    prefixes: tuple[str, ...] = ("",)  # Names in `body` may have any of these. We write the first.
    body: Names = field(default_factory=dict)  # The encoder and the pooler.
    heads: Names = field(default_factory=dict)  # These names have no prefix.
    classifier: Names = field(default_factory=dict)  # The names that differ in a classifier.
    transposed: bool = False  # Whether the blocks' matrices are stored as `[in, out]`.
    spellings: Mapping[str, str] = field(default_factory=dict)  # For `.weight` and `.bias`.
    pooling: str = "cls"  # The pooling of the sequence classifier.
    pairs: str = "nsp"  # The objective of the sentence-pair head.

    def hub_class(self, use: str) -> str:
        """If the type has no pretraining class, the pair head is saved in a masked-LM model."""
        use = "masked_lm" if use == "pretrain" and use not in self.classes else use
        return self.classes.get(use, self.classes["base"])


def _classes(stem: str, **others: str) -> dict[str, str]:
    usual = {"base": "Model", "masked_lm": "ForMaskedLM", **TASK_CLASSES}
    return {use: stem + ending for use, ending in (usual | others).items()}


def _block(layer: str, qkv: tuple[str, ...], *others: str) -> Names:
    """Map the weight names of one block. `others` are their names for `parts`, in that order."""
    parts = ("attention_out", "attention_norm", "ffn_in", "ffn_out", "ffn_norm")
    return {
        "blocks.{n}.qkv": tuple(layer + name for name in qkv),
        **{f"blocks.{{n}}.{part}": layer + name for part, name in zip(parts, others, strict=True)},
    }


def _without(keys: dict[str, str], *names: str) -> dict[str, str]:
    return {name: key for name, key in keys.items() if name not in names}


_BERT_KEYS = {
    "layers": "num_hidden_layers",
    "hidden_size": "hidden_size",
    "heads": "num_attention_heads",
    "ffn_size": "intermediate_size",
    "positions": "max_position_embeddings",
    "segments": "type_vocab_size",
    "activation": "hidden_act",
    "norm_eps": "layer_norm_eps",
    "hidden_dropout": "hidden_dropout_prob",
    "attention_dropout": "attention_probs_dropout_prob",
    "init_std": "initializer_range",
    "causal": "is_decoder",
    "tagger_dropout": "classifier_dropout",
    "classifier_dropout": "classifier_dropout",
    "tie_word_embeddings": "tie_word_embeddings",
}
_SIZE_KEYS = {name: _BERT_KEYS[name] for name in ("layers", "hidden_size", "heads", "positions")}
_BERT_EMBEDDINGS = {
    "embeddings.tokens": "embeddings.word_embeddings.weight",
    "embeddings.positions": "embeddings.position_embeddings.weight",
    "embeddings.segments": "embeddings.token_type_embeddings.weight",
    "embeddings.task_types": "embeddings.task_type_embeddings.weight",
    "embeddings.norm": "embeddings.LayerNorm",
}

BERT = Family(
    model_type="bert",
    classes=_classes("Bert", pretrain="ForPreTraining", lm="LMHeadModel"),
    keys=_BERT_KEYS,
    assumed={"position_embedding_type": "absolute", "add_cross_attention": False},
    prefixes=("bert.", "ernie."),  # ERNIE 1.0's original config looks the same as BERT's.
    body={
        **_BERT_EMBEDDINGS,
        **_block(
            "encoder.layer.{n}.",
            ("attention.self.query", "attention.self.key", "attention.self.value"),
            *("attention.output.dense", "attention.output.LayerNorm"),
            *("intermediate.dense", "output.dense", "output.LayerNorm"),
        ),
        "pooler": "pooler.dense",
    },
    heads={
        "mlm.transform": "cls.predictions.transform.dense",
        "mlm.norm": "cls.predictions.transform.LayerNorm",
        "mlm.bias": "cls.predictions.bias",
        "mlm.table": "cls.predictions.decoder.weight",
        "next_sentence": "cls.seq_relationship",
    },
)

ERNIE = replace(
    BERT,
    model_type="ernie",
    classes=_classes("Ernie", pretrain="ForPreTraining", lm="ForCausalLM"),
    keys={**_BERT_KEYS, "task_types": "task_type_vocab_size"},
    implied={"task_types": 3},
    prefixes=("ernie.", "bert."),
)

NEZHA = replace(
    BERT,
    model_type="nezha",
    classes=_classes("Nezha", pretrain="ForPreTraining"),
    keys={**_BERT_KEYS, "relative_positions": "max_relative_position"},
    implied={"relative_positions": 64},
    assumed={"use_relative_position": True, "add_cross_attention": False},
    prefixes=("nezha.", "bert."),
)

ROBERTA = replace(
    BERT,
    model_type="roberta",
    classes=_classes("Roberta", lm="ForCausalLM"),
    keys={**_BERT_KEYS, "position_offset": "pad_token_id"},
    implied={"position_offset": 2},
    activations={"gelu": ACTIVATIONS["gelu"]},  # Its LM head uses GELU whatever the config says.
    prefixes=("roberta.",),
    heads={
        "mlm.transform": "lm_head.dense",
        "mlm.norm": "lm_head.layer_norm",
        "mlm.bias": "lm_head.bias",
        "mlm.table": "lm_head.decoder.weight",
    },
    classifier={"pooler": "classifier.dense", "classifier": "classifier.out_proj"},
)

_XLM_CLASSES = _classes("XLMRoberta", lm="ForCausalLM")
XLM_ROBERTA = replace(ROBERTA, model_type="xlm-roberta", classes=_XLM_CLASSES)

ALBERT = Family(
    model_type="albert",
    classes=_classes("Albert", pretrain="ForPreTraining"),
    keys={
        **_without(_BERT_KEYS, "causal"),
        "embedding_size": "embedding_size",
        "layer_groups": "num_hidden_groups",
        "tagger_dropout": "classifier_dropout_prob",
        "classifier_dropout": "classifier_dropout_prob",
    },
    implied={
        "embedding_size": 128,
        "layer_groups": 1,
        "activation": "gelu_tanh",
        "hidden_dropout": 0.0,
        "attention_dropout": 0.0,
    },
    assumed={"inner_group_num": 1, "position_embedding_type": "absolute"},
    prefixes=("albert.",),
    body={
        **_BERT_EMBEDDINGS,
        "embeddings.projection": "encoder.embedding_hidden_mapping_in",
        **_block(
            "encoder.albert_layer_groups.{n}.albert_layers.0.",
            ("attention.query", "attention.key", "attention.value"),
            *("attention.dense", "attention.LayerNorm"),
            *("ffn", "ffn_output", "full_layer_layer_norm"),
        ),
        "pooler": "pooler",
    },
    heads={
        "mlm.transform": "predictions.dense",
        "mlm.norm": "predictions.LayerNorm",
        "mlm.bias": "predictions.bias",
        "mlm.table": "predictions.decoder.weight",
        "next_sentence": "sop_classifier.classifier",
    },
    pairs="sop",
)

DISTILBERT = Family(
    model_type="distilbert",
    classes=_classes("DistilBert"),
    keys={
        "layers": "n_layers",
        "hidden_size": "dim",
        "heads": "n_heads",
        "ffn_size": "hidden_dim",
        "positions": "max_position_embeddings",
        "activation": "activation",
        "hidden_dropout": "dropout",
        "attention_dropout": "attention_dropout",
        "classifier_dropout": "seq_classif_dropout",
        "span_dropout": "qa_dropout",
        "init_std": "initializer_range",
        "tie_word_embeddings": "tie_word_embeddings",
    },
    aliases=_without(_SIZE_KEYS, "positions"),
    implied={"layers": 6, "segments": 0, "pooler_activation": "relu"},
    prefixes=("distilbert.",),
    body={
        **_BERT_EMBEDDINGS,
        **_block(
            "transformer.layer.{n}.",
            ("attention.q_lin", "attention.k_lin", "attention.v_lin"),
            *("attention.out_lin", "sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"),
        ),
    },
    heads={
        "mlm.transform": "vocab_transform",
        "mlm.norm": "vocab_layer_norm",
        "mlm.bias": "vocab_projector.bias",
        "mlm.table": "vocab_projector.weight",
        "pooler": "pre_classifier",
    },
)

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
_GPT_BLOCK = _block(
    "h.{n}.", ("attn.c_attn",), "attn.c_proj", "ln_1", "mlp.c_fc", "mlp.c_proj", "ln_2"
)

GPT = Family(
    model_type="openai-gpt",
    classes=_without(_classes("OpenAIGPT", lm="LMHeadModel"), "tag", "span", "masked_lm"),
    keys={**_GPT_KEYS, "activation": "afn"},
    aliases=_SIZE_KEYS,
    implied={**_LEFT_TO_RIGHT, "embedding_norm": False, "activation": "gelu_tanh"},
    activations={"gelu_tanh": ("gelu",), "relu": ("relu",)},
    prefixes=("transformer.",),
    body={
        "embeddings.tokens": "tokens_embed.weight",
        "embeddings.positions": "positions_embed.weight",
        **_GPT_BLOCK,
    },
    heads={"mlm.table": "lm_head.weight"},
    classifier={"classifier": "score"},
    transposed=True,
    pooling="last",
)

GPT2 = replace(
    GPT,
    model_type="gpt2",
    classes=_without(_classes("GPT2", lm="LMHeadModel"), "masked_lm"),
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
    keys=_without(_BERT_KEYS, "segments", "causal", "attention_dropout", "tie_word_embeddings"),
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
        **_block(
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

# This type saves architectures that no other type can represent, under our own names.
OWN = Family(
    model_type="lit_bert",
    classes={"base": "LitBertModel"},
    keys={field.name: field.name for field in fields(Architecture) if field.name != "model_type"},
)

_ENCODERS = (BERT, ROBERTA, XLM_ROBERTA, DISTILBERT, ALBERT, ERNIE, NEZHA)
FAMILIES = {family.model_type: family for family in (*_ENCODERS, GPT, GPT2, GPT2_ML, OWN)}
