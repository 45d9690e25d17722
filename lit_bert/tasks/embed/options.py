"""Decides an embedder's spec from the user's options and from its pretrained folder."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import get_args

from lit_bert.config.groups import check_choice, check_range
from lit_bert.errors import UserError
from lit_bert.hub.folder import ModelFolder
from lit_bert.hub.modules import MODULES_FILE
from lit_bert.model.features import check_pooling
from lit_bert.tasks.embed.folder import read_published, warn_of_unknown_files
from lit_bert.tasks.embed.settings import SIDES, EmbedPooling, EmbedSettings, describe, pooling_of
from lit_bert.training.layer_choice import layers_after_cut
from lit_bert.training.saving import warn_of_dropped_option
from lit_bert.training.spec import Spec

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class VectorOptions:
    """The `--model.*` options that decide the vectors. `Embed` describes each."""

    pooling: str | Sequence[str] | None
    layers: str | Sequence[int] | None
    normalize: bool | None
    prompt: str | None
    query_prompt: str | None
    document_prompt: str | None
    dimensions: int | None

    def __post_init__(self) -> None:
        several = self.pooling if isinstance(self.pooling, list | tuple) else []
        for pooling in several or [self.pooling]:
            check_choice("--model.pooling", pooling, (*get_args(EmbedPooling), None))
        if "tokens" in several:
            raise UserError("--model.pooling tokens cannot be in a list")
        check_range("--model.dimensions", self.dimensions, at_least=1)

    def uses_head_of(self, folder: ModelFolder) -> bool:
        """A user who chooses the pooling, or another layer, gets the bare encoder's vectors."""
        last = [-1], [folder.architecture.layers]
        trained = folder.notes.get("options", {}).get("layers") if is_ours(folder) else None
        layers = layers_after_cut(self.layers, trained, folder.notes.get("details", {}))
        return self.pooling is None and layers in (None, trained, *last)

    def adopt(self, spec: Spec, folder: ModelFolder, source: str, training: bool) -> Spec:
        """It adds the weights of any dense layers to the folder's."""
        is_published = (folder.root / MODULES_FILE).is_file()
        if not self.uses_head_of(folder):
            if is_published:
                log.info(
                    "As --model.pooling or --model.layers is given, the pooling, dense layers, "
                    "normalization and prompts of %s are not used.",
                    source,
                )
            return spec
        warn_of_unknown_files(folder, source)
        if not (is_published or is_ours(folder)):
            _warn_of_stored_options(folder, source)
            return spec
        if is_ours(folder) and not training:
            spec = replace(spec, details=folder.notes["details"])
        if is_published:  # It is right even if sentence-transformers has changed a model of ours.
            found = read_published(folder)
            folder.weights.update(found.weights)
            pooling = found.pooling if len(found.pooling) > 1 else found.pooling[0]
            spec, settings = spec.with_head(pooling=pooling), found.settings
        else:
            spec = spec.with_head_defaults(**folder.notes["options"])
            settings = EmbedSettings.from_details(folder.notes["details"])
        if training and settings.similarity != "cosine":
            log.warning(
                "Warning: %s asks for %s similarity, but the losses train the cosine. So the "
                "start is scored by the cosine too, and the trained model asks for that.",
                *(source, settings.similarity),
            )
            settings = replace(settings, similarity="cosine")
        spec = settings.put_in(spec)
        log.info("The vectors of %s: %s.", source, describe(self.complete(spec)))
        return spec

    def complete(self, spec: Spec) -> Spec:
        spec = spec.with_head_defaults(layers=[-1], pooling="mean")
        for pooling in pooling_of(spec):
            check_pooling(pooling, spec.architecture)
        settings = EmbedSettings.of(spec)
        settings = settings.with_prompts(query=self.query_prompt, document=self.document_prompt)
        if self.prompt in SIDES and not settings.prompts:
            _warn_of_no_prompts(self.prompt)
        if self.prompt is not None:
            settings = settings.choosing(self.prompt)
        if self.normalize is not None:
            settings = replace(settings, normalize=self.normalize)
        if pooling_of(spec) == ["tokens"] and (settings.normalize or self.dimensions):
            raise UserError("--model.pooling tokens takes no --model.normalize or .dimensions")
        return settings.put_in(spec)


def is_ours(folder: ModelFolder) -> bool:
    """Whether lit_bert saved a whole embedder here. Its first releases saved only an encoder."""
    return folder.notes.get("task") == "embed" and "pooling" in folder.notes.get("options", {})


def _warn_of_stored_options(folder: ModelFolder, source: str) -> None:
    stored = folder.notes.get("prediction", {}) if folder.notes.get("task") == "embed" else {}
    for name, default in {"pooling": "mean", "layers": [-1]}.items():
        if stored.get(name, default) != default:
            warn_of_dropped_option(source, name, stored[name])


@cache  # A spec is completed many times.
def _warn_of_no_prompts(side: str) -> None:
    log.warning(
        "Warning: the model lists no prompts, so the prompt %r adds nothing. If its makers name "
        "one, give it as --model.%s_prompt.",
        *(side, side),
    )
