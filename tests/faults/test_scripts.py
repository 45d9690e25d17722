"""Training, scoring and prediction cut text into the same units, in every script."""

import json
import re
import unicodedata

import pytest

from lit_bert import load
from lit_bert.tasks import Embed
from tests.helpers import SMALL, lit_bert, metrics

LEARN = [*SMALL, "--model.lr=1e-2", "--model.dropout=0", "--data.val_share=0"]


def fit(folder, task, name, text, *options, epochs=40):
    (file := folder / name).write_text(text, encoding="utf-8")
    lit_bert(
        *("fit", "-c", f"task/{task}", *LEARN, "--data.train", file, *options),
        *("--trainer.max_epochs", epochs, "--trainer.default_root_dir", folder / "run"),
        *("--trainer.enable_progress_bar=false", "--trainer.check_val_every_n_epoch", epochs),
    )
    return folder / "run"


def score(run, file, name):
    lit_bert("test", "--ckpt_path", run / "checkpoints/last.ckpt", "--data.test", file)
    return metrics(run)[f"test/{name}"]


def as_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def entities(run, texts):
    return [[each["text"] for each in x["entities"]] for x in load(run).predict(texts)]


def test_entities_that_end_inside_a_word_are_found_in_raw_text(tmp_path):
    marked = [
        "우리는 [제주]에서 쉬었다",
        "[광주]로 가는 기차",
        "きのう[さくら]がきた",
        "เขาไป[ภูเก็ต]เมื่อวาน",
        "die [Hamburg]er Polizei",
        "eine [Italien]reise",
        "the anti[Trump] rally",
    ]
    texts = [re.sub(r"[][]", "", each) for each in marked]
    records = [
        {"text": text, "entities": [[each.index("["), each.index("]") - 1, "NAME"]]}
        for text, each in zip(texts, marked, strict=True)
    ]
    run = fit(tmp_path, "tag", "train.jsonl", as_lines(records))
    assert score(run, tmp_path / "train.jsonl", "f1") == 1
    assert entities(run / "model", texts) == [re.findall(r"\[(.*)]", each) for each in marked]


@pytest.mark.parametrize("tokenizer", ["wordpiece", "bpe"])
def test_raw_text_gets_the_entities_of_a_column_file(tmp_path, tokenizer):
    city = unicodedata.normalize("NFD", "Huế")
    sentences = {
        "वे भोपाल में हैं": "वे *भोपाल में हैं",
        "زرتُ عُمَان أمس": "زرتُ *عُمَان أمس",
        f"đi {city} chơi": f"đi *{city} chơi",
        "ฉันชอบเชียงใหม่มาก": "ฉัน ชอบ *เชียงใหม่ มาก",
        "나는 수원에 산다": "나는 *수원 에 산다",
        "The U.K. doesn't mind.": "The *U.K. does n't mind .",
        "Use GPT-3.5, please": "Use *GPT-3.5 , please",
    }
    columns = "\n".join(
        "".join(f"{x[1:]} B-NAME\n" if x[0] == "*" else f"{x} O\n" for x in words.split())
        for words in sentences.values()
    )
    run = fit(tmp_path, "tag", "train.txt", columns, "--data.new_tokenizer", tokenizer)
    assert score(run, tmp_path / "train.txt", "f1") == 1
    assert entities(run, [*sentences]) == [re.findall(r"\*(\S+)", x) for x in sentences.values()]


def test_raw_text_gets_the_entities_of_a_file_with_a_character_on_each_line(tmp_path):
    sentences = [("그는 ", "KBS", "에 갔다"), ("", "1988년", "의 일"), ("약 ", "35", "명")]
    columns = "\n".join(
        "".join(f"{x} O\n" for x in before.replace(" ", ""))
        + "".join(f"{x} {'I' if at else 'B'}-NAME\n" for at, x in enumerate(name))
        + "".join(f"{x} O\n" for x in after.replace(" ", ""))
        for before, name, after in sentences
    )
    run = fit(tmp_path, "tag", "train.txt", columns)
    assert entities(run, ["".join(each) for each in sentences]) == [
        [name] for _, name, _ in sentences
    ]


def test_raw_text_is_cut_into_the_words_that_had_parts_of_speech(tmp_path):
    tagged = "We/PRON do/AUX n't/PART owe/VERB U.K./PROPN banks/NOUN 2.5/NUM ./PUNCT"
    words, tags = zip(*(each.split("/") for each in tagged.split()), strict=True)
    run = fit(tmp_path, "tag", "train.txt", f"{tagged}\n" * 2)
    assert entities(run, ["We don't owe U.K. banks 2.5."]) == [[*words]]
    assert load(run).predict([words])[0]["tags"] == [*tags]


def test_segmentation_learns_thai_and_never_cuts_a_character(tmp_path):
    lines = ["น้ำ ดื่ม นี้ ดี", "พี่ ดื่ม น้ำ"]
    run = fit(tmp_path, "segment", "train.txt", "\n".join(lines), epochs=30)
    family = "👩\u200d👩\u200d👦"
    *found, emoji = load(run).predict([*(x.replace(" ", "") for x in lines), f"{family} " * 9])
    assert [" ".join(each["words"]) for each in found] == lines
    assert emoji["words"] == [family] * 9


def test_answers_that_end_inside_a_token_are_found_and_scored_by_character(tmp_path):
    pairs = [("동생은 전주에서 산다", "전주"), ("ねこはにわにいます", "にわ"), ("वह घर में है", "में है")]
    records = [{"question": "?", "context": text, "answer": answer} for text, answer in pairs]
    run = fit(tmp_path, "span", "train.jsonl", as_lines(records * 2))
    found = load(run / "model").predict([("?", text) for text, _ in pairs])
    assert [each["answer"] for each in found] == [answer for _, answer in pairs]
    (file := tmp_path / "test.jsonl").write_text(as_lines([records[1] | {"answer": "にわに"}]))
    assert score(run, file, "f1") == pytest.approx(0.8)


def tokens(run, texts):
    return [x["tokens"][1:-1] for x in Embed(pretrained=run, pooling="tokens").predict(texts)]


def test_a_new_tokenizer_keeps_the_marks_that_change_a_word(tmp_path):
    words = ["सुन", "सन", "ビル", "ヒル", "má", "ma", "한국", "กินข้าว" * 20]
    rows = "".join(f"{word}\t{'ab'[index % 2]}\n" for index, word in enumerate(words))
    run = fit(tmp_path, "classify", "train.tsv", f"text\tlabel\n{rows}", epochs=1)
    assert ["".join(each).replace("##", "") for each in tokens(run, words)] == words
    assert tokens(run, [unicodedata.normalize("NFD", x) for x in words]) == tokens(run, words)


def test_lower_casing_keeps_the_marks_that_a_vocabulary_can_write(tmp_path):
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "A", "été", "ete", "ビ", "ヒ"]
    (file := tmp_path / "vocab.txt").write_text("\n".join(vocabulary), encoding="utf-8")
    options = ["--data.tokenizer", file, "--data.lowercase=true"]
    run = fit(
        tmp_path, "classify", "train.tsv", "text\tlabel\nété\ta\nete\tb\n", *options, epochs=1
    )
    assert tokens(run, ["Été ビ"]) == [["été", "ビ"]]
