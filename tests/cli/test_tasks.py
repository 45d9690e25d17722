"""A tiny model learns each task from data made by a rule, through the commands."""

import json
import random

import pytest
import transformers

from lit_bert import load
from tests.helpers import SAMPLES, SMALL, json_lines, lit_bert, metrics, weights

FILES = {
    "tag": "entities_{}.txt",
    "segment": "words_{}.txt",
    "span": "questions_{}.jsonl",
    "seq2seq": "titles_{}.tsv",
}


def sample(task, part):
    return SAMPLES / FILES[task].format(part)


def fit(folder, task, *options, train=None, val=None, epochs=8):
    lit_bert(
        *("fit", "-c", f"task/{task}", *SMALL, "--model.lr", 5e-3, "--trainer.max_epochs", epochs),
        *("--data.train", train or sample(task, "train"), "--data.val", val or sample(task, "val")),
        *(
            "--trainer.check_val_every_n_epoch",
            epochs,
            "--trainer.default_root_dir",
            folder,
            *options,
        ),
    )
    return folder


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    epochs, made = {"tag": 10, "segment": 8, "span": 40, "seq2seq": 40}, {}

    def run(task):
        if task not in made:
            # To heed the question it must learn to attend, which is slow from small weights.
            extra = ["--model.lr", 2e-3, "--model.architecture.init_std", 0.1] * (task == "span")
            made[task] = fit(
                tmp_path_factory.mktemp(task),
                task,
                "--model.dropout",
                0,
                *extra,
                epochs=epochs[task],
            )
        return made[task]

    return run


@pytest.mark.parametrize("task", FILES)
def test_each_task_learns(runs, tmp_path, task):
    best, file = runs(task) / "checkpoints/best.ckpt", sample(task, "val")
    options = ["--ckpt_path", best, "--data.batch_size", 19]
    lit_bert("test", *options, "--data.test", file, "--trainer.default_root_dir", tmp_path / "one")
    scores = metrics(tmp_path / "one")
    assert scores["test/exact_match" if task == "seq2seq" else "test/f1"] >= 0.95
    assert scores["test/examples"] == 20


def predict(run, tmp_path, text):
    (tmp_path / "in").write_text(text, "utf-8")
    lit_bert(
        "predict",
        "--ckpt_path",
        run / "checkpoints/best.ckpt",
        "--data.predict",
        tmp_path / "in",
        "--output",
        tmp_path / "out",
    )
    return json_lines(tmp_path / "out")


def test_entities_have_offsets_into_the_text_as_given(runs, tmp_path):
    texts = [" 昨天我们在哈尔滨 吃了火锅。", "", "\u200b", "服务员推荐了饺子和炒饭。" * 2000]
    records = predict(runs("tag"), tmp_path, "\n".join(texts))
    assert records == load(runs("tag")).predict(texts)
    assert all(0.5 < entity.pop("score") <= 1 for entity in records[0]["entities"])
    assert records[0]["entities"] == [
        {"text": "哈尔滨", "type": "CITY", "start": 6, "end": 9},
        {"text": "火锅", "type": "DISH", "start": 12, "end": 14},
    ]
    assert records[1] == {"entities": []}
    assert all(texts[3][e["start"] : e["end"]] == e["text"] for e in records[3]["entities"])
    assert records[3]["entities"][-1]["start"] > len(texts[3]) - 24


def test_input_that_is_already_split_gets_a_tag_for_each_word(runs):
    by_word, by_character = load(runs("tag")).predict(
        [["我们", "昨天", "去", "成都", "出差"], list("去 成都\u200b")]
    )
    assert by_word["tags"] == ["O", "O", "O", "B-CITY", "O"]
    assert len(by_character["tags"]) == 5


def test_words_cover_the_text_and_the_scores_know_new_ones(runs, tmp_path):
    first, spaced, blank = predict(
        runs("segment"), tmp_path, "今天我们在武汉吃了小笼包。\n我 们abc\n \n"
    )
    assert first["words"] == ["今天", "我们", "在", "武汉", "吃", "了", "小笼包", "。"]
    assert (spaced["words"][0], "".join(spaced["words"]), blank["words"]) == ("我", "我们abc", [])
    (tmp_path / "gold").write_text("今天 我们 在 武汉吃了 小笼包\n", "utf-8")
    lit_bert(
        "test",
        "--ckpt_path",
        runs("segment") / "checkpoints/best.ckpt",
        "--data.test",
        tmp_path / "gold",
        "--trainer.default_root_dir",
        tmp_path,
    )
    assert [
        metrics(tmp_path)[f"test/{name}"] for name in ("oov_rate", "oov_recall", "iv_recall")
    ] == [0.2, 0, 1]


