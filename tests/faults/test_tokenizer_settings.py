"""A published tokenizer's settings are followed as in transformers, or refused by name."""

import pytest
import transformers

from lit_bert.errors import UserError
from lit_bert.tasks import ClassifyData, Embed, Pretrain
from tests.faults.foreign import (
    WORDS,
    configure_tokenizer,
    our_tokens,
    save_bpe_model,
    save_model,
    their_tokens,
    update_json,
)
from tests.helpers import SAMPLES

JAPANESE = {"tokenizer_class": "BertJapaneseTokenizer"}
ROBERTA_TOKENS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]


def assert_same_tokens(folder, *inputs):
    """Also for the folder that we write in turn."""
    expected = their_tokens(folder, *inputs)
    assert our_tokens(folder, *inputs) == expected
    task = Embed(pretrained=folder)
    task.predict([])
    task.save_folder(folder / "saved")
    assert our_tokens(folder / "saved", *inputs) == expected
    assert their_tokens(folder / "saved", *inputs) == expected


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"do_lower_case": True},
        {"do_word_tokenize": False},
        {"subword_tokenizer_type": "character"},
        {"subword_tokenizer_type": "character", "do_lower_case": True},
        {"subword_tokenizer_type": "character", "do_word_tokenize": False},
    ],
    ids=str,
)
def test_japanese_bert(tmp_path, settings):
    save_model(tmp_path, words=[*WORDS, "が", "か"])
    configure_tokenizer(tmp_path, **JAPANESE, **settings)
    assert_same_tokens(tmp_path, "东京都 NBA.a", "Ａ\u3000か\u3099 ¨ が\tb\n好", ("东京", "都"))


@pytest.mark.parametrize(
    "settings",
    [
        {"word_tokenizer_type": "mecab", **JAPANESE},
        {"word_tokenizer_type": "sudachi", **JAPANESE},
        {"subword_tokenizer_type": "sentencepiece", **JAPANESE},
        {"do_subword_tokenize": False, **JAPANESE},
        {"tokenizer_class": "RoCBertTokenizer"},
        {"tokenizer_class": "BertweetTokenizer"},
        {"tokenizer_class": "KoBertTokenizer"},
        {"auto_map": {"AutoTokenizer": ["own.Tokenizer", None]}},
        {"do_basic_tokenize": False},
        {"never_split": ["a.b"]},
    ],
    ids=str,
)
def test_other_ways_of_splitting_are_refused_by_name(tmp_path, settings):
    save_model(tmp_path)
    configure_tokenizer(tmp_path, **settings)
    key = next(iter(settings))
    with pytest.raises(UserError, match=f"has {key} "):
        our_tokens(tmp_path, "a")
    with pytest.raises(UserError, match=f"has {key} "):
        ClassifyData(train=SAMPLES / "reviews_val.tsv", tokenizer=tmp_path).setup("fit")


def test_the_class_may_be_named_in_the_models_config(tmp_path):
    save_model(tmp_path, tokenizer_class="BertJapaneseTokenizer")
    assert_same_tokens(tmp_path, "东京都")


def test_a_setting_that_tokenizer_json_overrules_gets_a_warning(tmp_path, messages):
    save_model(tmp_path)
    transformers.AutoTokenizer.from_pretrained(tmp_path).save_pretrained(tmp_path)
    configure_tokenizer(tmp_path, never_split=["a.b"])
    assert_same_tokens(tmp_path, "a.b")
    assert "ignoring the tokenizer's never_split" in messages.text


@pytest.mark.parametrize("file", ["tokenizer_config.json", "special_tokens_map.json"])
@pytest.mark.parametrize("has_json", [False, True])
def test_renamed_special_tokens(tmp_path, file, has_json):
    names = {f"{role}_token": f"«{role}»" for role in ("pad", "unk", "cls", "sep", "mask")}
    save_model(tmp_path, auto=transformers.AutoModelForMaskedLM, words=[*WORDS, *names.values()])
    if has_json:
        backend = transformers.AutoTokenizer.from_pretrained(tmp_path).backend_tokenizer
        backend.save(str(tmp_path / "tokenizer.json"))
    update_json(tmp_path / file, **names)
    assert_same_tokens(tmp_path, "a 猫", ("a", "b"))
    assert len(Pretrain(pretrained=tmp_path).predict(["a «mask»"])[0]["masks"]) == 1


def test_added_tokens_that_only_the_config_lists(tmp_path):
    save_model(tmp_path, vocab_size=len(WORDS) + 2)
    added = [{"content": "东京都", "special": False}, {"content": "[E1]", "special": True}]
    configure_tokenizer(
        tmp_path,
        added_tokens_decoder=dict(enumerate(added, len(WORDS))),
        additional_special_tokens=["[E1]"],
    )
    assert_same_tokens(tmp_path, "a [E1] 东京都")


@pytest.mark.parametrize(
    ("model_type", "special", "settings"),
    [
        ("roberta", ROBERTA_TOKENS, {"add_prefix_space": True}),
        ("roberta", ROBERTA_TOKENS, {"cls_token": "<mask>"}),
        ("gpt2", ["<|endoftext|>"], {"add_prefix_space": True}),
        ("gpt2", ["<|endoftext|>"], {"add_bos_token": True}),
        ("gpt2", [*ROBERTA_TOKENS, "<|endoftext|>"], {}),
    ],
    ids=str,
)
def test_byte_level_settings(tmp_path, model_type, special, settings):
    save_bpe_model(tmp_path, model_type, special)
    configure_tokenizer(tmp_path, **settings)
    assert_same_tokens(tmp_path, "a ab", ("ab", "a"))


@pytest.mark.parametrize("side", ["left", "right"])
def test_truncation(tmp_path, side):
    save_model(tmp_path)
    configure_tokenizer(tmp_path, truncation_side=side, model_max_length=8)
    texts = [" ".join("abcdefghijkl"[:length]) for length in (1, 3, 4, 11, 12)]
    assert_same_tokens(tmp_path, *texts, *((one, other) for one in texts for other in texts))
