"""Tiny tokenizers in the files that today's encoders publish. Their Chinese tokens are wide."""

import io
import json
import re
import string
from functools import cache

import rjieba
import sentencepiece
import tokenizers
import transformers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors, trainers

from tests.export.languages import LANGUAGES, stories
from tests.faults.foreign import SPECIAL, configure_tokenizer, update_json, write_vocabulary

_NAMES = (*LANGUAGES["chinese"][0], *LANGUAGES["chinese"][1])
_STORIES = stories(["chinese", "english"], [1, 2] * 20, 0)
LINES = [text for each in _STORIES for text in (each.text, each.question)]
LINES += [" ".join(string.ascii_letters + string.digits + string.punctuation)]
# SentencePiece makes a piece of a name only if it has seen different characters around it.
LINES += [f"{a}{b}" for a in _NAMES for b in _NAMES]
TEXTS = [
    *LINES[:6],
    "",
    "  Zoë's  CAFÉ\tin ``Oslo'' didn't\nopen at 10:30, 3.5% C++ a_b. ",
    "ＡＢ１２　赵小兰和哈尔滨工业大学的王芳，去了西安市。猫𠀀咪 T恤 e\u0301 ﬁne ① 🙂\u200b好",
    "김민수는 어제 서울에서 सीता कल パン\x00 \ufeffnew\xa0york",
]

_AS_IN_BERT = {"pad_id": 0, "bos_id": -1, "eos_id": -1, "control_symbols": "[CLS],[SEP],[MASK]"}
_DEBERTA = {"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3, "byte_fallback": True} | {
    f"{role}_piece": name
    for role, name in {"pad": "[PAD]", "bos": "[CLS]", "eos": "[SEP]", "unk": "[UNK]"}.items()
}
# Each model type's file, and the options that train one like it.
SENTENCEPIECE = {
    "albert": ("spiece.model", _AS_IN_BERT | {"unk_id": 1, "user_defined_symbols": "(,),."}),
    "camembert": ("sentencepiece.bpe.model", {}),
    "deberta-v2": ("spm.model", _DEBERTA),
    "xlm-roberta": ("sentencepiece.bpe.model", {}),
}


@cache
def sentencepiece_model(**options):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(LINES),
        model_writer=(model := io.BytesIO()),
        **{"vocab_size": 500, "hard_vocab_limit": False, "character_coverage": 1.0, **options},
        minloglevel=2,
        num_threads=1,
    )
    return model.getvalue()


def _write_sentencepiece(folder, name, **options):
    file, usual = SENTENCEPIECE[name]
    (folder / file).write_bytes(sentencepiece_model(**usual | options))


def _write_bpe(folder, backend, special, **training):
    options = {"vocab_size": 500, "special_tokens": [*special.values()], "show_progress": False}
    backend.train_from_iterator(LINES, trainers.BpeTrainer(**options, **training))
    cls, sep = special["cls_token"], special["sep_token"]
    backend.post_processor = processors.TemplateProcessing(
        single=[cls, "$A", sep],
        pair=[cls, "$A", sep, "$B", sep],
        special_tokens=[(name, backend.token_to_id(name)) for name in (cls, sep)],
    )
    backend.save(str(folder / "tokenizer.json"))
    configure_tokenizer(folder, tokenizer_class="PreTrainedTokenizerFast", **special)


def _write_modernbert(folder):
    """Byte-level BPE with BERT's special tokens, and with added tokens such as runs of spaces."""
    backend = tokenizers.Tokenizer(models.BPE())
    backend.normalizer = normalizers.NFC()
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    special = {f"{name[1:-1].lower()}_token": name for name in SPECIAL}
    _write_bpe(folder, backend, special, initial_alphabet=pre_tokenizers.ByteLevel.alphabet())
    backend.add_tokens(["   ", "  ", "|||IP_ADDRESS|||"])
    backend.save(str(folder / "tokenizer.json"))


def _write_mmbert(folder):
    """Gemma's BPE: it falls back on bytes, and `<s>` is an ordinary token, for HTML."""
    backend = tokenizers.Tokenizer(models.BPE(unk_token="<unk>"))
    backend.normalizer = normalizers.Replace(" ", "▁")
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    backend.decoder = decoders.Sequence(steps)
    names = {"pad": "<pad>", "sep": "<eos>", "cls": "<bos>", "unk": "<unk>", "mask": "<mask>"}
    _write_bpe(folder, backend, {f"{role}_token": name for role, name in names.items()})
    model = json.loads(backend.to_str())["model"]
    for token in ("<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))):
        model["vocab"][token] = len(model["vocab"])
    update_json(folder / "tokenizer.json", model=model | {"byte_fallback": True})
    configure_tokenizer(folder, bos_token="<bos>", eos_token="<eos>", add_bos_token=True)
    update_json(folder / "config.json", cls_token_id=1)  # As published, though <bos> is 2.


def _words():
    characters = sorted(set("".join(LINES).lower()) - {" "})
    words = sorted({word for line in LINES for word in rjieba.cut(line.lower()) if len(word) > 1})
    return [*characters, *(f"##{x}" for x in characters), *words, "c++", "t恤", "##安市"]


def write_tokenizer(folder, name, **options):
    """`name` is a model type, or mmbert. Only config.json says which class reads the file."""
    folder.mkdir(exist_ok=True)
    update_json(folder / "config.json", model_type=name.replace("mmbert", "modernbert"))
    if name in SENTENCEPIECE:
        _write_sentencepiece(folder, name, **options)
    elif name == "mpnet":
        write_vocabulary(folder, ["<s>", "<pad>", "</s>", "<unk>", *SPECIAL, *_words(), "<mask>"])
        configure_tokenizer(folder, do_lower_case=True)
    elif name == "roformer":
        write_vocabulary(folder, [*SPECIAL, *_words()])
    else:
        {"modernbert": _write_modernbert, "mmbert": _write_mmbert}[name](folder)
    return folder


def assert_as_in_transformers(ours, folder, texts=TEXTS, theirs=None):
    """The ids and offsets of each text, and the ids and segments of a pair."""
    theirs = theirs or transformers.AutoTokenizer.from_pretrained(folder)
    wanted = theirs(texts, add_special_tokens=False, return_offsets_mapping=True)
    found = list(ours.encode_with_offsets(texts))
    assert [ids.tolist() for ids, _ in found] == wanted.input_ids
    assert [ids.tolist() for ids in ours.encode(texts)] == wanted.input_ids
    for text, (_, offsets), others in zip(texts, found, wanted.offset_mapping, strict=True):
        assert _without_spaces(text, offsets) == _without_spaces(text, others)
    pair = theirs(*texts[:2], return_token_type_ids=True)
    ids, segments, _ = ours.join(*ours.encode(texts[:2]))
    assert (ids.tolist(), segments.tolist()) == (pair.input_ids, pair.token_type_ids)
    for role in ("pad", "unk", "cls", "sep", "mask"):
        assert ours.special_ids[f"{role}_token"] == getattr(theirs, f"{role}_token_id")
    assert ours.size == len(theirs)


def _without_spaces(text, offsets):
    """Each token's characters, by position. Tokenizers differ on whose the spaces are."""
    return [[a + x.start() for x in re.finditer(r"\S", text[a:b])] for a, b in offsets]
