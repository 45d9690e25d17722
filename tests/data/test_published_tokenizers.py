"""The tokenizers of today's encoders give transformers' ids, from their files and from ours."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import loky
import pytest
import sentencepiece
import transformers

from lit_bert.data.corpus.corpus import DocumentTokenizer
from lit_bert.data.tokenization.files import read_tokenizer, save_tokenizer
from lit_bert.data.tokenization.tokenizer import Tokenizer
from lit_bert.data.tokenization.vocabulary import with_characters, with_words
from lit_bert.errors import UserError
from lit_bert.hub.pairing import special_ids, tokenizer_digest
from lit_bert.tasks import Classify, ClassifyData
from tests.data.published import (
    LINES,
    SENTENCEPIECE,
    TEXTS,
    assert_as_in_transformers,
    write_tokenizer,
)
from tests.data.test_units import words
from tests.faults.foreign import configure_tokenizer, save_model, update_json
from tests.helpers import SAMPLES

ADDED = {"added_tokens_decoder": {"9000": {"content": "西安市"}, "9001": {"content": "[E1]"}}}


def tokens(tokenizer, text):
    return [tokenizer.token(token) for token in tokenizer.encode([text])[0]]


def roformer_of_transformers(folder, **settings):
    """Given only a path, this class looks its words up in the path, and so finds none."""
    lines = (folder / "vocab.txt").read_text("utf-8").splitlines()
    return transformers.RoFormerTokenizer({x: i for i, x in enumerate(lines)}, **settings)


def assert_survives_saving(tokenizer, folder, model_type):
    folder.mkdir()
    update_json(folder / "config.json", model_type=model_type.replace("mmbert", "modernbert"))
    save_tokenizer(tokenizer, folder, 512)
    for again in (read_tokenizer(folder), pickle.loads(pickle.dumps(tokenizer))):
        assert_as_in_transformers(again, folder)
        assert str(again.backend.normalizer) == str(tokenizer.backend.normalizer)
        assert tokenizer_digest(again, again.size) == tokenizer_digest(tokenizer, tokenizer.size)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in (*SENTENCEPIECE, "mpnet", "modernbert", "mmbert")),
        *((name, ADDED) for name in SENTENCEPIECE),
        *((name, {"add_prefix_space": False}) for name in SENTENCEPIECE),
        ("albert", {"do_lower_case": False, "keep_accents": True}),
        ("deberta-v2", {"do_lower_case": True, "split_by_punct": True}),
        ("mpnet", {"do_lower_case": True, "tokenize_chinese_chars": False}),
    ],
    ids=str,
)
def test_ids_and_offsets(tmp_path, name, settings):
    configure_tokenizer(write_tokenizer(tmp_path, name), **settings)
    ours = read_tokenizer(tmp_path)
    assert_as_in_transformers(ours, tmp_path)
    assert_survives_saving(ours, tmp_path / "saved", name)
    controls = ours.control_ids - {ours.special_ids["unk_token"]}
    assert controls.isdisjoint(ours.encode([" ".join(map(ours.token, controls))])[0])


@pytest.mark.parametrize("name", SENTENCEPIECE)
def test_a_sentencepiece_model_that_does_not_normalize(tmp_path, name):
    write_tokenizer(tmp_path, name, normalization_rule_name="identity")
    assert_as_in_transformers(read_tokenizer(tmp_path), tmp_path)


@pytest.mark.parametrize(
    ("name", "shift"), [("albert", 0), ("deberta-v2", 0), ("xlm-roberta", 1), ("camembert", 4)]
)
def test_the_ids_are_sentencepieces_own_but_shifted(tmp_path, name, shift):
    configure_tokenizer(write_tokenizer(tmp_path, name), do_lower_case=False, keep_accents=True)
    theirs = sentencepiece.SentencePieceProcessor(str(tmp_path / SENTENCEPIECE[name][0]))
    texts = [*LINES, "Ａｎｎａ　ﬂy  to Oslo"]
    found = [(ids - shift).tolist() for ids in read_tokenizer(tmp_path).encode(texts)]
    assert found == theirs.encode(texts)


@pytest.mark.parametrize("name", SENTENCEPIECE)
@pytest.mark.parametrize(
    "before", ["", "\x01", "\x01\x02", "\ufeff", " ﬁ\x01 e\u0301 ㎏ "], ids=ascii
)
def test_offsets_after_characters_that_normalizing_changes(tmp_path, name, before):
    tokenizer, text = read_tokenizer(write_tokenizer(tmp_path, name)), f"{before}王芳去了哈尔滨。"
    [(ids, offsets)] = tokenizer.encode_with_offsets([text])
    pieces = [tokenizer.token(token) for token in ids]
    assert text[slice(*offsets[pieces.index("哈尔滨")])] == "哈尔滨"


def test_albert_parts_a_comma_from_its_number(tmp_path):
    write_tokenizer(tmp_path, "albert", user_defined_symbols='"7,","a,"')
    assert tokens(read_tokenizer(tmp_path), "q7,a,")[-3:] == ["7", ",", "a,"]


def test_sentencepiece_models_that_are_refused(tmp_path):
    file = write_tokenizer(tmp_path, "deberta-v2", model_type="bpe") / "spm.model"
    with pytest.raises(UserError, match="is not a unigram model"):
        read_tokenizer(tmp_path)
    whole = (write_tokenizer(tmp_path, "deberta-v2") / "spm.model").read_bytes()
    for damaged in (b"", whole[:-100], b"version https://git-lfs"):
        file.write_bytes(damaged)
        with pytest.raises(UserError, match=r"spm\.model is not a (whole|tokenizer)"):
            read_tokenizer(tmp_path)
    file.write_bytes(whole)
    configure_tokenizer(tmp_path, unk_token="<unk>")
    with pytest.raises(UserError, match=r"has unk_token '<unk>'; spm\.model has no such piece"):
        read_tokenizer(tmp_path)
    configure_tokenizer(tmp_path, tokenizer_class="T5Tokenizer")
    with pytest.raises(UserError, match="has tokenizer_class 'T5Tokenizer'; for spm"):
        read_tokenizer(tmp_path)


def test_a_named_tokenizer_replaces_a_sentencepiece_model(tmp_path):
    save_model(tmp_path / "model")
    (tmp_path / "model/vocab.txt").rename(named := tmp_path / "vocab.txt")
    (tmp_path / "model/spiece.model").touch()
    data = ClassifyData(train=SAMPLES / "reviews_val.tsv", tokenizer=named)
    (task := Classify(pretrained=tmp_path / "model")).prepare(data)
    assert tokens(task.spec.tokenizer, "东京") == ["东", "京"]


def test_modernberts_added_tokens_decode_as_they_were_written(tmp_path):
    tokenizer, _ = with_words(read_tokenizer(write_tokenizer(tmp_path, "modernbert")), ["Paris"])
    text = "to    b Paris |||IP_ADDRESS|||, at:|||IP_ADDRESS|||"
    assert tokenizer.decode(tokenizer.encode([text])[0]) == text


def test_mmbert_opens_with_its_tokenizers_token_and_not_its_configs(tmp_path):
    tokenizer = read_tokenizer(write_tokenizer(tmp_path, "mmbert"))
    assert tokenizer.opener == [2] == [special_ids(tokenizer)["bos_token_id"]]
    assert tokenizer.second_segment == 0
    assert tokenizer.backend.token_to_id("<s>") in tokenizer.ordinary_ids


@pytest.mark.parametrize("settings", [{}, {"do_lower_case": True, "strip_accents": False}], ids=str)
def test_roformer(tmp_path, settings):
    configure_tokenizer(write_tokenizer(tmp_path, "roformer"), **settings)
    ours, theirs = read_tokenizer(tmp_path), roformer_of_transformers(tmp_path, **settings)
    if not settings:  # Unlike transformers, we keep the marks that a bare vocabulary has.
        theirs = roformer_of_transformers(tmp_path, strip_accents=False)
    assert_as_in_transformers(ours, tmp_path, theirs=theirs)
    assert_survives_saving(ours, tmp_path / "saved", "roformer")
    theirs.save_pretrained(tmp_path / "theirs")
    assert_as_in_transformers(read_tokenizer(tmp_path / "theirs"), tmp_path / "theirs")


@pytest.fixture(scope="module")
def roformer(tmp_path_factory):
    return read_tokenizer(write_tokenizer(tmp_path_factory.mktemp("roformer"), "roformer"))


def test_roformer_splits_the_words_that_its_vocabulary_lacks(roformer):
    assert tokens(roformer, "去西安。") == ["去", "西安", "。"]
    assert tokens(roformer, "去西安市") == ["去", "西", "安", "[UNK]"]  # Not 西 and ##安市.
    assert "[SEP]" not in tokens(roformer, "[SEP]")


def test_roformer_in_threads_and_on_a_long_text(roformer):
    wanted = [ids.tolist() for ids in roformer.encode(TEXTS)]
    fresh = pickle.loads(pickle.dumps(roformer))
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(fresh.encode, [TEXTS] * 8):
            assert [ids.tolist() for ids in found] == wanted
    assert tokens(roformer, "去了哈尔滨。" * 3000) == ["去", "了", "哈尔滨", "。"] * 3000


def test_roformer_in_worker_processes(roformer):
    with loky.ProcessPoolExecutor(1) as pool:
        found = pool.submit(roformer.encode, ["去了哈尔滨"]).result()
    assert list(map(roformer.token, found[0])) == ["去", "了", "哈尔滨"]


def test_roformer_keeps_its_words_when_it_grows(roformer, tmp_path):
    larger, _ = with_characters(with_words(roformer, ["西安市"])[0], ["猫咪"])
    assert tokens(larger, "杭州猫咪西安市") == ["杭州", "猫", "咪", "西安市"]
    assert_survives_saving(larger, tmp_path / "saved", "roformer")


def test_roformer_is_told_from_its_vocabulary_without_jieba(roformer):
    plain = Tokenizer.from_json(roformer.to_json())
    assert tokenizer_digest(plain, plain.size) != tokenizer_digest(roformer, roformer.size)
    assert DocumentTokenizer(plain).cache_key() != DocumentTokenizer(roformer).cache_key()


@pytest.mark.parametrize("name", ["roformer", "deberta-v2", "xlm-roberta", "modernbert", "mmbert"])
def test_whole_words_are_masked_where_tokens_are_wide(tmp_path, name):
    """No unit ends inside one of jieba's words, or inside a character."""
    tokenizer = read_tokenizer(write_tokenizer(tmp_path, name))
    expected = ["西安", "在", "哪里", "。", "哈尔滨", "西安", "杭州", "去", "了"]
    found = [unit for unit in words("".join(expected), tokenizer) if unit]
    ends = {"".join(expected[:count]) for count in range(len(expected) + 1)}
    assert {"".join(found[:count]) for count in range(len(found) + 1)} <= ends
    assert "".join(found) == "".join(expected) and {"西安", "杭州"} & set(found)
