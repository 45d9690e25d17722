"""Tiny folders of sentence-transformers, and that library's vectors."""

import json

import numpy as np
import torch

from tests.faults.foreign import configure_tokenizer, save_model, update_json

# With capitals, an accent, outer spaces, no token at all, and too many for any length here.
TEXTS = ["a", "NBA nba 东京 é", "  b c\n", "", "x y z . " * 5, "东京都好坏 a B " * 30]
PROMPTS = {"query": "q . ", "document": "d o c . "}
FLAGS = {
    "cls": "cls_token",
    "mean": "mean_tokens",
    "max": "max_tokens",
    "sqrt": "mean_sqrt_len_tokens",
    "weighted": "weightedmean_tokens",
    "last": "lasttoken",
}


def write_encoder(folder):
    save_model(folder, max_position_embeddings=40)
    configure_tokenizer(folder, do_lower_case=False, model_max_length=30)
    return folder


def write_modules(folder, kinds, encoder=""):
    paths = [encoder, *(f"{number}_{kind}" for number, kind in enumerate(kinds[1:], 1))]
    modules = [
        {"idx": n, "name": str(n), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for n, (kind, path) in enumerate(zip(kinds, paths, strict=True))
    ]
    (folder / "modules.json").write_text(json.dumps(modules))


def write_old_form(folder, poolings, dense=False, encoder="", include_prompt=True, **model):
    """As versions before 5 wrote it. It normalizes, lower-cases, and reads 16 tokens."""
    write_encoder(folder / encoder)
    write_modules(folder, ["Transformer", "Pooling", *["Dense"] * dense, "Normalize"], encoder)
    settings = folder / encoder / "sentence_bert_config.json"
    update_json(settings, max_seq_length=16, do_lower_case=True)
    (folder / "1_Pooling").mkdir()
    flags = {f"pooling_mode_{flag}": name in poolings for name, flag in FLAGS.items()}
    pooling = {"word_embedding_dimension": 8, **flags, "include_prompt": include_prompt}
    update_json(folder / "1_Pooling/config.json", **pooling)
    if dense:
        (folder / "2_Dense").mkdir()
        linear = torch.nn.Linear(8 * len(poolings), 6)
        weights = {f"linear.{name}": x for name, x in linear.state_dict().items()}
        torch.save(weights, folder / "2_Dense/pytorch_model.bin")
        sizes = {"in_features": linear.in_features, "out_features": 6, "bias": True}
        activation = "torch.nn.modules.activation.Tanh"
        update_json(folder / "2_Dense/config.json", **sizes, activation_function=activation)
    if model:
        update_json(folder / "config_sentence_transformers.json", **model)
    return folder


def peer(folder):
    from sentence_transformers import SentenceTransformer  # It takes seconds to import.

    return SentenceTransformer(str(folder), device="cpu")


def vectors(task, texts=TEXTS, **options):
    return np.stack([record["vector"] for record in task.predict(texts, **options)])


def assert_close(found, wanted):
    np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-5)
