"""Tiny random models from transformers, saved with a tokenizer of their family's kind."""

import json
from copy import deepcopy

import tokenizers
import torch
import transformers
from tokenizers import decoders, models, pre_tokenizers, processors

from lit_bert.data.tokenization.files import read_tokenizer
from lit_bert.data.tokenization.vocabulary import train_bpe, train_tokenizer
from tests.data import published
from tests.helpers import ROOT, SAMPLES

LINES = [
    *(SAMPLES / "corpus_val.txt").read_text("utf-8").split(),
    *(ROOT / "LICENSE").read_text().split("\n"),
]
TEXTS = ["房间很干净，服务也热情。", "the software", "WiFi很慢，without warranty of any kind"]

_BERT = {
    "hidden_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "intermediate_size": 40,
}
_GPT = {"n_embd": 24, "n_layer": 2, "n_head": 3, "n_positions": 200}
_ROBERTA = {**_BERT, "type_vocab_size": 1, "max_position_embeddings": 202, "layer_norm_eps": 1e-5}
_MODERNBERT = {
    **_BERT,
    **dict.fromkeys(("bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"), 0),
    "pad_token_id": 1,
    "num_hidden_layers": 4,
    "local_attention": 4,  # Each text in TEXTS is longer.
}
_MODERNBERT_OPTIONS = {
    **dict.fromkeys(("attention_bias", "mlp_bias", "norm_bias", "classifier_bias"), True),
    "layer_types": ["full_attention", "sliding_attention"] * 2,
    "global_rope_theta": 300.0,
    "local_rope_theta": 7.0,
    "classifier_activation": "silu",
    "classifier_pooling": "mean",
    "tie_word_embeddings": False,
}
_STRETCHED = {"rope_type": "linear", "rope_theta": 50.0, "factor": 1.5}
_DEBERTA_V3 = {
    **_BERT,
    "relative_attention": True,
    "share_att_key": True,
    "pos_att_type": "p2c|c2p",
    "norm_rel_ebd": "layer_norm",
    "position_biased_input": False,
    "position_buckets": 8,
    "max_relative_positions": 16,  # The rows of the corpus are longer.
}
_DEBERTA_V2 = {"conv_kernel_size": 3, "conv_act": "gelu", "attention_head_size": 8}
_DEBERTA_OPTIONS = {
    "pos_att_type": ["c2p", "p2c"],
    "norm_rel_ebd": "none",
    "position_biased_input": True,
    "position_buckets": -1,
    "type_vocab_size": 2,
    "embedding_size": 10,
    "conv_kernel_size": 5,
    "num_hidden_layers": 1,
    "hidden_act": "relu",
    "pooler_hidden_act": "tanh",
}
CONFIGS = {
    "bert": ("bert", _BERT),
    "roberta": ("roberta", _ROBERTA),
    "xlm-roberta": ("xlm-roberta", _ROBERTA),
    "distilbert": ("distilbert", {"dim": 24, "n_layers": 2, "n_heads": 3, "hidden_dim": 40}),
    "albert": ("albert", {**_BERT, "embedding_size": 10}),
    "albert-groups": ("albert", {**_BERT, "num_hidden_layers": 5, "num_hidden_groups": 2}),
    "ernie": ("ernie", {**_BERT, "hidden_act": "relu"}),
    "ernie-3": ("ernie", {**_BERT, "use_task_id": True}),
    "camembert": ("camembert", _ROBERTA),
    "electra": ("electra", {**_BERT, "embedding_size": 10}),
    "electra-options": ("electra", {**_BERT, "embedding_size": 24, "hidden_act": "silu"}),
    "roformer": ("roformer", _BERT),
    "roformer-options": (
        "roformer",
        {**_BERT, "embedding_size": 10, "rotary_value": True, "hidden_act": "relu"},
    ),
    "modernbert": ("modernbert", _MODERNBERT),
    "modernbert-options": ("modernbert", _MODERNBERT | _MODERNBERT_OPTIONS),
    "nomic_bert": ("nomic_bert", _BERT),
    "gte": ("gte", _BERT),
    "gte-options": (
        "gte",
        {**_BERT, "type_vocab_size": 0, "rope_parameters": _STRETCHED, "hidden_act": "silu"},
    ),
    "mpnet": ("mpnet", {**_BERT, "hidden_act": "relu"}),
    "deberta-v3": ("deberta-v2", _DEBERTA_V3),
    "erlangshen": ("deberta-v2", _DEBERTA_V3 | _DEBERTA_V2),
    "erlangshen-options": ("deberta-v2", _DEBERTA_V3 | _DEBERTA_OPTIONS),
    "openai-gpt": ("openai-gpt", _GPT),
    "gpt2": ("gpt2", {**_GPT, "n_inner": 40}),
}
CAUSAL = ("openai-gpt", "gpt2")


