"""Files of labelled texts as other tools write them, and the guesses that leave something out."""

import csv
import io
import json
import logging
import random
import re
import shlex
import zipfile
from functools import cached_property

import numpy as np
import pytest

from lit_bert.errors import UserError
from lit_bert.tasks import Classify, ClassifyData, Seq2SeqData
from tests.faults.runs import refusal
from tests.helpers import ARCHITECTURE, SMALL, json_lines, lit_bert

NAMES = ["bed", "food", "view"]
SETS = [["bed"], ["food"], ["view"], ["bed", "food"], ["food", "view"], ["bed"]]
SEVERAL = [(f"stay {i}, as we saw it", SETS[i % 6]) for i in range(24)]
SINGLE = [(f"stay {i}, as we saw it", [NAMES[i % 3]]) for i in range(24)]
EITHER = pytest.mark.parametrize("rows", [SINGLE, SEVERAL], ids=["single", "several"])


@pytest.fixture
def write(tmp_path):
    def file(content, name="data.txt"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return file


@pytest.fixture
def warnings():
    said = []
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: said.append(record.getMessage())
    logging.getLogger("lit_bert").addHandler(handler)
    yield said
    logging.getLogger("lit_bert").removeHandler(handler)


class Prepared:
    """A training file, as a new classifier gets it."""

    def __init__(self, path, **options):
        self.data = ClassifyData(train=path, val_share=0, **options)
        self.task = Classify(architecture=ARCHITECTURE)
        self.task.prepare(self.data, "fit")

    def examples(self, split):
        return self.data.examples(split)

    @cached_property
    def answer(self):
        return self.task.predict([self.examples("train")[0].texts])[0]

    @property
    def labels(self):
        return tuple(self.answer.get("scores", ()))

    @property
    def is_multi_label(self):
        return isinstance(self.answer["label"], list)

    def rows(self, split="train"):
        """Each example's texts, and the names of the labels that the loss gets for it."""
        rows, found = self.data.rows(split), []
        for index, example in enumerate(self.examples(split)):
            row = rows.draw(index, np.random.default_rng(0))
            numbers = [row.label] if row.values is None else np.flatnonzero(row.values)
            found.append((*example.texts, [x for n, x in enumerate(self.labels) if n in numbers]))
        return found


def assert_read(path, rows, **options):
    data = Prepared(path, **options)
    assert data.rows() == rows
    assert data.is_multi_label == any(len(labels) > 1 for *_, labels in rows)


def to_predict(path, **options):
    return [each.texts for each in ClassifyData(predict=path, **options).examples("predict")]


def as_csv(rows, **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows(rows)
    return text.getvalue()


def as_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


# Lists in cells


@pytest.mark.parametrize(
    "cell",
    [
        lambda names: str(np.array(names)),
        lambda names: repr(np.array(names, object)),
        lambda names: str(list(np.array(names))),
        lambda names: str(tuple(names)),
        lambda names: str(set(names)),
        lambda names: f"[{', '.join(names)}]",
        lambda names: f"{{{','.join(names)}}}",
        lambda names: json.dumps({"choices": names}) if names[1:] else names[0],
        lambda names: " ".join(f"__label__{name}" for name in names),
        "#".join,
    ],
    ids=range(10),
)
def test_a_list_of_names_in_a_cell(write, cell):
    path = write(as_csv([("text", "labels"), *((x, cell(y)) for x, y in SEVERAL)]), "a.csv")
    assert_read(path, SEVERAL)
    data = Prepared(path, val=write(as_csv([("text", "labels"), ("a", cell(NAMES))]), "b.csv"))
    assert data.rows("val") == [("a", NAMES)]


@pytest.mark.parametrize("kind", [int, float, bool])
def test_a_vector_of_flags_in_a_cell(write, kind):
    rows = [(text, np.isin(NAMES, names).astype(kind)) for text, names in SEVERAL]
    expected = [(text, [str(NAMES.index(x)) for x in names]) for text, names in SEVERAL]
    assert_read(write(as_csv([("text", "labels"), *rows])), expected)


def test_a_hash_joins_labels_only_if_they_occur_apart(write):
    def labels(cells):
        rows = [(f"text {i}", cell) for i, cell in enumerate(cells.split())]
        return Prepared(write(as_csv([("text", "label"), *rows]))).labels

    assert labels("C# Go C##Go") == ("C#", "Go")
    assert labels("a#b b#c a#c c#d b#d") == ("a", "b", "c", "d")
    assert len(labels("FOOD#PRICE FOOD#TASTE WINE#PRICE WINE#TASTE")) == 4
    assert "FOOD#PRICE" in labels("FOOD#PRICE FOOD#TASTE WINE#PRICE WINE#TASTE")


def test_a_list_that_is_cut_short_is_a_bad_row(write):
    with pytest.raises(UserError, match=r"line 3: .* is not a whole one"):
        Prepared(write("text\tlabel\na\t['x']\nb\t['x', 'y\n"))


@pytest.mark.parametrize("mark", [",", " "])
def test_a_vector_of_flags_without_brackets(write, mark):
    rows = [(x, mark.join(str(int(name in y)) for name in NAMES)) for x, y in SEVERAL]
    expected = [(text, [str(NAMES.index(x)) for x in names]) for text, names in SEVERAL]
    assert_read(write(as_csv([("text", "labels"), *rows])), expected)


@pytest.mark.parametrize("mark", ["/", " ", "+"])
def test_labels_with_an_unusual_mark_between_them_get_a_warning(write, warnings, mark):
    Prepared(write(as_csv([("text", "labels"), *((x, mark.join(y)) for x, y in SEVERAL)])))
    assert f"line 5: 'bed{mark}food' is one class" in warnings[0]


# Layouts


@EITHER
@pytest.mark.parametrize("form", ["{y} {x}", "{x} {y}", "{y}\t{x}", "{x}\t{y}", "{y} , {x}"])
def test_fasttext(write, rows, form):
    lines = [form.format(x=x, y=" ".join(f"__label__{name}" for name in y)) for x, y in rows]
    path = write("\r\n".join(lines))
    assert_read(path, rows)
    assert to_predict(path) == [(text,) for text, _ in rows]


def test_fasttext_with_tabs_in_its_texts_or_between_a_pair(write):
    rows = [
        (f"stay number {i}\twe liked room {i} a lot", labels)
        for i, (_, labels) in enumerate(SINGLE)
    ]
    assert_read(write("".join(f"__label__{y} {x}\n" for x, (y,) in rows)), rows)
    pairs = [(*text.split("\t"), labels) for text, labels in rows]
    assert_read(write("".join(f"__label__{y}\t{x}\n" for x, (y,) in rows)), pairs)


def test_a_line_of_fasttext_without_a_label_is_a_bad_row(write):
    with pytest.raises(UserError, match="line 2: no word starts with __label__"):
        Prepared(write("__label__a one\ntwo\n__label__b three\n"))


def test_toutiao(write, warnings):
    rows = [(f"第{i}场比赛,今晚开始", [("news_sport", "news_game")[i % 2]]) for i in range(12)]
    lines = [f"65{i**3}_!_10{i % 2}_!_{y}_!_{x}_!_比赛,球队" for i, (x, (y,)) in enumerate(rows)]
    path = write("\n".join(lines))
    assert_read(path, rows)
    assert "keywords in column 5" in warnings[0]
    assert to_predict(path) == [(text,) for text, _ in rows]


@pytest.mark.parametrize(
    ("mark", "options"),
    [("_!_", {}), (" ||| ", {}), ("<sep>", {}), ("=>", {"delimiter": "=>"})],
)
@pytest.mark.parametrize("header", [[], [("text", ["label"])]], ids=["bare", "header"])
def test_a_delimiter_of_several_characters(write, mark, options, header):
    path = write("".join(f"{x}{mark}{y}\n" for x, (y,) in [*header, *SINGLE]))
    assert_read(path, SINGLE, **options)
    pairs = Seq2SeqData(train=write(f"a, b{mark}c\nd{mark}e\n"), **options).examples("train")
    assert [(*each.texts, each.label) for each in pairs] == [("a, b", "c"), ("d", "e")]

    # Such a mark may also be a part of every text.
    rows = [(f"who {i} <sep> me {i}", labels) for i, (_, labels) in enumerate(SINGLE)]
    assert_read(write(as_csv((x, *y) for x, y in rows)), rows)
    assert to_predict(write("".join(f"{x}\n" for x, _ in rows))) == [(x,) for x, _ in rows]


def test_fasttext_with_commas_between_its_labels(write):
    lines = [f"{','.join(f'__label__{name}' for name in y)} {x}\n" for x, y in SEVERAL]
    assert_read(write("".join(lines)), SEVERAL)


@pytest.mark.parametrize("mark", ["|", "----", " [SEP] ", "，"])
def test_an_unusual_delimiter_is_named(write, mark):
    rows = [(f"第{i}间房很干净", labels) for i, (_, labels) in enumerate(SINGLE)]
    path = write("".join(f"{y}{mark}{x}\n" for x, (y,) in rows))
    with pytest.raises(UserError, match=re.escape(f"try --data.delimiter={shlex.quote(mark)}")):
        Prepared(path)
    assert_read(path, rows, delimiter=mark)


def test_a_header_shows_that_bars_separate_the_columns(write):
    assert_read(write("text|label\n" + "".join(f"{x}|{y}\n" for x, (y,) in SINGLE)), SINGLE)


def label_studio_task(number, text, *answers):
    annotations = [
        {
            "id": 100 + number,
            "was_cancelled": False,
            "result": [{"from_name": "aspect", "type": "choices", "value": {"choices": names}}],
        }
        for names in answers
    ]
    data = {"body": text, "category": "hotel"}
    return {"id": number, "annotations": annotations, "predictions": [], "data": data}


def label_studio_row(number, text, names):
    answer = {"choices": names} if names[1:] else names[0]
    added = {"annotator": 1, "annotation_id": 100 + number, "lead_time": 2.5 + number}
    return {
        "body": text,
        "id": number,
        "aspect": answer,
        **added,
        "created_at": "2024-05-06T07:08Z",
    }


def label_studio_csv(rows):
    records = [label_studio_row(i, *row) for i, row in enumerate(rows)]
    header = sorted(records[0])
    cells = [[json.dumps(x[k]) if type(x[k]) is dict else x[k] for k in header] for x in records]
    return as_csv([header, *cells], quoting=csv.QUOTE_NONNUMERIC)


EXPORTS = {
    "Label Studio": lambda rows: json.dumps(
        [label_studio_task(i, *row) for i, row in enumerate(rows)], indent=1
    ),
    "Label Studio, min": lambda rows: json.dumps(
        [label_studio_row(i, *row) for i, row in enumerate(rows)]
    ),
    "Label Studio, csv": label_studio_csv,
    "doccano": lambda rows: as_lines(
        {"id": i, "text": x, "label": y, "Comments": []} for i, (x, y) in enumerate(rows)
    ),
    "doccano, data": lambda rows: json.dumps(
        [{"id": i, "data": x, "label": y} for i, (x, y) in enumerate(rows)]
    ),
    "doccano, csv": lambda rows: as_csv(
        [
            ("ID", " Data", "label", "comments"),
            *((i, x, "#".join(y), f"see {i}" * (i % 2)) for i, (x, y) in enumerate(rows)),
        ]
    ),
    "doccano 1.0": lambda rows: as_lines(
        {"id": i, "text": x, "meta": {}, "annotation_approver": None, "labels": y}
        for i, (x, y) in enumerate(rows)
    ),
}


@EITHER
@pytest.mark.parametrize("tool", EXPORTS)
def test_the_export_of_a_labelling_tool(write, warnings, tool, rows):
    path = write(EXPORTS[tool](rows))
    assert_read(path, rows)
    assert_read(path, rows, layout="doccano" if "doccano" in tool else "label_studio")
    assert not warnings


@pytest.mark.parametrize("tool", EXPORTS)
def test_an_export_can_be_predicted(write, tool):
    data = Prepared(write(EXPORTS[tool](SINGLE)), predict=write(EXPORTS[tool](SEVERAL), "new"))
    assert [each.texts for each in data.examples("predict")] == [(text,) for text, _ in SEVERAL]


def test_unannotated_rows_of_an_export_are_not_examples(write, warnings):
    tasks = [label_studio_task(i, *row) for i, row in enumerate([("not yet",), *SINGLE])]
    assert_read(write(json.dumps(tasks)), SINGLE)
    assert "1 of 25 tasks" in warnings[0]
    path = write(EXPORTS["doccano"]([("not yet", []), *SINGLE]))
    assert Prepared(path).is_multi_label
    assert "--data.problem single_label" in warnings[1]
    assert re.search("nobody annotated.*line 1", warnings[2])
    with pytest.raises(UserError, match="line 1: the row has no label"):
        Prepared(path, problem="single_label")
    assert_read(path, SINGLE, problem="single_label", skip_bad_rows=True)


def test_lists_of_one_label_stay_lists_in_a_file_that_no_tool_marks(write, warnings):
    path = write(as_lines({"id": i, "text": x, "label": y} for i, (x, y) in enumerate(SINGLE)))
    assert Prepared(path).is_multi_label
    assert_read(path, SINGLE, problem="single_label")
    assert_read(path, SINGLE, layout="doccano")
    (warning,) = warnings
    assert "--data.problem single_label" in warning


@pytest.mark.parametrize(("key", "field"), [("text", "annotations"), ("body", "predictions")])
def test_a_record_with_its_own_text_is_not_label_studios(write, key, field):
    others = {"data": {"city": "Oslo"}, field: []}
    path = write(as_lines({key: x, "label": y} | others for x, (y,) in SINGLE))
    assert_read(path, SINGLE)
    assert to_predict(path) == [(text,) for text, _ in SINGLE]


def test_a_zipped_export_must_be_unpacked(tmp_path):
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.writestr("admin.jsonl", EXPORTS["doccano"](SINGLE))
    with pytest.raises(UserError, match=r"export\.zip is a zip archive.*unpack it"):
        Prepared(tmp_path / "export.zip")


def test_label_studio_with_two_questions_needs_the_option(write):
    tasks = [label_studio_task(i, *row) for i, row in enumerate(SINGLE)]
    for task in tasks:
        answer = {"from_name": "tone", "value": {"choices": ["calm"]}}
        task["annotations"][0]["result"].append(answer)
    with pytest.raises(UserError, match=r"'aspect' and 'tone'; set --data\.label_column"):
        Prepared(write(json.dumps(tasks)))
    assert_read(write(json.dumps(tasks)), SINGLE, label_column="aspect")


FILES = sorted(
    ((f"{x}\n\nWe left, at {i}", y) for i, (x, y) in enumerate(SINGLE)), key=lambda x: x[1]
)


def write_classes(write, folder):
    for number, (text, (label,)) in enumerate(FILES):
        write(text.replace("\n", "\r\n") + "\r\n", f"{folder}/{label}/{number:02}.txt")


def test_a_folder_for_each_class(tmp_path, write, warnings):
    for folder in ("all/train", "all/dev"):
        write_classes(write, folder)
    write("Where the reviews came from", "all/train/README")
    for path in (tmp_path / "all/train", tmp_path / "all/train/*/*.txt", tmp_path / "all"):
        assert_read(path, FILES)
    assert "README is not read" in warnings[0]
    data = Prepared(tmp_path / "all", val=tmp_path / "all", test=tmp_path / "all/dev/bed")
    assert data.rows("val") == FILES
    assert data.rows("test") == FILES[:8]
    with pytest.raises(UserError, match="holds the splits dev, train"):
        ClassifyData(test=tmp_path / "all").examples("test")

    for folder, header in (("2023", "text,label\n"), ("2024", "")):
        write(header + as_csv((x, *y) for x, y in SINGLE), f"tables/{folder}/part.txt")
    assert_read(tmp_path / "tables", SINGLE * 2)


def test_a_class_with_all_its_texts_in_one_file_gets_a_warning(tmp_path, write, warnings):
    for name in NAMES:
        write("The first stay\nThe second stay\n", f"classes/{name}/all.txt")
    Prepared(tmp_path / "classes")
    assert "each class has one file" in warnings[0]


def test_a_model_of_files_predicts_once_for_each_file(tmp_path, write):
    write_classes(write, "classes")
    write("two\nlines", "new/a.txt")
    run, output = tmp_path / "run", tmp_path / "out.jsonl"
    options = ["--trainer.max_epochs", 1, "--trainer.default_root_dir", run]
    lit_bert("fit", "-c", "task/classify", *SMALL, "--data.train", tmp_path / "classes", *options)
    for path, count in (("classes", 24), ("new", 1), ("new/a.txt", 2)):
        options = ["--data.predict", tmp_path / path, "--output", output]
        lit_bert("predict", "--ckpt_path", run / "checkpoints/last.ckpt", *options)
        assert len(json_lines(output)) == count


def test_the_name_of_each_file_can_be_kept(tmp_path, write, classify_run, capsys):
    write_classes(write, "classes")
    output = tmp_path / "out.jsonl"
    command = (
        *("predict", "--ckpt_path", classify_run / "checkpoints/last.ckpt", "--output", output),
        *("--data.predict", tmp_path / "classes", "--data.keep_columns", "file,folder"),
    )
    assert "set --data.layout folders" in refusal(capsys, *command)  # Not the model's classes.
    lit_bert(*command, "--data.layout", "folders")
    files = sorted(tmp_path.glob("classes/*/*"))
    kept = [(record["file"], record["folder"]) for record in json_lines(output)]
    assert kept == [(str(file), file.parent.name) for file in files]


# Columns that a guess leaves out


@pytest.mark.parametrize(
    "make_id",
    [
        lambda draw: "".join(draw.choices("abcdefghij", k=7)),
        lambda draw: "".join(draw.choices("abcdefghijklmnopqrstuvw012", k=7)),
        lambda draw: f"{draw.getrandbits(40):x}.{draw.getrandbits(9):x}==",
        lambda draw: f"https://example.com/{''.join(draw.choices('abc', k=draw.randint(4, 9)))}",
        lambda draw: f"订单{draw.getrandbits(30)}",
        lambda draw: f"No. {draw.getrandbits(30)}",
    ],
    ids=range(6),
)
def test_an_id_is_not_a_text(write, warnings, make_id):
    draw = random.Random(0)
    assert_read(write("".join(f"{x}\t{y}\t{make_id(draw)}\n" for x, (y,) in SINGLE)), SINGLE)
    assert "column 3 for ids" in warnings[0]


def test_a_time_or_a_named_id_is_not_a_text(write):
    rows = [(x, f"2024-01-02 10:{i:02}", "ab" * (i + 1), *y) for i, (x, y) in enumerate(SINGLE)]
    assert_read(write(as_csv([("post", "when", "user_id", "label"), *rows])), SINGLE)


@pytest.mark.parametrize("make", [lambda i: [f"词{i}", "酒店"], lambda i: f"词{i}, 酒店"])
def test_a_text_that_is_left_out_gets_a_warning(write, warnings, make):
    records = ({"text": x, "terms": make(i), "label": y} for i, (x, (y,)) in enumerate(SINGLE))
    path = write(as_lines(records))
    assert_read(path, SINGLE)
    (warning,) = warnings
    assert "does not read the text in 'terms'" in warning
    both = Prepared(path, text_columns=["text", "terms"])
    assert both.examples("train")[0].texts == (SINGLE[0][0], "词0, 酒店")
    assert len(warnings) == 1


def advised(message):
    return shlex.split(re.search(r"set (--data\.\w+ '.*')", message)[1])


def inspect(capsys, path, *options):
    lit_bert("inspect", "-c", "task/classify", *SMALL, "--data.train", path, *options)
    return capsys.readouterr()


def test_flags_that_are_left_out_are_named_with_the_option(write, capsys):
    rows = [(text, *np.isin(NAMES, names).astype(int)) for text, names in SEVERAL]
    path = write(as_csv([("text", "bed: size", "no", "quality"), *rows]))
    said = inspect(capsys, path).err
    assert "'bed: size' and 'no' are not read" in said
    shown = inspect(capsys, path, *advised(said), "--data.val_share", 0).out
    assert re.search(r"labels .*bed: size 12 .*no 12 .*quality 8", shown)
    with pytest.raises(UserError, match=r'--data\.label_column .\["bed","food","view"\]'):
        Prepared(write(as_csv([("text", *NAMES), *rows])))


@pytest.mark.parametrize("values", [("yes", "no"), ("是", "否"), (-1, 0, 1)], ids=range(3))
def test_columns_like_the_label_are_named(write, warnings, values):
    draw = random.Random(0)
    rows = [(text, *draw.choices(values, k=3)) for text, _ in SINGLE]
    Prepared(write(as_csv([("text", "bed", "food", "quality"), *rows])))
    assert "'bed' and 'food' are not read" in warnings[0]


# Labels that are not classes


@pytest.mark.parametrize(
    ("classes", "odd"),
    [
        *[("yes maybe never", "-"), ("0 1 2", "-1"), ("0 1", "-1"), ("a b", "?")],
        *[("0 1", "-100"), ("好 差", "未标注"), ("a b", "—")],
    ],
)
def test_rows_with_a_mark_for_no_label_can_be_dropped(write, capsys, classes, odd):
    labels = [*classes.split() * 4, odd]
    path = write("text\tlabel\n" + "".join(f"line {i}\t{y}\n" for i, y in enumerate(labels)))
    said = inspect(capsys, path).err
    assert f"line {len(labels) + 1}: {odd!r} looks like a missing label" in said
    for option in (advised(said), [f"--data.drop_labels={odd}"]):
        result = inspect(capsys, path, *option)
        assert f"leaving out 1 of {len(labels)} rows" in result.err
        assert "missing label" not in result.err


def test_a_whole_number_is_one_class_however_it_is_written(write, warnings):
    path = write("text\tlabel\na\t0\nb\t1\nc\t1.0\n")
    data = Prepared(path, val=write("text\tlabel\nd\t0.0\n", "val.tsv"))
    assert data.labels == ("0", "1")
    assert data.rows()[2:] + data.rows("val") == [("c", ["1"]), ("d", ["0"])]
    assert "line 4: '1.0' is taken as the class '1'" in warnings[0]


SCORES = [(f"review {i}", round(1 + i / 7, 2)) for i in range(20)]
TOTAL = round(sum(score for _, score in SCORES), 1)


@pytest.mark.parametrize("word", ["Total", "合计：", "SUM (20 rows)"])
def test_a_row_of_totals_is_a_bad_row(write, word):
    path = write(as_csv([("text", "score"), *SCORES, (word, TOTAL)]))
    with pytest.raises(UserError, match=r"line 22: .* is the total of the rows above"):
        Prepared(path)
    assert len(Prepared(path, skip_bad_rows=True).examples("train")) == 20


@pytest.mark.parametrize(
    "row", [("平均", 2.36), ("Mean score", 2.4), ("All of them", round(TOTAL)), ("Total", 500)]
)
def test_a_last_row_that_may_be_a_total_gets_a_warning(write, warnings, row):
    Prepared(write(as_csv([("text", "score"), *SCORES[:9], ("average", 2), *SCORES[9:]])))
    assert not warnings
    Prepared(write(as_csv([("text", "score"), *SCORES, row])))
    assert "line 22 looks like a total" in warnings[0]


def test_a_total_above_the_scores_gets_a_warning(write, warnings):
    Prepared(write(as_csv([("text", "score"), ("All", TOTAL), *SCORES])))
    assert "line 2 looks like a total" in warnings[0]


@pytest.mark.parametrize("code", [-1, "-1.0", -999])
def test_a_code_for_no_score_gets_a_warning(write, warnings, code):
    Prepared(write(as_csv([("text", "score"), *SCORES, ("unrated", code), ("poor", -0.5)])))
    path = write(as_csv([("text", "score"), *SCORES, ("unrated", code)]))
    Prepared(path)
    (warning,) = warnings
    assert f"line 22: '{code}' looks like a missing score" in warning
    dropped = json.loads(advised(warning)[1].removesuffix("."))
    assert len(Prepared(path, drop_labels=dropped).examples("train")) == len(SCORES)


@pytest.mark.parametrize(("labels", "encoding"), [("优 良 差", "gbk"), ("好 bad", "cp950")])
def test_a_doubtful_encoding_shows_the_labels(write, warnings, labels, encoding):
    rows = [(f"room {i}", label) for i, label in enumerate(labels.split() * 5)]
    path = write(as_csv([("text", "label"), *rows]).encode(encoding))
    Prepared(path)
    assert re.search(f"gives '{labels.removesuffix(' bad')}'.*--data.encoding", warnings[0])
    warnings.clear()
    assert set(Prepared(path, encoding=encoding).labels) == set(labels.split())
    assert not warnings


def test_the_header_of_an_index_and_one_column_is_not_predicted(write):
    assert to_predict(write(",text\n0,good\n1,bad\n", "new.csv")) == [("good",), ("bad",)]
