"""Tests of the readers' options, bad rows, limits and memory use."""

import gzip
import io
import json
import re
import sys
import tracemalloc
import zipfile

import datasets
import pytest

from lit_bert.data.io import source
from lit_bert.data.io.source import COLUMNS, NESTING, RECORD_SIZE
from lit_bert.data.tokenization.sentences import sentence_spans
from lit_bert.errors import UserError
from lit_bert.tasks import ClassifyData, LMData, PretrainData, Seq2SeqData, SpanData, TagData
from tests.data.forms import workbook
from tests.helpers import SAMPLES

ROWS = [("房间很干净", "good"), ("早餐不好吃", "bad"), ("下次还会再来", "good")]
TSV = "".join(f"{text}\t{label}\n" for text, label in ROWS)
REVIEWS = (SAMPLES / "reviews_val.tsv").read_text("utf-8")


@pytest.fixture
def make(tmp_path):
    def data(content, kind=ClassifyData, part="train", name="data", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return kind(**{part: tmp_path / name}, **options)

    return data


@pytest.fixture
def logged(monkeypatch):
    messages = []
    monkeypatch.setattr(source.log, "log", lambda level, form, message: messages.append(message))
    return messages


def rows(data, part="train"):
    return [(*example.texts, example.label) for example in data.examples(part)]


def texts(data):
    return [data.summarize(example).texts[0] for example in data.examples("predict")]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (TSV.replace("\t", "|"), {"delimiter": "|"}),
        ("话\t好坏\n" + TSV, {"header": True}),
        ("text\tlabel\n表\t一\n话\t好坏\n" + TSV, {"header": 3}),
        ("Sheet\tSheet\ntext\tlabel\n" + TSV, {}),
        ("sep=;\n" + TSV.replace("\t", ";"), {}),
        (TSV.replace("\t", ", ").replace("good", '"good"'), {}),
        (TSV.encode("gbk"), {"encoding": "gbk"}),
        (workbook({"other": ROWS * 9, "data": ROWS}), {"sheet": "data"}),
        (workbook({"other": ROWS * 9, "data": ROWS}), {"sheet": 2}),
        (workbook({"empty": [], "notes": [["hello"]], "data": ROWS}), {}),
        (json.dumps({"data": [{"text": x, "label": y} for x, y in ROWS], "version": 2}), {}),
    ],
    ids=range(11),
)
def test_options_and_odd_layouts(make, content, options):
    assert rows(make(content, **options)) == ROWS


def test_options_override_what_would_be_guessed(make):
    assert rows(make("text\tlabel\n" + TSV, header=False))[0] == ("text", "label")
    assert rows(make('"a"\tx\nlong text\ty\nlong text\ty\n'))[0] == ('"a"', "x")
    assert rows(make('"a"\tx\nlong text\ty\nlong text\ty\n', quoted=True))[0] == ("a", "x")
    assert rows(make('text,label\n"a,x\nb",y\n', quoted=False)) == [('"a', "x"), ('b"', "y")]
    lines = ['{"text": "a"}', "b\tc"]
    assert texts(make("\n".join(lines), part="predict", name="a.csv", format="lines")) == lines
    assert texts(make("text\na\n", part="predict", format="csv")) == ["a"]


def test_each_guess_is_printed_once(make, logged):
    data = make(("Reviews\n" + REVIEWS.replace("\t", ";")).encode("gbk"))
    data.examples("train")
    (file,) = data.files("train")
    assert logged == [
        f"Reading {file} as gb18030 (--data.encoding overrides this).",
        f"{file}: 60 rows, text in 'text', label in 'label' "
        "(semicolons, with quoting, header in row 2).",
    ]


def test_quotes_that_may_have_swallowed_rows_stop_the_reading(make):
    with pytest.raises(UserError, match="line 2: a quoted field runs to line 4"):
        make('text,label\n"opens,a\nplain,b\ncloses",a\nlast,b\n').examples("train")


def test_a_row_of_totals_gets_a_warning(make, logged):
    make("text_a,text_b,score\na,b,1.5\nTotal,,1.5\n").examples("train")
    assert re.match(r"Warning: 1 rows have a blank text.* line 3", logged[0])


def test_one_named_column_is_not_split_at_its_punctuation(make):
    assert texts(make("text\na;b\nc;d\n", part="predict", name="a.csv")) == ["a;b", "c;d"]


def test_words_keep_their_space_after_a_separate_accent(make):
    (example,) = make("我们 去 了 cafe\u0301 bar\n", TagData, layout="segmented").examples("train")
    assert example.text == "我们去了cafe\u0301 bar"


