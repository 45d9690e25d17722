"""The rows of texts to embed, each of which begins with a prompt."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lit_bert.data.batch import Row
from lit_bert.data.tokenization.alignment import encode_to_truncate, encode_whole, truncate
from lit_bert.data.tokenization.long_texts import keep_ends, windows_over
from lit_bert.data.tokenization.tokenizer import Ids, Tokenizer
from lit_bert.errors import UserError
from lit_bert.tasks.embed.settings import EmbedSettings
from lit_bert.training.spec import Spec


@dataclass(kw_only=True)
class WindowedText(Row):
    """The first window of a text or a pair that does not fit in one row."""

    texts: Sequence[Ids]  # Whole, with the prompt.
    places: Sequence[Sequence[Ids]]  # For each window and text, the indices of the tokens in it.


def prompt_size(spec: Spec, prompt: str) -> int:
    """The prompt's own tokens. A space at its end belongs to the text's first token."""
    return len(spec.tokenizer.encode([prompt.rstrip(" ")])[0])


def unpooled_length(spec: Spec, prompt: str) -> int:
    """How many of a row's first tokens are not pooled, as sentence-transformers counts them."""
    if EmbedSettings.of(spec).include_prompt or not prompt:
        return 0
    return len(spec.tokenizer.opener) + len(spec.tokenizer.encode([prompt])[0])


class TextRows:
    """Each example is one text or a pair. The prompt goes before its first text."""

    def __init__(self, examples: Sequence[Sequence[str]], spec: Spec, prompt: str = "") -> None:
        self.spec, tokenizer = spec, spec.tokenizer
        self.room = {
            count: tokenizer.room(spec.max_length, count) for count in {*map(len, examples)}
        }
        self.prompt_size = prompt_size(spec, prompt)
        self.unpooled = unpooled_length(spec, prompt)
        if prompt and any(self.prompt_size >= room // count for count, room in self.room.items()):
            raise UserError(
                f"the prompt {prompt!r} has {self.prompt_size} tokens, which leaves no room for a "
                f"text in {spec.max_length}; see --data.max_length"
            )
        texts = [(prompt + first, *rest) for first, *rest in examples]
        if spec.long_texts == "start":
            self.texts = encode_to_truncate(texts, tokenizer, spec.max_length)
        else:
            self.texts = encode_whole(texts, tokenizer)
        self.truncated = sum(map(self.is_truncated, range(len(self))))

    def __len__(self) -> int:
        return len(self.texts)

    def is_truncated(self, index: int) -> bool:
        return self.spec.long_texts != "windows" and self._is_long(self.texts[index])

    def draw(self, index: int, random: np.random.Generator) -> Row:
        texts = self.texts[index]
        if not self._is_long(texts):
            return self._joined(texts)
        kept = truncate(texts, self.room[len(texts)], self.spec.tokenizer.settings)
        if self.spec.long_texts == "start":
            return self._joined(kept)
        places = self._places(texts, list(map(len, kept)))
        first, *more = (self._joined(list(map(np.take, texts, each))) for each in places)
        if not more:
            return first
        first.more = more
        return WindowedText(**vars(first), texts=texts, places=places)

    def _places(self, texts: Sequence[Ids], sizes: list[int]) -> list[list[Ids]]:
        """The tokens of each row of a long example. Every row has the whole prompt."""
        indices = [np.arange(len(text), dtype=np.int32) for text in texts]
        prompt, indices[0] = np.split(indices[0], [self.prompt_size])
        sizes[0] -= len(prompt)
        if self.spec.long_texts == "ends":
            rows = [list(map(keep_ends, indices, sizes))]
        else:
            rows = list(windows_over(indices, sizes))
        return [[np.concatenate([prompt, first]), *rest] for first, *rest in rows]

    def _is_long(self, texts: Sequence[Ids]) -> bool:
        return sum(map(len, texts)) > self.room[len(texts)]

    def _joined(self, texts: Sequence[Ids]) -> Row:
        ids, segments, _ = self.spec.tokenizer.join(*texts)
        return Row(ids, segments, prompt_length=self.unpooled)


def merge_windows(vectors: Tensor, row: WindowedText, tokenizer: Tokenizer) -> tuple[Ids, Tensor]:
    """The tokens of the uncut row, each with its mean vector over the windows that hold it."""
    ids, _, of_texts = tokenizer.join(*row.texts)
    specials = np.delete(np.arange(len(ids)), of_texts)
    by_text = np.split(of_texts, np.cumsum(list(map(len, row.texts)))[:-1])
    windows = (np.concatenate([specials, *map(np.take, by_text, each)]) for each in row.places)
    places = torch.from_numpy(np.concatenate(list(map(np.sort, windows))))
    sums = vectors.new_zeros(len(ids), vectors.shape[1]).index_add_(0, places, vectors)
    return ids, sums.div_(places.bincount()[:, None])
