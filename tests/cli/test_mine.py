"""`lit-bert mine` against a search by brute force, and what becomes of its output."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

from lit_bert.data.search.examples import Query
from lit_bert.tasks import Embed, EmbedData, RerankData
from lit_bert.tasks.embed import mining
from tests.export.languages import write_lines
from tests.helpers import SAMPLES, json_lines, lit_bert


@pytest.mark.parametrize("margin", [None, 0, 0.2])
def test_the_search_is_exact_across_blocks(monkeypatch, margin):
    monkeypatch.setattr(mining, "_BLOCK", 7)
    vectors = {f"{kind}{number}": torch.randn(4) for kind in "qd" for number in range(40)}
    documents = [f"d{number}" for number in range(40)]
    rows = [Query(f"q{n % 9}", (f"d{n * 3}",), (f"d{n * 3 + 1}",)) for n in range(12)]

    def encode(texts):
        return torch.stack([vectors[text] for text in texts]).split(5)

    mined = mining.mine_negatives(rows, [*documents, "D3!", " d3"], encode, encode, 10, margin)
    too_near = 0
    for query, found in mined.negatives.items():
        own = [row for row in rows if row.text == query]
        score = {each: float(vectors[query] @ vectors[each]) for each in documents}
        lowest = min(score[row.positives[0]] for row in own)
        others = [each for each in documents if all(each not in row.documents for row in own)]
        allowed = [x for x in others if margin is None or score[x] < lowest - margin * abs(lowest)]
        assert found == sorted(allowed, key=score.get, reverse=True)[:10]
        too_near += len(others) - len(allowed)
    assert (len(mined.negatives), mined.documents) == (9, 40)
    assert (mined.other_positives, mined.copies, mined.too_near) == (3, 2, too_near)


@pytest.fixture
def mine(pretrain_run, tmp_path):
    def run(pairs, *options, output="mined.jsonl"):
        files = ("--data.train", pairs, "--output", tmp_path / output)
        lit_bert("mine", "--model.pretrained", pretrain_run, *files, *options)
        return tmp_path / output

    return run


def test_an_faq_gets_the_nearest_answers_below_the_margin(mine, pretrain_run, capsys):
    faq = pd.read_csv(SAMPLES / "faq_val.csv")
    records = json_lines(mine(SAMPLES / "faq_val.csv", "--negatives", 3, "--margin", 0.01))
    embedder = Embed(pretrained=pretrain_run, normalize=True)
    queries, answers = (np.stack([x["vector"] for x in embedder.predict(faq[n])]) for n in faq)
    counts = []
    for number, (record, scores) in enumerate(zip(records, queries @ answers.T, strict=True)):
        nearest = [at for at in np.argsort(-scores) if scores[at] < 0.99 * scores[number]]
        query, positive = faq.iloc[number]
        assert record == {
            "query": query,
            "positive": positive,
            "negative": faq["答案"][nearest[:3]].tolist(),
        }
        counts.append(len(nearest))
    said = capsys.readouterr().err
    assert f"{20 * 19 - sum(counts)} that score 99% of the positive's score or more" in said
    assert f"{sum(count < 3 for count in counts)} queries got fewer than 3 negatives" in said


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "xlsx"])
def test_other_columns_stay_and_both_tasks_read_the_output(mine, tmp_path, suffix):
    table = pd.DataFrame(
        {
            "key": ["k1", "k7", "k3"],
            "ask": ["房间干净吗", "房间干净吗", "+86 怎么拨"],
            "reply": ["很干净", "=每天打扫", '拨 "0",\n再拨号'],
            "negative": ["", "早餐不错", ""],
            "query": ["x", "y", "z"],
        }
    )
    table.to_csv(tmp_path / "pairs.csv", index=False)
    (tmp_path / "corpus.txt").write_text("很干净。\n007\n", "utf-8")
    options = ("--data.query_column", "ask", "--data.corpus", tmp_path / "corpus.txt")
    output = mine(tmp_path / "pairs.csv", *options, "--margin", "null", output=f"out.{suffix}")

    read = {"jsonl": json_lines, "csv": pd.read_csv, "xlsx": pd.read_excel}[suffix]
    written = pd.DataFrame(read(output))
    assert list(written)[:3] == ["key", "input_query", "query"]
    assert (
        written[["key", "input_query"]].values.tolist() == table[["key", "query"]].values.tolist()
    )
    first, second, third = table["reply"]
    for data in (EmbedData, RerankData):
        found = [(x.text, *x.positives, {*x.negatives}) for x in data(train=output).load("train")]
        assert found == [
            ("房间干净吗", first, {third, "007"}),
            ("房间干净吗", second, {"早餐不错", third, "007"}),
            ("+86 怎么拨", third, {first, second, "早餐不错", "007"}),
        ]


def test_a_checkpoint_mines_as_its_run_does(pretrain_run, tmp_path, capsys):
    pairs = [{"query": "房间", "pos": "干净", "id": 5, "shop": 2}]
    pairs.append({"query": "早餐", "pos": "很好", "id": 9, "shop": 1})
    files = ("--data.train", write_lines(tmp_path / "pairs.jsonl", pairs))
    files += ("--data.corpus", SAMPLES / "reviews_new.txt")
    model = ("-c", "task/embed", "--model.pretrained", pretrain_run, "--trainer.max_steps", 1)
    lit_bert("fit", *model, *files, "--trainer.default_root_dir", run := tmp_path / "run")
    options, outputs = ("--margin", "null", "--data.negatives", 4, "--data.keep_columns", 3), []
    for model in (("--ckpt_path", run / "checkpoints/last.ckpt"), ("--model.pretrained", run)):
        capsys.readouterr()
        lit_bert("mine", *model, *files, *options)
        outputs.append(list(map(json.loads, capsys.readouterr().out.splitlines())))
    assert outputs[0] == outputs[1]
    assert [(x["id"], len(x), len(x["negative"])) for x in outputs[0]] == [(5, 4, 4), (9, 4, 4)]


def test_pairs_that_do_not_match_become_negatives(mine, tmp_path, capsys):
    rows = [("房间", "干净", 1), ("房间", "早餐", 0), ("服务", "位置", 0)]
    records = (dict(zip(("query", "document", "label"), row, strict=True)) for row in rows)
    output = mine(write_lines(tmp_path / "pairs.jsonl", records), "--margin", "null")
    assert json_lines(output) == [
        {"query": "房间", "positive": "干净", "negative": ["早餐", "位置"]}
    ]
    assert "1 queries have no pair that matches" in capsys.readouterr().err


def test_a_beir_folder_is_mined_and_none_of_its_files_is_replaced(mine, tmp_path, capsys):
    (tmp_path / "qrels").mkdir()
    (tmp_path / "qrels/train.tsv").write_text("query-id\tcorpus-id\tscore\nq\t1\t1\nq\t2\t1\n")
    write_lines(tmp_path / "queries.jsonl", [{"_id": "q", "text": "房间"}])
    corpus = [{"_id": str(number), "text": text} for number, text in enumerate("好大小")]
    write_lines(tmp_path / "corpus.jsonl", corpus)
    (record,) = json_lines(mine(tmp_path, "--margin", "null"))
    assert record == {"query": "房间", "positive": ["大", "小"], "negative": ["好"]}
    for name in ("corpus.jsonl", "queries.jsonl", "qrels/train.tsv"):
        with pytest.raises(SystemExit):
            mine(tmp_path, output=name)
        assert "is also an input" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("file", "options", "message"),
    [
        ("pairs_val.tsv", (), "has pairs with other scores"),
        ("reviews_val.tsv", (), "has texts with classes"),
        ("faq_val.csv", ("--negatives", 0), "--negatives"),
        ("faq_val.csv", ("--margin", 5), "--margin"),
        ("faq_val.csv", ("-c", "task/rerank"), "cannot use task rerank"),
        ("faq_val.csv", ("--model.pooling", "tokens"), "one vector for each text"),
    ],
)
def test_a_mistake_leaves_the_earlier_output(mine, tmp_path, capsys, file, options, message):
    (tmp_path / "mined.jsonl").write_text(json.dumps("earlier"))
    with pytest.raises(SystemExit):
        mine(SAMPLES / file, *options)
    assert message in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ['"earlier"']


def test_rows_with_a_dropped_label_are_not_mined(mine, tmp_path):
    rows = [("房间", "干净", 1), ("房间", "早餐", -1), ("服务", "位置", 1)]
    records = (dict(zip(("query", "document", "label"), row, strict=True)) for row in rows)
    pairs = write_lines(tmp_path / "pairs.jsonl", records)
    output = mine(pairs, "--margin", "null", "--data.drop_labels=-1")
    assert [x["negative"] for x in json_lines(output)] == [["位置"], ["干净"]]