def test_answers_and_titles(runs, tmp_path):
    question = {
        "id": 7,
        "question": "我们吃了什么？",
        "context": "价格不算贵。去年我们在西安吃了酸菜鱼。",
    }
    (record,) = predict(runs("span"), tmp_path, json.dumps(question))
    assert record == load(runs("span")).predict([question])[0]
    assert record == {
        "id": 7,
        "answer": "酸菜鱼",
        "start": 15,
        "end": 18,
        "score": pytest.approx(1, abs=0.1),
    }
    sources = ["去年我们在西安吃了酸菜鱼。价格不算贵。", ""]
    records = predict(runs("seq2seq"), tmp_path, "\n".join(sources) + "\n")
    assert records[0] == {"text": "西安的酸菜鱼"}
    assert records == load(runs("seq2seq")).predict(sources, batch_size=1)


def test_an_answer_is_found_in_any_window_or_in_none(tmp_path):
    draw = random.Random(0)
    for part, count in (("train", 300), ("val", 41)):
        records = []
        for _ in range(count):
            filler, at = "".join(draw.choices("一二三四五", k=40)), draw.randrange(40)
            answer = draw.choice(["北京", "上海", ""])
            records.append(
                {
                    "question": "哪里",
                    "context": filler[:at] + answer + filler[at:],
                    "answer": answer,
                }
            )
        (tmp_path / part).write_text(json.dumps(records))
    run = fit(
        tmp_path / "run",
        "span",
        "--data.max_length",
        18,
        train=tmp_path / "train",
        val=tmp_path / "val",
        epochs=6,
    )
    assert min(metrics(run)["val/answerable_f1"], metrics(run)["val/unanswerable_f1"]) >= 0.95


@pytest.mark.parametrize("task", ["tag", "span", "seq2seq"])
@pytest.mark.parametrize("variant", ["roberta", "albert", "nezha", "gpt2"])
def test_every_task_runs_on_other_architectures_in_bf16(tmp_path, task, variant):
    fit(
        tmp_path,
        task,
        "-c",
        f"variant/{variant}",
        "--trainer.precision",
        "bf16-mixed",
        "--trainer.max_steps",
        2,
    )
    inputs = [("哪里", "在北京") if task == "span" else "在北京"]
    assert load(tmp_path).predict(inputs) == load(tmp_path / "checkpoints/last.ckpt").predict(
        inputs
    )


@pytest.mark.parametrize(
    ("task", "options", "item"),
    [
        ("seq2seq", "--model.generation.max_new_tokens 2 --model.generation.beams 2", "在北京"),
        (
            "span",
            "--model.max_answer_length 1 --data.stride 3 --data.max_length 32",
            {"question": "哪里", "context": "我们在北京吃了火锅。" * 9},
        ),
        ("tag", "--data.layout columns", "我们 在北京"),
    ],
)
def test_load_predicts_as_the_command_does(tmp_path, task, options, item):
    run = fit(tmp_path / "run", task, *options.split(), "--trainer.max_steps", 1)
    records = predict(run, tmp_path, item if isinstance(item, str) else json.dumps(item))
    assert (
        records == load(run).predict([item]) == load(run / "checkpoints/best.ckpt").predict([item])
    )


def test_chinese_parts_of_speech_on_raw_and_on_split_text(tmp_path):
    (tmp_path / "data").write_text("北京/ns 很/d 大/a\n我们/r 去/v 上海/ns\n" * 16, "utf-8")
    run = fit(tmp_path / "run", "tag", train=tmp_path / "data", val=tmp_path / "data", epochs=20)
    raw, split = load(run).predict(["北京很大", ["北", "京", "很", "大"]])
    assert [(e["text"], e["type"]) for e in raw["entities"]] == [
        ("北京", "ns"),
        ("很", "d"),
        ("大", "a"),
    ]
    assert split["tags"] == ["ns", "ns", "d", "a"]