def test_dates_and_user_names_are_neither_label_nor_text(make):
    body = [(f"这是第{i}条留言", ("好", "坏")[i % 2]) for i in range(60)]
    lines = [f"{y},2024-01-{i % 9 + 1},user{i * 7},{x}" for i, (x, y) in enumerate(body)]
    assert rows(make("\n".join(lines))) == body


def test_a_title_with_no_header_must_stand_apart(make, logged):
    assert rows(make("酒店评论\n\n" + TSV)) == ROWS
    assert "line 1 is taken for a title" in logged[0]
    with pytest.raises(UserError, match="line 1: expected 2 columns"):
        rows(make("酒店评论\n" + TSV))


def test_unfamiliar_names_over_numbers_are_a_header(make):
    body = [(f"这是第{i}条留言", str(i % 2)) for i in range(6)]
    assert rows(make("留言\t好坏\n" + "".join(f"{x}\t{y}\n" for x, y in body))) == body


def test_a_file_sorted_by_label_shows_its_labels_only_far_down(make):
    body = [(f"message number {i}", "ham" if i < 5000 else "spam") for i in range(6000)]
    assert rows(make("".join(f"{y}\t{x}\n" for x, y in body))) == body


def test_optional_columns_at_the_end_of_a_wide_table(make, logged):
    body = [(f"first {i}", f"second {i}", f"{i % 5}.5") for i in range(60)]
    lines = [
        f"news\t2012\t{i * 7}\t{score}\t{a}\t{b}" + "\turl\turl" * (i > 40)
        for i, (a, b, score) in enumerate(body)
    ]
    assert rows(make("\n".join(lines))) == body
    assert "19 rows have 8 columns" in logged[0]
    with pytest.raises(UserError, match="line 1: expected 6 columns, found 7"):
        rows(make("\n".join([lines[0] + "\tthe rest of its text", *lines[1:]])))


@pytest.mark.parametrize("encoding", ["gbk", "big5hkscs"])
def test_the_encoding_shows_only_far_down(make, encoding):
    late = ["房間非常乾淨，我們下次還會再來"] * 5000 + ["這是我嘅房間"]
    lines = ["plain ASCII"] * 20_000 + late
    assert texts(make("\n".join(lines).encode(encoding), part="predict")) == lines


@pytest.mark.parametrize(
    ("written", "options", "read"),
    [
        ("3,5 4 0,25 -1,0", {}, "3.5 4 0.25 -1.0"),
        ("1 1,5 2 2,5 5", {}, "1 1.5 2 2.5 5"),
        ("2,500 0,400", {}, "2.500 0.400"),
        ("1.234,5 2,25", {}, "1234.5 2.25"),
        ("1,234.5 2,000", {}, "1234.5 2000"),
        ("2,500 1,250", {"decimal": "comma"}, "2.500 1.250"),
        ("2,500 1,250", {"decimal": "point"}, "2500 1250"),
        ("1 2 3 1,2 2,3 1,2,3", {}, "1 2 3 1,2 2,3 1,2,3"),
        ("1 2 1,2", {"problem": "regression"}, "1 2 1.2"),
        ("0,5 1,5", {"problem": "multi_label"}, "0,5 1,5"),
    ],
)
def test_commas_among_numbers(make, written, options, read):
    data = make("text\tscore\n" + "".join(f"好\t{x}\n" for x in written.split()), **options)
    assert [label for _, label in rows(data)] == read.split()


def other_archive():
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("notes.txt", "no workbook")
    return stream.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("text\tscore\n好\t2,500\n坏\t1,250\n", "set --data.decimal"),
        (workbook({"a": ROWS, "b": ROWS}), "sheets a, b; set --data.sheet"),
        (TSV.replace("\t", "|"), "--data.delimiter"),
        (REVIEWS.encode("gbk") + b"\xff\tpositive\n", "set --data.encoding"),
        (gzip.compress(REVIEWS.encode())[:-20], "cannot read .*ended before"),
        (b"\xd0\xcf\x11\xe0\0\0", "save it as .xlsx"),
        (other_archive(), "unpack it first"),
        (other_archive()[:-20], "nor a workbook"),
        (b"PAR1\x15 cut short", "nor Parquet"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\1\0\0\0\1", "not a text file"),
        ('[{"text": "a", "label": 1},\n\n {"text": "b"}]', "line 3: the label is empty"),
        ('[{"text": "a", "label": 1},\n {"text": "b", "label": 0}\n', "line 3: not valid JSON"),
    ],
    ids=range(12),
)
def test_an_unreadable_file_is_refused_with_the_cause(make, content, message):
    with pytest.raises(UserError, match=message):
        rows(make(content))


