"""Builds a `tokenizers` backend from a vocabulary file, to split text as its config says."""

import json
import re
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers, processors

from lit_bert.data.io.files import read_lines
from lit_bert.data.tokenization.config import TokenizerConfig, is_sentencepiece
from lit_bert.data.tokenization.sentencepiece import mend_offsets, read_sentencepiece
from lit_bert.data.tokenization.vocabulary import byte_level
from lit_bert.errors import UserError

BERT_TOKENS = {
    f"{role}_token": f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")
}
# The config key of each attribute of BERT's normalizer.
NORMALIZER_KEYS = {
    "lowercase": "do_lower_case",
    "strip_accents": "strip_accents",
    "handle_chinese_chars": "tokenize_chinese_chars",
}


def read_backend(file: Path, config: TokenizerConfig) -> tokenizers.Tokenizer:
    try:
        if file.name == "vocab.json":
            backend = _read_bpe(file, config)
        elif file.suffix == ".json":
            backend = tokenizers.Tokenizer.from_file(str(file))
        elif is_sentencepiece(file):
            backend = read_sentencepiece(file, config)
        else:
            backend = _read_wordpiece(file, config)
        mend_offsets(backend)
        _add_tokens(backend, config)
        if not config.is_generic:
            _follow_splitting(backend, config)
            _follow_special_tokens(backend, config)
        if file.name == "vocab.json" and config.kind == "GPT2":
            _use_gpt2_template(backend, config)
    except UserError:
        raise
    except Exception as error:  # The tokenizers library raises plain Exception.
        raise UserError(f"{file} is not a tokenizer: {error}") from None
    return backend


def bert_backend(vocabulary: dict[str, int], names: dict[str, str]) -> tokenizers.Tokenizer:
    """What transformers' BertTokenizer builds by default, with these special tokens."""
    backend = tokenizers.Tokenizer(models.WordPiece(vocabulary, unk_token=names["unk_token"]))
    backend.normalizer = normalizers.BertNormalizer(lowercase=True)
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.decoder = decoders.WordPiece()
    _use_bert_template(backend, names["cls_token"], names["sep_token"])
    backend.add_special_tokens([token for token in names.values() if token in vocabulary])
    return backend


def _read_wordpiece(file: Path, config: TokenizerConfig) -> tokenizers.Tokenizer:
    """Read one token per line. In ERNIE 1.0 each token is followed by a tab and its id."""
    lines = read_lines(file, "utf-8")
    # An editor may leave blank lines at the end. They count only if added tokens come after them.
    if {token.content for token in config.added_tokens} <= set(lines):
        while lines and not lines[-1].strip(" \t"):
            lines.pop()
    numbered = [re.fullmatch(r"(.*)\t([0-9]{1,7})", line) for line in lines if line]
    if numbered and all(numbered):
        vocabulary = {match[1]: int(match[2]) for match in numbered if match}
    else:
        vocabulary = {token: index for index, token in enumerate(lines)}
    renamed = {role: name for role, name in config.special_tokens.items() if name in vocabulary}
    names = BERT_TOKENS | renamed
    for role in ("unk_token", "cls_token", "sep_token"):
        if names[role] not in vocabulary:
            token = config.special_tokens.get(role, names[role])
            raise UserError(f"{file} is not a BERT vocabulary: it has no line {token}")
    # A repeated token leaves a gap in the ids. Fill it, or an added token would reuse an id.
    gaps = set(range(max(vocabulary.values()))) - set(vocabulary.values())
    backend = bert_backend(vocabulary | {f"[gap{index}]": index for index in gaps}, names)
    if config.kind == "MPNet":
        _use_roberta_template(backend, names["cls_token"], names["sep_token"])
    return backend


def _read_bpe(file: Path, config: TokenizerConfig) -> tokenizers.Tokenizer:
    if not (merges_file := file.with_name("merges.txt")).is_file():
        raise UserError(f"{file} needs merges.txt beside it")
    vocabulary, merges = models.BPE.read_file(str(file), str(merges_file))
    if not any(token.endswith("</w>") for token in vocabulary):
        return byte_level(models.BPE(vocabulary, merges))
    # This is GPT-1's BPE, which lower-cases and marks the end of each word.
    unknown = config.special_tokens.get("unk_token", "<unk>")
    model = models.BPE(vocabulary, merges, unk_token=unknown, end_of_word_suffix="</w>")
    backend = tokenizers.Tokenizer(model)
    backend.normalizer = normalizers.BertNormalizer(lowercase=True)
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.decoder = decoders.BPEDecoder("</w>")
    return backend


def _add_tokens(backend: tokenizers.Tokenizer, config: TokenizerConfig) -> None:
    named = config.special_tokens.values()
    present = {token.content for token in backend.get_added_tokens_decoder().values()}
    for token in config.added_tokens:
        if token.content not in present:
            is_special = token.special or token.content in named
            (backend.add_special_tokens if is_special else backend.add_tokens)([token])
            present.add(token.content)
    for name in (*named, *sorted(config.markers)):
        # A SentencePiece model may lack some, as DeBERTa's lacks [MASK]. They get the next ids.
        is_wanted = is_sentencepiece(config.file) or backend.token_to_id(name) is not None
        if name not in present and is_wanted:
            backend.add_special_tokens([name])


def with_ordinary_tokens(backend: tokenizers.Tokenizer, names: set[str]) -> tokenizers.Tokenizer:
    """Return a copy in which these special tokens are found in a text, as added words are."""
    stored = json.loads(backend.to_str())
    for token in stored["added_tokens"]:
        token["special"] = token["special"] and token["content"] not in names
    return tokenizers.Tokenizer.from_str(json.dumps(stored))


