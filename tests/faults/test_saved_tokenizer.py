"""The tokenizer in `model/` gives transformers the tokens that the model gets from us."""

import shutil

import pytest
import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import models, normalizers, pre_tokenizers, processors

from lit_bert import load
from lit_bert.errors import UserError
from lit_bert.tasks import Classify, ClassifyData
from tests.faults.foreign import (
    WORDS,
    configure_tokenizer,
    our_tokens,
    read_json,
    save_model,
    their_tokens,
    update_json,
    words_up_to,
    write_vocabulary,
)
from tests.helpers import SAMPLES, SHAPE, trainer

LONG = "a b c d e f g h i j k l m n o p"
PAIRS = [(LONG, LONG), (LONG[:15], LONG), (LONG, LONG[:15]), ("a [SEP] b", "NBA")]


def fit(folder, task, **options):
    rows = [{"sentence1": a, "sentence2": b, "label": x} for a, b in PAIRS for x in ("yes", "no")]
    trainer(folder, max_steps=1).fit(task, ClassifyData(train=rows, val_share=0, **options))
    return folder / "model"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved_tokenizer")
    save_model(folder / "base")
    return fit(folder / "run", Classify(pretrained=folder / "base"), max_length=12)


@pytest.fixture
def model(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "copy")


def their_scores(folder, tokenizer, **options):
    network = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    inputs = tokenizer(*zip(*PAIRS, strict=True), padding=True, return_tensors="pt", **options)
    return network(**inputs).logits.softmax(-1)


def our_scores(path):
    return torch.tensor([list(record["scores"].values()) for record in load(path).predict(PAIRS)])


def test_transformers_truncates_as_the_model_does(trained):
    tokenizer = transformers.AutoTokenizer.from_pretrained(trained)
    expected = their_scores(trained, tokenizer, truncation=True)
    for path in (trained, trained.parent / "checkpoints/last.ckpt"):
        torch.testing.assert_close(our_scores(path), expected)
    assert len(tokenizers.Tokenizer.from_file(str(trained / "tokenizer.json")).encode(LONG)) == 12


def test_training_may_go_on_with_longer_texts(trained, tmp_path):
    longer = fit(tmp_path, Classify(pretrained=trained), max_length=40)
    assert transformers.AutoTokenizer.from_pretrained(longer).model_max_length == 40
    assert len(their_tokens(longer, PAIRS[0])[0]) == 35


def test_a_model_of_an_earlier_release_keeps_its_way_with_pairs(trained, model):
    notes = read_json(model / "config.json")["lit_bert"]
    notes.pop("tokenizer", None)
    update_json(model / "config.json", lit_bert=notes)
    checkpoint = torch.load(trained.parent / "checkpoints/last.ckpt", weights_only=True)
    checkpoint["lit_bert"]["blueprint"].pop("tokenizer_settings", None)
    torch.save(checkpoint, model.parent / "old.ckpt")
    by_hand = load(trained).predict([("a b c d e", "a b c d")])[0]["scores"]
    for path in (model, model.parent / "old.ckpt"):
        assert load(path).predict([(LONG, LONG)])[0]["scores"] == pytest.approx(by_hand, abs=1e-7)
    assert load(trained).predict([(LONG, LONG)])[0]["scores"] != pytest.approx(by_hand, abs=1e-7)


def sentencepiece():
    specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    pieces = [*((name, 0.0) for name in specials), *((c, -5.0) for c in "▁<>/sab.[]SEP")]
    backend = tokenizers.Tokenizer(models.Unigram(pieces, 3))
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    backend.add_special_tokens(specials)
    backend.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    return backend


def wordpiece_that_splits_only_at_spaces():
    vocabulary = {word: index for index, word in enumerate([*WORDS, "a.b"])}
    backend = tokenizers.Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    backend.normalizer = normalizers.BertNormalizer()
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    backend.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return backend


@pytest.mark.parametrize("make", [sentencepiece, wordpiece_that_splits_only_at_spaces])
def test_any_tokenizer_travels(tmp_path, make):
    make().save(str(tmp_path / "tokenizer.json"))
    saved = fit(
        tmp_path / "run", Classify(architecture=SHAPE), tokenizer=tmp_path / "tokenizer.json"
    )
    texts = ("a.b <s> a</s>", "a [SEP] b")
    assert their_tokens(saved, *texts) == our_tokens(saved, *texts)


# A tokenizer that does not belong to the weights


def swap_two_words(folder):
    stored = read_json(folder / "tokenizer.json")["model"]
    vocabulary = stored["vocab"]
    vocabulary["好"], vocabulary["坏"] = vocabulary["坏"], vocabulary["好"]
    update_json(folder / "tokenizer.json", model=stored)


def lower_case(folder):
    configure_tokenizer(folder, do_lower_case=True)


@pytest.mark.parametrize("change", [swap_two_words, lower_case])
def test_our_model_refuses_another_tokenizer(model, change):
    change(model)
    with pytest.raises(UserError, match="does not belong to the weights"):
        load(model)


@pytest.mark.parametrize(
    ("words", "evidence"),
    [(WORDS[:-9], "embeddings"), ([*WORDS[:2], *WORDS[3:], "[CLS]"], "bos_token_id")],
)
def test_a_model_of_an_earlier_release_refuses_another_tokenizer(model, words, evidence):
    notes = read_json(model / "config.json")["lit_bert"]
    notes.pop("tokenizer", None)
    update_json(model / "config.json", lit_bert=notes)
    (model / "tokenizer.json").unlink()
    write_vocabulary(model, words)
    with pytest.raises(UserError, match=f"does not belong to the weights: .*{evidence}"):
        load(model)


def test_a_model_of_an_earlier_release_with_spare_embeddings_opens(trained, model, messages):
    config, weights = read_json(model / "config.json"), load_file(model / "model.safetensors")
    config["lit_bert"].pop("tokenizer", None)
    name = next(name for name in weights if "word_embeddings" in name)
    weights[name] = torch.cat([weights[name]] * 11)
    save_file(weights, model / "model.safetensors")
    update_json(model / "config.json", lit_bert=config["lit_bert"], vocab_size=len(weights[name]))
    assert load(model).predict([("a b", "c")]) == load(trained).predict([("a b", "c")])
    assert "it seems that the tokenizer" in messages.text


@pytest.mark.parametrize(("tokens", "embeddings"), [(21128, 30522), (28996, 30522), (8021, 30000)])
def test_a_named_tokenizer_that_is_far_too_small_is_refused(tmp_path, tokens, embeddings):
    save_model(tmp_path / "model", words=None, vocab_size=embeddings)
    write_vocabulary(tmp_path / "tokenizer", words_up_to(tokens))
    data = ClassifyData(train=SAMPLES / "reviews_val.tsv", tokenizer=tmp_path / "tokenizer")
    with pytest.raises(UserError, match=rf"--data\.tokenizer .* {tokens:,} tokens"):
        Classify(pretrained=tmp_path / "model").prepare(data, "fit")


def test_a_folder_whose_own_tokenizer_is_far_too_small_is_warned_of(tmp_path, messages):
    save_model(tmp_path, vocab_size=1500)
    assert our_tokens(tmp_path, "a") == [["[CLS]", "a", "[SEP]"]]
    assert "does not belong to the weights" in messages.text


def test_a_model_that_would_pad_with_a_word_has_the_wrong_tokenizer(tmp_path):
    save_model(tmp_path, words=WORDS[::-1])
    with pytest.raises(UserError, match="its pad_token_id is"):
        our_tokens(tmp_path, "a")
