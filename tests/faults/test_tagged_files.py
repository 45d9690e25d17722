"""The files that labelling tools and published corpora have, for tagging and segmentation."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pytest

from lit_bert.errors import UserError
from lit_bert.tasks import SegmentData, TagData
from tests.helpers import SMALL, json_lines, lit_bert, metrics

TEXTS = ["张三去杭州", "李四在苏州住"]
SPANS = [[(0, 2, "PER"), (3, 5, "LOC")], [(0, 2, "PER"), (3, 5, "LOC")]]
TAGS = [["B-PER", "I-PER", "O", "B-LOC", "I-LOC"], ["B-PER", "I-PER", "O", "B-LOC", "I-LOC", "O"]]
ROWS = list(zip(TEXTS, SPANS, TAGS, strict=True))


def write(folder, files):
    """Return the path of the one file, or the folder if there are several."""
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        if isinstance(content, pd.DataFrame):
            (content.to_excel if name.endswith("xlsx") else content.to_csv)(folder / name)
        else:
            text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
            (folder / name).write_bytes(text.encode())
    return folder if len(files) > 1 else folder / name


def entities(path, kind=TagData, **options):
    examples = kind(train=path, **options).examples("train")
    return [[(x.text[start:end], name) for start, end, name in x.spans] for x in examples]


def lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def table(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


def objects(spans, start, end, kind):
    return [{start: a, end: b, kind: name} for a, b, name in spans]


def regions(text, spans):
    return [{"start": a, "end": b, "text": text[a:b], "labels": [name]} for a, b, name in spans]


def annotation(text, spans, **fields):
    return {"result": [{"type": "labels", "value": x} for x in regions(text, spans)], **fields}


def standoff(text, spans):
    return "".join(f"T{i}\t{kind} {a} {b}\t{text[a:b]}\n" for i, (a, b, kind) in enumerate(spans))


def conllu(*rows):
    """Each row has an id, a form, two tags and the last column."""
    cells = (row.split() for row in rows)
    return "".join(f"{i}\t{w}\t_\t{u}\t{x}\t_\t_\t_\t_\t{misc}\n" for i, w, u, x, misc in cells)


def words(first_only=False):
    return [
        ["" if first_only and i else f"Sentence: {number}", word, "n", tag]
        for number, (text, _, tags) in enumerate(ROWS)
        for i, (word, tag) in enumerate(zip(text, tags, strict=True))
    ]


FLAT = [
    {"id": i, "句": t, "ner": regions(t, s), "annotator": 1, "annotation_id": 7 + i}
    for i, (t, s, _) in enumerate(ROWS)
]
FILES = {
    "doccano data": {"a.jsonl": lines({"id": 1, "data": t, "label": s} for t, s, _ in ROWS)},
    "doccano annotations": {
        "a.jsonl": lines(
            {"text": t, "annotations": objects(s, "start_offset", "end_offset", "label")}
            for t, s, _ in ROWS
        )
    },
    "label_studio full": {
        "a.json": [{"data": {"text": t}, "annotations": [annotation(t, s)]} for t, s, _ in ROWS]
    },
    "label_studio completions": {
        "a.json": [{"data": {"句": t}, "completions": [annotation(t, s)]} for t, s, _ in ROWS]
    },
    "label_studio storage": {
        f"{i}": annotation(t, s, task={"id": i, "data": {"text": t}})
        for i, (t, s, _) in enumerate(ROWS)
    },
    "label_studio min": {"a.json": FLAT},
    "label_studio csv": {
        "a.csv": table([FLAT[0], *((x | {"ner": json.dumps(x["ner"])}).values() for x in FLAT)])
    },
    "brat folder": {
        "annotation.conf": "[entities]\nPER\nLOC\n",
        **{f"{i}.txt": t for i, t in enumerate(TEXTS)},
        **{f"{i}.ann": standoff(t, s) for i, (t, s, _) in enumerate(ROWS)},
    },
    "spacy annotator": {
        "a.json": {
            "classes": ["PER", "LOC"],
            "annotations": [None, *([t, {"entities": s}] for t, s, _ in ROWS)],
        }
    },
    "spacy pairs": {"a.json": [[t, {"entities": s}] for t, s, _ in ROWS]},
    **{
        f"cmeee v{2 - less}": {
            "a.json": [
                {
                    "text": t,
                    "entities": [
                        {"start_idx": a, "end_idx": b - less, "type": kind, "entity": t[a:b]}
                        for a, b, kind in s
                    ],
                }
                for t, s, _ in ROWS
            ]
        }
        for less in (1, 0)
    },
    "sentence_table first": {"a.csv": table([["Sentence #", "Word", "POS", "Tag"], *words(True)])},
    "sentence_table all": {"a.tsv": table([["句子编号", "字", "词性", "标签"], *words()], "\t")},
    "sentence_table bare": {"a.tsv": table(([x[0][-1], *x[1:]] for x in words()), "\t")},
    "sentence_table workbook": {
        "a.xlsx": pd.DataFrame(words(), columns=["sentence_id", "words", "pos", "labels"])
    },
    "uer header": {
        "a.tsv": "text_a\tlabel\n" + "".join(f"{' '.join(t)}\t{' '.join(g)}\n" for t, _, g in ROWS)
    },
    "uer bare": {"a.txt": "".join(f"{' '.join(t)}\t{' '.join(g)}\n" for t, _, g in ROWS)},
    "uer paddle": {
        "a.tsv": table([["text_a", "label"], *(map("\2".join, (t, g)) for t, _, g in ROWS)], "\t")
    },
    "cells python": {"a.csv": pd.DataFrame({"tokens": map(list, TEXTS), "tags": TAGS})},
    "cells numpy": {
        "a.csv": pd.DataFrame(
            {"tokens": [np.array(list(t)) for t in TEXTS], "ner_tags": map(np.array, TAGS)}
        )
    },
    "cells spans": {"a.xlsx": pd.DataFrame({"text": TEXTS, "entities": SPANS})},
    "cells text": {"a.csv": pd.DataFrame({"Sentence": TEXTS, "Tag": TAGS})},
    "sentence_table padded": {
        "a.csv": "".join(
            f"{', '.join(x)}\n" for x in [["Sentence", "Word", "POS", "Tag"], *words()]
        )
    },
    **{
        f"columns {name}": {
            "a.txt": "\n".join("".join(map(line.format, t, tags)) for t, _, tags in ROWS)
        }
        for name, line in (("quoted", '"{0}"\t"{1}"\n'), ("reversed", "{1}\t{0}\n"))
    },
    "char_position weibo": {
        "a.txt": "\n".join(
            "".join(f"{w}{int(g[0] == 'I')}\t{g}\n" for w, g in zip(t, tags, strict=True))
            for t, _, tags in ROWS
        )
    },
}


@pytest.mark.parametrize("name", FILES)
def test_each_layout_is_detected_and_can_be_named(tmp_path, messages, name):
    path, layout = write(tmp_path, FILES[name]), name.split()[0]
    for options in ({}, {"layout": layout}):
        examples = TagData(train=path, **options).examples("train")
        assert [(x.text, x.spans) for x in examples] == [row[:2] for row in ROWS]
        assert [x.text for x in TagData(predict=path, **options).examples("predict")] == TEXTS
    assert f"as {layout}" in messages.text


@pytest.mark.parametrize("data", [{"source": "news"}, {"text": "摘要"}, "news"], ids=str)
@pytest.mark.parametrize("field", ["predictions", "completions"])
def test_a_record_with_its_own_text_and_spans_is_not_label_studios(tmp_path, data, field):
    guesses = [[annotation(TEXTS[0], [(0, 1, "ORG")])], regions(TEXTS[0], [(0, 1, "ORG")])]
    for guess in ([], *guesses[: 2 if field == "predictions" else 1]):
        records = ({"text": t, "entities": s, "data": data, field: guess} for t, s, _ in ROWS)
        path = write(tmp_path, {"a.jsonl": lines(records)})
        examples = TagData(train=path).examples("train")
        assert [(x.text, x.spans) for x in examples] == [row[:2] for row in ROWS]
        assert [x.text for x in TagData(predict=path).examples("predict")] == TEXTS


def test_the_commands_take_these_files(tmp_path):
    names = ("label_studio full", "brat folder", "sentence_table first")
    train, test, new = (write(tmp_path / name, FILES[name]) for name in names)
    run, output = tmp_path / "run", tmp_path / "out.jsonl"
    lit_bert(
        *("fit", "-c", "task/tag", *SMALL, "--data.train", train, "--data.layout", "label_studio"),
        *("--model.lr", 1e-2, "--trainer.max_epochs", 20, "--trainer.default_root_dir", run),
    )
    checkpoint = ("--ckpt_path", run / "checkpoints/last.ckpt")
    lit_bert("test", *checkpoint, "--data.test", test)
    lit_bert("predict", *checkpoint, "--data.predict", new, "--output", output)
    assert (metrics(run)["test/examples"], metrics(run)["test/f1"]) == (2, 1)
    found = [[each["text"] for each in record["entities"]] for record in json_lines(output)]
    assert found == [["张三", "杭州"], ["李四", "苏州"]]

    pairs = [[text, {"entities": [], "id": 7 + i}] for i, text in enumerate(TEXTS)]
    new, output = write(tmp_path, {"pairs.json": pairs}), tmp_path / "kept.jsonl"
    keep = ("--data.keep_columns", "id")
    lit_bert("predict", *checkpoint, "--data.predict", new, *keep, "--output", output)
    assert [record["id"] for record in json_lines(output)] == [7, 8]


@pytest.mark.parametrize("column", ["3", "POS"])
def test_the_command_line_chooses_the_tags_by_number_or_name(tmp_path, capsys, column):
    path = write(tmp_path, FILES["sentence_table first"])
    lit_bert("inspect", "-c", "task/tag", *SMALL, "--data.train", path, "--data.tag_column", column)
    assert "杭 → n" in capsys.readouterr().out
    path = write(tmp_path, {"a.txt": "杭州 ns B-LOC\n下雨 v O\n"})
    assert entities(path, tag_column="2") == [[("杭州", "ns"), ("下雨", "v")]]


def test_a_data_frame_with_a_word_in_each_row():
    frame = pd.DataFrame(words(True), columns=["sentence_id", "words", "pos", "labels"])
    records = frame.replace("", None).to_dict("records")
    assert [x.spans for x in TagData(train=records).examples("train")] == SPANS


def test_a_sentence_table_keeps_words_that_look_like_other_things(tmp_path):
    found = ["NA", '"', ",", "[]", "None", "007"]
    rows = [["sent_id", "token", "pos", "tag"], *([1, word, "X", "O"] for word in found)]
    path = write(tmp_path, {"a.csv": table(rows)})
    assert entities(path, tag_column="pos") == [[(word, "X") for word in found]]
    with pytest.raises(UserError, match=r"no column 'lemma' \(it has sent_id, token"):
        entities(path, tag_column="lemma")


def test_doccanos_label_ids_are_types(tmp_path, messages):
    spans = objects([(3, 5, 12)], "start_offset", "end_offset", "label")
    path = write(tmp_path, {"a.jsonl": {"text": TEXTS[0], "annotations": spans}})
    assert entities(path) == [[("杭州", "12")]]
    assert "ids of its labels" in messages.text


def test_only_one_submitted_annotation_of_a_task_is_gold(tmp_path, messages):
    text = TEXTS[0]
    person, place = ([span] for span in SPANS[0])
    old, new = {"updated_at": "2024-01-02"}, {"updated_at": "2024-03-01"}
    relation = {"from_id": "a", "to_id": "b", "type": "relation"}
    choice = {"type": "choices", "value": {"choices": ["news"]}}
    tasks = [
        {"annotations": [], "predictions": [annotation(text, person)]},
        {"annotations": [annotation(text, [], was_cancelled=True)]},
        {"annotations": [annotation(text, place, **new), annotation(text, person, **old)]},
        {"annotations": [annotation(text, person, ground_truth=True), annotation(text, [], **new)]},
        {"annotations": [{"result": [relation, choice]}]},
    ]
    path = write(tmp_path, {"a.json": [task | {"data": {"text": text}} for task in tasks]})
    assert entities(path) == [[("杭州", "LOC")], [("张三", "PER")], []]
    assert "2 of 5 tasks have no submitted annotation" in messages.text
    assert "2 tasks have several annotations" in messages.text
    assert len(TagData(predict=path).examples("predict")) == 5


def test_the_flat_export_has_a_row_for_each_annotation(tmp_path):
    text = TEXTS[0]
    rows = [
        {"id": 1, "annotation_id": 2, "updated_at": "2", "label": regions(text, SPANS[0][:1])},
        {"id": 1, "annotation_id": 1, "updated_at": "1", "label": regions(text, SPANS[0])},
        {"id": 2, "annotation_id": None, "annotator": None},
        {"id": 3, "annotation_id": 3, "was_cancelled": True},
        {"id": 4, "annotation_id": 4},
    ]
    path = write(tmp_path, {"a.json": [row | {"text": text} for row in rows]})
    assert entities(path) == [[("张三", "PER")], []]


@pytest.mark.parametrize("pattern", ["", "*", "*.txt", "*.ann", "0.ann", "0.txt"])
def test_a_brat_document_is_read_once(tmp_path, pattern):
    files = FILES["brat folder"] | {"not_annotated.txt": "还没有标注"}
    found = entities(write(tmp_path, files) / pattern)
    assert [spans[1][0] for spans in found] == ["杭州", "苏州"][: 1 if "0" in pattern else 2]


@pytest.mark.parametrize("saved", ["\n", "\r\n"])
@pytest.mark.parametrize("counted", ["\n", "\r\n"])
@pytest.mark.parametrize(("mark", "shift"), [("", 0), ("\ufeff", 0), ("\ufeff", 1)])
def test_brat_with_windows_line_ends_and_a_byte_order_mark(tmp_path, saved, counted, mark, shift):
    parts = ["Ida left.", "", "She saw Bergen."]
    start = counted.join(parts).index("Bergen") + shift
    ann = f"T1\tPER {shift} {shift + 3}\tIda{saved}T2\tLOC {start} {start + 6}\tBergen{saved}"
    path = write(tmp_path, {"a.txt": mark + saved.join(parts), "a.ann": mark + ann})
    assert entities(path) == [[("Ida", "PER"), ("Bergen", "LOC")]]


def test_brats_discontinuous_spans_and_other_annotations(tmp_path, messages):
    ann = (
        "T1\tLOC 0 5;16 23\tNorth America\nT2\tLOC 10 15;16 23\tSouth America\n"
        "R1\tNear Arg1:T1 Arg2:T2\t\n#1\tAnnotatorNotes T1\tsee 3 4\nA1\tSure T1\n"
        "N1\tReference T1 Wiki:7\tAmerica\nE1\tLOC:T1\n*\tEquiv T1 T2\n"
    )
    path = write(tmp_path, {"a.txt": "North and South\nAmerica", "a.ann": ann})
    assert [text for text, _ in entities(path)[0]] == ["North", "South\nAmerica", "America"]
    assert "discontinuous" in messages.text


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.ann": "T1\tLOC 0 2\t杭州\n"}, r"needs its text in .*a\.txt"),
        ({"a.txt": "去杭州", "a.ann": "\nT1\tLOC 1 3\t苏州\n"}, "a.ann, line 2: .*not '苏州'"),
        ({"a.txt": "去杭州", "a.ann": "T1\tLOC one\n"}, "a.ann, line 1: expected an annotation"),
    ],
)
def test_a_damaged_brat_document_is_named(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        entities(write(tmp_path, files))


TREEBANK = "# newdoc\n# sent_id = 1\n" + conllu(
    *("1-2 I'm _ _ _", "1 I PRON PRP _", "2 'm AUX VBP _", "2.1 going VERB VBG _"),
    *("3-4 del _ _ _", "3 de ADP IN _", "4 el DET DT _"),
    *("5 Rio PROPN NNP NER=B-LOC|SpaceAfter=No", "6 # SYM NN _"),
)


def test_conllu_has_its_words_once_and_spaced_as_written(tmp_path):
    path = write(tmp_path, {"a.txt": TREEBANK})
    forms = ["I", "'m", "de", "el", "Rio", "#"]
    upos, xpos = ["PRON", "AUX", "ADP", "DET", "PROPN", "SYM"], "PRP VBP IN DT NNP NN"
    assert entities(path) == [list(zip(forms, upos, strict=True))]
    for column in (5, "XPOS"):
        assert entities(path, tag_column=column) == [list(zip(forms, xpos.split(), strict=True))]
    assert entities(path, tag_column="NER") == [[("Rio", "LOC")]]
    (example,) = TagData(predict=path).examples("predict")
    assert (example.text, len(example.words)) == ("I'm de el Rio#", 6)
    with pytest.raises(UserError, match="has no tags in 'deprel'"):
        entities(path, tag_column="deprel")


@pytest.mark.parametrize(
    "text",
    [
        conllu("1 他们 PRON r _", "2 去 VERB v _", "3 杭州 PROPN ns _"),
        conllu(*(f"{x} _ _ SpaceAfter=No" for x in ("1 他们", "2 去", "3 杭州"))),
        "他0\tO\n们1\tO\n去0\tO\n杭0\tB-LOC\n州1\tI-LOC\n",
    ],
)
def test_words_for_segmentation(tmp_path, text):
    (found,) = entities(write(tmp_path, {"a.txt": text}), SegmentData)
    assert [word for word, _ in found] == ["他们", "去", "杭州"]


@pytest.mark.parametrize(
    "content",
    [
        lines([{"text": "很好", "label": "pos"}] * 3),
        lines([{"body": "去杭州", "marks": [[1, 3, "LOC"]]}] * 3),
        "房间很干净，服务也非常热情\tpositive\n" * 3,
    ],
)
def test_a_file_of_no_known_layout_gets_their_list(tmp_path, content):
    with pytest.raises(UserError, match=r"--data\.layout .*doccano, label_studio, brat") as caught:
        entities(write(tmp_path, {"a": content}))
    assert "skip_bad_rows" not in str(caught.value)


FOUND = [[("张三", "PER"), ("杭州", "LOC")], [("李四", "PER"), ("苏州", "LOC")]]


def columns(line, header=""):
    """`line` takes a word, its tag, a remark, its sentence's number, and its own number."""
    return header + "\n".join(
        "".join(
            line.format(word, tag, "请核对" if tag == "B-LOC" else "", number, i)
            for i, (word, tag) in enumerate(zip(text, tags, strict=True))
        )
        for number, (text, _, tags) in enumerate(ROWS)
    )