@pytest.mark.parametrize(
    ("content", "module", "extra"),
    [(workbook({"a": ROWS}), "openpyxl", "xlsx"), (b"PAR1\x15", "pyarrow.parquet", "parquet")],
    ids=["xlsx", "parquet"],
)
def test_a_missing_extra_is_named(make, monkeypatch, content, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UserError, match=rf"pip install 'lit-bert\[{extra}\]'"):
        rows(make(content))


def test_the_cells_of_a_workbook(make):
    sheet = [("text", "label"), ("=_= 太差了", 0), (12345, 1.0), ("a_x000D_b", True, None, "note")]
    expected = [("=_= 太差了", "0"), ("12345", "1"), ("a\rb", "true")]
    assert rows(make(workbook({"a": sheet}))) == expected


QUESTION = '{"question": "谁", "context": "是他", "answer": "他"}\n'
BAD_ROWS = [
    (ClassifyData, f"text\tlabel\n{TSV}lost its label\n{TSV}a\t\n", 6, [5, 9]),
    (ClassifyData, TSV.encode() + b"\xff\tbad\nnul\0\tbad\n" + TSV.encode(), 6, [4, 5]),
    (ClassifyData, 'text,label\n"open,a\nb,x\n"c, d",y\n', 2, [2]),
    (
        ClassifyData,
        '{"text": "a", "label": 1}\n{"text": \n[]\n{"text": "b", "label": 0}',
        2,
        [2, 3],
    ),
    (Seq2SeqData, "a\tb\nc\t\ne\tf\n", 2, [2]),
    (SpanData, QUESTION + '{"question": "谁"}\n' + QUESTION, 2, [2]),
    (TagData, "北 B-LOC\n京 I-LOC\n\n" * 20 + "我 O\n去\n\n我 0\n", 20, [62, 64]),
    (TagData, "我/r 去/v\n我/r 北京\n他/r 来/v\n", 2, [2]),
    (TagData, '{"text": "北", "entities": []}\n{"text": "北", "entities": [[0, 2, "X"]]}', 1, [2]),
    (PretrainData, '{"text": "好"}\n{"body": 1}\n{"text": "坏"}', 2, [2]),
]


@pytest.mark.parametrize(("kind", "content", "good", "bad"), BAD_ROWS, ids=range(len(BAD_ROWS)))
def test_a_bad_row_stops_the_reading_or_is_counted(make, kind, content, good, bad):
    with pytest.raises(UserError, match=rf"data, line {bad[0]}: .*--data\.skip_bad_rows true"):
        make(content, kind).examples("train")
    data = make(content, kind, skip_bad_rows=True)
    assert len(data.examples("train")) == good
    (file,) = data.splits["train"].sources
    assert sorted(file.skipped) == sorted(map(file.where, bad))
    assert data.splits["train"].skipped == len(bad)


def test_skipping_gives_up_on_a_file_of_nothing_but_open_quotes(make):
    with pytest.raises(UserError, match="too many unclosed quotes"):
        rows(make('a","b\n' * 50_000, format="csv", skip_bad_rows=True))


def test_predict_skips_nothing(make):
    with pytest.raises(UserError, match="line 2: not valid JSON"):
        texts(make('{"text": "a"}\n{"text": \n', part="predict", skip_bad_rows=True))


@pytest.mark.parametrize("kind", [ClassifyData, Seq2SeqData, TagData, LMData])
@pytest.mark.parametrize(
    "content",
    [
        "甲\n\n乙\n",
        "id,text\n1,甲\n2,\n3,乙\n",
        '["甲", "", "乙"]',
        '{"text": "甲"}\n{"text": null}\n{"text": "乙"}\n',
        workbook({"a": [["text"], ["甲"], [], ["乙"]]}),
    ],
    ids=range(5),
)
def test_a_blank_text_is_an_input(make, kind, content):
    assert texts(make(content, kind, "predict")) == ["甲", "", "乙"]


def test_a_text_keeps_its_spaces_and_line_breaks_so_offsets_hold(make):
    content = 'id,text\r\n1, 甲\r\n2,"乙\r\n丙"\r\n3,丁 \r\n'
    assert texts(make(content, TagData, "predict")) == [" 甲", "乙\r\n丙", "丁 "]


def test_records_in_memory(tmp_path):
    records = [{"text": text, "label": label} for text, label in ROWS]
    assert rows(ClassifyData(train=records)) == ROWS
    dataset = datasets.Dataset.from_list(records).class_encode_column("label")
    assert dataset[0]["label"] == 1
    assert rows(ClassifyData(train=dataset)) == ROWS
    dataset.to_parquet(tmp_path / "file")
    assert rows(ClassifyData(train=tmp_path / "file")) == ROWS
    with pytest.raises(UserError, match=r"--data\.train, row 4: the text is missing"):
        rows(ClassifyData(train=[*records, {"label": "good"}]))
    with pytest.raises(UserError, match="one split"):
        ClassifyData(train=datasets.DatasetDict(train=dataset))


