"""Span QA: windows, the search for an answer, and the scores."""

import itertools
import json

import pytest
import torch
import transformers
from torchmetrics.functional.text import squad

from lit_bert.data.io.source import Source
from lit_bert.errors import UserError
from lit_bert.tasks import SpanData, SpanQA
from lit_bert.tasks.span.heads import Windows
from lit_bert.tasks.span.metrics import answers
from lit_bert.tasks.span.readers import stream_questions
from tests.helpers import SHAPE, gold_answers
from tests.tasks.oracles import save, write_tokenizer

CONTEXT = (
    "他说“好”——the  software 房间很热情，服务 is provided without warranty。" * 3 + "最后是酒店"
)


def write(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.mark.parametrize("name", ["bert", "roberta", "xlm-roberta", "gpt2"])
@pytest.mark.parametrize("question", ["", "哪里", "很长的问题" * 20])
def test_gold_spans_come_back_from_the_original_text(tmp_path, name, question):
    write_tokenizer(tmp_path, name)
    golds = ["他说", "“好”", "the  software", "服务 is", "warranty", "酒店"]
    records = [
        {
            "question": question,
            "context": CONTEXT,
            "answer": gold,
            "answer_start": CONTEXT.rindex(gold),
        }
        for gold in golds
    ]
    file = write(tmp_path / "questions", records)
    data = SpanData(train=file, val=file, tokenizer=tmp_path, max_length=64)
    task = SpanQA(architecture={**SHAPE, "causal": name == "gpt2"})
    found = [(record["answer"], record["start"]) for record, _ in gold_answers(task, data)]
    assert found == [(each["answer"], each["answer_start"]) for each in records]
    for batch in data.train_dataloader():
        assert batch.packed.max_len <= 64 >= max(batch.token_counts) / 4
        assert all(
            set(edges.tolist()) == {0, 1} for edges in batch.targets.split(batch.target_counts)
        )


@pytest.mark.parametrize("seed", range(10))
def test_the_best_answer_and_the_loss_against_enumeration(seed):
    torch.manual_seed(seed)
    sources = torch.tensor([-1, -1, 0, 1, 2, 3, 4, -1, -1, -1, 3, 4, 5, 6, 7, -1])
    logits = torch.randn(16, 2) + (sources < 0)[:, None] * 9
    pairs = [
        (a, b)
        for window in (range(2, 7), range(10, 15))
        for a, b in itertools.product(window, window)
        if 0 <= b - a < 3
    ]
    a, b = max(pairs, key=lambda pair: logits[pair[0], 0] + logits[pair[1], 1])
    best = Windows(logits, sources, None).best(3)
    assert (best.first, best.last) == (sources[a], sources[b])
    null = torch.tensor([[9.0, 9.0], [logits[a, 0], logits[b, 1] + 0.1]])
    assert Windows(logits, sources, null).best(3).first == -1
    assert Windows(logits, sources, null).best(3, null_bias=-0.2).first == best.first

    probs = logits[sources >= 0].softmax(0)  # Passage token 4 is in both windows.
    expected = -((probs[4, 0] + probs[6, 0]).log() + probs[7, 1].log()) / 2
    loss = Windows(logits, sources, None).loss(torch.tensor([6, 11, 12]), torch.tensor([0, 0, 1]))
    torch.testing.assert_close(loss, expected)


@pytest.mark.parametrize("name", ["bert", "roberta", "distilbert", "albert"])
def test_a_reader_comes_in_and_goes_back_out(tmp_path, name):
    auto = transformers.AutoModelForQuestionAnswering
    oracle = save(tmp_path / "in", name, auto)
    task, pair = (
        SpanQA(pretrained=tmp_path / "in", max_answer_length=4),
        ("what", "the software is provided without warranty"),
    )
    record, empty = task.predict([pair, {"question": "what", "context": "", "id": "x"}])
    assert empty == {"id": "x", "answer": "", "start": 0, "end": 0, "score": 0}
    task.save_folder(tmp_path / "out")
    inputs = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")(
        *pair, return_tensors="pt"
    )
    passage = [i for i, text in enumerate(inputs.sequence_ids()) if text == 1]
    for model in (oracle, auto.from_pretrained(tmp_path / "out")):
        starts, ends = (x[0, passage].softmax(0).detach() for x in model(**inputs).values())
        assert record["score"] == pytest.approx(
            (starts[:, None] * ends).triu().tril(3).max().item(), rel=1e-4
        )
        assert record["answer"] == pair[1][record["start"] : record["end"]]


def test_a_wrong_start_is_repaired_or_reported(tmp_path, messages):
    given = [("北京", 0), ("北京", 7), ("nba", -1), ("上海", 2)]
    qas = [
        {"id": f"q{i}", "question": "哪里", "answers": [{"text": t, "answer_start": s}]}
        for i, (t, s) in enumerate(given)
    ]
    qas.append({"id": "q4", "question": "谁", "answers": [], "is_impossible": True})
    squad = {"data": [{"paragraphs": [{"context": "北京有NBA，在北京", "qas": qas}]}]}
    (tmp_path / "squad.json").write_text(json.dumps(squad, indent=1))
    questions = list(stream_questions(Source(tmp_path / "squad.json"), labelled=True))
    assert [question.span for question in questions] == [(0, 2), (8, 10), (3, 6), None, None]
    assert [question.answers for question in questions[3:]] == [("上海",), ()]
    said = [each for each in messages.messages if each.startswith("Warning")]
    assert [
        "2 answers" in said[0],
        "'q1'" in said[0],
        "1 questions" in said[1],
        "'q3'" in said[1],
    ] == [True] * 4


@pytest.mark.parametrize(
    "text",
    [
        '{"question": "谁", "context": "是他", "answers": {"text": ["他"], "answer_start": [1]}}',
        '[{"question": "谁", "passage": "是他", "answers": ["他"]}]',
        "问题\t文章\t答案\n谁\t是他\t他\n",
    ],
)
def test_other_layouts_of_questions(tmp_path, text):
    (tmp_path / "file").write_text(text, "utf-8")
    (question,) = list(stream_questions(Source(tmp_path / "file"), labelled=True))
    assert (question.question, question.answers, question.span) == ("谁", ("他",), (1, 2))


def test_a_question_with_no_answer_field_is_not_taken_as_unanswerable(tmp_path):
    file = write(tmp_path / "file", [{"question": "谁", "context": "他"}])
    with pytest.raises(UserError, match="line 1: the answer is missing"):
        list(stream_questions(Source(file), labelled=True))


def test_squad_scores_agree_with_torchmetrics():
    texts = ["", "The cat", "a cat, the CAT!", "cat's  hat", "hat cat dog", "the", "théâtre"]
    for ours, gold in itertools.product(texts, texts):
        expected = squad(
            {"id": "1", "prediction_text": ours}, {"id": "1", "answers": {"text": [gold]}}
        )
        assert answers([(ours, [gold])], "squad") == pytest.approx(
            {name: x.item() / 100 for name, x in expected.items()}
        )


@pytest.mark.parametrize(
    ("ours", "golds", "exact", "f1"),
    [
        ("北京大学", ["北京大学图书馆"], 0, 8 / 11),
        ("北京。", ["上海", "《北京》"], 1, 1),
        ("北大京学", ["北京大学"], 0, 1 / 4),  # The overlap must be contiguous.
        ("1-2年NBA", ["12年 nba"], 0, 1),
        ("北京.", ["北京"], 0, 4 / 5),
    ],
)
def test_cmrc_scores(ours, golds, exact, f1):
    assert answers([(ours, golds)], "cmrc") == pytest.approx({"exact_match": exact, "f1": f1})
