"""What an embedder does around its encoder, apart from the choice of layers and of pooling."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, Self

from lit_bert.errors import UserError
from lit_bert.storage import from_stored
from lit_bert.training.spec import Schema, Spec

EmbedPooling = Literal["mean", "cls", "max", "last", "mean_sqrt_len", "weighted_mean", "tokens"]
Similarity = Literal["cosine", "dot", "euclidean", "manhattan"]

SIDES = ("query", "document")  # Every model has prompts of these names, though they may be empty.
_KEY = "embedder"  # In the spec's details.


@dataclass(frozen=True)
class DenseLayer:
    width: int
    bias: bool
    activation: str  # A class of `torch.nn`.


@dataclass(frozen=True)
class EmbedSettings:
    """The field names are stored data, and the defaults are those of a plain encoder."""

    dense: tuple[DenseLayer, ...] = ()
    normalize: bool = False
    truncate_dim: int | None = None  # As in sentence-transformers, it cuts after normalizing.
    similarity: Similarity = "cosine"
    prompts: Mapping[str, str] = field(default_factory=dict)  # By name. None is empty.
    prompt: str = ""  # The text that `predict` puts before each input.
    include_prompt: bool = True  # Whether the prompt's tokens are pooled.

    @classmethod
    def of(cls, schema: Schema) -> Self:
        return cls.from_details(schema.details)

    @classmethod
    def from_details(cls, details: Mapping[str, Any]) -> Self:
        stored = details.get(_KEY, {})
        dense = tuple(DenseLayer(**layer) for layer in stored.get("dense", ()))
        return from_stored(cls, {**stored, "dense": dense})

    @staticmethod
    def is_in(schema: Schema) -> bool:
        """Until a spec is completed, only that of a pretrained embedder has settings."""
        return _KEY in schema.details

    def put_in(self, spec: Spec) -> Spec:
        plain = asdict(self) | {"dense": list(map(asdict, self.dense))}
        return replace(spec, details={**spec.details, _KEY: plain})

    @property
    def query_prompt(self) -> str:
        return self.prompt_of_side("query")

    @property
    def document_prompt(self) -> str:
        return self.prompt_of_side("document")

    def prompt_of_side(self, side: str) -> str:
        """A model that does not tell the sides apart is trained and scored as it predicts."""
        return self.prompts.get(side, "") if self.prompts.keys() & SIDES else self.prompt

    def with_prompts(self, **prompts: str | None) -> Self:
        """None keeps a prompt, and an empty text removes it. The default prompt follows."""
        given = {name: text for name, text in prompts.items() if text is not None}
        new = {**self.prompts, **given}
        defaults = [new[name] for name, text in self.prompts.items() if text == self.prompt]
        prompt = defaults[0] if defaults and self.prompt not in defaults else self.prompt
        return replace(self, prompts={name: x for name, x in new.items() if x}, prompt=prompt)

    def choosing(self, prompt: str) -> Self:
        """Takes a prompt's name, or the text itself. A mistyped name must not pass for a text."""
        if prompt in self.prompts or prompt in SIDES:
            return replace(self, prompt=self.prompts.get(prompt, ""))
        if re.fullmatch(r"[\w-]+", prompt, re.ASCII) and prompt not in self.prompts.values():
            raise UserError(
                f"--model.prompt: the model has no prompt named {prompt!r}, only "
                f"{', '.join(dict.fromkeys([*SIDES, *self.prompts]))}. To give the text itself, "
                f"include the space or the colon that ends it, as in '{prompt}: '"
            )
        return replace(self, prompt=prompt)


def pooling_of(spec: Spec) -> list[str]:
    """Several kinds of pooling are concatenated."""
    pooling = spec.head["pooling"]
    return [pooling] if isinstance(pooling, str) else list(pooling)


def describe(spec: Spec) -> str:
    """For the log and the model card."""
    settings = EmbedSettings.of(spec)
    prompt_note = "" if settings.include_prompt else " without the prompt's tokens"
    parts = [f"{' + '.join(pooling_of(spec))} pooling{prompt_note}"]
    parts += [f"a dense layer of width {x.width} ({x.activation})" for x in settings.dense]
    parts.append("normalized" if settings.normalize else "not normalized")
    if settings.truncate_dim:
        parts.append(f"cut to {settings.truncate_dim} dimensions")
    parts += [f"{settings.similarity} similarity", f"at most {spec.max_length} tokens"]
    parts += [f"the {name} prompt {text!r}" for name, text in settings.prompts.items()]
    if settings.prompt:
        parts.append(f"{settings.prompt!r} before each input")
    elif settings.prompts:
        parts.append("no prompt unless one is chosen")
    return ", ".join(parts)
