"""The layouts of search data, what is read from each, and what is refused."""

import json

import pytest

from lit_bert.data.io.options import ReadOptions
from lit_bert.data.search.columns import SearchColumns
from lit_bert.data.search.examples import BareText, ClassedText, Query, kind_of, merge_queries
from lit_bert.data.search.readers import SearchInputs, read_documents, read_examples
from lit_bert.data.search.search_set import search_set
from lit_bert.errors import UserError

Q, P, N, M = "how do I pay", "We take cards.", "We open at nine.", "Dogs may stay."
PLAIN, HARD, TWO_HARD = (Q, (P,), ()), (Q, (P,), (N,)), (Q, (P,), (N, M))


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def write(folder, name, text):
    (folder / name).parent.mkdir(exist_ok=True, parents=True)
    (folder / name).write_text(text, "utf-8")
    return folder / name


def read(path, split="train", skip_bad_rows=False, **options):
    """Each example's fields, without its location."""
    inputs = SearchInputs(split, path, ReadOptions(skip_bad_rows=skip_bad_rows))
    examples = inputs.stream(lambda source: read_examples(source, SearchColumns.of(**options)))
    return [tuple(getattr(each, name) for name in each.__slots__[:-1]) for each in examples]


def documents(path, column=None):
    inputs = SearchInputs("corpus", path, ReadOptions())
    return [
        x.text for x in inputs.stream(lambda each: read_documents(each, SearchColumns(), column))
    ]


