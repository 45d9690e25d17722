import json
import pickle

import numpy as np
import pytest

from lit_bert.data.tokenization.files import read_tokenizer, save_tokenizer
from lit_bert.data.tokenization.tokenizer import Tokenizer
from lit_bert.data.tokenization.vocabulary import (
    train_bpe,
    train_tokenizer,
    with_words,
)
from lit_bert.errors import UserError
from tests.helpers import ROOT
from tests.tasks.oracles import sentencepiece

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


def write_vocab(folder, words, **settings):
    (folder / "vocab.txt").write_text("\n".join([*SPECIAL, *words]) + "\n", encoding="utf-8")
    if settings:
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def tokens(tokenizer, text):
    return [tokenizer.token(index) for index in tokenizer.encode([text])[0]]


def test_a_line_separator_in_the_vocabulary_shifts_no_id(tmp_path):
    tokenizer = read_tokenizer(write_vocab(tmp_path, ["\u2028", "##\u2028", "中"]))
    save_tokenizer(tokenizer, tmp_path, 512)
    for each in (tokenizer, read_tokenizer(tmp_path)):
        assert (each.size, each.encode(["中"])[0].tolist()) == (8, [7])


@pytest.mark.parametrize(
    ("words", "settings", "option", "expected"),
    [
        (["nba"], {"do_lower_case": False}, None, "nba"),
        (["nba"], {"do_lower_case": False}, False, "[UNK]"),
        (["nba", "NBA", "A"], {"do_lower_case": False}, None, "NBA"),
        (["nba", "NBA", "A"], {"do_lower_case": True}, None, "nba"),
        (["nba", "NBA", "A"], {}, None, "NBA"),
        (["nba", "NBA", "A"], {}, True, "nba"),
    ],
)
def test_casing(tmp_path, words, settings, option, expected):
    assert tokens(read_tokenizer(write_vocab(tmp_path, words, **settings), option), "NBA") == [
        expected
    ]


def test_special_spellings_stay_text_in_workers_too(tmp_path):
    tokenizer = read_tokenizer(write_vocab(tmp_path, ["[", "]", "sep", "mask"]))
    for each in (tokenizer, pickle.loads(pickle.dumps(tokenizer))):
        assert tokens(each, "[SEP] [MASK]") == ["[", "sep", "]", "[", "mask", "]"]


def test_the_layout_of_a_pair(tmp_path):
    tokenizer = read_tokenizer(write_vocab(tmp_path, ["x", "y"]))
    ids, segments, text_positions = tokenizer.join(np.array([5, 5]), np.array([6]))
    assert ids.tolist() == [2, 5, 5, 3, 6, 3]
    assert segments.tolist() == [0, 0, 0, 0, 1, 1]
    assert text_positions.tolist() == [1, 2, 4]


def test_missing_files_are_named(tmp_path):
    with pytest.raises(UserError, match=r"no tokenizer\.json or vocab\.txt"):
        read_tokenizer(tmp_path)


def test_training_is_repeatable_and_covers_the_text():
    texts = (ROOT / "LICENSE").read_text().split("\n")
    first, *others = (train_tokenizer(texts, 150, True) for _ in range(4))
    assert all(other.to_json() == first.to_json() for other in others)
    assert first.size == 150
    assert "[UNK]" not in tokens(first, " ".join(texts))
    assert tokens(first, "The SOFTWARE") == ["the", "software"]


def test_sentencepiece_finds_no_control_token_in_text():
    tokenizer = Tokenizer(sentencepiece())
    assert "".join(tokens(tokenizer, "the <s>a</s>")).replace("<unk>", "?") == "▁the▁?s?a?/s?"


def test_byte_level_training_is_repeatable_and_loses_nothing():
    texts = (ROOT / "LICENSE").read_text().split("\n")
    first, *others = (train_bpe(texts, 400, False) for _ in range(4))
    assert all(other.to_json() == first.to_json() for other in others)
    assert first.decode(first.encode(["The <s>北京</s>  2008"])[0]) == "The <s>北京</s>  2008"


def test_decoded_chinese_has_no_spaces_and_english_keeps_its_own():
    text = "北京2008年，nba games在这里"
    tokenizer = train_tokenizer([text], 1, True)
    ids = tokenizer.encode([text])[0].tolist()
    for cut in range(len(ids)):
        assert tokenizer.decode(ids[:cut]) + tokenizer.decode(ids[cut:], after=ids[:cut]) == text


@pytest.mark.parametrize("kind", ["wordpiece", "bpe", "sentencepiece"])
def test_added_words_are_single_tokens_and_decode_as_written(kind):
    text = "the warranty 房间 the software"
    old = {
        "wordpiece": lambda: train_tokenizer([text], 1, True),
        "bpe": lambda: train_bpe([text], 300, False),
        "sentencepiece": lambda: Tokenizer(sentencepiece()),
    }[kind]()
    new, _ = with_words(old, ["warranty", "地铁站", "café"])
    assert tokens(new, "the café warranty地铁站")[-1] == "地铁站"
    for each in ("the café warranty the", "房间地铁站"):
        assert new.decode(new.encode([each])[0]) == each
    assert tokens(new, "the warranty") == [*tokens(old, "the"), "warranty"]


def test_a_new_token_takes_no_id_of_a_vocabulary_that_repeats_itself(tmp_path):
    tokenizer, pieces_of = with_words(read_tokenizer(write_vocab(tmp_path, "北北京")), ["北京"])
    assert pieces_of == {8: [6, 7]}
    assert tokenizer.encode(["京北京"])[0].tolist() == [7, 8]
