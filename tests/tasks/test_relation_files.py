"""The layouts of files with triples, and where their strings are found."""

import json

import pandas as pd
import pytest

from lit_bert.errors import UserError
from lit_bert.tasks import RelateData, TagData
from lit_bert.tasks.relate.mentions import find_mentions
from tests.export.languages import write_lines

TEXT = "🙂 Ida Berg left Oslo for Lima."
IDA, OSLO, LIMA = ("Ida Berg", 2, "PER"), ("Oslo", 16, "LOC"), ("Lima", 25, "LOC")
WANTED = [(IDA, "left", OSLO), (IDA, "went to", LIMA)]


def read(path, **options):
    def plain(entity):
        return entity.text, *(start for start, _ in entity.spans), entity.type

    examples = RelateData(train=path, **options).load("train")
    return [[(plain(x.subject), x.predicate, plain(x.object)) for x in e.triples] for e in examples]


def in_browser(entity):
    """The emoji counts twice."""
    return entity[1] + 1, entity[1] + 1 + len(entity[0])


def doccano(relations=((1, 2, "left"), (1, 3, "went to"))):
    entities = [
        {"id": n, "label": x[2], "start_offset": in_browser(x)[0], "end_offset": in_browser(x)[1]}
        for n, x in enumerate((IDA, OSLO, LIMA), 1)
    ]
    links = [{"id": 9, "from_id": a, "to_id": b, "type": kind} for a, b, kind in relations]
    return {"id": 1, "text": TEXT, "entities": entities, "relations": links}


def label_studio(*relations):
    regions = [
        {"id": x[0], "value": {"start": a, "end": b, "text": x[0], "labels": [x[2]]}}
        for x in (IDA, OSLO, LIMA)
        for a, b in [in_browser(x)]
    ]
    keys = "from_id", "to_id", "direction", "labels"
    links = [{"type": "relation", **dict(zip(keys, x, strict=False))} for x in relations]
    return {"id": 1, "data": {"text": TEXT}, "annotations": [{"result": regions + links}]}


def brat(folder, *lines):
    spans = enumerate((IDA, OSLO, LIMA), 1)
    entities = [f"T{n}\t{kind} {at} {at + len(name)}\t{name}" for n, (name, at, kind) in spans]
    (folder / "brat").mkdir(exist_ok=True)
    (folder / "brat/a.txt").write_text(TEXT, "utf-8")
    (folder / "brat/a.ann").write_text("\n".join([*entities, *lines]), "utf-8")
    return folder / "brat"


def test_lists_of_strings(tmp_path):
    def spo(subject, predicate, target, wrap=lambda x: x):
        given = {"subject": subject[0], "subject_type": subject[2], "predicate": predicate}
        return given | {"object": wrap(target[0]), "object_type": wrap(target[2])}

    for wrap in (lambda x: x, lambda x: {"@value": x}):
        records = [{"text": TEXT, "spo_list": [spo(*x, wrap) for x in WANTED * 2]}] * 2
        pd.DataFrame(records).to_csv(tmp_path / "a.csv", index=False)
        for given in (records, write_lines(tmp_path / "a.json", records), tmp_path / "a.csv"):
            assert read(given) == [WANTED] * 2
    records = [{"body": TEXT, "triple_list": x} for x in ([], [["Berg", "left", " Oslo"]])]
    (tmp_path / "b.json").write_text(json.dumps(records, indent=4))
    untyped = ("Berg", 6, None), "left", ("Oslo", 16, None)
    assert read(tmp_path / "b.json", text_column="body") == [[], [untyped]]


def test_each_slot_of_an_object_is_a_triple():
    item = {"subject": "Ida Berg", "subject_type": "PER", "predicate": "left"}
    item["object"] = {"@value": "Oslo", "for": "Lima", "on": None}
    item["object_type"] = {"@value": "LOC", "for": "LOC"}
    assert read([{"text": TEXT, "spo_list": [item]}]) == [[WANTED[0], (IDA, "left_for", LIMA)]]