def test_softmax_tagging_and_the_crfs_own_rate(tmp_path):
    fit(tmp_path / "plain", "tag", "--model.crf", "false", epochs=12)
    assert metrics(tmp_path / "plain")["val/f1"] >= 0.95
    assert "chain.transitions" not in weights(tmp_path / "plain")
    fit(tmp_path / "crf", "tag", "--model.lr", 0, epochs=4)
    assert (
        weights(tmp_path / "crf")["chain.transitions"].abs().max() > 0.15
    )  # They start within 0.1.
    assert not weights(tmp_path / "crf")["classifier.bias"].any()


def test_a_type_that_training_lacks_is_named_with_its_line(tmp_path, capsys):
    (tmp_path / "val").write_text("我 O\n\n张 B-PER\n", "utf-8")
    with pytest.raises(SystemExit):
        fit(tmp_path / "run", "tag", val=tmp_path / "val")
    assert "line 3: unknown label 'PER'; the model has CITY, DISH" in capsys.readouterr().err


def labelled(tmp_path, label_of):
    draw = random.Random(0)
    for part, count in (("train", 320), ("val", 41)):
        texts = ["".join(draw.choices("甲乙丙丁戊己庚辛", k=6)) for _ in range(count)]
        records = [{"text": text, "label": label_of(text)} for text in texts]
        (tmp_path / part).write_text(json.dumps(records))
    return {"train": tmp_path / "train", "val": tmp_path / "val"}


def test_multi_label(tmp_path):
    files = labelled(tmp_path, lambda text: sorted(set(text) & set("甲乙丙")))
    run = fit(
        tmp_path / "run",
        "classify",
        "--model.pooling",
        "max",
        "--model.class_weights",
        "balanced",
        **files,
    )
    assert metrics(run)["val/accuracy"] >= 0.95
    assert [r["label"] for r in load(run).predict(["丁甲戊乙戊丁", "丁戊己庚辛丁"])] == [
        ["乙", "甲"],
        [],
    ]


def test_regression_on_large_values_opens_in_transformers(tmp_path):
    files = labelled(tmp_path, lambda text: 5e5 + 1e4 * text.count("甲"))
    options = ["--data.problem", "regression", "--model.dropout", 0, "--model.lr", 2e-3]
    run = fit(tmp_path / "run", "classify", *options, **files, epochs=15)
    assert metrics(run)["val/pearson"] >= 0.95
    model = transformers.AutoModelForSequenceClassification.from_pretrained(run / "model")
    theirs = model(
        **transformers.AutoTokenizer.from_pretrained(run / "model")(
            "甲甲乙丙丁戊", return_tensors="pt"
        )
    )
    for source in (run, run / "checkpoints/best.ckpt"):
        assert load(source).predict(["甲甲乙丙丁戊"]) == [
            {"label": pytest.approx(theirs.logits.item(), abs=1)}
        ]
    assert theirs.logits.item() == pytest.approx(5.2e5, abs=3e3)


@pytest.mark.parametrize(
    "options",
    [
        "--model.pooling last",
        "--model.pooling mix",
        "--model.pooling mean --model.layers [-2,-1]",
        "--model.layers 1",
    ],
)
def test_poolings(tmp_path, capsys, options):
    run = fit(
        tmp_path / "run",
        "classify",
        *options.split(),
        **labelled(tmp_path, lambda text: "甲" in text),
    )
    lit_bert("test", "--ckpt_path", run / "checkpoints/best.ckpt", "--data.test", tmp_path / "val")
    assert metrics(run)["test/accuracy"] >= 0.95
    assert load(run).predict(["甲"]) == load(run / "checkpoints/best.ckpt").predict(["甲"])
    confusion = json.loads((run / "test_tables.json").read_text())["confusion"]
    assert sum(row["predicted"][row["gold"]] for row in confusion) == round(
        metrics(run)["test/accuracy"] * 41
    )
    assert "gold \\ predicted  false  true" in capsys.readouterr().out


@pytest.mark.parametrize(("weights", "share"), [("null", 0.2), ("balanced", 0.5), ("{1: 16}", 0.8)])
def test_class_weights_move_the_odds(tmp_path, weights, share):
    (tmp_path / "data").write_text("text\tlabel\n" + "甲\t0\n" * 32 + "甲\t1\n" * 8, "utf-8")
    options = ["--model.class_weights", weights, "--data.batch_size", 40, "--model.dropout", 0]
    run = fit(
        tmp_path / "run", "classify", *options, train=tmp_path / "data", val="null", epochs=60
    )
    assert load(run).predict(["甲"])[0]["scores"]["1"] == pytest.approx(share, abs=0.05)
