"""Checks that a tokenizer belongs to a model's weights."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

from lit_bert.data.tokenization.tokenizer import Tokenizer

# It shows casing, accents, marks, and splitting at ideographs and punctuation. Stored digests
# depend on it.
_PROBE = "Ab café, l'Été 12.5% 北京ＡＢ１ パン कुल 한국어 น้ำ"


def tokenizer_digest(tokenizer: Tokenizer, size: int) -> str:
    """A digest of the first `size` tokens, and of how the tokenizer splits and frames a text.

    It does not depend on how the files spell these out, which changes when they are saved again.
    """
    backend = tokenizer.backend
    stored, pair = json.loads(tokenizer.to_json()), backend.encode("", "")
    added = {token["id"]: token["content"] for token in stored["added_tokens"]}
    facts = [
        [added.get(index) or backend.model.id_to_token(index) for index in range(size)],
        stored["model"].get("merges"),
        tokenizer.words(_PROBE),
        pair.ids,
        pair.type_ids,
    ]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def describe_tokenizer(tokenizer: Tokenizer) -> dict[str, Any]:
    """What `model/` notes about its tokenizer."""
    return {
        "size": tokenizer.size,
        "sha256": tokenizer_digest(tokenizer, tokenizer.size),
        "favours_first_text": tokenizer.settings.favours_first_text,
    }


def special_ids(tokenizer: Tokenizer) -> dict[str, int | None]:
    """The ids of the special tokens, as config.json has them."""
    return {
        "pad_token_id": tokenizer.special_ids.get("pad_token"),
        "bos_token_id": tokenizer.opener[0] if tokenizer.opener else tokenizer.end_id,
        "eos_token_id": tokenizer.end_id,
    }


def find_mismatch(tokenizer: Tokenizer, config: Mapping[str, Any], vocab_size: int) -> str | None:
    """Why the tokenizer is not that of the model with this config, if there is evidence for it."""
    notes = config.get("lit_bert", {})
    if trained := notes.get("tokenizer"):  # Tokens may have been added since, with embeddings.
        if tokenizer_digest(tokenizer, trained["size"]) == trained["sha256"]:
            return None
        return "its vocabulary, casing or splitting is not what the model was trained with"
    if not _could_be_padded(tokenizer.size, vocab_size, slack=0 if notes else 128):
        return f"it has {tokenizer.size:,} tokens, and the model has {vocab_size:,} embeddings"
    ours = special_ids(tokenizer)
    if notes:  # We wrote these two from the tokenizer. RoBERTa's pad id comes from its positions.
        wrong = [k for k in ("bos_token_id", "eos_token_id") if config.get(k, ours[k]) != ours[k]]
    else:  # Published configs often keep default ids, so only padding with a word is evidence.
        pads_with_word = _is_word(tokenizer, config.get("pad_token_id"))
        wrong = ["pad_token_id"] if pads_with_word and ours["pad_token_id"] is not None else []
    if wrong:
        return f"its {wrong[0]} is {ours[wrong[0]]}, but config.json has {config[wrong[0]]}"
    return None


def _could_be_padded(tokens: int, embeddings: int, slack: int) -> bool:
    """A table may have a few spare rows, or many if its size was chosen as a round number."""
    if embeddings % 64 == 0 or embeddings % 1000 == 0:
        return embeddings - tokens <= max(128, embeddings // 2)
    return embeddings - tokens <= max(slack, embeddings // 100)


def _is_word(tokenizer: Tokenizer, token_id: object) -> bool:
    if not isinstance(token_id, int) or not 0 <= token_id < tokenizer.size:
        return False
    is_reserved = re.fullmatch(r"\[.+\]|<.+>", tokenizer.token(token_id))  # Such as [unused1].
    return token_id not in tokenizer.control_ids and not is_reserved
