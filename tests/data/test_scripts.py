"""Units, spelling and the tokenizing of long texts."""

import json
import random

import numpy as np
import pytest

from lit_bert.data.tokenization import tokenizer as tokenizer_module
from lit_bert.data.tokenization.alignment import Passage, encode_to_truncate, truncate
from lit_bert.data.tokenization.lexicon import Lexicon, LexiconEntry
from lit_bert.data.tokenization.settings import AS_IN_BERT, TokenizerSettings
from lit_bert.data.tokenization.spelling import Spelling
from lit_bert.data.tokenization.tokenizer import Tokenizer
from lit_bert.data.tokenization.units import Units
from lit_bert.data.tokenization.vocabulary import (
    train_bpe,
    train_tokenizer,
    with_characters,
    with_words,
)
from tests.tasks.oracles import LINES, sentencepiece


def cut(units, text):
    return [text[start:end] for start, end in units.spans(text)]


@pytest.mark.parametrize("word", ["किताब", "می\u200cروم", "Vie\u0323\u0302t", "❤\ufe0f", "น้ำ"])
def test_marks_stay_with_their_letter(word):
    assert cut(Units(), f"({word})") == ["(", word, ")"]


def test_a_telling_ending_is_cut_off_new_names_and_a_common_one_is_not():
    common = "cats dogs hats maps pens cups"
    units = Units().fitted_to([("Kölner", [(0, 4)]), (f"Annas {common}", [(0, 4)])])
    assert cut(units, "Wiener Annas bags") == ["Wien", "er", "Anna", "s", "bags"]


def test_a_lexicon_matches_whole_words_in_every_script():
    lexicon = Lexicon([LexiconEntry(term) for term in ("कम", "ไทย", "art")])
    text = "कमी कम นักมวยไทยเก่ง party"
    assert [text[start:end] for start, end in lexicon.find(text)] == ["कम", "ไทย"]


def test_the_space_before_a_number_follows_the_word_before_it():
    written = [*(f"涨幅{n}" for n in (1, 2, 3)), *(f"得分 {n}" for n in (4, 5))]
    learned = Spelling.learn([(text.replace(" ", ""), text, "") for text in written])
    assert [learned.apply(text) for text in ("涨幅4", "得分1")] == ["涨幅4", "得分 1"]


def test_spelling_carries_over_to_other_numbers_and_names():
    pairs = [("Ann won", "Sales rose 1.5% for Ann."), ("Bo lost", "Costs fell 20.25% for Bo.")]
    target = "Rents rose 7.75% for McKay."
    tokenizer = train_tokenizer([target, *(text for _, text in pairs)], 1, True)

    def decoded(text):
        return tokenizer.decode(tokenizer.encode([text])[0].tolist())

    learned = Spelling.learn([(decoded(text), text, source) for source, text in pairs])
    stored = Spelling.of(json.loads(json.dumps(learned.to_details())))
    assert stored == learned
    assert stored.apply(decoded(target), "McKay moved") == target


def test_added_characters_leave_the_ids_of_added_words_alone():
    old, _ = with_words(train_tokenizer(["na ve"], 1, True), ["vena"])
    new, pieces_of = with_characters(old, ["naße “ve”"])
    assert new.encode(["vena"])[0].tolist() == old.encode(["vena"])[0].tolist() == [old.size - 1]
    assert sorted(pieces_of) == list(range(old.size, new.size))
    assert new.decode(new.encode(["naße“"])[0]) == "naße “"


TOKENIZERS = {
    "wordpiece": lambda: train_tokenizer([*LINES, "房间很干净。"], 200, True),
    "bpe": lambda: train_bpe([*LINES, "房间很干净。"] * 2, 500, False),
    "sentencepiece": lambda: Tokenizer(sentencepiece()),
}


@pytest.mark.parametrize("kind", TOKENIZERS)
@pytest.mark.parametrize("gap", [" ", ""])
def test_blocks_give_the_tokens_of_the_whole_text(monkeypatch, kind, gap):
    monkeypatch.setattr(tokenizer_module, "_BLOCK", 200)
    monkeypatch.setattr(tokenizer_module, "_MARGIN", 150)
    words = [*" ".join(LINES).split(), "房间很干净。", "😀", "  ", "\n"]
    tokenizer, text = TOKENIZERS[kind](), gap.join(random.Random(0).choices(words, k=900)) + " "
    (whole,) = tokenizer.encodings([text])
    passage = Passage.encode([text], tokenizer)[text]
    assert passage.ids.tolist() == whole.ids
    assert passage.offsets.tolist() == list(map(list, whole.offsets))
    assert tokenizer.encode([text], 70)[0].tolist() == whole.ids[:70]
    assert tokenizer.encode_end(text, 70).tolist() == whole.ids[-70:]


@pytest.mark.parametrize(
    "settings", [AS_IN_BERT, TokenizerSettings(), TokenizerSettings(truncation_side="left")]
)
def test_tokenizing_only_what_is_kept_changes_no_row(settings):
    tokenizer = Tokenizer(TOKENIZERS["wordpiece"]().backend, settings)
    short, long, longer = "the", " ".join(LINES[:6]), " ".join(LINES)
    examples = [[long], [long, longer], [longer, long], [short, long], [long, short]]
    for texts, ids in zip(examples, encode_to_truncate(examples, tokenizer, 12), strict=True):
        expected = truncate(tokenizer.encode(texts), 9, settings)
        np.testing.assert_equal(truncate(ids, 9, settings), expected)
    kept = Passage.encode([long], tokenizer, 9)[long].ids
    np.testing.assert_equal([kept], truncate(tokenizer.encode([long]), 9, settings))