@pytest.mark.parametrize(
    "text",
    [
        columns("{0}\t{1}\t{2}\n"),
        columns("{0},{1},{2}\n", "字,标签,备注\n"),
        columns("{4}\t{0}\t{1}\t-\t-\n", "# sent_id = 1\n"),
    ],
)
def test_remarks_after_the_tags_are_not_the_tags(tmp_path, messages, text):
    path = write(tmp_path, {"a.txt": text})
    assert entities(path) == FOUND
    assert "the cells after it are not read" in messages.text
    assert [x.text for x in TagData(predict=path).examples("predict")] == TEXTS


def test_entity_tags_before_other_tags_are_pointed_out(tmp_path, messages):
    path = write(tmp_path, {"a.txt": "杭州 B-LOC ns\n下雨 O v\n"})
    assert entities(path) == [[("杭州", "ns"), ("下雨", "v")]]
    assert "set --data.tag_column 2 or 3" in messages.text


@pytest.mark.parametrize(
    "text",
    [
        *(
            columns("{3},{0},{1}\n", f"{header}\n").replace("\n\n", "\n")
            for header in ("序号,字,实体标签", "review_id,token,slot", "sentence,text,label")
        ),
        columns("{3}\t{4}\t{0}\t{1}\n").replace("\n\n", "\n"),
        columns("{0} _ _ {1}\n", "# id 3f2a-77\tdomain=zh\n"),
        columns("{1}\t{0}0\n"),
        lines([t, {"entities": s}] for t, s, _ in ROWS),
        lines({"text": t, "entities": [], "label": s} for t, s, _ in ROWS),
    ],
)
def test_variants_of_the_layouts(tmp_path, text):
    name = "a.jsonl" if text[0] in "[{" else "a.txt"
    assert entities(write(tmp_path, {name: text})) == FOUND


