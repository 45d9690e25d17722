"""Trains a new tokenizer, or makes a modified copy of one."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors, trainers

from lit_bert.data.tokenization.chinese import HAN_CHARACTER, is_chinese, is_spaced
from lit_bert.data.tokenization.roformer import jieba_words
from lit_bert.data.tokenization.scripts import has_accents
from lit_bert.data.tokenization.settings import TokenizerSettings
from lit_bert.data.tokenization.tokenizer import Tokenizer

_SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
_BPE_SPECIAL_TOKENS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
_LONGEST_UNSPACED_WORD = 500  # Characters. WordPiece's time grows with the square of this.


def train_bpe(texts: Sequence[str], vocab_size: int, lowercase: bool) -> Tokenizer:
    """Train a byte-level BPE tokenizer with RoBERTa's special tokens."""
    backend = byte_level(models.BPE())
    if lowercase:
        backend.normalizer = normalizers.Lowercase()
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size,
        min_frequency=2,
        special_tokens=_BPE_SPECIAL_TOKENS,
        initial_alphabet=sorted(pre_tokenizers.ByteLevel.alphabet()),
        show_progress=False,
    )
    backend.train_from_iterator(texts, trainer)
    use_roberta_template(backend)
    return Tokenizer(backend)


def byte_level(model: models.BPE) -> tokenizers.Tokenizer:
    backend = tokenizers.Tokenizer(model)
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    specials = (*_BPE_SPECIAL_TOKENS, "<|endoftext|>")
    backend.add_special_tokens([name for name in specials if model.token_to_id(name) is not None])
    if model.token_to_id("<s>") is not None:
        use_roberta_template(backend)
    return backend


def use_roberta_template(backend: tokenizers.Tokenizer) -> None:
    """Make the tokenizer produce `<s> A </s></s> B </s>`, adding any missing special tokens."""
    mask = tokenizers.AddedToken("<mask>", lstrip=True, special=True)  # It includes the space.
    backend.add_special_tokens(["<s>", "</s>", "<pad>", mask])
    closer, opener = ((name, backend.get_vocab()[name]) for name in ("</s>", "<s>"))
    backend.post_processor = processors.RobertaProcessing(closer, opener, add_prefix_space=False)


def train_tokenizer(texts: Sequence[str], vocab_size: int, lowercase: bool) -> Tokenizer:
    """Train a WordPiece tokenizer. It has every character, plus merges up to `vocab_size`."""
    # Text without marks cannot teach any, so there a later "café" had better become "cafe".
    keeps_marks = has_accents(texts)

    def make(vocabulary: dict[str, int]) -> tokenizers.Tokenizer:
        backend = wordpiece(vocabulary, lowercase)
        if keeps_marks:
            bert = normalizers.BertNormalizer(lowercase=lowercase, strip_accents=False)
            backend.normalizer = normalizers.Sequence([normalizers.NFC(), bert])
            # In Thai a "word" is a whole sentence, and over 100 characters it would be [UNK].
            backend.model.max_input_chars_per_word = _LONGEST_UNSPACED_WORD
        return backend

    def train(size: int, reserved: list[str]) -> dict[str, int]:
        backend = make({token: i for i, token in enumerate(_SPECIAL_TOKENS)})
        backend.encode_special_tokens = True  # Learn the characters of a literal "[SEP]" too.
        trainer = trainers.WordPieceTrainer(
            vocab_size=size, min_frequency=2, special_tokens=reserved, show_progress=False
        )
        backend.train_from_iterator(texts, trainer)
        return dict(backend.get_vocab(with_added_tokens=False))

    # The trainer numbers "##x" pieces in hash order and breaks ties by number. Reserving them in
    # sorted order makes every rank, and every rerun, arrive at the same vocabulary.
    characters = sorted(train(0, _SPECIAL_TOKENS).keys() - set(_SPECIAL_TOKENS))
    return Tokenizer(make(train(vocab_size, _SPECIAL_TOKENS + characters)))


def train_words(texts: Sequence[str], vocab_size: int, lowercase: bool) -> Tokenizer:
    """A tokenizer of the most frequent whole words. A rare Chinese word becomes its characters."""
    backend = _whole_words([], lowercase)
    splits_with_jieba, counts = is_chinese(texts), Counter[str]()
    for text in map(backend.normalizer.normalize_str, texts):
        if splits_with_jieba:
            counts.update(jieba_words(text))
        else:
            counts.update(word for word, _ in backend.pre_tokenizer.pre_tokenize_str(text))
    characters = sorted(set(HAN_CHARACTER.findall("".join(counts))))
    frequent = (word for word, count in counts.most_common() if count > 1)
    words = list(dict.fromkeys([*characters, *frequent]))
    room = max(len(characters), vocab_size - len(_SPECIAL_TOKENS))
    return _splitting_words(words[:room], lowercase, splits_with_jieba)


def of_words(words: Sequence[str]) -> Tokenizer:
    """The tokenizer of a list of words, with the casing and the word boundaries that they show."""
    has_words = any(HAN_CHARACTER.match(word) and len(word) > 1 for word in words)
    lowercase = all(word == word.lower() for word in words if word not in _SPECIAL_TOKENS)
    return _splitting_words(words, lowercase, has_words and is_chinese(words))