def _follow_splitting(backend: tokenizers.Tokenizer, config: TokenizerConfig) -> None:
    values, normalizer = config.values, backend.normalizer
    if config.kind == "BertJapanese":
        _split_as_japanese(backend, config)
    elif isinstance(backend.model, models.WordPiece):
        for attribute, key in NORMALIZER_KEYS.items():
            if key in values and isinstance(normalizer, normalizers.BertNormalizer):
                value = values[key]
                setattr(normalizer, attribute, value if key == "strip_accents" else bool(value))
        if config.kind == "RoFormer" and isinstance(normalizer, normalizers.BertNormalizer):
            normalizer.handle_chinese_chars = False  # Whatever the config says.
    elif config.kind in ("Albert", "DebertaV2") and normalizer:
        in_file = {
            "do_lower_case": normalizer.normalize_str("A") == "a",
            "keep_accents": normalizer.normalize_str("é") != "e",
        }
        for key, value in in_file.items():
            if config.file.suffix == ".json" and values.get(key, value) != value:
                config.refuse(key, "its tokenizer.json does the opposite")

    if (adds_space := values.get("add_prefix_space")) is not None:
        splitter: Any = backend.pre_tokenizer
        steps: Any = splitter if isinstance(splitter, pre_tokenizers.Sequence) else [splitter]
        for step in steps:
            if isinstance(step, pre_tokenizers.ByteLevel):
                step.add_prefix_space = adds_space
            elif isinstance(step, pre_tokenizers.Metaspace):
                otherwise = "first" if config.kind == "DebertaV2" else "never"
                step.prepend_scheme = "always" if adds_space else otherwise


def _split_as_japanese(backend: tokenizers.Tokenizer, config: TokenizerConfig) -> None:
    """Unlike BERT, BertJapaneseTokenizer does not make each kanji a word."""
    get = config.values.get
    steps: list[normalizers.Normalizer] = []
    finds_words = get("do_word_tokenize", True)
    if finds_words:
        lowercase = bool(get("do_lower_case"))
        steps.append(normalizers.BertNormalizer(handle_chinese_chars=False, lowercase=lowercase))
        if not lowercase:
            steps.append(normalizers.NFC())
    if get("subword_tokenizer_type") == "character":
        splitters = [pre_tokenizers.Split(Regex(r"[\s\S]"), "isolated")]
        if finds_words:
            # The spaces between words are dropped, but not those that NFKC makes. So until then
            # they are control characters, which the text has none of by now.
            steps.append(normalizers.Replace(" ", "\x01"))
            splitters.insert(0, pre_tokenizers.Split("\x01", "removed"))
        steps.append(normalizers.NFKC())
        backend.pre_tokenizer = pre_tokenizers.Sequence(splitters)
    elif not finds_words:
        backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    backend.normalizer = normalizers.Sequence(steps)


def _follow_special_tokens(backend: tokenizers.Tokenizer, config: TokenizerConfig) -> None:
    """The config may name other tokens than those that the backend puts around a text."""
    named = config.special_tokens.items()
    names = {role: name for role, name in named if backend.token_to_id(name) is not None}
    is_wordpiece = isinstance(backend.model, models.WordPiece)
    if is_wordpiece and "unk_token" in names:
        backend.model.unk_token = names["unk_token"]
    if not (is_wordpiece or config.kind == "Roberta" or is_sentencepiece(config.file)):
        return
    backend.no_padding()
    current = backend.encode("").tokens
    opener, closer = current if len(current) == 2 else (None, None)
    opener, closer = names.get("cls_token", opener), names.get("sep_token", closer)
    if not (opener and closer) or [opener, closer] == current:
        return
    if config.kind == "MPNet" or not (is_wordpiece or config.kind in ("Albert", "DebertaV2")):
        _use_roberta_template(backend, opener, closer)
    else:
        _use_bert_template(backend, opener, closer)


def _use_bert_template(backend: tokenizers.Tokenizer, cls: str, sep: str) -> None:
    backend.post_processor = processors.TemplateProcessing(
        single=[cls, "$A", sep],
        pair=[cls, "$A", sep, "$B:1", f"{sep}:1"],
        special_tokens=[(token, backend.token_to_id(token)) for token in {cls, sep}],
    )


def _use_roberta_template(backend: tokenizers.Tokenizer, cls: str, sep: str) -> None:
    closer, opener = ((name, backend.get_vocab()[name]) for name in (sep, cls))
    is_byte_level = isinstance(backend.model, models.BPE)  # Its offsets include the spaces.
    backend.post_processor = processors.RobertaProcessing(
        closer, opener, trim_offsets=is_byte_level, add_prefix_space=False
    )


def _use_gpt2_template(backend: tokenizers.Tokenizer, config: TokenizerConfig) -> None:
    """GPT-2 puts nothing around a text unless its config says so, even if it has `<s>`."""
    start, end = (
        [config.special_tokens.get(role, "<|endoftext|>")]
        if config.values.get(f"add_{role}")
        else []
        for role in ("bos_token", "eos_token")
    )
    if start or end or backend.post_processor:
        backend.post_processor = processors.TemplateProcessing(
            single=[*start, "$A", *end],
            pair=[*start, "$A", *end, *(f"{piece}:1" for piece in (*start, "$B", *end))],
            special_tokens=[(token, backend.token_to_id(token)) for token in {*start, *end}],
        )
