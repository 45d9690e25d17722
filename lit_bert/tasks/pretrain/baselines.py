"""The objectives of the models that came before BERT: skip-gram, GloVe and ELMo."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lit_bert import ops
from lit_bert.data.batch import Batch
from lit_bert.errors import UserError
from lit_bert.model.encoder import Encoder
from lit_bert.tasks.pretrain.details import PretrainDetails
from lit_bert.tasks.pretrain.objective import Objective, OutputTokens, target_values
from lit_bert.training.spec import Spec
from lit_bert.training.terms import Term


class StaticObjective(Objective):
    def __init__(self, spec: Spec, encoder: Encoder, label_smoothing: float) -> None:
        super().__init__(spec, encoder, label_smoothing)
        if label_smoothing:
            raise UserError("--model.label_smoothing has no effect on skip-gram or GloVe")
        # These are never trained, and must add nothing to the mean of a text's vectors.
        encoder.embeddings.tokens.detach()[sorted(spec.tokenizer.control_ids)] = 0


class SkipGram(StaticObjective):
    """A token's vector must tell its neighbours from tokens that were drawn at random.

    word2vec draws each token's window, and new negatives for each neighbour. Here a neighbour is
    weighted by its chance of being in that window, and a token's neighbours share its negatives.
    The loss has the same expectation.
    """

    def __init__(self, spec: Spec, encoder: Encoder, label_smoothing: float) -> None:
        super().__init__(spec, encoder, label_smoothing)
        self.window = PretrainDetails.of(spec).context_options.window
        self.output_tokens = OutputTokens(spec, spec.architecture.hidden_size)

    def forward(self, encoder: Encoder, batch: Batch) -> dict[str, Tensor]:
        """For each token, its scores with its neighbours, their weights, and the negatives'."""
        rows, table, reach = batch.packed, self.output_tokens.table, self.window
        vectors, count = encoder.embeddings.look_up(rows), len(rows.ids)
        around = F.pad(F.embedding(rows.ids, table), (0, 0, reach, reach))
        offsets = [offset for offset in range(-reach, reach + 1) if offset]
        scores = [(vectors * around[reach + x : reach + x + count]).sum(1) for x in offsets]
        steps = torch.tensor(offsets, device=vectors.device)
        places = rows.positions[:, None] + steps
        is_in_row = (places >= 0) & (places < rows.lengths[rows.row_of_token][:, None])
        negatives = F.embedding(target_values(batch, torch.int64), table)
        return {
            "neighbours": torch.stack(scores, 1).float(),
            "weights": is_in_row * (reach + 1 - steps.abs()) / reach,
            "negatives": (vectors[:, None] * negatives).sum(2).float(),
        }

    def losses(self, outputs: dict[str, Tensor], batch: Batch) -> dict[str, Term]:
        of_negatives = F.softplus(outputs["negatives"]).sum(1, keepdim=True)
        by_pair = F.softplus(-outputs["neighbours"]) + of_negatives
        # A token inside a text has window + 1 neighbours on average.
        total = (outputs["weights"] * by_pair).sum() / (self.window + 1)
        return {"loss": Term(total, per="targets")}


class Glove(StaticObjective):
    """The product of two tokens' vectors must be the logarithm of how often they are neighbours.

    GloVe has two vectors for each token, and their sum is the result. So the encoder holds that
    sum, and the head holds their difference.
    """

    def __init__(self, spec: Spec, encoder: Encoder, label_smoothing: float) -> None:
        super().__init__(spec, encoder, label_smoothing)
        self.output_tokens = OutputTokens(spec, spec.architecture.hidden_size, "bias", "input_bias")

    def forward(self, encoder: Encoder, batch: Batch) -> dict[str, Tensor]:
        sums, own = encoder.embeddings.tokens, self.output_tokens
        tokens, neighbours = batch.packed.ids, batch.targets
        left = (F.embedding(tokens, sums) + F.embedding(tokens, own.table)) / 2
        right = (F.embedding(neighbours, sums) - F.embedding(neighbours, own.table)) / 2
        biases = own.input_bias.index_select(0, tokens) + own.bias.index_select(0, neighbours)
        return {"log_counts": ((left * right).sum(1) + biases).float()}

    def losses(self, outputs: dict[str, Tensor], batch: Batch) -> dict[str, Term]:
        log_counts, weights = target_values(batch, torch.float32).unbind(1)
        errors = weights * (outputs["log_counts"] - log_counts) ** 2
        return {"loss": Term(errors.sum(), per="targets")}


class TwoWayLM(Objective):
    """Each direction predicts the token that it will read next. They share one softmax."""

    def __init__(self, spec: Spec, encoder: Encoder, label_smoothing: float) -> None:
        super().__init__(spec, encoder, label_smoothing)
        self.output_tokens = OutputTokens(spec, spec.architecture.hidden_size // 2, "bias")

    def forward(self, encoder: Encoder, batch: Batch) -> dict[str, Tensor]:
        """The state of each direction that predicts each target."""
        forwards, backwards = encoder(batch.packed).chunk(2, -1)
        at = batch.target_positions
        return {"forward": forwards[at - 1], "backward": backwards[at + 1]}

    def losses(self, outputs: dict[str, Tensor], batch: Batch) -> dict[str, Term]:
        own, targets, smoothing = self.output_tokens, batch.targets, self.smoothing
        terms = {}
        for direction, hidden in outputs.items():
            loss = ops.mlm_loss(hidden, own.table, own.bias, targets, label_smoothing=smoothing)
            terms[f"{direction}_loss"] = Term(loss * len(targets), per="targets", weight=0.5)
        return terms