def test_numbered_tags_of_a_dataset_get_their_names():
    names = datasets.List(datasets.ClassLabel(names=["O", "B-LOC", "I-LOC"]))
    dataset = datasets.Dataset.from_list([{"tokens": list("去北京"), "ner_tags": [0, 1, 2]}])
    (example,) = TagData(train=dataset.cast_column("ner_tags", names)).examples("train")
    assert example.spans == [(1, 3, "LOC")]


def nested(depth):
    return '{"text": "a", "label": "b", "x": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: TSV + "a" * (RECORD_SIZE + 9), "line 4: a record of over 10,000,000"),
        (lambda: 'text,label\n"' + ("a" * 999 + "\n") * 10_001, "line 2: .*over 10,000,000"),
        (lambda: '[\n{"text": "' + "a" * RECORD_SIZE + '"}]', "line 2: a record of over"),
        (lambda: nested(NESTING + 1), "line 1: JSON nested over 100"),
        (lambda: f"[{nested(100_000)}]", "line 1: JSON nested over 100"),
        (lambda: "a\t" * COLUMNS + "a", "line 1: over 16,384 columns"),
    ],
    ids=range(6),
)
def test_the_limits(make, write, message):
    with pytest.raises(UserError, match=message):
        rows(make(write()))


def test_records_within_the_limits(make):
    assert rows(make(nested(NESTING))) == [("a", "b")]
    assert texts(make("a" * RECORD_SIZE + "\r\n", part="predict")) == ["a" * RECORD_SIZE]


LINE = "房间很干净，服务也很热情。" * 20
GROWING = {
    "tsv": (ClassifyData, lambda n: "text\tlabel\n" + f"{LINE}\ta\n" * n),
    "gbk": (ClassifyData, lambda n: ("text,label\n" + f"{LINE},a\n" * n).encode("gbk")),
    "json": (ClassifyData, lambda n: json.dumps([{"text": LINE, "label": "a"}] * n)),
    "gzip": (LMData, lambda n: gzip.compress((f"{LINE}\n\n" * n).encode())),
}


@pytest.mark.parametrize("form", GROWING)
def test_streaming_takes_no_more_memory_for_a_larger_file(make, form):
    (kind, write), peaks = GROWING[form], []
    for size in (1200, 6000):
        data = make(write(size), kind)
        tracemalloc.start()
        assert sum(1 for _ in data.stream("train")) == size
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]


@pytest.mark.parametrize(
    "text",
    [
        "他说：“走吧。”|我们就走了！|真的吗？！|是的",
        '他说"好。"|"我也去。"|她说。',
        "“好！”，他说。|价格是3.5元!|太贵了",
        "Dr. Smith met J. K. Rowling in the U.S. Senate. |It cost 3.5 dollars, e.g. this. |Why?",
        'He said "Go." |She left... |Did she? |"Yes!" he said.',
        "It was in 2000 . |<unk> came next ( see No. 5 ) . |The end",
        "我们 走 吧 。 ” |他 来 了 。",
    ],
)
def test_sentences(text):
    whole = text.replace("|", "")
    assert [whole[a:b] for a, b in sentence_spans(whole)] == [s.strip() for s in text.split("|")]


def test_the_layout_of_a_corpus_can_be_chosen(make):
    text = "一。二。\n三。四。\n"
    assert {
        layout: make(text, PretrainData, layout=layout).examples("train")
        for layout in (None, "paragraphs", "sentences")
    } == {
        None: [["一。", "二。"], ["三。", "四。"]],
        "paragraphs": [["一。", "二。", "三。", "四。"]],
        "sentences": [["一。二。", "三。四。"]],
    }
    assert make(text, LMData, layout="paragraphs").examples("train") == [["一。二。", "三。四。"]]


def test_a_folder_of_short_files_is_a_document_each(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text("一。二。\n三。四。\n", "utf-8")
    assert list(map(len, PretrainData(train=tmp_path).examples("train"))) == [4, 4]


def test_wikitext_is_split_only_at_titles(make):
    text = " \n = A = \n \n a \n = x = \n b \n \n = = Split = = \n \n c \n \n = B = \n \n d \n"
    expected = [["= A =", "a", "= x =", "b", "= = Split = =", "c"], ["= B =", "d"]]
    assert make(text, PretrainData).examples("train") == expected


def test_a_sentence_does_not_end_within_a_given_entity(make):
    record = {"text": "I use Yahoo! Mail. It works.", "entities": [[6, 17]]}
    ((first, second),) = make(json.dumps(record), PretrainData).examples("train")
    assert (first, first.entities, second) == ("I use Yahoo! Mail.", [(6, 17)], "It works.")
