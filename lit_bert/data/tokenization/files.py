"""Reads a tokenizer from its files, and writes them."""

import json
import logging
import math
import re
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers

from lit_bert.data.io.files import is_our_model, read_json_object, read_lines
from lit_bert.data.tokenization.tokenizer import Tokenizer
from lit_bert.data.tokenization.vocabulary import byte_level, wordpiece
from lit_bert.errors import UserError

log = logging.getLogger(__name__)

TOKENIZER_FILES = ("tokenizer.json", "vocab.txt", "vocab.json")
_NORMALIZER_KEYS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def find_tokenizer_file(path: Path) -> Path | None:
    return next(filter(Path.is_file, (path, *(path / name for name in TOKENIZER_FILES))), None)


def read_tokenizer(path: Path, lowercase: bool | None = None) -> Tokenizer:
    """Read a folder or a file. Lower-case if its config says so, or if it has no capitals."""
    file = find_tokenizer_file(path)
    if file is None:
        raise UserError(
            f"{path} has no tokenizer.json or vocab.txt, nor vocab.json with merges.txt; name a "
            "tokenizer with --data.tokenizer"
        )
    backend = _read_backend(file)
    normalizer = backend.normalizer
    is_wordpiece = isinstance(backend.model, models.WordPiece)
    if not (is_wordpiece and isinstance(normalizer, normalizers.BertNormalizer)):
        if lowercase is not None:
            raise UserError(f"--data.lowercase is for WordPiece tokenizers, and {file} is not one")
        return Tokenizer(backend)

    settings_file = file.with_name("tokenizer_config.json")
    settings = read_json_object(settings_file) if settings_file.is_file() else {}
    for theirs, ours in _NORMALIZER_KEYS.items():
        if theirs in settings:
            setattr(normalizer, ours, settings[theirs])
    has_capitals = any(backend.token_to_id(letter) is not None for letter in "ABCIST")
    if lowercase is not None:
        normalizer.lowercase = lowercase
    elif file.suffix != ".json" and "do_lower_case" not in settings:
        normalizer.lowercase = not has_capitals
    elif not (normalizer.lowercase or has_capitals or is_our_model(file.parent)):
        # Our own models are exempt: their weights were trained with the casing that was saved.
        log.info("Lower-casing: the vocabulary has no capitals (see --data.lowercase).")
        normalizer.lowercase = True
    return Tokenizer(backend)


def _read_backend(file: Path) -> tokenizers.Tokenizer:
    try:
        if file.suffix == ".json" and file.name != "vocab.json":
            return tokenizers.Tokenizer.from_file(str(file))
        backend = _read_bpe(file) if file.suffix == ".json" else _read_wordpiece(file)
    except UserError:
        raise
    except Exception as error:  # The tokenizers library raises plain Exception.
        raise UserError(f"{file} is not a tokenizer: {error}") from None
    if (added_file := file.with_name("added_tokens.json")).is_file():
        added = read_json_object(added_file)
        in_order = sorted(added, key=added.__getitem__)
        backend.add_tokens([token for token in in_order if backend.token_to_id(token) is None])
    return backend


def _read_wordpiece(file: Path) -> tokenizers.Tokenizer:
    """Read one token per line. In ERNIE 1.0 each token is followed by a tab and its id."""
    lines = read_lines(file, "utf-8")
    numbered = [re.fullmatch(r"(.*)\t([0-9]{1,7})", line) for line in lines if line]
    if numbered and all(numbered):
        vocabulary = {match[1]: int(match[2]) for match in numbered if match}
    else:
        vocabulary = {token: index for index, token in enumerate(lines)}
    for token in ("[UNK]", "[CLS]", "[SEP]"):
        if token not in vocabulary:
            raise UserError(f"{file} is not a BERT vocabulary: it has no line {token}")
    # A repeated token leaves a gap in the ids. Fill it, or an added token would reuse an id.
    gaps = set(range(max(vocabulary.values()))) - set(vocabulary.values())
    return wordpiece(vocabulary | {f"[gap{index}]": index for index in gaps}, lowercase=True)


def _read_bpe(file: Path) -> tokenizers.Tokenizer:
    if not (merges_file := file.with_name("merges.txt")).is_file():
        raise UserError(f"{file} needs merges.txt beside it")
    vocabulary, merges = models.BPE.read_file(str(file), str(merges_file))
    if not any(token.endswith("</w>") for token in vocabulary):
        return byte_level(models.BPE(vocabulary, merges))
    # This is GPT-1's BPE, which lower-cases and marks the end of each word.
    model = models.BPE(vocabulary, merges, unk_token="<unk>", end_of_word_suffix="</w>")
    backend = tokenizers.Tokenizer(model)
    backend.normalizer = normalizers.BertNormalizer(lowercase=True)
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.decoder = decoders.BPEDecoder("</w>")
    return backend


def save_tokenizer(
    tokenizer: Tokenizer, folder: Path, longest_row: float, has_segments: bool = True
) -> None:
    # The GPTs in transformers would look segment ids up in the token embeddings.
    inputs = ["input_ids", *(["token_type_ids"] if has_segments else []), "attention_mask"]
    config: dict[str, Any] = {**tokenizer.special_tokens, "model_input_names": inputs}
    if longest_row < math.inf:
        config["model_max_length"] = longest_row
    normalizer = tokenizer.backend.normalizer
    if (
        tokenizer.is_wordpiece
        and tokenizer.opener
        and isinstance(normalizer, normalizers.BertNormalizer)
    ):
        config |= {
            "tokenizer_class": "BertTokenizer",
            "do_lower_case": normalizer.lowercase,
            "strip_accents": normalizer.strip_accents,
            "tokenize_chinese_chars": normalizer.handle_chinese_chars,
        }
    else:
        config["tokenizer_class"] = "PreTrainedTokenizerFast"
    (folder / "tokenizer.json").write_text(tokenizer.to_json(), encoding="utf-8")
    (folder / "tokenizer_config.json").write_text(json.dumps(config, indent=2) + "\n")
