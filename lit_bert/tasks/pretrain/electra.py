"""ELECTRA: a small generator fills in the masks, and the model finds the tokens that it changed."""

from dataclasses import replace
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_bert.data.batch import Batch
from lit_bert.model.architecture import Architecture
from lit_bert.model.encoder import Encoder
from lit_bert.model.heads import LMHead
from lit_bert.model.layers import Embeddings, Linear, activated
from lit_bert.model.transformer import Transformer
from lit_bert.packed import Packed
from lit_bert.tasks.pretrain.details import PretrainDetails
from lit_bert.tasks.pretrain.objective import Objective, target_values
from lit_bert.training.spec import Spec
from lit_bert.training.terms import Term
from lit_bert.training.token_module import token_terms

_SAMPLED_LOGITS = 1 << 22  # At once. Those of a whole batch could take gigabytes.


def generator_shape(whole: Architecture, size: float | None) -> Architecture:
    """As deep as the model, and narrower. A head's size stays a multiple of 8, for the kernels."""
    size = size or (1 / 3 if whole.hidden_size >= 768 else 1 / 4)
    heads = max(1, round(whole.heads * size))
    width = heads * 8 * max(1, round(whole.hidden_size * size / heads / 8))
    return replace(
        whole,
        hidden_size=width,
        heads=heads,
        ffn_size=max(1, whole.ffn_size * width // whole.hidden_size),
        embedding_size=None if width == whole.embedding_width else whole.embedding_width,
        projection_first=False,
        lm_transform=True,
        tie_word_embeddings=True,
    )


class SharedEmbeddings(Embeddings):
    """Reads another encoder's tables. Only its LayerNorm and its projection are its own."""

    source: Embeddings

    def __init__(self, architecture: Architecture, source: Embeddings) -> None:
        super().__init__(architecture, 0)
        del self.tokens, self.positions, self.segments, self.task_types
        vars(self)["source"] = source  # As a submodule, it would be saved twice.

    def look_up(self, rows: Packed) -> Tensor:
        return self.source.look_up(rows)


class TokenGenerator(nn.Module):
    def __init__(self, architecture: Architecture, embeddings: Embeddings) -> None:
        super().__init__()
        self.encoder = Transformer(architecture, 0)
        self.encoder.embeddings = SharedEmbeddings(architecture, embeddings)
        self.mlm = LMHead(architecture, len(embeddings.tokens))

    @property
    def table(self) -> Tensor:
        return cast(SharedEmbeddings, self.encoder.embeddings).source.tokens

    def forward(self, batch: Batch) -> Tensor:
        """The hidden state that predicts each target."""
        hidden: Tensor = self.encoder(batch.packed, at=batch.target_positions)
        return hidden

    def logits(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self.mlm(hidden, self.table)
        return logits

    @torch.no_grad()
    def sample(self, hidden: Tensor, draws: Tensor) -> Tensor:
        """A token for each target, at temperature 1. `draws` is `[targets, 1]`, from 0 to 1."""
        count, tokens = max(1, _SAMPLED_LOGITS // len(self.table)), []
        for states, points in zip(
            torch.split(hidden, count), torch.split(draws, count), strict=True
        ):
            totals = self.logits(states).float().softmax(-1).cumsum_(-1)
            tokens.append(torch.searchsorted(totals, points * totals[:, -1:])[:, 0])
        return torch.cat(tokens).clamp(max=len(self.table) - 1)


class Discriminator(nn.Module):
    """For each token, the logit of its having been replaced."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        width, self.activation = architecture.hidden_size, architecture.activation
        self.dense = Linear(width, width, architecture.init_std)
        self.output = Linear(width, 1, architecture.init_std)

    def forward(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self.output(activated(self.dense, hidden, self.activation))
        return logits[:, 0].float()


class ReplacedTokenDetection(Objective):
    hub_use = "discriminator"
    main_score = "mlm_loss"  # The discriminator's loss can rise as the generator gets better.

    def __init__(self, spec: Spec, encoder: Encoder, label_smoothing: float) -> None:
        super().__init__(spec, encoder, label_smoothing)
        options = PretrainDetails.of(spec).detection_options
        self.weight = options.weight
        shape = generator_shape(spec.architecture, options.generator_size)
        self.generator = TokenGenerator(shape, encoder.embeddings)
        self.discriminator = Discriminator(spec.architecture)

    def forward(self, encoder: Encoder, batch: Batch) -> dict[str, Tensor]:
        hidden, rows, at = self.generator(batch), batch.packed, batch.target_positions
        if batch.target_values is None:  # To predict, the generator fills in a user's masks.
            return {"hidden": hidden, "replaced_logits": self.discriminator(encoder(rows))}
        sampled = self.generator.sample(hidden, target_values(batch, torch.float32))
        shown = rows.ids.index_put((at,), sampled)
        return {
            "hidden": hidden,
            "replaced_logits": self.discriminator(encoder(replace(rows, ids=shown))),
            # Where the generator has guessed right, the token counts as the original.
            "replaced": shown != rows.ids.index_put((at,), batch.targets),
        }

    def losses(self, outputs: dict[str, Tensor], batch: Batch) -> dict[str, Term]:
        generator, hidden = self.generator, outputs["hidden"]
        logits, replaced = outputs["replaced_logits"], outputs["replaced"]
        loss = F.binary_cross_entropy_with_logits(logits, replaced.float(), reduction="sum")
        filling = token_terms(generator.mlm, generator.table, hidden, batch.targets, self.smoothing)
        return {
            **{f"mlm_{name}": term for name, term in filling.items()},
            "rtd_loss": Term(loss, per="tokens", weight=self.weight),
            "rtd_accuracy": Term(((logits > 0) == replaced).sum(), per="tokens", in_loss=False),
            "replaced": Term(replaced.sum(), per="tokens", in_loss=False),
        }
