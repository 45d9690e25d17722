"""An embedder's scores: against sentence-transformers, on two ranks, and before training."""

import json
import random
from collections import Counter

import numpy as np
import pytest
from scipy.stats import spearmanr

from lit_bert.errors import UserError
from lit_bert.tasks import Embed, EmbedData
from lit_bert.tasks.embed import scoring
from tests.helpers import trainer
from tests.tasks.embedders import PROMPTS, peer, vectors, write_modules, write_old_form

RANDOM = random.Random(0)
TEXTS = list(dict.fromkeys(" ".join(RANDOM.choices("abcdefgh", k=5)) for _ in range(90)))
QUERIES, DOCUMENTS, OTHERS = TEXTS[:21], TEXTS[21:50], TEXTS[50:]
# A query has one row or several, and shares its documents with others.
ROWS = [
    {"query": RANDOM.choice(QUERIES), "positive": positive, "negative": negative}
    for positive, negative in (RANDOM.sample(DOCUMENTS, 2) for _ in range(40))
]
CORPUS = [{"text": text} for text in (*OTHERS, *DOCUMENTS[:5])]
NAMES = {"ndcg_at_10": "ndcg@10", "mrr_at_10": "mrr@10"}
NAMES |= {"recall_at_1": "recall@1", "recall_at_10": "recall@10"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_old_form(tmp_path_factory.mktemp("embedder"), ["mean"], prompts=PROMPTS)


@pytest.fixture
def encoded(monkeypatch):
    """Counts the texts that get a vector. The blocks are small, so that there are several."""
    counts, decode = Counter(), Embed.decode

    def counting(task, outputs, example, row):
        counts[example.text] += 1
        return decode(task, outputs, example, row)

    monkeypatch.setattr(scoring, "_BLOCK", 16)
    monkeypatch.setattr(Embed, "decode", counting)
    return counts


def scores(model, folder, rows, trainer_options=(), **options):
    task = Embed(pretrained=model)
    data = EmbedData(test=rows, batch_size=4, **options)
    trainer(folder, **dict(trainer_options)).test(task, datamodule=data, verbose=False)
    return {name.removeprefix("test/"): value for name, value in task.scores.items()}


def peers_scores(model, rows, documents, similarity="cosine"):
    from sentence_transformers.sentence_transformer.evaluation import InformationRetrievalEvaluator

    relevant = {}
    for row in rows:
        relevant.setdefault(row["query"], set()).add(row["positive"])
    queries, corpus = ({text: text for text in texts} for texts in (relevant, documents))
    found = InformationRetrievalEvaluator(queries, corpus, relevant)(peer(model))
    values = {ours: found[f"{similarity}_{theirs}"] for ours, theirs in NAMES.items()}
    return values | {"examples": len(queries)}


def all_documents():
    own = (row[role] for row in ROWS for role in ("positive", "negative"))
    return {*own, *(each["text"] for each in CORPUS)}


def test_a_search_scores_as_in_sentence_transformers(model, tmp_path, encoded):
    ours = scores(model, tmp_path, ROWS, corpus=CORPUS)
    assert ours == pytest.approx(peers_scores(model, ROWS, all_documents()))
    assert 0 < ours["recall_at_10"] < 1
    assert encoded == Counter({*all_documents(), *(row["query"] for row in ROWS)})


def test_a_limit_on_batches_leaves_out_queries_and_no_documents(model, tmp_path):
    first = list(dict.fromkeys(row["query"] for row in ROWS))[:8]
    expected = peers_scores(model, [x for x in ROWS if x["query"] in first], all_documents())
    ours = scores(model, tmp_path, ROWS, {"limit_test_batches": 2}, corpus=CORPUS)
    assert ours == pytest.approx(expected)


def test_a_model_of_the_dot_product_is_searched_by_it(tmp_path):
    model = write_old_form(tmp_path / "model", ["mean"], similarity_fn_name="dot")
    write_modules(model, ["Transformer", "Pooling"])
    expected = peers_scores(model, ROWS, all_documents(), "dot")
    assert scores(model, tmp_path, ROWS, corpus=CORPUS) == pytest.approx(expected)


def write_beir(folder):
    def write(name, texts):
        records = (json.dumps({"_id": TEXTS.index(text), "text": text}) for text in texts)
        (folder / name).write_text("\n".join(records))

    (folder / "qrels").mkdir(parents=True)
    write("corpus.jsonl", sorted(all_documents()))
    write("queries.jsonl", QUERIES)
    rows = (f"{TEXTS.index(x['query'])}\t{TEXTS.index(x['positive'])}\t1\n" for x in ROWS)
    (folder / "qrels/test.tsv").write_text("query-id\tcorpus-id\tscore\n" + "".join(rows))
    return folder


def test_beirs_whole_corpus_is_searched(model, tmp_path):
    expected = scores(model, tmp_path, ROWS, corpus=CORPUS)
    assert scores(model, tmp_path, write_beir(tmp_path / "beir")) == pytest.approx(expected)


PAIRS = [{"text1": x["query"], "text2": x["positive"], "score": i % 6} for i, x in enumerate(ROWS)]
CLASSES = [{"text": text, "label": "xyz"[index % 3]} for index, text in enumerate(QUERIES)]


def test_pairs_are_scored_by_the_spearman_of_their_cosines(model, tmp_path):
    task = Embed(pretrained=model)
    first, second = (vectors(task, [pair[key] for pair in PAIRS]) for key in ("text1", "text2"))
    expected = spearmanr((first * second).sum(1).round(6), [pair["score"] for pair in PAIRS])
    ours = scores(model, tmp_path, PAIRS)
    assert ours == pytest.approx({"spearman": expected.statistic, "examples": 40}, abs=2e-3)


def test_a_text_searches_for_its_class_and_never_finds_itself(model, tmp_path, encoded):
    ours = scores(model, tmp_path, CLASSES * 2)
    assert encoded == Counter(QUERIES)
    found = np.stack(peer(model).encode(QUERIES))
    order = (found @ found.T - 9 * np.eye(21)).argsort()[:, ::-1]
    is_right = order[:, :10] % 3 == np.arange(21)[:, None] % 3
    assert ours["recall_at_1"] == pytest.approx(is_right[:, 0].mean() / 6)
    assert ours["recall_at_10"] == pytest.approx(is_right.sum(1).mean() / 6)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"query": text, "positive": "a"} for text in "bc"], "two or more different documents"),
        ([pair | {"score": 1} for pair in PAIRS], "every pair has the score 1"),
        (CLASSES[:3], "no two texts share a class"),
    ],
)
def test_a_set_that_would_tell_nothing_is_refused(model, tmp_path, rows, message):
    with pytest.raises(UserError, match=f"--data.test: .*{message}"):
        scores(model, tmp_path, rows)
