"""The tokenizer: turns text into ids, adds the special tokens, and turns ids back into text."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from os.path import commonprefix
from typing import Any, Self

import numpy as np
import tokenizers
from numpy.typing import NDArray
from tokenizers import Encoding, models, normalizers
from tokenizers.normalizers import NFC, BertNormalizer, Lowercase
from tokenizers.pre_tokenizers import BertPreTokenizer, ByteLevel

from lit_bert.data.tokenization.chinese import SPACE_IN_CHINESE, is_spaced
from lit_bert.data.tokenization.roformer import with_jieba
from lit_bert.data.tokenization.settings import TokenizerSettings
from lit_bert.errors import UserError

Ids = NDArray[np.int32]
Offsets = NDArray[np.int32]  # [tokens, 2]: where each token starts and ends in its text.

_BATCH = 4096  # Texts per call. The library's results take far more memory than the ids.
_BLOCK = 16_384  # A longer text is tokenized in blocks of this many characters,
_MARGIN = 2048  # each with this much of the text on either side, which decides its outer tokens.
_NO_SETTINGS = TokenizerSettings()
_ROLES = {
    "pad_token": ("[PAD]", "<pad>"),
    "unk_token": ("[UNK]", "<unk>"),
    "cls_token": ("[CLS]", "<s>"),
    "sep_token": ("[SEP]", "</s>"),
    "mask_token": ("[MASK]", "<mask>"),
    "eos_token": ("<|endoftext|>",),
}


def bert_normalizer(backend: tokenizers.Tokenizer) -> BertNormalizer | None:
    """BERT's normalizer, if the backend has it alone, or after one that composes marks."""
    normalizer = backend.normalizer
    if isinstance(normalizer, normalizers.Sequence):
        steps = json.loads(normalizer.__getstate__())["normalizers"]
        if len(steps) == 2 and isinstance(normalizer[0], NFC):
            normalizer = normalizer[1]
    return normalizer if isinstance(normalizer, BertNormalizer) else None


def _as_arrays(encoding: Encoding) -> tuple[Ids, Offsets]:
    return np.array(encoding.ids, np.int32), np.array(encoding.offsets, np.int32).reshape(-1, 2)


