"""Reads and writes the settings with which sentence-transformers runs a cross-encoder."""

from typing import Any

from lit_bert.errors import UserError
from lit_bert.hub.folder import ModelFolder
from lit_bert.hub.modules import (
    MODEL_FILE,
    MODULES_FILE,
    TRANSFORMER_KEYS,
    ModuleConfig,
    readable_modules,
    transformer_config,
)
from lit_bert.tasks.rerank.head import ACTIVATIONS, ScoreActivation

_OLD_KEY = "sbert_ce_default_activation_function"  # In config.json, before version 4.
_GROUP, _KEY = "sentence_transformers", "activation_fn"
_USUAL_TRANSFORMER = {
    "transformer_task": "sequence-classification",
    "modality_config": {"text": {"method": "forward", "method_output_name": "logits"}},
    "module_output_name": "scores",
}


def is_reranker(folder: ModelFolder) -> bool:
    """Whether it is ours, or a sequence classifier with one output that may take pairs."""
    is_classifier = folder.notes.get("task") == "rerank" or folder.use == "classify"
    takes_pairs = folder.notes.get("paired") is not False
    return is_classifier and takes_pairs and len(folder.labels) == 1 and not other_modules(folder)


def other_modules(folder: ModelFolder) -> list[str]:
    """The modules after the transformer, in a cross-encoder that has its head in them."""
    is_cross_encoder = bool(_model_config(folder).values)
    return [module.kind for module in readable_modules(folder.root)[1:] if is_cross_encoder]


def check_settings(folder: ModelFolder) -> None:
    """Refuses a setting that would change the scores, and that we do not follow."""
    if not (config := _model_config(folder)).values:
        return
    if config.get("prompts", dict, {}).get(config.get("default_prompt_name", str)):
        raise config.refusal("default_prompt_name", "a reranker's prompts are not supported")
    transformer_config(folder.path).refuse_others(TRANSFORMER_KEYS, _USUAL_TRANSFORMER)


def stated_activation(folder: ModelFolder, source: str) -> ScoreActivation:
    """The newest of the three spellings wins."""
    config = ModuleConfig(folder.path / "config.json", folder.config)
    group = config.get(_GROUP, dict, {})
    path = _model_config(folder).get(_KEY, str) or group.get(_KEY, config.get(_OLD_KEY, str))
    if path is None:
        return "sigmoid"
    for name, kind in ACTIVATIONS.items():
        if str(path).startswith("torch.nn.") and path.endswith(f".{kind.__name__}"):
            return name
    raise UserError(
        f"{source} has the activation {path!r}, which is not supported; set --model.activation to "
        f"{' or '.join(ACTIVATIONS)}"
    )


def config_keys(activation: ScoreActivation) -> dict[str, Any]:
    """For config.json, in both spellings, so that every version reads it."""
    kind = ACTIVATIONS[activation]
    path = f"{kind.__module__}.{kind.__name__}"
    return {_GROUP: {_KEY: path}, _OLD_KEY: path}


def _model_config(folder: ModelFolder) -> ModuleConfig:
    """It is empty unless the folder lists the modules of a cross-encoder."""
    nothing = ModuleConfig(folder.root / MODEL_FILE, {})
    config = ModuleConfig.read(nothing.file) if (folder.root / MODULES_FILE).is_file() else nothing
    return config if config.values.get("model_type") == "CrossEncoder" else nothing
