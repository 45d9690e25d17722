"""Reads a tokenizer from its files, and writes them."""

import json
import logging
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import normalizers

from lit_bert.data.io.files import is_our_model
from lit_bert.data.tokenization import backends
from lit_bert.data.tokenization.config import CONFIG_FILE, TokenizerConfig
from lit_bert.data.tokenization.scripts import has_accents
from lit_bert.data.tokenization.settings import TokenizerSettings
from lit_bert.data.tokenization.tokenizer import Tokenizer, bert_normalizer
from lit_bert.errors import UserError

log = logging.getLogger(__name__)

_SENTENCEPIECE_FILES = ("spm.model", "sentencepiece.bpe.model", "spiece.model")
TOKENIZER_FILES = ("tokenizer.json", "vocab.txt", "vocab.json", *_SENTENCEPIECE_FILES)
_GENERIC_CLASS = "PreTrainedTokenizerFast"  # transformers uses tokenizer.json as it is.


def find_tokenizer_file(path: Path) -> Path | None:
    return next(filter(Path.is_file, (path, *(path / name for name in TOKENIZER_FILES))), None)


def read_tokenizer(path: Path, lowercase: bool | None = None, guess: bool = True) -> Tokenizer:
    """Read a folder or a file. Lower-case if its config says so, or if it has no capitals.

    Without `guess`, the casing is what transformers takes from the config.
    """
    file = find_tokenizer_file(path)
    if file is None:
        raise UserError(
            f"{path} has no tokenizer.json or vocab.txt, nor vocab.json with merges.txt, nor a "
            "SentencePiece model; name a tokenizer with --data.tokenizer"
        )
    config = TokenizerConfig.beside(file)
    for key in config.python_only_keys:
        log.warning("Warning: ignoring the tokenizer's %s, as transformers does.", key)
    if lowercase is not None and config.kind == "BertJapanese":
        config = replace(config, values=config.values | {"do_lower_case": lowercase})
    backend = backends.read_backend(file, config)
    tokenizer = Tokenizer(backend, _settings(backend, config))
    if markers := config.markers - set(tokenizer.special_tokens.values()):
        tokenizer = Tokenizer(backends.with_ordinary_tokens(backend, markers), tokenizer.settings)
    if config.kind != "BertJapanese" and (guess or lowercase is not None):
        _set_casing(tokenizer, file, config, lowercase)
    return tokenizer


def lowercasing_first(tokenizer: Tokenizer) -> Tokenizer:
    """A tokenizer of any kind, changed so that a text and its lower case give the same tokens."""
    backend = tokenizer.backend
    if normalizer := bert_normalizer(backend):
        if not normalizer.lowercase:  # Unless told otherwise, it would now strip accents too.
            normalizer.strip_accents = bool(normalizer.strip_accents)
            normalizer.lowercase = True
    else:
        steps = filter(None, [normalizers.Lowercase(), backend.normalizer])
        backend.normalizer = normalizers.Sequence(list(steps))
    return Tokenizer(backend, tokenizer.settings)


def _settings(backend: tokenizers.Tokenizer, config: TokenizerConfig) -> TokenizerSettings:
    named = config.special_tokens.items()
    tokens = {role: name for role, name in named if backend.token_to_id(name) is not None}
    if tokens.get("unk_token") == tokens.get("eos_token"):
        tokens.pop("unk_token", None)  # GPT-2 names its end token, as it needs no unknown token.
    side = config.values.get("truncation_side") or (backend.truncation or {}).get("direction")
    uses_jieba = config.kind == "RoFormer"
    return TokenizerSettings(tokens, "left" if side == "left" else "right", uses_jieba=uses_jieba)


