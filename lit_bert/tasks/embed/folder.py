"""Reads and writes the files in which sentence-transformers describes an embedder."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, get_args

from torch import Tensor

from lit_bert.errors import UserError
from lit_bert.hub.download import was_never_requested
from lit_bert.hub.folder import ModelFolder
from lit_bert.hub.modules import (
    MODEL_FILE,
    MODULES_FILE,
    SETTINGS_FILES,
    TRANSFORMER_KEYS,
    ListedModule,
    ModuleConfig,
    list_modules,
    transformer_config,
)
from lit_bert.hub.weights import WEIGHT_FILES, read_weights
from lit_bert.tasks.embed.head import ACTIVATIONS
from lit_bert.tasks.embed.settings import DenseLayer, EmbedSettings, Similarity, pooling_of
from lit_bert.training.spec import Spec

log = logging.getLogger(__name__)

# Each pooling's name in the new form, and its flag in the old, which concatenates in this order.
_POOLINGS = {
    "cls": ("cls", "pooling_mode_cls_token"),
    "max": ("max", "pooling_mode_max_tokens"),
    "mean": ("mean", "pooling_mode_mean_tokens"),
    "mean_sqrt_len": ("mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"),
    "weighted_mean": ("weightedmean", "pooling_mode_weightedmean_tokens"),
    "last": ("lasttoken", "pooling_mode_lasttoken"),
}
_USUAL_TRANSFORMER = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}
_ON_THE_VECTOR = dict.fromkeys(("module_input_name", "module_output_name"), "sentence_embedding")


@dataclass(frozen=True)
class Published:
    pooling: list[str]
    settings: EmbedSettings
    weights: dict[str, Tensor]  # Of the dense layers, by our names.


def read_published(folder: ModelFolder) -> Published:
    """Refuses, by its name, any module or setting that `EmbedHead` does not compute."""
    try:
        return _read(folder)
    except UserError as error:
        raise UserError(f"{error}. With --model.pooling, only the encoder is used") from None


def warn_of_unknown_files(folder: ModelFolder, source: str) -> None:
    """Without the hub, a cache that something else filled cannot show that a file is absent."""
    files = [folder.root / MODULES_FILE]
    if files[0].is_file():
        files = [folder.root / MODEL_FILE, transformer_config(folder.path).file]
    if unknown := [file.name for file in files if was_never_requested(file)]:
        log.warning(
            "Warning: the cached copy of %s was downloaded without %s. If the hub has that for it, "
            "these vectors are not its makers'. Use the model once with the hub in reach, or give "
            "--model.pooling.",
            *(source, " and ".join(unknown)),
        )


def _read(folder: ModelFolder) -> Published:
    root = folder.root
    settings = _read_model(ModuleConfig.read(root / MODEL_FILE))
    _, pooler, *others = _checked_modules(root)
    transformer_config(folder.path).refuse_others(TRANSFORMER_KEYS, _USUAL_TRANSFORMER)
    config = _config_of(pooler, root)
    pooling = _read_pooling(config)
    width = folder.architecture.hidden_size * len(pooling)
    weights: dict[str, Tensor] = {}
    for number, module in enumerate(others):
        if module.kind == "Normalize":
            _config_of(module, root).refuse_others((), _ON_THE_VECTOR)
            settings = replace(settings, normalize=True)
        else:
            layer = _read_dense(_config_of(module, root))
            tensors = _dense_weights(root / module.path, layer, width)
            weights |= {f"head.dense.{number}.{name}": x for name, x in tensors.items()}
            settings, width = replace(settings, dense=(*settings.dense, layer)), layer.width
    settings = replace(settings, include_prompt=config.get("include_prompt", bool, True))
    return Published(pooling, settings, weights)


def _checked_modules(root: Path) -> list[ListedModule]:
    modules = list_modules(root)
    kinds = [module.kind for module in modules]
    usual = ["Transformer", "Pooling", *["Dense"] * kinds.count("Dense")]
    if kinds not in (usual, [*usual, "Normalize"]):
        raise UserError(
            f"{root / MODULES_FILE} has the modules {', '.join(kinds)}; lit_bert computes a "
            "Transformer, a Pooling, any Dense layers and perhaps a Normalize, in that order"
        )
    return modules


def _config_of(module: ListedModule, root: Path) -> ModuleConfig:
    return ModuleConfig.read(root / module.file("config.json"), module.kind != "Normalize")


def _read_model(config: ModuleConfig) -> EmbedSettings:
    if config.get("model_type", str) not in (None, "SentenceTransformer"):
        raise config.refusal("model_type", "an embedder has SentenceTransformer")
    similarity = config.get("similarity_fn_name", str, "cosine")
    if similarity not in get_args(Similarity):
        raise config.refusal("similarity_fn_name", f"supported: {', '.join(get_args(Similarity))}")
    prompts = config.get("prompts", dict, {})
    if not all(isinstance(text, str | None) for text in prompts.values()):
        raise config.refusal("prompts", "each must be a string")
    default = config.get("default_prompt_name", str)
    if default not in (None, "query", "document", *prompts):
        raise config.refusal("default_prompt_name", "it has no prompt of that name")
    document = prompts.get("document") or prompts.get("passage") or prompts.get("corpus")
    return EmbedSettings(
        truncate_dim=config.get("truncate_dim", int),
        similarity=similarity,
        prompts={name: text for name, text in (prompts | {"document": document}).items() if text},
        prompt=prompts.get(default) or "",
    )


def _read_pooling(config: ModuleConfig) -> list[str]:
    ours = {name: pooling for pooling, (name, _) in _POOLINGS.items()}
    flags = {pooling: flag for pooling, (_, flag) in _POOLINGS.items()}
    known = ("embedding_dimension", "word_embedding_dimension", "pooling_mode", "include_prompt")
    config.refuse_others((*known, *flags.values()), {})
    if not (given := config.values.get("pooling_mode")):
        return [pooling for pooling, flag in flags.items() if config.get(flag, bool)] or ["mean"]
    names = list(map(str, given if isinstance(given, list) else [given]))
    if not ours.keys() >= set(names):
        raise config.refusal("pooling_mode", f"supported: {', '.join(ours)}")
    return [ours[name] for name in names]


def _read_dense(config: ModuleConfig) -> DenseLayer:
    known = ("in_features", "out_features", "bias", "activation_function")
    config.refuse_others(known, _ON_THE_VECTOR)
    path = config.get("activation_function", str, "torch.nn.Tanh")
    activation = path.rpartition(".")[2]
    if not (path.startswith("torch.nn.") and activation in ACTIVATIONS):
        raise config.refusal("activation_function", f"supported: {', '.join(ACTIVATIONS)}")
    return DenseLayer(config.get("out_features", int), config.get("bias", bool, True), activation)


def _dense_weights(path: Path, layer: DenseLayer, inputs: int) -> dict[str, Tensor]:
    tensors = {name.removeprefix("linear."): x for name, x in read_weights(path).items()}
    found = {name: list(x.shape) for name, x in tensors.items()}
    wanted = {"weight": [layer.width, inputs]} | ({"bias": [layer.width]} if layer.bias else {})
    if found != wanted:
        raise UserError(f"{path} has the tensors {found}, but the configs call for {wanted}")
    return tensors


# Writing. It is the old form, which every version reads, and text-embeddings-inference needs.


@cache  # A run saves its model many times.
def warn_of_no_files(reason: str) -> None:
    log.warning(
        "Warning: sentence-transformers cannot express %s, so the folder has no %s. It would open "
        "the folder, and give other vectors.",
        *(reason, MODULES_FILE),
    )


def files_of(spec: Spec, weights: Mapping[str, Tensor]) -> dict[str, Any]:
    """What each file holds, by its path in the folder."""
    settings, kinds = EmbedSettings.of(spec), ["Pooling"]
    files: dict[str, Any] = {
        MODEL_FILE: _model_config(settings),
        SETTINGS_FILES[0]: {"max_seq_length": spec.max_length, "do_lower_case": False},
        "1_Pooling/config.json": _pooling_config(spec),
    }
    for number, layer in enumerate(settings.dense):
        kinds.append("Dense")
        path, start = f"{len(kinds)}_Dense", f"head.dense.{number}."
        activation = ACTIVATIONS[layer.activation]
        files[f"{path}/config.json"] = {
            "in_features": weights[start + "weight"].shape[1],
            "out_features": layer.width,
            "bias": layer.bias,
            "activation_function": f"{activation.__module__}.{activation.__name__}",
        }
        names = ("weight", "bias") if layer.bias else ("weight",)
        tensors = {f"linear.{name}": weights[start + name].detach().cpu() for name in names}
        files[f"{path}/{WEIGHT_FILES[0]}"] = tensors
    if settings.normalize:
        kinds.append("Normalize")
    files[MODULES_FILE] = [
        {
            "idx": number,
            "name": str(number),
            "path": f"{number}_{kind}" if number else "",
            "type": f"sentence_transformers.models.{kind}",
        }
        for number, kind in enumerate(["Transformer", *kinds])
    ]
    return files


def _model_config(settings: EmbedSettings) -> dict[str, Any]:
    sides = {"query": settings.query_prompt, "document": settings.document_prompt}
    prompts = {**settings.prompts, **sides}
    if settings.prompt and settings.prompt not in prompts.values():
        prompts["default"] = settings.prompt
    names = (name for name, text in prompts.items() if text and text == settings.prompt)
    return {
        "model_type": "SentenceTransformer",
        "prompts": prompts,
        "default_prompt_name": next(names, None),
        "similarity_fn_name": settings.similarity,
    } | ({"truncate_dim": settings.truncate_dim} if settings.truncate_dim else {})


def _pooling_config(spec: Spec) -> dict[str, Any]:
    pooling = pooling_of(spec)
    config: dict[str, Any] = {"word_embedding_dimension": spec.architecture.hidden_size}
    if pooling == [each for each in _POOLINGS if each in pooling]:
        config |= {flag: each in pooling for each, (_, flag) in _POOLINGS.items()}
    else:  # Only the new form can give another order.
        config["pooling_mode"] = [_POOLINGS[each][0] for each in pooling]
    return config if EmbedSettings.of(spec).include_prompt else config | {"include_prompt": False}
