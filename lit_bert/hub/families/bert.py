"""The encoders that have BERT's block."""

from dataclasses import replace

from lit_bert.hub.families.family import (
    ACTIVATIONS,
    Family,
    Values,
    block_names,
    classes_of,
    without,
)

BERT_KEYS = {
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
SIZE_KEYS = {name: BERT_KEYS[name] for name in ("layers", "hidden_size", "heads", "positions")}
BERT_EMBEDDINGS = {
    "embeddings.tokens": "embeddings.word_embeddings.weight",
    "embeddings.positions": "embeddings.position_embeddings.weight",
    "embeddings.segments": "embeddings.token_type_embeddings.weight",
    "embeddings.task_types": "embeddings.task_type_embeddings.weight",
    "embeddings.norm": "embeddings.LayerNorm",
}

BERT = Family(
    model_type="bert",
    classes=classes_of("Bert", pretrain="ForPreTraining", lm="LMHeadModel"),
    keys=BERT_KEYS,
    assumed={"position_embedding_type": "absolute", "add_cross_attention": False},
    prefixes=("bert.", "ernie."),  # ERNIE 1.0's original config looks the same as BERT's.
    body={
        **BERT_EMBEDDINGS,
        **block_names(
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
    classes=classes_of("Ernie", pretrain="ForPreTraining", lm="ForCausalLM"),
    keys={**BERT_KEYS, "task_types": "task_type_vocab_size"},
    implied={"task_types": 3},
    prefixes=("ernie.", "bert."),
)

NEZHA = replace(
    BERT,
    model_type="nezha",
    classes=classes_of("Nezha", pretrain="ForPreTraining"),
    keys={**BERT_KEYS, "relative_positions": "max_relative_position"},
    implied={"relative_positions": 64},
    assumed={"use_relative_position": True, "add_cross_attention": False},
    prefixes=("nezha.", "bert."),
)

ROBERTA = replace(
    BERT,
    model_type="roberta",
    classes=classes_of("Roberta", lm="ForCausalLM"),
    keys={**BERT_KEYS, "position_offset": "pad_token_id"},
    implied={"position_offset": 2},
    activations={"gelu": ACTIVATIONS["gelu"]},  # Its LM head uses GELU whatever the config says.
    prefixes=("roberta.",),
    heads={
        "mlm.transform": "lm_head.dense",
        "mlm.norm": "lm_head.layer_norm",
        "mlm.bias": "lm_head.bias",
        "mlm.table": "lm_head.decoder.weight",
    },
    task_heads={"classify": {"pooler": "classifier.dense", "classifier": "classifier.out_proj"}},
)

_XLM_CLASSES = classes_of("XLMRoberta", lm="ForCausalLM")
XLM_ROBERTA = replace(ROBERTA, model_type="xlm-roberta", classes=_XLM_CLASSES)

_CAMEMBERT_CLASSES = classes_of("Camembert", lm="ForCausalLM")
CAMEMBERT = replace(ROBERTA, model_type="camembert", classes=_CAMEMBERT_CLASSES)

MPNET = replace(
    ROBERTA,
    model_type="mpnet",
    classes=classes_of("MPNet"),
    keys=without(ROBERTA.keys, "segments", "causal", "tagger_dropout", "classifier_dropout"),
    implied={
        "segments": 0,
        "position_offset": 2,
        "position_scores": "bias",
        "position_buckets": 32,
        "max_distance": 128,
        "transform_activation": "gelu",
    },
    # transformers computes with these two numbers, whatever the config says.
    assumed={"relative_attention_num_buckets": 32, "pad_token_id": 1},
    read=lambda config, fields: {"pooler_dropout": fields["hidden_dropout"]},
    activations=ACTIVATIONS,
    prefixes=("mpnet.",),
    body={
        **BERT.body,
        "distances.table": "encoder.relative_attention_bias.weight",
        **block_names(
            "encoder.layer.{n}.",
            ("attention.attn.q", "attention.attn.k", "attention.attn.v"),
            *("attention.attn.o", "attention.LayerNorm"),
            *("intermediate.dense", "output.dense", "output.LayerNorm"),
        ),
    },
)


def read_projection(config: Values, fields: Values) -> Values:
    """Unlike ALBERT, the later types project only embeddings that have another size."""
    return {"embedding_size": None} if fields["embedding_size"] == fields["hidden_size"] else {}


ELECTRA = replace(
    BERT,
    model_type="electra",
    classes=classes_of("Electra", lm="ForCausalLM", discriminator="ForPreTraining"),
    keys={**BERT_KEYS, "embedding_size": "embedding_size"},
    implied={
        "hidden_size": 256,
        "heads": 4,
        "embedding_size": 128,
        "pooler_activation": "gelu",
        "transform_activation": "gelu",
    },
    read=read_projection,
    write=lambda architecture: {"embedding_size": architecture.embedding_width},
    prefixes=("electra.",),
    body={**without(BERT.body, "pooler"), "embeddings.projection": "embeddings_project"},
    heads={
        "mlm.transform": "generator_predictions.dense",
        "mlm.norm": "generator_predictions.LayerNorm",
        "mlm.bias": "generator_lm_head.bias",
        "mlm.table": "generator_lm_head.weight",
        "discriminator.dense": "discriminator_predictions.dense",
        "discriminator.output": "discriminator_predictions.dense_prediction",
    },
    task_heads=ROBERTA.task_heads,
)

ALBERT = Family(
    model_type="albert",
    classes=classes_of("Albert", pretrain="ForPreTraining"),
    keys={
        **without(BERT_KEYS, "causal"),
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
        **BERT_EMBEDDINGS,
        "embeddings.projection": "encoder.embedding_hidden_mapping_in",
        **block_names(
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
    classes=classes_of("DistilBert"),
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
    aliases=without(SIZE_KEYS, "positions"),
    implied={"layers": 6, "segments": 0, "pooler_activation": "relu"},
    prefixes=("distilbert.",),
    body={
        **BERT_EMBEDDINGS,
        **block_names(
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
