"""RoFormer's way to find words: jieba's, with Chinese words that the vocabulary lacks split up."""

import re
from functools import cache
from typing import Any

import tokenizers
from tokenizers import NormalizedString, PreTokenizedString, Regex, pre_tokenizers

# Those that BERT's normalizer sets apart.
_IDEOGRAPHS = (
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002a6df\U0002a700-\U0002b81f"
    "\U0002b920-\U0002ceaf\U0002f800-\U0002fa1f"
)
PART_OF_WORD = re.compile(rf"[{_IDEOGRAPHS}]|[^{_IDEOGRAPHS}\s]+")


@cache
def _segmenter() -> Any:
    """Not the package's shared one, to which other code may have added words."""
    import rjieba  # Importing it loads its dictionary.

    return rjieba.Jieba()


def jieba_words(text: str) -> list[str]:
    return [word for word in _segmenter().cut(text, hmm=False) if word.strip()]


class _WordSplitter:
    def __init__(self, vocabulary: frozenset[str]) -> None:
        self.vocabulary = vocabulary

    def pre_tokenize(self, text: PreTokenizedString) -> None:
        text.split(self._words)

    def _words(self, _: int, clause: NormalizedString) -> list[Any]:
        spans = []
        for word, start, end in _segmenter().tokenize(clause.normalized, hmm=False):
            if word in self.vocabulary:
                spans.append((start, end))
            else:
                spans += [(start + x.start(), start + x.end()) for x in PART_OF_WORD.finditer(word)]
        return [clause[start:end] for start, end in spans]


def with_jieba(backend: tokenizers.Tokenizer) -> tokenizers.Tokenizer:
    """Return a copy that finds words with jieba. It holds Python code, so it cannot be saved."""
    copy = tokenizers.Tokenizer.from_str(backend.to_str())
    copy.encode_special_tokens = backend.encode_special_tokens
    words = _WordSplitter(frozenset(backend.get_vocab(with_added_tokens=False)))
    # No word crosses these marks, and the time to slice a string grows with its length.
    clauses = pre_tokenizers.Split(Regex(r"[，。\s]"), "isolated")
    custom = pre_tokenizers.PreTokenizer.custom(words)
    copy.pre_tokenizer = pre_tokenizers.Sequence([clauses, custom])
    return copy
