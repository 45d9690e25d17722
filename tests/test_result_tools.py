"""The baselines and the chart of docs/results.md."""

from types import SimpleNamespace

import pytest
from torch.nn.functional import one_hot
from transformers import AutoTokenizer

from benchmarks import classify_peer, embed_peer, first_sentence, losses, span_peer, student
from lit_bert.tasks.span.readers import Question
from tests.helpers import SAMPLES, lit_bert


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("提出一种方法。实验表明有效。", "提出一种方法。"),
        ("提出一种方法.BERT是其基础.", "提出一种方法."),
        ("误差降到0.5%.实验表明有效.", "误差降到0.5%."),
        ("1.目的在于比较.结果相同.", "1.目的在于比较."),
        ("We propose a method. It works.", "We propose a method."),
        ("没有句号", "没有句号"),
        ("", ""),
    ],
)
def test_first_sentence(text, first):
    assert first_sentence.first_sentence(text) == first


def test_the_baseline_is_scored_against_the_targets(tmp_path, capsys):
    (file := tmp_path / "titles.tsv").write_text(
        "source\ttarget\n春天来了.花开了.\t春天来了\n今天下雨.路很滑.\t小心驾驶\n", "utf-8"
    )
    first_sentence.main([str(file)])
    names, values = (line.split() for line in capsys.readouterr().out.splitlines())
    assert float(values[names.index("rouge_l")]) == 0.5


@pytest.fixture(scope="module")
def exported(tmp_path_factory, pretrain_run):
    folder = tmp_path_factory.mktemp("peer") / "model"
    lit_bert("export", pretrain_run, "--format", "hf", "--output", folder)
    return folder


def test_the_span_peer_decodes_its_own_targets(exported):
    context = "服务员很热情。" * 6 + "我们点了饺子。"
    question = Question(0, "吃什么？", context, span=(len(context) - 3, len(context) - 1))
    first, *_, last = span_peer.windows(question, AutoTokenizer.from_pretrained(exported), 32)
    assert [int(at) for at in first.targets(question.span).values()] == [0, 0]
    start, end = (one_hot(at, 32).float() for at in last.targets(question.span).values())
    output = SimpleNamespace(start_logits=start, end_logits=end)
    assert last.best(output, longest=2) == (2, question.span)
    assert last.best(output, longest=1)[0] == 1


def test_the_span_peer_learns(exported, capsys):
    def exact_match(epochs):
        file = str(SAMPLES / "questions_train.jsonl")
        span_peer.main([file, file, f"--pretrained={exported}", "--lr=5e-3", f"--epochs={epochs}"])
        names, values, _ = (line.split() for line in capsys.readouterr().out.splitlines()[-3:])
        return float(values[names.index("exact_match")])

    assert exact_match(4) > exact_match(0) + 0.15


def test_micro_f1_of_one_label_and_of_several():
    assert classify_peer.micro_f1(["a", "b", "b", "b"], ["a", "b", "b", "c"]) == 75
    assert classify_peer.micro_f1([["a"], [], ["b"]], [["a", "b"], ["a"], ["b"]]) == pytest.approx(
        200 / 3
    )


def test_the_classifier_and_its_peer_both_learn(exported, monkeypatch):
    monkeypatch.setattr(classify_peer.Classify, "base_lr", 4e-4)
    rows = [{"text": "房间很干净", "label": "好"}, {"text": "又迟到了", "label": "差"}] * 64
    (scores,) = classify_peer.compare(str(exported), rows, rows, seeds=1)
    assert scores == {"seed": 1, "lit_bert": 100, "transformers": 100}


def test_the_embedder_and_its_peer_start_level_and_both_learn(exported, monkeypatch):
    monkeypatch.setattr(embed_peer.Embed, "base_lr", 1e-3)
    file = SAMPLES / "faq_train.csv"
    rows = embed_peer.compare(str(exported), file, file, epochs=4, seed=1)
    start, tuned, peer_start, peer_tuned = (row["ndcg_at_10"] for row in rows)
    assert start == pytest.approx(peer_start)
    assert min(tuned, peer_tuned) > start + 10


def write_log(run, text):
    (folder := run / "logs/version_0").mkdir(parents=True)
    (folder / "metrics.csv").write_text(text)


def test_losses_of_masked_runs(tmp_path, capsys):
    columns = "step,val/mlm_loss,val/mlm_accuracy"
    write_log(tmp_path / "albert", f"{columns},val/sop_accuracy\n9,7,0.1,0.5\n19,6,0.2,0.75\n")
    write_log(tmp_path / "roberta", f"{columns}\n19,6.5,0.15\n")
    write_log(tmp_path / "gpt2", "step,val/loss\n19,5\n")
    losses.main([str(chart := tmp_path / "chart.svg"), str(tmp_path)])
    assert capsys.readouterr().out.splitlines()[2:] == [
        "| `albert` | 20 | 6.00 | 20.0% | SOP 75.0% |",
        "| `roberta` | 20 | 6.50 | 15.0% |  |",
    ]
    assert ">roberta<" in chart.read_text()
    assert "gpt2" not in chart.read_text()


def test_losses_need_a_masked_run(tmp_path, capsys):
    with pytest.raises(SystemExit):
        losses.main([str(tmp_path / "chart.svg"), str(tmp_path)])
    assert "has logged val/mlm_loss" in capsys.readouterr().err


def test_a_student_is_timed_beside_both_forms_of_its_teacher(classify_run):
    rows = list(student.compare(classify_run, classify_run, SAMPLES / "reviews_test.tsv"))
    assert [row.baseline for row in rows] == ["its teacher, fp32", "its teacher, int8"]
    assert {row.work for row in rows} == {"The student, 60 texts, int8"}
