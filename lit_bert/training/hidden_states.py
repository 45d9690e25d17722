"""Records the hidden states of a student and its teacher, and measures how far apart they are."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_bert.model.encoder import Encoder
from lit_bert.model.layers import initialized
from lit_bert.model.transformer import State
from lit_bert.ops.linear import linear
from lit_bert.transfer import to_device


@dataclass
class LayerStates:
    """One layer's output for a batch, which the encoder may have run in several parts."""

    parts: list[Tensor] = field(default_factory=list)
    places: list[Tensor] = field(default_factory=list)  # The last layer may compute only these.
    tokens: int = 0  # That went in.

    def add(self, output: Tensor, at: Tensor | None, tokens: int) -> None:
        self.parts.append(output)
        if at is not None:
            self.places.append(at + self.tokens)
        self.tokens += tokens

    def normalized(self, at: Tensor | None) -> Tensor:
        """Layers differ in scale, in GPT-2 a hundredfold, and each should count the same."""
        states = torch.cat(self.parts)
        states = states if self.places or at is None else states[at]
        return F.layer_norm(states.float(), states.shape[1:])


@contextmanager
def recording(
    encoder: Encoder, depth: int, layers: Collection[int]
) -> Iterator[dict[int, LayerStates]]:
    """The outputs of these layers, numbered from 1, in passes through the lowest `depth`.

    Hooks leave the task's `forward` as it is, whatever it makes of the encoder.
    """
    found, calls = {layer: LayerStates() for layer in layers}, 0

    def record(_: nn.Module, arguments: tuple[Any, ...], output: State) -> None:
        nonlocal calls
        state, _attend, at, *_others = arguments
        if (layer := calls % depth + 1) in found:  # Layers may share one block.
            found[layer].add(output.residual, at, len(state.residual))
        calls += 1

    with ExitStack() as hooks:
        for block in encoder.blocks if layers else ():
            hooks.enter_context(block.register_forward_hook(record))
        yield found


def paired_layers(depth: int, teacher_depth: int) -> list[int]:
    """For each of the student's layers, the teacher's that lies as far up, as in TinyBERT."""
    return [-(-layer * teacher_depth // depth) for layer in range(1, depth + 1)]


class StateMaps(nn.Module):
    """A linear map from each of the student's layers to the teacher's hidden states.

    They are trained, but are no part of the model, so they keep out of its state dict.
    """

    def __init__(self, layers: int, width: int, teacher_width: int) -> None:
        super().__init__()
        weight = initialized(torch.empty(layers, teacher_width, width), width**-0.5 / 4)
        if width == teacher_width:
            weight = torch.eye(width).repeat(layers, 1, 1)
        self.weight = nn.Parameter(weight)

    def forward(
        self, ours: Sequence[LayerStates], theirs: Sequence[LayerStates], counts: list[int]
    ) -> Tensor:
        """`[examples]`: the mean squared error. `counts` has the tokens of each example."""
        lengths = to_device(torch.tensor(counts), self.weight.device)
        owners = torch.repeat_interleave(lengths, output_size=sum(counts))
        errors = []
        for weight, student, teacher in zip(self.weight, ours, theirs, strict=True):
            places = student.places or teacher.places
            at = torch.cat(places) if places else None
            mapped = linear(student.normalized(at).to(weight.dtype), weight, None)
            by_token = (mapped.float() - teacher.normalized(at)).square().mean(1)
            errors.append(_means(by_token, owners if at is None else owners[at], len(counts)))
        return torch.stack(errors).mean(0)

    def _save_to_state_dict(self, *_: Any, **__: Any) -> None:
        pass

    def _load_from_state_dict(self, *_: Any, **__: Any) -> None:
        pass


def _means(values: Tensor, owners: Tensor, count: int) -> Tensor:
    zeros = values.new_zeros(count)
    sizes = zeros.index_add(0, owners, torch.ones_like(values))
    return zeros.index_add(0, owners, values) / sizes.clamp(min=1)
