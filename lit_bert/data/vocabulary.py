"""Where a tokenizer comes from: tokenizer.json, vocab.txt, or training on the data."""

import logging
from collections.abc import Sequence
from pathlib import Path

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors, trainers

from lit_bert.data.files import is_our_model, read_json_object, read_lines
from lit_bert.data.tokenizer import Tokenizer
from lit_bert.errors import UserError

log = logging.getLogger(__name__)

TOKENIZER_FILES = ("tokenizer.json", "vocab.txt")
_SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
_NORMALIZER_KEYS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def find_tokenizer_file(path: Path) -> Path | None:
    return next(
        (file for file in (path, *(path / name for name in TOKENIZER_FILES)) if file.is_file()),
        None,
    )


def read_tokenizer(path: Path, lowercase: bool | None = None) -> Tokenizer:
    """From a folder or a file. By default it lower-cases if it was made to or has no capitals."""
    file = find_tokenizer_file(path)
    if file is None:
        raise UserError(
            f"{path} has no {' or '.join(TOKENIZER_FILES)}; name one with --data.tokenizer"
        )
    backend = _read_backend(file)
    normalizer = backend.normalizer
    if not isinstance(normalizer, normalizers.BertNormalizer):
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
        # A run's own casing was chosen already, and is what its weights were trained on.
        log.info(
            "Lower-casing, as the vocabulary has no capitals (--data.lowercase overrides this)."
        )
        normalizer.lowercase = True
    return Tokenizer(backend)


def _read_backend(file: Path) -> tokenizers.Tokenizer:
    if file.suffix == ".json":
        try:
            return tokenizers.Tokenizer.from_file(str(file))
        except Exception as error:  # The library raises the base class.
            raise UserError(f"{file} is not a tokenizer: {error}") from None
    vocabulary = {token: index for index, token in enumerate(read_lines(file, "utf-8"))}
    for token in ("[UNK]", "[CLS]", "[SEP]"):
        if token not in vocabulary:
            raise UserError(f"{file} is not a BERT vocabulary: it has no line {token}")
    return _wordpiece(vocabulary, lowercase=True)


def train_tokenizer(texts: Sequence[str], vocab_size: int, lowercase: bool) -> Tokenizer:
    """WordPiece, with every character of the texts and merges up to `vocab_size`."""

    def train(size: int, reserved: list[str]) -> dict[str, int]:
        backend = _wordpiece({token: i for i, token in enumerate(_SPECIAL_TOKENS)}, lowercase)
        trainer = trainers.WordPieceTrainer(
            vocab_size=size, min_frequency=2, special_tokens=reserved, show_progress=False
        )
        backend.train_from_iterator(texts, trainer)
        return dict(backend.get_vocab(with_added_tokens=False))

    # The trainer numbers "##x" pieces in hash order and breaks ties by number. Reserving them in
    # sorted order makes every rank, and every rerun, arrive at the same vocabulary.
    characters = sorted(train(0, _SPECIAL_TOKENS).keys() - set(_SPECIAL_TOKENS))
    return Tokenizer(_wordpiece(train(vocab_size, _SPECIAL_TOKENS + characters), lowercase))


def _wordpiece(vocabulary: dict[str, int], lowercase: bool) -> tokenizers.Tokenizer:
    backend = tokenizers.Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    backend.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.decoder = decoders.WordPiece()
    backend.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B:1 [SEP]:1",
        special_tokens=[(token, vocabulary[token]) for token in ("[CLS]", "[SEP]")],
    )
    backend.add_special_tokens([token for token in _SPECIAL_TOKENS if token in vocabulary])
    return backend
