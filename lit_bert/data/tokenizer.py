"""Text to token ids, and ids to the rows that a model reads."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
import tokenizers
from numpy.typing import NDArray
from tokenizers.normalizers import BertNormalizer

from lit_bert.errors import UserError

Ids = NDArray[np.int32]

_BATCH = 4096  # Bounds the memory of the tokenizer's own results, which are far larger than ids.
_ROLES = {
    "pad_token": ("[PAD]", "<pad>"),
    "unk_token": ("[UNK]", "<unk>"),
    "cls_token": ("[CLS]", "<s>"),
    "sep_token": ("[SEP]", "</s>"),
    "mask_token": ("[MASK]", "<mask>"),
}


class Tokenizer:
    def __init__(self, backend: tokenizers.Tokenizer) -> None:
        backend.no_padding()
        backend.no_truncation()
        backend.encode_special_tokens = True  # "[SEP]" in a user's text is text.
        self.backend = backend
        vocabulary = backend.get_vocab()
        self.size: int = max(vocabulary.values()) + 1
        self.special_tokens = {
            role: name
            for role, names in _ROLES.items()
            for name in reversed(names)
            if name in vocabulary
        }
        self._special_ids = {role: vocabulary[name] for role, name in self.special_tokens.items()}
        ordinary = set(vocabulary.values()) - set(self._special_ids.values())
        self.ordinary_ids: Ids = np.array(sorted(ordinary), dtype=np.int32)
        self._layouts = {texts: self._find_layout(texts) for texts in (1, 2)}

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls(tokenizers.Tokenizer.from_str(text))

    def to_json(self) -> str:
        return str(self.backend.to_str())

    def __reduce__(self) -> tuple[object, ...]:
        """The backend's own pickle forgets `encode_special_tokens`."""
        return self.from_json, (self.to_json(),)

    def save(self, folder: Path, positions: int) -> None:
        config = {**self.special_tokens, "model_max_length": positions}
        normalizer = self.backend.normalizer
        if isinstance(normalizer, BertNormalizer):
            config |= {
                "tokenizer_class": "BertTokenizer",
                "do_lower_case": normalizer.lowercase,
                "strip_accents": normalizer.strip_accents,
                "tokenize_chinese_chars": normalizer.handle_chinese_chars,
            }
        else:
            config["tokenizer_class"] = "PreTrainedTokenizerFast"
        (folder / "tokenizer.json").write_text(self.to_json(), encoding="utf-8")
        (folder / "tokenizer_config.json").write_text(json.dumps(config, indent=2) + "\n")

    def encode(self, texts: Sequence[str]) -> list[Ids]:
        """The ids of each text, with no special tokens added."""
        return [
            np.array(encoding.ids, dtype=np.int32)
            for start in range(0, len(texts), _BATCH)
            for encoding in self.backend.encode_batch_fast(
                list(texts[start : start + _BATCH]), add_special_tokens=False
            )
        ]

    def token(self, token_id: int) -> str:
        return str(self.backend.id_to_token(token_id))

    def spell(self, token_id: int) -> str:
        """A token as text, without the marks for where words begin or go on."""
        return str(self.backend.decode([token_id])).strip().removeprefix("##")

    @property
    def mask_id(self) -> int:
        if "mask_token" not in self.special_tokens:
            raise UserError("masked-LM needs a [MASK] or <mask> token, and the tokenizer has none")
        return self._special_ids["mask_token"]

    def room(self, max_length: int, texts: int) -> int:
        """How many tokens of one or two texts fit in a row."""
        specials = len(self._layouts[texts]) - texts
        if max_length < specials + texts:
            raise UserError(f"--data.max_length must be at least {specials + texts}")
        return max_length - specials

    def join(self, *texts: Ids) -> tuple[Ids, Ids, NDArray[np.int64]]:
        """One or two texts as a row: its ids, its segments, and the positions that hold text."""
        layout = self._layouts[len(texts)]
        pieces = [[token] if text is None else texts[text] for text, token, _ in layout]
        lengths = [len(piece) for piece in pieces]
        return (
            np.concatenate(pieces, dtype=np.int32),
            np.repeat([segment for _, _, segment in layout], lengths).astype(np.int32),
            np.repeat([text is not None for text, _, _ in layout], lengths).nonzero()[0],
        )

    def _find_layout(self, texts: int) -> list[tuple[int | None, int, int]]:
        """The parts of a row, each as (which text or None, the id if None, the segment)."""
        probe = self.backend.encode("a", "a" if texts == 2 else None)
        layout: list[tuple[int | None, int, int]] = []
        for text, token, segment in zip(probe.sequence_ids, probe.ids, probe.type_ids, strict=True):
            if text is None or not layout or text != layout[-1][0]:
                layout.append((text, token, segment))
        if not layout or layout[0][0] is not None:
            raise UserError("the tokenizer must open each row with a token such as [CLS]")
        return layout