def test_labelling_tools(tmp_path):
    assert read([doccano(), doccano(())], offsets="utf16") == [WANTED, []]
    task = label_studio(
        ("Ida Berg", "Oslo", "right", ["left"]),
        ("Lima", "Ida Berg", "left", ["went to"]),
        ("Oslo", "Lima", "bi"),
    )
    assert read([task]) == [[*WANTED, (OSLO, "related", LIMA), (LIMA, "related", OSLO)]]
    lines = "R1\tleft Arg1:T1 Arg2:T2\t", "R2\tfor Arg2:T3 Arg1:E1", "#1\tAnnotatorNotes T1\tx"
    folder = brat(tmp_path, *lines, "*\tnear T2 T3", "E1\tPER:T1 Goal2:T2")
    near = (OSLO, "near", LIMA), (LIMA, "near", OSLO)
    assert read(folder) == [[WANTED[0], (IDA, "for", LIMA), *near, (IDA, "Goal", OSLO)]]
    for given in (folder, [task], [doccano()], [{"text": TEXT, "spo_list": []}]):
        assert [x.text for x in RelateData(predict=given).load("predict")] == [TEXT]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (doccano([(1, 7, "left")]), "row 1: the relation 'left' names '7', which is no entity's"),
        (doccano([(1, 2, None)]), "row 1: a relation needs a type and the ids of two entities"),
        (doccano() | {"relations": '[{"from_id": 1, "to'}, "row 1: a relation needs a type"),
        (
            doccano() | {"entities": [x | {"id": 1} for x in doccano()["entities"]]},
            "row 1: the relation 'left' names '1', the id of several entities",
        ),
        (
            {"text": "Ida", "annotator": 1, "label": [{"start": 0, "end": 3, "labels": ["PER"]}]},
            "is Label Studio's JSON-MIN or CSV export",
        ),
        ({"text": TEXT, "triple_list": [["Ida", "left"]]}, "row 1: expected a .spo_list"),
        ({"text": TEXT, "spo_list": [{"subject": "Ida", "predicate": "x"}]}, "row 1: expected"),
        ({"text": TEXT, "entities": [[2, 5, "PER"]]}, "has no relations: expected"),
    ],
)
def test_bad_records_are_named(record, message):
    with pytest.raises(UserError, match=message):
        read([record], offsets="utf16")


def test_imported_triples_do_not_hide_annotations_in_silence(caplog):
    assert read([doccano(()) | {"spo_list": []}]) == [[]] and not caplog.text
    assert read([doccano() | {"spo_list": []}]) == [[]]
    assert 'has a list of triples and also "relations"' in caplog.text


def test_a_region_with_two_labels_has_the_first_as_its_type():
    task = label_studio(("Ida Berg", "Oslo", "right", ["left"]))
    task["annotations"][0]["result"][0]["value"]["labels"].append("ACTOR")
    assert read([task]) == [WANTED[:1]]


def test_tag_says_that_it_ignores_relations(tmp_path, caplog):
    def warns(given):
        caplog.clear()
        assert TagData(train=given, offsets=None if given == folder else "utf16").load("train")
        return "has relations, which are ignored; task/relate learns them" in caplog.text

    folder = brat(tmp_path, "R1\tdamaged")
    with pytest.raises(UserError, match=r"a\.ann, line 4: a relation needs"):
        read(folder)
    triples = {"text": TEXT, "spo_list": [["Ida", "left", "Oslo"]]}
    assert warns(folder) and warns([doccano()]) and warns([doccano(()) | triples])
    assert warns([label_studio(("Oslo", "Lima", "bi"))])
    tokens = {"tokens": ["Ida", "left", "Oslo"], "relations": [{"head": 0, "tail": 1, "type": "x"}]}
    spans = {"entities": [[0, 1, "PER"], [2, 3, "LOC"]]}
    assert warns([tokens | spans]) and warns([tokens | {"tags": ["B-PER", "O", "B-LOC"]}])
    assert not warns([tokens | spans | {"relations": []}])
    assert not (warns([doccano(())]) or warns([label_studio()]) or warns(brat(tmp_path)))
    with pytest.raises(UserError, match="has relations and no entities; task/relate learns them"):
        TagData(train=[triples]).load("train")


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("Romeo saw Rome, and left Rome.", {"Rome": [(10, 14), (25, 29)]}),
        ("A Berliner", {"Berlin": [(2, 8)]}),
        ("Hannah met Ann", {"ann": [(11, 14)]}),
        ("Because US law", {"Us": [(8, 10)]}),
        ("BERLINER or Berliner", {"Berlin": [(12, 18)], "berlin": [(0, 6)]}),
        ("An apple from Apple", {"Apple": [(14, 19)]}),
        ("北京大学在北京", {"北京大学": [(0, 4)], "北京": [(5, 7)]}),
        ("北京大学", {"北京大学": [(0, 4)], "北京": [(0, 2)]}),
        ("2012年和12月", {"12": [(6, 8)]}),
        ("In New  York", {"new york": [(3, 12)], "Oslo": [], "": []}),
        ("Zoe\u0308 left", {"Zo\u00eb": [(0, 4)]}),
        ("सीता और सीत", {"सीत": [(8, 11)]}),
    ],
)
def test_strings_are_found_whole_where_they_can_be(text, wanted):
    assert {name: list(spans) for name, spans in find_mentions(text, wanted).items()} == wanted