def _splitting_words(words: Sequence[str], lowercase: bool, uses_jieba: bool) -> Tokenizer:
    backend = _whole_words(words, lowercase)
    backend.normalizer.handle_chinese_chars = not uses_jieba
    backend.normalizer.strip_accents = lowercase and not has_accents(words)
    return Tokenizer(backend, TokenizerSettings(uses_jieba=uses_jieba))


def _whole_words(words: Sequence[str], lowercase: bool) -> tokenizers.Tokenizer:
    """With no `##` pieces, WordPiece finds a word whole or not at all."""
    tokens = dict.fromkeys([*_SPECIAL_TOKENS, *words])
    backend = wordpiece({token: index for index, token in enumerate(tokens)}, lowercase)
    backend.normalizer.handle_chinese_chars = backend.normalizer.strip_accents = False
    return backend


def wordpiece(vocabulary: dict[str, int], lowercase: bool) -> tokenizers.Tokenizer:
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


def with_words(tokenizer: Tokenizer, words: list[str]) -> tuple[Tokenizer, dict[int, list[int]]]:
    """Add each word as one token. Also return, for each new id, the ids that it replaces."""
    unknown = tokenizer.special_ids.get("unk_token")
    backend = _copy(tokenizer)
    pieces_of, seen = {}, set()
    in_text = tokenizer.encode([f" {word}" if is_spaced(word) else word for word in words])
    for word, ids in zip(words, in_text, strict=True):
        plain = backend.normalizer.normalize_str(word) if backend.normalizer else word
        is_new = len(ids) > 1 or ids.tolist() == [unknown]
        if is_new and plain not in seen and backend.token_to_id(word) not in tokenizer.control_ids:
            seen.add(plain)
            pieces_of[word] = ids.tolist()
    # "art" must not match inside "party", but Chinese has no word boundaries to check. In
    # byte-level BPE the new token includes the space before it, like other words.
    added = []
    for word in pieces_of:
        takes_space = is_spaced(word) and tokenizer.keeps_spaces
        added.append(tokenizers.AddedToken(word, single_word=is_spaced(word), lstrip=takes_space))
    backend.add_tokens(added)
    vocabulary = backend.get_vocab()
    new = {vocabulary[word]: pieces for word, pieces in pieces_of.items()}
    larger = Tokenizer(backend, tokenizer.settings)
    return larger, {i: pieces for i, pieces in new.items() if i >= tokenizer.size}


def with_characters(
    tokenizer: Tokenizer, texts: Iterable[str]
) -> tuple[Tokenizer, dict[int, list[int]]]:
    """Add to a WordPiece vocabulary the characters that make words of the texts unknown.

    Also return, for each new id, the id that it replaces.
    """
    backend, unknown = tokenizer.backend, tokenizer.special_ids.get("unk_token")
    if not tokenizer.is_wordpiece or unknown is None or backend.pre_tokenizer is None:
        return tokenizer, {}
    prefix, wanted = backend.model.continuing_subword_prefix, set[str]()
    for part in unknown_parts(tokenizer, texts):
        for word in tokenizer.words(part):
            wanted |= {word[0], *(prefix + character for character in word[1:])}
    vocabulary = backend.get_vocab()  # With the added words, which keep their ids that way.
    new = dict(enumerate(sorted(wanted - vocabulary.keys()), tokenizer.size))
    if not new:
        return tokenizer, {}
    config = json.loads(tokenizer.to_json())
    config["model"]["vocab"] = vocabulary | {piece: index for index, piece in new.items()}
    larger = Tokenizer.from_json(json.dumps(config), tokenizer.settings)
    return larger, {index: [unknown] for index in new}


def unknown_parts(tokenizer: Tokenizer, texts: Iterable[str]) -> set[str]:
    """The parts of the texts that become the unknown token."""
    texts, unknown = list(texts), tokenizer.special_ids.get("unk_token", -1)
    encoded = zip(texts, tokenizer.encode_with_offsets(texts), strict=True)
    return {text[a:b] for text, (ids, offsets) in encoded for a, b in offsets[ids == unknown]}


def for_masked_lm(tokenizer: Tokenizer) -> Tokenizer:
    """Add a mask token and a start token if they are missing, as in GPT's tokenizers."""
    if tokenizer.opener and "mask_token" in tokenizer.special_ids:
        return tokenizer
    backend = _copy(tokenizer)
    if tokenizer.opener:
        backend.add_special_tokens(["[MASK]"])
    else:
        use_roberta_template(backend)
    return Tokenizer(backend, tokenizer.settings)


def without_special_tokens(tokenizer: Tokenizer) -> Tokenizer:
    """Return a copy that puts no `[CLS]` or `[SEP]` around a text."""
    backend = _copy(tokenizer)
    backend.post_processor = processors.TemplateProcessing(single="$A", pair="$A $B:1")
    return Tokenizer(backend, tokenizer.settings)


def _copy(tokenizer: Tokenizer) -> tokenizers.Tokenizer:
    return tokenizers.Tokenizer.from_str(tokenizer.to_json())