LAYOUTS = {
    "named.csv": (f"positive,id,query\n{P},7,{Q}\n", [PLAIN]),
    "triplets.tsv": (f"anchor\tpositive\tnegative\n{Q}\t{P}\t{N}\n", [HARD]),
    "numbered.csv": (
        f"query,positive,negative_1,negative_2,negative_3\n{Q},{P},{N},{M},\n{Q},{P},{P},,\n",
        [TWO_HARD, PLAIN],
    ),
    "simcse.csv": (f"sent0,sent1,hard_neg\n{Q},{P},{N}\n", [HARD]),
    "category.csv": (f"Question,Answer,Category\n{Q},{P},billing\n", [PLAIN]),
    "chinese.csv": (
        "序号,问题,答案\n1,怎么付款？,可以刷卡。\n",
        [("怎么付款？", ("可以刷卡。",), ())],
    ),
    "similar.csv": (
        '标准问,相似问1,相似问2,答案\n怎么付款,"能刷卡吗\n收现金吗",如何支付||咋付钱,都可以\n几点开门,,,九点\n',
        [(text, ("怎么付款",), ()) for text in ("能刷卡吗", "收现金吗", "如何支付", "咋付钱")],
    ),
    "bge.jsonl": (
        lines({"query": Q, "pos": [P, M], "neg": [N], "pos_scores": [0.5, 1], "prompt": "Find: "})
        + lines({"query": Q, "pos": [P], "neg": []}),
        [(Q, (P, M), (N,)), PLAIN],
    ),
    "bge_by_pandas.csv": (f"query,pos,neg\n{Q},['{P}'],\"['{N}', '{M}']\"\n", [TWO_HARD]),
    "objects.jsonl": (
        lines({"query": Q, "positive_passages": [{"docid": 1, "title": "Paying", "text": P}]}),
        [(Q, (f"Paying {P}",), ())],
    ),
    "no_header.txt": (
        f"{Q}\t{P}\nwhen do you open\t{N}\n",
        [PLAIN, ("when do you open", (N,), ())],
    ),
    "flat_squad.jsonl": (lines({"question": Q, "context": P, "answers": {"text": ["x"]}}), [PLAIN]),
    "squad.json": (
        lines(
            {
                "data": [
                    {
                        "paragraphs": [
                            {"context": P, "qas": [{"question": Q}, {"question": ""}]},
                            {"context": N, "qas": [{"question": Q, "is_impossible": True}]},
                        ]
                    }
                ]
            }
        ),
        [PLAIN],
    ),
    "graded.tsv": (f"{Q}\t{P}\t4.5\n{Q}\t{N}\t0\n", [(Q, P, 4.5), (Q, N, 0)]),
    "commas.csv": (
        f"sentence1;sentence2;score\n{Q};{P};4,5\n{Q};{N};0,25\n",
        [(Q, P, 4.5), (Q, N, 0.25)],
    ),
    "judged.jsonl": (
        lines({"query": Q, "doc": P, "label": True}, {"query": Q, "doc": N, "label": False}),
        [(Q, P, 1), (Q, N, 0)],
    ),
    "unusual_score.csv": (f"text1,text2,gold\n{Q},{P},1\n{Q},{N},0\n", [(Q, P, 1), (Q, N, 0)]),
    "with_ids.txt": (
        "".join(f"{n * 7}\t{Q}\t{P} {n}\t{n % 2}\n" for n in range(12)),
        [(Q, f"{P} {n}", n % 2) for n in range(12)],
    ),
    "intents.csv": (f"question,intent\n{Q},pay\n{N},hours\n", [(Q, "pay"), (N, "hours")]),
    "classes.txt": (f"{Q}\tpay\n{P}\tpay\n{N}\tinn\n", [(Q, "pay"), (P, "pay"), (N, "inn")]),
    "bare.txt": (f"Yes, {Q}\n\nNo, {P}\n", [(f"Yes, {Q}",), (f"No, {P}",)]),
    "bare.jsonl": (lines({"id": 5, "text": Q}, {"id": 9, "text": P}), [(Q,), (P,)]),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_is_read_with_no_options(name, tmp_path):
    text, expected = LAYOUTS[name]
    assert read(write(tmp_path, name, text)) == expected


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (f"{Q}\t{P}\t{N}\n", {"kind": "queries"}, HARD),
        (f"{N}\t{Q}\t{P}\n", {"query_column": 2, "positive_column": 3}, PLAIN),
        (f"x\ty\tz\n{N}\t{Q}\t{P}\n", {"negative_column": "x"}, HARD),
        (f"query\tdoc\tlabel\n{Q}\t{P}\t3\n", {"kind": "queries"}, PLAIN),
        (f"query\tpos\tscore\n{Q}\t{P}\t3\n", {"kind": "scored"}, (Q, P, 3)),
        (f"text\tlabel\n{Q}\tpay\n", {"kind": "texts"}, (Q,)),
        (f"question\tanswer\n{Q}\t{P}\n", {"text_columns": 1, "label_column": 2}, (Q, P)),
    ],
)
def test_options_choose_the_kind_and_the_columns(text, options, expected, tmp_path):
    assert read(write(tmp_path, "a.tsv", text), **options) == [expected]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{Q}\t{P}\t{N}\n", "cannot tell what the columns .* --data.kind queries"),
        (f"premise\thypothesis\tlabel\n{Q}\t{P}\tneutral\n", "'neutral', and a pair's score must"),
        (f"query\tpositive\n{Q}\t{P}\n{Q}\t\n", "line 3: the positive is missing from 'positive'"),
        (f"query\tpositive\n{Q}\t{P}\n \t{P}\n", "line 3: the query is missing"),
        (
            f"text1\ttext2\tscore\n{Q}\t{P}\t1\n{Q}\t{M}\t2\n{Q}\t{N}\tn/a\n",
            "line 4: the score must",
        ),
        (f"sentence1\tscore\n{Q}\t4.5\n{P}\t2\n", "has scores, but there is only one text"),
        (f"x\ty\tpositive\n{Q}\t{N}\t{P}\n", "is the query; set --data.query_column"),
    ],
)
def test_what_is_unclear_is_refused(text, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read(write(tmp_path, "a.tsv", text))


def test_what_was_found_and_what_was_left_out_are_printed(tmp_path, messages):
    rows = f"question,answer,wrong answer,ok\n{Q},{P},{N},1\n{Q},{N},{M},0\n"
    read(write(tmp_path, "a.csv", rows))
    assert "query in 'question', positive in 'answer'" in messages.text
    assert "holds queries with their documents" in messages.text
    assert "the text in 'wrong answer' is not read" in messages.text
    assert "every pair counts as a match, and 'ok' is not read" in messages.text


def test_files_of_two_kinds_are_refused():
    with pytest.raises(UserError, match=r"bare texts \(a\) and texts with classes \(b\)"):
        kind_of([BareText(Q, "a"), ClassedText(Q, "pay", "b")])


def test_beirs_folder(tmp_path, messages):
    titled = {"_id": 1, "title": "Paying", "text": P}
    write(
        tmp_path, "corpus.jsonl", lines(titled, {"_id": "d2", "text": N}, {"_id": "d3", "text": M})
    )
    write(tmp_path, "queries.jsonl", lines({"_id": "q1", "text": Q}, {"_id": "q2", "text": "dogs"}))
    header = "query-id\tcorpus-id\tscore\n"
    write(tmp_path, "qrels/train.tsv", f"{header}q1\t1\t2\nq2\td2\t0\nq1\td2\t0\n")
    test = write(tmp_path, "qrels/test.tsv", f"{header}q2\td3\t1\nq2\td4\t1\n")

    assert read(tmp_path) == [(Q, (f"Paying {P}",), (N,))]
    assert read(test, skip_bad_rows=True) == [("dogs", (M,), ())]
    assert documents(tmp_path) == documents(test) == [f"Paying {P}", N, M]
    with pytest.raises(UserError, match=r"test.tsv, line 3: corpus.jsonl has no _id 'd4'"):
        read(tmp_path, "test")
    with pytest.raises(UserError, match=r"has no qrels/dev.tsv"):
        read(tmp_path, "val")
    assert "graded" not in messages.text
    graded = write(tmp_path, "qrels/dev.tsv", f"{header}q1\td2\t2\nq1\td3\t1\n")
    assert read(graded) == [(Q, (N, M), ())]
    assert "has graded judgements" in messages.text


def test_a_corpus_may_be_texts_or_search_data(tmp_path):
    assert documents(write(tmp_path, "a.txt", f"{P}\n{N}\n")) == [P, N]
    assert documents(write(tmp_path, "a.tsv", f"40\t{P}\n17\t{N}\n")) == [P, N]
    assert documents(write(tmp_path, "b.csv", f"query,title,doc,neg\n{Q},A,{P},{N}\n")) == [P, N]
    assert documents(write(tmp_path, "d.csv", f"text,title\n{P},Paying by card\n")) == [P]
    with pytest.raises(UserError, match=r"is the document; set --data\.corpus_column"):
        documents(write(tmp_path, "e.tsv", f"{Q}\t{P}\t{N}\n"))
    assert documents(write(tmp_path, "c.csv", f"name,body\n{Q},{P}\n"), "name") == [Q]
    for name, expected in (("similar.csv", ["怎么付款", "几点开门"]), ("squad.json", [P, P, N])):
        assert documents(write(tmp_path, name, LAYOUTS[name][0])) == expected


def test_a_querys_rows_are_merged_and_each_document_is_searched_once():
    rows = [Query(Q, (P,), (N,)), Query("dogs", (M,), (P,)), Query(Q, (N,))]
    found = search_set(merge_queries(rows), [BareText(P), BareText("other")])
    assert found.queries == [Q, "dogs"]
    assert list(map(list, found.relevant)) == [[P, N], [M]]
    assert found.documents == [P, N, M, "other"]


def test_a_text_should_find_the_others_of_its_class_or_its_second_half():
    texts = [ClassedText("a", "x"), ClassedText("b", "x"), ClassedText("c", "y")]
    found = search_set(texts, [ClassedText("d", "x"), BareText("e")])
    assert list(map(list, found.relevant)) == [["b", "d"], ["a", "d"], []]
    assert (found.documents, found.skips_itself) == (list("abcde"), True)

    found = search_set([BareText("one two three four"), BareText("房间很大，也很安静。")], [])
    assert (found.queries, found.documents) == (
        ["one two", "房间很大，"],
        ["three four", "也很安静。"],
    )