def sentencepiece():
    specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    characters = sorted(set("".join(LINES) + "他说“好”—最后") - {" "})
    pieces = [*specials, "▁", *characters, "▁the", "▁soft", "ware", "▁with", "out", "房间", "情，"]
    backend = tokenizers.Tokenizer(
        models.Unigram([(p, -float(p not in specials)) for p in pieces], 3)
    )
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    backend.decoder = decoders.Metaspace()
    backend.add_special_tokens(specials)
    backend.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    return backend


def write_tokenizer(folder, name):
    name = name.removesuffix("-options")
    if name in ("roformer", "erlangshen"):  # As in the published models that read characters.
        (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "BertTokenizer"}')
    if name in ("mpnet", "deberta-v3"):
        published.write_tokenizer(folder, name.replace("v3", "v2"))
    elif name in ("xlm-roberta", "camembert", "gte"):
        sentencepiece().save(str(folder / "tokenizer.json"))
    elif name == "modernbert":
        train_bpe(LINES, 400, False).backend.save(str(folder / "tokenizer.json"))
    elif name == "roberta":
        train_bpe(LINES, 400, False).backend.model.save(str(folder))
    elif name in CAUSAL:
        backend = tokenizers.Tokenizer(models.BPE())
        if name == "gpt2":
            backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
            options = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
        else:
            backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
            options = {"end_of_word_suffix": "</w>"}
        special = ["<|endoftext|>" if name == "gpt2" else "<unk>"]
        trainer = tokenizers.trainers.BpeTrainer(
            vocab_size=400, special_tokens=special, show_progress=False, **options
        )
        backend.train_from_iterator(LINES, trainer)
        backend.model.save(str(folder))
    else:
        train_tokenizer(LINES, 400, True).backend.model.save(str(folder))
    return read_tokenizer(folder)


def shake(model):
    """Biases and gains too, or mixing them up would not show."""
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += torch.randn_like(parameter) * 0.2
    return model.eval()


def save(folder, name, auto=transformers.AutoModel, **options):
    folder.mkdir(exist_ok=True)
    model_type, config = CONFIGS[name]
    size = write_tokenizer(folder, name).size
    ends = {"bos_token_id": 0, "eos_token_id": 0} if name == "gpt2" else {}
    config = transformers.AutoConfig.for_model(
        model_type, vocab_size=size, **deepcopy(config) | ends | options
    )
    model = shake(auto.from_config(config))
    model.save_pretrained(folder)
    return model


def rewrite_config(folder, **changes):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text(encoding="utf-8")) | changes))


def padded_inputs(rows, model):
    """Our unpadded rows as that model takes them."""

    def pad(values, filler=0):
        pieces = values.split(rows.lengths.tolist())
        return torch.nn.utils.rnn.pad_sequence(pieces, batch_first=True, padding_value=filler)

    inputs = {
        "input_ids": pad(rows.ids, model.config.pad_token_id or 0),
        "attention_mask": pad(torch.ones_like(rows.ids)),
    }
    if getattr(model.config, "type_vocab_size", 0) > 1:
        inputs["token_type_ids"] = pad(rows.segments)
    return inputs
