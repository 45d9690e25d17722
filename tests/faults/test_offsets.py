"""Offsets that count UTF-16 units or bytes, or whose ends are inclusive."""

import re

import pytest

from lit_bert.errors import UserError
from lit_bert.tasks import TagData

LENGTHS = {
    "characters": len,
    "utf16": lambda text: len(text.encode("utf-16-le")) // 2,
    "bytes": lambda text: len(text.encode()),
}
ENGLISH = [
    "🚀 [Ida Berg] flew to [Malmö] today",
    "Café 😀😀 in [Quebec], says [Noé].",
    "[Ida] left",
]
CHINESE = ["😀[王芳]去了[杭州]。", "𠮷野家在[苏州]，[王芳]也在", "[王芳]住在[苏州]。"]


def records(marked, unit="characters", ends="exclusive", key="label", own_text=False):
    """Each entity is in brackets."""
    found = []
    for line in marked:
        text, spans = "", []
        for index, part in enumerate(re.split(r"[\[\]]", line)):
            start, text = LENGTHS[unit](text), text + part
            end = LENGTHS[unit](text) - (ends == "inclusive")
            if index % 2:
                span = {"start": start, "end": end, "type": "X", "text": part}
                spans.append(span if own_text else [start, end, "X"])
        found.append({"text": text, key: spans})
    return found


def read(data, **options):
    examples = TagData(train=data, **options).examples("train")
    return [[x.text[start:end] for start, end, _ in x.spans] for x in examples]


def entities(marked):
    return [re.findall(r"\[(.*?)\]", line) for line in marked]


OTHER_COUNTINGS = [
    (unit, ends)
    for unit in LENGTHS
    for ends in ("exclusive", "inclusive")
    if (unit, ends) != ("characters", "exclusive")
]


@pytest.mark.parametrize(("unit", "ends"), OTHER_COUNTINGS)
def test_the_edges_of_words_show_the_counting(messages, unit, ends):
    assert read(records(ENGLISH)) == entities(ENGLISH)
    assert "Warning" not in messages.text
    assert read(records(ENGLISH, unit, ends)) == entities(ENGLISH)
    assert ("--data.offsets" in messages.text) == (unit != "characters")
    assert ("--data.ends" in messages.text) == (ends == "inclusive")


@pytest.mark.parametrize(("unit", "ends"), OTHER_COUNTINGS)
def test_a_spans_own_text_or_an_option_shows_the_counting(unit, ends):
    assert read(records(CHINESE, unit, ends, own_text=True)) == entities(CHINESE)
    assert read(records(CHINESE, unit, ends), offsets=unit, ends=ends) == entities(CHINESE)


@pytest.mark.parametrize("unit", ["utf16", "bytes"])
def test_marks_and_known_entities_show_the_unit_in_chinese(unit):
    marked = ["[王芳]住在[苏州]。", "😀我说[王芳]很喜欢[苏州]的园林"]
    assert read(records(marked)) == read(records(marked, unit)) == entities(marked)


def test_names_with_marks_are_no_evidence():
    marked = ["😀在看[《红楼梦》]呢", "😀找[@小周]和[#话题#]吧", "😀涨了[5%]以后", "😀跌了[7%]以后"]
    assert read(records(marked, key="entities")) == entities(marked)
    assert read(records(marked, "utf16"), offsets="utf16") == entities(marked)


def test_one_emoji_far_down_a_file():
    marked = ["[Ida] met [Noah] there"] * 1100 + ["👍 thanks [Mara Lind] for this"]
    assert read(records(marked, "utf16"))[-1] == ["Mara Lind"]


def test_an_export_may_mix_countings():
    data = [*records(CHINESE, "utf16", own_text=True), *records(CHINESE, own_text=True)]
    assert read(data) == entities(CHINESE) * 2


def test_with_no_evidence_the_user_decides(messages):
    marked = ["😀我们去[杭州]看朋友"]
    with pytest.raises(
        UserError, match=r"UTF-16.*'杭州' for '州看'; set --data\.offsets"
    ) as caught:
        read(records(marked, "utf16"))
    assert "skip_bad_rows" not in str(caught.value)
    for unit in LENGTHS:
        assert read(records(marked, unit), offsets=unit) == [["杭州"]]
    # This layout is not a browser's, and its offsets are documented as characters.
    assert read(records(marked, key="entities")) == [["杭州"]]
    assert "--data.offsets utf16" in messages.text


@pytest.mark.parametrize(
    "marked",
    [
        ["我去[杭州]。", "他在[上海]，很忙", "飞往[南京]"],
        ["我去[哈尔滨]。", "他在[石家庄]，很忙", "[沪]上的雨"],
        [f"我们去[新{name}市{name}]。" for name in "甲乙丙丁戊己庚辛"],
    ],
)
def test_chinese_spans_that_stop_one_short_are_not_trained_on(marked):
    assert read(records(marked)) == entities(marked)
    with pytest.raises(UserError, match=r"may be inclusive.*--data\.ends inclusive"):
        read(records(marked, ends="inclusive"), skip_bad_rows=True)


def test_one_span_that_may_count_bytes_is_warned_of(messages):
    read(records(["Déjà vu in [Bergen] today"], "bytes"))
    assert "'Bergen' for 'rgen t'; set --data.offsets bytes" in messages.text


def test_offsets_from_one_are_warned_of(messages):
    data = [{"text": "We met Noah there", "entities": [[8, 12, "X"], [1, 3, "X"]]}]
    read(data)
    assert "inside a word, such as 'oah '" in messages.text


def test_an_option_is_not_overruled():
    with pytest.raises(UserError, match="outside the text, if offsets count characters"):
        read(records(CHINESE, "bytes", own_text=True), offsets="characters")


@pytest.mark.parametrize(
    "marked",
    [
        ["[王芳]常住[苏州]城外", "[陈明]喜欢[武汉]小吃", "今天下雨", "[刘洋]离开[长沙]多年"],
        ["[欧阳明]在[浙江大学]读书", "[司马青]是[苏州市]居民", "[海风公司]的新产品"],
    ],
)
def test_inclusive_ends_show_in_chinese_with_no_punctuation(messages, marked):
    assert read(records(marked)) == entities(marked)
    assert "Warning" not in messages.text
    with pytest.raises(UserError, match=r"may be inclusive.*--data\.ends inclusive"):
        read(records(marked, ends="inclusive"))


def test_names_of_one_character_are_not_taken_for_inclusive_ends(messages):
    marked = ["[中][美]两国举行会谈", "[晋][豫][陕]三地降温", "代表团访[日]归来", "[沪]上多雨"]
    assert read(records(marked)) == entities(marked)
    assert "Warning" not in messages.text
    assert read(records(marked, ends="inclusive")) == entities(marked)