class Tokenizer:
    def __init__(
        self, backend: tokenizers.Tokenizer, settings: TokenizerSettings = _NO_SETTINGS
    ) -> None:
        self.settings = settings
        backend.no_padding()
        backend.no_truncation()
        backend.encode_special_tokens = True  # Treat "[SEP]" in a user's text as ordinary text.
        self.backend = backend
        vocabulary = backend.get_vocab()
        self.size: int = max(vocabulary.values()) + 1
        candidates = ((role, name) for role, names in _ROLES.items() for name in reversed(names))
        usual = {role: name for role, name in candidates if name in vocabulary}
        self.special_tokens = usual | dict(settings.special_tokens)
        self.special_ids = {role: vocabulary[name] for role, name in self.special_tokens.items()}
        added = backend.get_added_tokens_decoder()
        self.control_ids = {*self.special_ids.values(), *(i for i in added if added[i].special)}
        # The backend normalizes these words, so keep their original spelling for display.
        self._added_words = {i: str(added[i].content) for i in added.keys() - self.control_ids}
        self._taking_spaces = {i for i in self._added_words if added[i].lstrip}
        ordinary = set(vocabulary.values()) - self.control_ids
        self.ordinary_ids: Ids = np.array(sorted(ordinary), dtype=np.int32)
        self._templates = {texts: self._find_template(texts) for texts in (1, 2)}
        single = self._templates[1]
        text_at = [text for text, _, _ in single].index(0)
        self.opener = [token for _, token, _ in single[:text_at]]
        # The token that ends a document. GPT-1 has none.
        closer = [token for _, token, _ in single[text_at + 1 :]]
        self.end_id: int | None = closer[0] if closer else self.special_ids.get("eos_token")

    @classmethod
    def from_json(cls, text: str, settings: TokenizerSettings = _NO_SETTINGS) -> Self:
        return cls(tokenizers.Tokenizer.from_str(text), settings)

    def to_json(self) -> str:
        return str(self.backend.to_str())

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle as JSON, because the backend's own pickle loses `encode_special_tokens`."""
        return self.from_json, (self.to_json(), self.settings)

    @property
    def is_wordpiece(self) -> bool:
        return isinstance(self.backend.model, models.WordPiece)

    @property
    def isolates_ideographs(self) -> bool:
        """Whether each Chinese character is tokenized alone, without affecting its neighbours."""
        normalizer = bert_normalizer(self.backend)
        return (
            normalizer is not None
            and normalizer.handle_chinese_chars
            and isinstance(self.backend.pre_tokenizer, BertPreTokenizer)
            and self.is_wordpiece
            and not self._added_words
        )

    @property
    def isolates_lines(self) -> bool:
        """Whether tokenizing stripped lines one by one gives the same tokens as the whole text."""
        splitter, normalizer = self.backend.pre_tokenizer, self.backend.normalizer
        if self._added_words:
            return False
        if isinstance(splitter, ByteLevel):
            as_gpt2 = splitter.use_regex and not splitter.add_prefix_space
            return as_gpt2 and isinstance(normalizer, Lowercase | None)
        return isinstance(splitter, BertPreTokenizer) and bert_normalizer(self.backend) is not None

    @cached_property
    def keeps_spaces(self) -> bool:
        """Whether a leading space changes a word's token, as it does in byte-level BPE."""
        bare, spaced = self.encode(["a", " a"])
        return not np.array_equal(bare, spaced)

    @cached_property
    def _runner(self) -> tokenizers.Tokenizer:
        """The backend that texts go through. `backend` lacks the steps that cannot be saved."""
        return with_jieba(self.backend) if self.settings.uses_jieba else self.backend

    def words(self, text: str) -> list[str]:
        """The normalized words of a text, each of which becomes one token or several."""
        normalizer, splitter = self._runner.normalizer, self._runner.pre_tokenizer
        text = normalizer.normalize_str(text) if normalizer else text
        return [word for word, _ in splitter.pre_tokenize_str(text)] if splitter else [text]

    def encode(self, texts: Sequence[str], limit: int | None = None) -> list[Ids]:
        """The ids of each text, with no special tokens added, or only the first `limit` ids."""
        short = self._encode([x for x in texts if len(x) <= _BLOCK], self._runner.encode_batch_fast)
        return [
            np.array(next(short).ids[:limit], np.int32)
            if len(text) <= _BLOCK
            else self._encode_long(text, limit)[0]
            for text in texts
        ]

    def encode_end(self, text: str, limit: int) -> Ids:
        """The last `limit` ids of a text."""
        ids = np.empty(0, np.int32)
        for start in reversed(range(0, len(text), _BLOCK)):
            ids = np.append(self._encode_block(text, start)[0], ids)
            if len(ids) >= limit:
                break
        return ids[-limit:]

    def encode_with_offsets(
        self, texts: Sequence[str], limit: int | None = None
    ) -> Iterator[tuple[Ids, Offsets]]:
        short = self.encodings([text for text in texts if len(text) <= _BLOCK])
        for text in texts:
            is_short = len(text) <= _BLOCK
            ids, offsets = _as_arrays(next(short)) if is_short else self._encode_long(text, limit)
            yield ids[:limit], offsets[:limit]

    def encodings(self, texts: Sequence[str]) -> Iterator[Encoding]:
        """The library's own results, with word ids. They take 200 bytes for each character."""
        return self._encode(texts, self._runner.encode_batch)

    def _encode_long(self, text: str, limit: int | None) -> tuple[Ids, Offsets]:
        blocks, count = [], 0
        for start in range(0, len(text), _BLOCK):
            blocks.append(self._encode_block(text, start))
            count += len(blocks[-1][0])
            if limit is not None and count >= limit:
                break
        ids, offsets = map(np.concatenate, zip(*blocks, strict=True))
        return ids[:limit], offsets[:limit]

    def _encode_block(self, text: str, start: int) -> tuple[Ids, Offsets]:
        """The tokens that start in one block of the text."""
        first, end = max(0, start - _MARGIN), start + _BLOCK
        ids, offsets = _as_arrays(*self.encodings([text[first : end + _MARGIN]]))
        offsets += first
        starts = offsets[:, 0].clip(max=len(text) - 1)  # RoBERTa gives a last space no width.
        inside = (start <= starts) & (starts < end)
        return ids[inside], offsets[inside]

    def _encode(self, texts: Sequence[str], encode: Callable[..., Any]) -> Iterator[Encoding]:
        # SentencePiece has special tokens in its vocabulary, so it would match "<s>" in a text.
        risky = self.control_ids if isinstance(self.backend.model, models.Unigram) else None
        for start in range(0, len(texts), _BATCH):
            batch = list(texts[start : start + _BATCH])
            encodings = encode(batch, add_special_tokens=False)
            for text, encoding in zip(batch, encodings, strict=True):
                if risky and not risky.isdisjoint(encoding.ids):
                    encoding = self._without_control_pieces.encode(text, add_special_tokens=False)
                yield encoding

    @cached_property
    def _without_control_pieces(self) -> tokenizers.Tokenizer:
        """A copy in which special tokens never match, because their names now contain a space."""
        config = json.loads(self.to_json())
        for index, piece in enumerate(config["model"]["vocab"]):
            if index in self.control_ids:
                piece[0] += " \0"
        for token in config["added_tokens"]:
            if token["id"] in self.control_ids:
                token["content"] += " \0"
        return tokenizers.Tokenizer.from_str(json.dumps(config))

    def token(self, token_id: int) -> str:
        return self._added_words.get(token_id) or str(self.backend.id_to_token(token_id))

    def readable(self, token_id: int) -> str:
        """A token for display. Byte-level BPE tokens are decoded, with a dot for each space."""
        if token_id in self.control_ids or not self.keeps_spaces:
            return self.token(token_id)
        return self._decode([token_id]).replace(" ", "·").replace("\n", "↵")

    def spell(self, token_id: int) -> str:
        """A token's text, without word-boundary marks such as `##`."""
        return self._decode([token_id]).strip()

    def decode(self, ids: Sequence[int], after: Sequence[int] = ()) -> str:
        """Return the text that `ids` add when they follow `after`, without special tokens."""
        before, whole = self._decode(after), self._decode([*after, *ids])
        return whole[len(commonprefix([before, whole])) :]  # noqa: RUF071 (these are not paths)

    def _decode(self, ids: Sequence[int]) -> str:
        pieces = [self._piece(int(i)) for i in ids if i not in self.control_ids]
        decoder = self.backend.decoder
        text = str(decoder.decode(pieces)) if decoder else " ".join(pieces)
        if self.is_wordpiece:  # WordPiece puts a space between any two Chinese characters.
            return SPACE_IN_CHINESE.sub("", text.removeprefix("##"))
        return text

    def _piece(self, token_id: int) -> str:
        """The token as the decoder expects it. Added words get the model's boundary marks."""
        word, splitter = self._added_words.get(token_id), self.backend.pre_tokenizer
        if word is None or self.is_wordpiece or splitter is None:
            return self.token(token_id)
        # In byte-level BPE, a space that the word did not take is a token of its own.
        spaced = is_spaced(word) and (token_id in self._taking_spaces or not self.keeps_spaces)
        parts = splitter.pre_tokenize_str(f" {word}" if spaced else word)
        piece = "".join(part for part, _ in parts)
        ending = getattr(self.backend.model, "end_of_word_suffix", None) or ""
        return (piece if spaced else piece.removeprefix("▁")) + ending

    @property
    def mask_id(self) -> int:
        if "mask_token" not in self.special_ids:
            raise UserError("masked-LM needs a [MASK] or <mask> token, and the tokenizer has none")
        return int(self.special_ids["mask_token"])

    @property
    def blank_id(self) -> int:
        """The token that represents an empty text, if the tokenizer adds no special tokens."""
        stand_ins = (self.end_id, self.special_ids.get("unk_token"), 0)
        return next(token for token in stand_ins if token is not None)

    @property
    def second_segment(self) -> int:
        return self._templates[2][-1][2]

    def room(self, max_length: int, texts: int) -> int:
        """The number of text tokens that fit in `max_length`, beside the special tokens."""
        specials = len(self._templates[texts]) - texts
        if max_length < specials + texts:
            raise UserError(f"--data.max_length must be at least {specials + texts}")
        return max_length - specials

    def join(self, *texts: Ids) -> tuple[Ids, Ids, NDArray[np.int64]]:
        """Add special tokens to one or two texts. Return ids, segments and the text positions."""
        template = self._templates[len(texts)]
        if len(template) == len(texts) and not any(map(len, texts)):
            template = [(None, self.blank_id, 0)]
        pieces = [[token] if text is None else texts[text] for text, token, _ in template]
        lengths = [len(piece) for piece in pieces]
        return (
            np.concatenate(pieces, dtype=np.int32),
            np.repeat([segment for _, _, segment in template], lengths).astype(np.int32),
            np.repeat([text is not None for text, _, _ in template], lengths).nonzero()[0],
        )

    def prompt(self, text: Ids) -> tuple[Ids, Ids]:
        """Return the ids and segments of a pair of texts, up to the start of the second text."""
        if self.end_id is None:
            raise UserError("the tokenizer has no end token, which generating needs")
        ids, segments, positions = self.join(text, np.array([self.end_id], np.int32))
        has_separator = positions[-1] > len(self.opener) + len(text)
        # GPT-2 has no separator, so its end token is kept to serve as one.
        end = positions[-1] if has_separator else positions[-1] + 1
        return ids[:end], segments[:end]

    def _find_template(self, texts: int) -> list[tuple[int | None, int, int]]:
        """List a sequence's parts as (text number or None for a special token, id, segment)."""
        probe = self.backend.encode("a", "a" if texts == 2 else None)
        template: list[tuple[int | None, int, int]] = []
        for text, token, segment in zip(probe.sequence_ids, probe.ids, probe.type_ids, strict=True):
            if text is None or not template or text != template[-1][0]:
                template.append((text, token, segment))
        if [text for text, _, _ in template if text is not None] != list(range(texts)):
            raise UserError("the tokenizer loses text: it gives no token for 'a', not even [UNK]")
        return template
