"""Tiny model folders as transformers writes them."""

import json
import string

import torch
import transformers
from tokenizers import pre_tokenizers

from lit_bert.tasks import Embed

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
WORDS = [*SPECIAL, *string.ascii_letters, *"[].东京都好坏", "##京", "##都", "nba", "NBA", "sep"]
_SHAPE = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}


def save_model(folder, model_type="bert", auto=transformers.AutoModel, words=WORDS, **options):
    """A model with random weights, and with a WordPiece vocabulary unless `words` is None."""
    inner = {"distilbert": "hidden_dim", "gpt2": "n_inner"}.get(model_type, "intermediate_size")
    values = {**_SHAPE, inner: 8, "vocab_size": len(words or WORDS), **options}
    model = auto.from_config(transformers.AutoConfig.for_model(model_type, **values))
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) * 0.3
    model.save_pretrained(folder)
    if words:
        write_vocabulary(folder, words)
    return model.eval()


def save_bpe_model(folder, model_type, special, **options):
    merges = [("Ġ", "a"), ("a", "b")]
    tokens = [*special, *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    ends = {"bos_token_id": 0, "eos_token_id": 0}
    save_model(folder, model_type, words=None, vocab_size=len(tokens), **ends, **options)
    update_json(folder / "vocab.json", **{token: index for index, token in enumerate(tokens)})
    lines = ["#version: 0.2", *map(" ".join, merges)]
    (folder / "merges.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")


def words_up_to(size):
    return [*WORDS, *(f"w{index}" for index in range(size - len(WORDS)))]


def write_vocabulary(folder, words):
    folder.mkdir(exist_ok=True)
    (folder / "vocab.txt").write_text("\n".join(words) + "\n", encoding="utf-8")


def read_json(file):
    return json.loads(file.read_text(encoding="utf-8"))


def update_json(file, /, **changes):
    file.write_text(json.dumps((read_json(file) if file.exists() else {}) | changes))


def configure_tokenizer(folder, **settings):
    update_json(folder / "tokenizer_config.json", **settings)


def our_tokens(model, *inputs, **options):
    """The tokens that lit_bert gives the model for each input."""
    task = Embed(pretrained=model, pooling="tokens", **options)
    return [record["tokens"] for record in task.predict(inputs)]


def their_tokens(folder, *inputs):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    texts = ([each] if isinstance(each, str) else each for each in inputs)
    rows = (tokenizer(*each, truncation=True).input_ids for each in texts)
    # An added word comes back normalized, with spaces around its Chinese characters.
    return [[x.replace(" ", "") for x in tokenizer.convert_ids_to_tokens(ids)] for ids in rows]
