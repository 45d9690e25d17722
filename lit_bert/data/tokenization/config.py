"""What the files beside a vocabulary say about how transformers uses it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, Self

from tokenizers import AddedToken

from lit_bert.data.io.files import read_json_object
from lit_bert.errors import UserError

CONFIG_FILE = "tokenizer_config.json"
# Older versions of transformers keep a part of the config in these.
OLDER_CONFIG_FILES = ("special_tokens_map.json", "added_tokens.json")

_ROLES = ("pad", "unk", "cls", "sep", "mask", "bos", "eos")
_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
# The class that each model type has, unless its files name one.
_DEFAULT_CLASSES = {
    "albert": "Albert",
    "gpt2": "GPT2",
    "mpnet": "MPNet",
    "roberta": "Roberta",
    "roformer": "RoFormer",
}
# The same for a SentencePiece model, which says nothing of its special tokens or their ids.
_SENTENCEPIECE_CLASSES = {
    "albert": "Albert",
    "camembert": "Camembert",
    "deberta-v2": "DebertaV2",
    "gte": "XLMRoberta",
    "xlm-roberta": "XLMRoberta",
}
# The token that a class has for each of `_ROLES`, unless its config names one.
_AS_IN_ROBERTA = ("<pad>", "<unk>", "<s>", "</s>", "<mask>", "<s>", "</s>")
_DEFAULT_TOKENS = {
    "Albert": ("<pad>", "<unk>", "[CLS]", "[SEP]", "[MASK]", "[CLS]", "[SEP]"),
    "Camembert": _AS_IN_ROBERTA,
    "DebertaV2": ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "[CLS]", "[SEP]"),
    "MPNet": ("<pad>", "[UNK]", *_AS_IN_ROBERTA[2:]),
    "XLMRoberta": _AS_IN_ROBERTA,
}

# Classes go by their names without "Tokenizer" and "Fast". These use tokenizer.json as it is.
_GENERIC = {"PreTrained", "TokenizersBackend"}
# These split text as BERT, RoFormer, GPT or GPT-2 does, so a bare vocabulary is enough.
_USUAL = {
    *("Bert", "BertLegacy", "ConvBert", "DistilBert", "Electra", "Ernie", "LayoutLM", "Lxmert"),
    *("MobileBert", "NeZha", "Nezha", "Realm", "RetriBert", "SqueezeBert", "BertJapanese"),
    *("DPRContextEncoder", "DPRQuestionEncoder", "DPRReader", "MPNet", "RoFormer"),
    *("Bart", "CodeGen", "GPT2", "GPTNeoX", "LED", "Longformer", "OpenAIGPT", "Roberta"),
    *("Albert", "Auto", ""),  # The Chinese ALBERTs have BERT's vocabulary.
}
# These split text in Python code, such as Moses, which no tokenizer.json can describe.
_WITH_OWN_CODE = {
    *("Bartpho", "Bertweet", "BioGpt", "BlenderbotSmall", "Cpm", "CpmAnt", "CTRL", "Flaubert"),
    *("FSMT", "GPTNeoXJapanese", "GPTSw3", "Phobert", "RoCBert", "Tapas", "XLM"),
}


def is_sentencepiece(file: Path) -> bool:
    return file.suffix == ".model"


@dataclass(frozen=True)
class TokenizerConfig:
    file: Path  # The vocabulary.
    values: dict[str, Any]
    added_tokens: list[AddedToken]  # In the order of their ids.

    @classmethod
    def beside(cls, file: Path) -> Self:
        """Read the config of a vocabulary file, and refuse a way of splitting that we lack."""
        names = (CONFIG_FILE, *OLDER_CONFIG_FILES, "config.json")
        values, special, added, model = (_read_if_present(file.with_name(name)) for name in names)
        if "added_tokens_decoder" in values:  # transformers then ignores the older files.
            tokens = values["added_tokens_decoder"]
        else:
            tokens = {index: {"content": token} for token, index in added.items()}
            values |= special
        by_type = _SENTENCEPIECE_CLASSES if is_sentencepiece(file) else _DEFAULT_CLASSES
        default = model.get("tokenizer_class") or by_type.get(str(model.get("model_type")))
        values["tokenizer_class"] = values.get("tokenizer_class") or default or ""
        try:
            in_order = [_added_token(tokens[index]) for index in sorted(tokens, key=int)]
        except (AttributeError, KeyError, TypeError, ValueError):
            raise UserError(
                f"the tokenizer in {file.parent} has a damaged list of added tokens"
            ) from None
        config = cls(file, values, in_order)
        config._check()
        return config

    @property
    def kind(self) -> str:
        """The tokenizer's class in transformers, such as `Bert` for BertTokenizerFast."""
        name = str(self.values["tokenizer_class"]).removesuffix("Fast")
        return name if name in _GENERIC else name.replace("Tokenizer", "")

    @property
    def is_generic(self) -> bool:
        """Whether transformers takes tokenizer.json as it is, whatever the config says."""
        return self.kind in _GENERIC and not self.is_bare_vocabulary

    @property
    def is_bare_vocabulary(self) -> bool:
        return self.file.suffix != ".json" or self.file.name == "vocab.json"

    @property
    def python_only_keys(self) -> list[str]:
        """The settings in use that only transformers' tokenizers in plain Python follow."""
        keys = ["do_basic_tokenize"] if self.values.get("do_basic_tokenize") is False else []
        usual = {"[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *self.special_tokens.values()}
        if set(map(_content, self.values.get("never_split") or ())) - usual:
            keys.append("never_split")
        return keys

    @property
    def special_tokens(self) -> dict[str, str]:
        # MPNet's vocabulary has BERT's special tokens too, so it does not show which are in use.
        needs_defaults = is_sentencepiece(self.file) or self.kind == "MPNet"
        defaults = (
            dict(zip(_ROLES, _DEFAULT_TOKENS[self.kind], strict=True)) if needs_defaults else {}
        )
        named = {f"{x}_token": self.values.get(f"{x}_token") or defaults.get(x) for x in _ROLES}
        return {role: _content(token) for role, token in named.items() if token}

    @property
    def markers(self) -> set[str]:
        """The extra special tokens, such as `[E1]`, that the model expects to find in its texts."""
        if self.values.get("split_special_tokens"):
            return set()
        extra = self.values.get("extra_special_tokens")
        extra = extra or self.values.get("additional_special_tokens") or []
        return set(map(_content, extra.values() if isinstance(extra, dict) else extra))

    def refuse(self, key: str, reason: str) -> NoReturn:
        value = self.values.get(key)
        raise UserError(f"the tokenizer in {self.file.parent} has {key} {value!r}; {reason}")

    def _check(self) -> None:
        get = self.values.get
        if get("auto_map"):
            self.refuse("auto_map", "tokenizers that bring their own code are not supported")
        is_unknown = self.kind not in _USUAL | _GENERIC
        if is_sentencepiece(self.file):
            if self.kind not in (known := sorted(set(_SENTENCEPIECE_CLASSES.values()))):
                names = ", ".join(f"{kind}Tokenizer" for kind in known)
                self.refuse("tokenizer_class", f"for {self.file.name} it must be one of {names}")
        elif self.kind in _WITH_OWN_CODE or (is_unknown and self.is_bare_vocabulary):
            self.refuse("tokenizer_class", "lit_bert cannot split text in that class's own way")
        if get("truncation_side") not in (None, "left", "right"):
            self.refuse("truncation_side", "supported: left, right")
        if self.kind == "BertJapanese":
            self._check_japanese()
        if self.is_bare_vocabulary:  # A tokenizer in plain Python saved it, and followed these.
            for key in self.python_only_keys:
                self.refuse(
                    key, f"that is not supported. To ignore it, take it out of {CONFIG_FILE}"
                )

    def _check_japanese(self) -> None:
        get = self.values.get
        if get("do_word_tokenize", True) and get("word_tokenizer_type", "basic") != "basic":
            self.refuse(
                "word_tokenizer_type",
                "of BertJapaneseTokenizer's ways to find words, lit_bert supports only 'basic'",
            )
        if get("subword_tokenizer_type", "wordpiece") not in ("wordpiece", "character"):
            self.refuse("subword_tokenizer_type", "supported: wordpiece, character")
        if not get("do_subword_tokenize", True):
            self.refuse("do_subword_tokenize", "supported: True")


def read_max_length(folder: Path) -> int | None:
    """The length that transformers truncates to. Without one, it writes a huge number."""
    values = _read_if_present(folder / CONFIG_FILE)
    length = values.get("model_max_length", values.get("max_len"))
    return int(length) if isinstance(length, int | float) and 0 < length < 1e9 else None


def _read_if_present(file: Path) -> dict[str, Any]:
    return read_json_object(file) if file.is_file() else {}


def _content(token: object) -> str:
    return str(token.get("content") if isinstance(token, dict) else token)


def _added_token(stored: dict[str, Any]) -> AddedToken:
    return AddedToken(stored["content"], **{k: stored[k] for k in _TOKEN_FLAGS if k in stored})
