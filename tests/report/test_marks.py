"""Mistakes that a tiny model would not make on demand, from the scores to the page."""

import json
from dataclasses import replace

from lit_bert.metrics.scores import Evaluation
from lit_bert.tasks.classify import metrics as classes
from lit_bert.tasks.seq2seq.metrics import overlap
from lit_bert.tasks.span.metrics import answers
from lit_bert.tasks.tag import metrics as spans
from tests.report.pages import marked, report, text


def page_of(run, scores, *texts):
    worst = [replace(mistake, texts=texts) for mistake in scores.mistakes.worst]
    values = {"val/loss": 1.0, "val/examples": scores.mistakes.scored}
    mistakes = replace(scores.mistakes, worst=worst)
    Evaluation(values, scores.tables, scores.points, mistakes).write(run / "evaluations/val.json")
    (run / "metrics.json").write_text(json.dumps(values))
    return report(run)


def test_the_most_confident_come_first(tmp_path):
    choices = [("a", "b", 0.6), ("a", "a", 0.99), ("b", "a", 0.9)]
    page = page_of(tmp_path, classes.single_label(choices, "ab"), "半个\ud83d")
    assert page.texts(".//span[@class='figure']") == ["confidence 0.9000", "confidence 0.6000"]
    assert text(page.cards()[0]["Text"]) == "半个?"


def test_many_classes_give_the_most_common_confusions_and_a_hundred_mistakes(tmp_path):
    choices = [(n, (n + 1) % 300) for n in range(300)] + [(7, 8)] * 4
    page = page_of(tmp_path, classes.single_label(choices, range(300)), "文")
    assert page.texts(".//figure[2]//td")[:3] == ["8", "7", "5"]
    assert len(page.cards()) == 100 and "304 of 304" in page.html
    assert (tmp_path / "evaluations/val.json").stat().st_size < 100_000


def test_spans_that_overlap_get_a_line_each_and_lose_no_text(tmp_path):
    sentence, gold = "𠮷在北京大学读书", [(2, 6, "ORG"), (2, 4, "LOC"), (5, 7, "X")]
    page = page_of(tmp_path, spans.entities([(sentence, [(2, 4, "LOC")], gold)]), sentence)
    [lines] = [each for each in page.root.iter("dl") if each.findtext("dt") == "Gold"]
    assert [text(name) for name in lines.iter("dt")] == ["Gold", "", "Model"]
    assert [(text(x), marked(x, "missed"), marked(x, "right")) for x in lines.iter("dd")] == [
        ("𠮷在北京大学ORG读书", ["北京大学"], []),
        ("𠮷在北京LOC大学读X书", ["学读"], ["北京"]),
        ("𠮷在北京LOC大学读书", [], ["北京"]),
    ]


def test_a_long_text_shows_only_the_lines_with_errors(tmp_path):
    document = "今天天气很好，" * 500 + "我去上海。" + "今天天气很好，" * 500
    scores = spans.entities([(document, [(0, 2, "T")], [(0, 2, "T"), (3502, 3504, "LOC")])])
    (card,) = page_of(tmp_path, scores, document).cards()
    assert marked(card["Gold"], "missed") == ["上海"] and len(text(card["Gold"])) < 60
    assert marked(card["Model"], "gap") == ["…", "…"]


def test_an_answer_is_marked_at_its_place_and_none_is_said_so(tmp_path):
    passage = "上海" + "很远。" * 200 + "去上海玩"
    places = [((602, 606), (603, 605)), ((0, 0), (603, 605))]
    scores = answers([("去上海玩", ["上海"]), ("", ["上海"])], "cmrc", places)
    silent, overlong = page_of(tmp_path, scores, "去哪？", passage).cards()
    assert text(silent["Model"]) == "none" and text(silent["Passage"]).startswith("…")
    assert marked(overlong["Passage"], "wrong") == ["去", "上海", "玩"]
    assert marked(overlong["Passage"], "missed") == ["上海"]


def test_generated_text_is_compared_by_character_and_by_word(tmp_path):
    scores = overlap([("广州的 hot dog", "武汉的 Hot pot"), ("一样", "一样")])
    (card,) = page_of(tmp_path, scores, "原文").cards()
    assert marked(card["Gold"], "missed") == ["武汉", "pot"]
    assert marked(card["Model"], "wrong") == ["广州", "dog"]