def _set_casing(
    tokenizer: Tokenizer, file: Path, config: TokenizerConfig, lowercase: bool | None
) -> None:
    backend = tokenizer.backend
    normalizer = bert_normalizer(backend)
    if not tokenizer.is_wordpiece or normalizer is None:
        if lowercase is not None:
            raise UserError(f"--data.lowercase is for WordPiece tokenizers, and {file} is not one")
        return
    is_stated = "do_lower_case" in config.values or not config.is_bare_vocabulary
    is_published_lower = is_stated and normalizer.lowercase
    has_capitals = any(backend.token_to_id(letter) is not None for letter in "ABCIST")
    if lowercase is not None:
        normalizer.lowercase = lowercase
    elif not is_stated:
        normalizer.lowercase = not has_capitals
    elif not (normalizer.lowercase or has_capitals or is_our_model(file.parent)):
        # Our own models are exempt: their weights were trained with the casing that was saved.
        log.info("Lower-casing: the vocabulary has no capitals (see --data.lowercase).")
        normalizer.lowercase = True
    would_strip = normalizer.lowercase and normalizer.strip_accents is None
    if would_strip and not is_published_lower and has_accents(backend.get_vocab()):
        normalizer.strip_accents = False  # Lower-casing must keep marks that the vocabulary has.


def save_tokenizer(
    tokenizer: Tokenizer,
    folder: Path,
    longest_row: float,
    has_segments: bool = True,
    fills_masks: bool = False,
) -> None:
    """Write the files with which transformers gives our ids, and truncates at `longest_row`.

    For a model that `fills_masks`, transformers must find the mask token in a text. It then finds
    the other special tokens there too.
    """
    stored, side = json.loads(tokenizer.to_json()), tokenizer.settings.truncation_side
    # The GPTs in transformers would look segment ids up in the token embeddings.
    inputs = ["input_ids", *(["token_type_ids"] if has_segments else []), "attention_mask"]
    config: dict[str, Any] = {
        **tokenizer.special_tokens,
        "tokenizer_class": _hub_class(tokenizer, stored),
        "model_input_names": inputs,
        "split_special_tokens": not fills_masks,
        "truncation_side": side,
    }
    if tokenizer.is_wordpiece and (normalizer := bert_normalizer(tokenizer.backend)):
        config |= {key: getattr(normalizer, name) for name, key in backends.NORMALIZER_KEYS.items()}
    if longest_row < math.inf:
        config["model_max_length"] = int(longest_row)
        stored["truncation"] = {  # This is for those who use the tokenizers library directly.
            "direction": side.title(),
            "max_length": int(longest_row),
            "strategy": "LongestFirst",
            "stride": 0,
        }
    if stored["model"]["type"] == "Unigram":
        _demote_control_pieces(stored["model"]["vocab"], tokenizer.control_ids)
    (folder / "tokenizer.json").write_text(json.dumps(stored, ensure_ascii=False), "utf-8")
    (folder / CONFIG_FILE).write_text(json.dumps(config, indent=2) + "\n")


def _hub_class(tokenizer: Tokenizer, stored: dict[str, Any]) -> str:
    """All but the generic class keep only the vocabulary of tokenizer.json, and build the rest."""
    if tokenizer.settings.uses_jieba:
        return "RoFormerTokenizer"
    return "BertTokenizer" if _is_bert(tokenizer, stored) else _GENERIC_CLASS


def _is_bert(tokenizer: Tokenizer, stored: dict[str, Any]) -> bool:
    """Whether BertTokenizer would build the same backend from the config that we write."""
    normalizer, names = tokenizer.backend.normalizer, tokenizer.special_tokens
    has_roles = names.keys() >= backends.BERT_TOKENS.keys()
    if not (has_roles and isinstance(normalizer, normalizers.BertNormalizer)):
        return False
    vocabulary = {name: tokenizer.special_ids[role] for role, name in names.items()}
    theirs = json.loads(backends.bert_backend(vocabulary, names).to_str())
    return (
        normalizer.clean_text
        and all(stored[part] == theirs[part] for part in ("pre_tokenizer", "post_processor"))
        and stored["model"] | {"vocab": {}} == theirs["model"] | {"vocab": {}}
    )


def _demote_control_pieces(pieces: list[list[Any]], control_ids: set[int]) -> None:
    """SentencePiece would match "<s>" in a text, unless its characters score better than it."""
    lowest = min(score for index, (_, score) in enumerate(pieces) if index not in control_ids)
    for index in control_ids:
        if index < len(pieces):
            pieces[index][1] = min(lowest, -1.0) * (len(pieces[index][0]) + 1)
