"""Builds a `tokenizers` backend from a SentencePiece model, as its class in transformers does."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers

from lit_bert.data.tokenization.config import TokenizerConfig
from lit_bert.errors import UserError

Piece = tuple[str, float]  # Its text and its score.

# The fields that we read. The sentencepiece package has the whole schema, but as generated code
# that refuses any protobuf older than the one that generated it.
_SCHEMA = """
name: "sentencepiece.proto"
message_type {
  name: "Piece"
  field { number: 1 name: "text" type: TYPE_STRING }
  field { number: 2 name: "score" type: TYPE_FLOAT }
  field { number: 3 name: "kind" type: TYPE_INT32 }
}
message_type {
  name: "Trainer"
  field { number: 3 name: "algorithm" type: TYPE_INT32 default_value: "1" }
}
message_type {
  name: "Normalizer"
  field { number: 2 name: "character_map" type: TYPE_BYTES }
}
message_type {
  name: "Model"
  field { number: 1 name: "pieces" type: TYPE_MESSAGE type_name: ".Piece" label: LABEL_REPEATED }
  field { number: 2 name: "trainer" type: TYPE_MESSAGE type_name: ".Trainer" }
  field { number: 3 name: "normalizer" type: TYPE_MESSAGE type_name: ".Normalizer" }
}
"""
_UNIGRAM = 1  # Of the algorithms.
_UNKNOWN, _CONTROL = 2, 3  # Of the kinds of pieces.
_CONTROL_CHARACTERS = tuple(map(chr, (*range(0x20), *range(0x7F, 0xA0))))


def read_sentencepiece(file: Path, config: TokenizerConfig) -> tokenizers.Tokenizer:
    """The backend has no added tokens yet, and puts nothing around a text."""
    model = _parse(file)
    pieces = _as_trained([(piece.text, piece.score) for piece in model.pieces], config)
    unknown = config.special_tokens["unk_token"]
    if unknown not in (texts := [text for text, _ in pieces]):
        config.refuse("unk_token", f"{file.name} has no such piece")
    backend = tokenizers.Tokenizer(models.Unigram(pieces, texts.index(unknown)))

    character_map = model.normalizer.character_map
    own: list[Any] = [normalizers.Precompiled(character_map)] if character_map else []
    splitters: list[Any] = [pre_tokenizers.WhitespaceSplit()]
    if config.kind == "Albert":
        own = [*_albert_steps(config.values), *own]
    elif config.kind == "DebertaV2":
        own = _deberta_steps(config.values, own)
        splitters = [pre_tokenizers.Punctuation()] if config.values.get("split_by_punct") else []
    if own:
        backend.normalizer = normalizers.Sequence(own)
    backend.pre_tokenizer = pre_tokenizers.Sequence([*splitters, pre_tokenizers.Metaspace()])
    backend.decoder = decoders.Metaspace()
    controls = {piece.text for piece in model.pieces if piece.kind in (_UNKNOWN, _CONTROL)}
    backend.add_special_tokens([text for text in texts if text in controls])
    return backend


def mend_offsets(backend: tokenizers.Tokenizer) -> None:
    """If SentencePiece's normalizer deletes a text's first character, it shifts all the offsets.

    So an earlier step deletes such characters there, which changes no token.
    """
    whole: Any = backend.normalizer
    steps = list(whole) if isinstance(backend.normalizer, normalizers.Sequence) else [whole]
    for at, step in enumerate(steps):
        if isinstance(step, normalizers.Precompiled):
            deleted = "".join(x for x in _CONTROL_CHARACTERS if not step.normalize_str(x))
            if normalizers.Sequence(steps[:at]).normalize_str(deleted):  # It is not yet mended.
                first = normalizers.Replace(Regex(rf"\A[{deleted}]+"), "")
                backend.normalizer = normalizers.Sequence([*steps[:at], first, *steps[at:]])
            return


def _parse(file: Path) -> Any:
    # Imported late, as few tokenizers come in this form.
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
    message = message_factory.GetMessageClass(pool.FindMessageTypeByName("Model"))
    model = message.FromString(file.read_bytes())
    if not model.HasField("normalizer"):  # It comes last, so this finds a file that was cut short.
        raise UserError(f"{file} is not a whole SentencePiece model")
    if model.trainer.algorithm != _UNIGRAM:
        raise UserError(
            f"{file} is not a unigram model, the only kind of SentencePiece model that lit_bert "
            "reads; name a tokenizer.json with --data.tokenizer"
        )
    return model


def _as_trained(pieces: list[Piece], config: TokenizerConfig) -> list[Piece]:
    """The pieces in the order of their ids. fairseq puts four of its own first."""
    bos, pad, eos, unk, mask = (
        (config.special_tokens[f"{role}_token"], 0.0)
        for role in ("bos", "pad", "eos", "unk", "mask")
    )
    if config.kind == "XLMRoberta":
        return [bos, pad, eos, unk, *pieces[3:], mask]
    if config.kind == "Camembert":  # It uses SentencePiece's <s> and </s>, but fairseq's <unk>.
        first = [("<s>NOTUSED", 0.0), pad, ("</s>NOTUSED", 0.0), unk, ("<unk>NOTUSED", -100.0)]
        return [*first, *pieces[1:], mask]
    if config.kind == "Albert":  # It was trained with a comma never in one token with its number.
        return [(text, score - 100 * bool(re.search(r"\d,$", text))) for text, score in pieces]
    return pieces


def _albert_steps(values: Mapping[str, Any]) -> list[Any]:
    steps: list[Any] = [normalizers.Replace(quote, '"') for quote in ("``", "''")]
    if not values.get("keep_accents"):
        steps += [normalizers.NFKD(), normalizers.StripAccents()]
    return [*steps, normalizers.Lowercase()] if values.get("do_lower_case", True) else steps


def _deberta_steps(values: Mapping[str, Any], own: list[Any]) -> list[Any]:
    casing = [normalizers.Lowercase()] if values.get("do_lower_case") else []
    strip = normalizers.Strip(left=False)
    if own:
        return [*casing, *own, strip, normalizers.Replace(Regex(" {2,}"), " ")]
    return [*casing, normalizers.Replace(Regex(r"\s{2,}|[\n\r\t]"), " "), normalizers.NFC(), strip]