def test_two_fields_of_spans_are_pointed_out(messages):
    records = [{"text": t, "entities": s[:1], "label": s} for t, s, _ in ROWS]
    assert entities(records, tag_column="label") == FOUND
    assert "Warning" not in messages.text
    assert entities(records) == [spans[:1] for spans in FOUND]
    assert "spans in 'entities' and in 'label'" in messages.text


@pytest.mark.parametrize("kind", [TagData, SegmentData])
@pytest.mark.parametrize("header", ["Sentence #,Word,POS,Tag\n", "text_a\tlabel\n"])
def test_a_header_alone_is_no_sentence(tmp_path, kind, header):
    with pytest.raises(UserError, match="has a header and no rows"):
        entities(write(tmp_path, {"a.txt": header}), kind)


def test_a_type_is_the_same_however_its_accent_is_written(tmp_path):
    path = write(tmp_path, {"a.txt": "Oslo B-Cite\u0301\nis O\n\nLima B-Cit\xe9\nis O\n"})
    assert entities(path) == [[("Oslo", "Cit\xe9")], [("Lima", "Cit\xe9")]]


def test_a_readme_among_brat_documents_is_not_data(tmp_path):
    files = FILES["brat folder"] | {"README.md": "# Places\nSecond batch\n"}
    assert entities(write(tmp_path, files)) == FOUND
