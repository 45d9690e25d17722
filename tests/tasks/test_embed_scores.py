"""An embedder's scores: against sentence-transformers, on two ranks, and before training."""

import json
import random
from collections import Counter

import numpy as np
import pandas
import pytest
import torch
from scipy.stats import spearmanr

from lit_bert.errors import UserError
from lit_bert.tasks import Embed, EmbedData
from lit_bert.tasks.embed import scoring
from tests.helpers import SAMPLES, json_lines, lit_bert, metrics, python, trainer, weights
from tests.report.pages import fit, fit_options, marked, report
from tests.tasks.embedders import PROMPTS, peer, vectors, write_modules, write_old_form

RANDOM = random.Random(0)
TEXTS = list(dict.fromkeys(" ".join(RANDOM.choices("abcdefgh", k=5)) for _ in range(90)))
QUERIES, DOCUMENTS, OTHERS = TEXTS[:21], TEXTS[21:50], TEXTS[50:]
# A query has one row or several, and shares its documents with others.
ROWS = [
    {"query": RANDOM.choice(QUERIES), "positive": positive, "negative": negative}
    for positive, negative in (RANDOM.sample(DOCUMENTS, 2) for _ in range(40))
]
CORPUS = [{"text": each} for each in (*OTHERS, *DOCUMENTS[:5])]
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
    queries, corpus = ({each: each for each in texts} for texts in (relevant, documents))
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


def test_a_similarity_that_is_not_followed_is_named(tmp_path, messages):
    model = write_old_form(tmp_path / "model", ["mean"], similarity_fn_name="manhattan")
    for rows in (ROWS, PAIRS):
        scores(model, tmp_path, rows)
    assert messages.text.count("asks for manhattan similarity, but its vectors") == 2
    Embed(pretrained=model).prepare(EmbedData(train=ROWS))
    assert "asks for manhattan similarity, but the losses train the cosine" in messages.text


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


TWO_RANKS = """
import json, sys
import lightning
import torch._dynamo  # Otherwise each rank of each case would spend seconds on it.
from lit_bert.tasks import Embed, EmbedData

model, folder, cases = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
for options in cases:
    trainer = lightning.Trainer(
        accelerator="cpu", devices=2, strategy="ddp_fork", logger=False, enable_progress_bar=False,
        default_root_dir=folder,
    )
    data = EmbedData(batch_size=4, **options)
    trainer.test(Embed(pretrained=model), datamodule=data, verbose=False)
    print(open(f"{folder}/evaluations/test.json").read(), end="")
"""


def test_two_ranks_score_as_one_does(model, tmp_path):
    """In the last case, the second rank has no batch and no text to embed."""
    two_pairs = [
        {"text1": "a", "text2": "b", "score": 0},
        {"text1": "b c", "text2": "b", "score": 1},
    ]
    cases = [{"test": ROWS, "corpus": CORPUS}, *({"test": x} for x in (CLASSES, PAIRS, two_pairs))]
    printed = python("-c", TWO_RANKS, model, tmp_path, json.dumps(cases)).stdout.splitlines()
    for options, two in zip(cases, map(json.loads, printed), strict=True):
        scores(model, tmp_path, options.pop("test"), **options)
        one = json.loads((tmp_path / "evaluations/test.json").read_text())
        assert two["scores"] == pytest.approx(one["scores"])
        assert two["mistakes"]["wrong"] == one["mistakes"]["wrong"]


def test_all_rows_of_a_query_are_held_out_together(model):
    data = EmbedData(train=ROWS, val_share=0.3)
    Embed(pretrained=model).prepare(data)
    kept, held = ([query.text for query in data.examples(split)] for split in ("train", "val"))
    assert len(set(held)) == len(held) > 2
    assert kept == [row["query"] for row in ROWS if row["query"] not in held]
    for query in data.examples("val"):
        assert {*query.positives} == {x["positive"] for x in ROWS if x["query"] == query.text}


def test_held_out_classes_search_among_the_training_texts(model):
    data = EmbedData(train=CLASSES, val_share=0.15)
    Embed(pretrained=model).prepare(data)
    assert sorted(data.rows("val").search.documents) == sorted(QUERIES)


FAQ = (SAMPLES / "faq_train.csv", SAMPLES / "faq_val.csv")


def of_start(run):
    found = metrics(run)
    return {name: found[f"start/{name}"] for name in NAMES}


def test_the_start_is_scored_and_changes_nothing_in_training(tmp_path, capsys, monkeypatch):
    run = fit(tmp_path / "run", "--trainer.max_epochs", 2, task="embed", files=FAQ)
    start, best = of_start(run)["ndcg_at_10"], metrics(run)["val/ndcg_at_10"]
    assert start < best and "val/loss" not in metrics(run)
    printed = capsys.readouterr().err
    assert f"The starting model:  val/ndcg_at_10 {start:.4f}" in printed
    assert f"Training improved val/ndcg_at_10 from {start:.4f} to {best:.4f}." in printed

    page = report(run)
    assert f"{start:.4f} at the start" in page.texts(".//div[@class='lead']/dd")
    assert "not helped" not in page.notes
    worst = page.cards()[0]
    answers = dict(line.split(",") for line in FAQ[1].read_text("utf-8").splitlines())
    assert marked(worst["Wanted"], "missed") == [answers[worst["Query"].text]]
    assert marked(worst["Found 1"], "wrong")[0] in answers.values()

    monkeypatch.setattr(Embed, "validates_before_fit", False)
    plain = fit(tmp_path / "plain", "--trainer.max_epochs", 2, task="embed", files=FAQ)
    assert "start/ndcg_at_10" not in metrics(plain)
    torch.testing.assert_close(weights(plain), weights(run), rtol=0, atol=0)


def test_a_run_that_does_not_help_says_so_also_when_resumed(tmp_path, capsys):
    run = fit(tmp_path, "--model.lr", 0, task="embed", files=FAQ)
    start = of_start(run)
    assert start == {name: metrics(run)[f"val/{name}"] for name in NAMES}
    assert "Training has not helped" in report(run).notes

    capsys.readouterr()
    resume = ("fit", "--ckpt_path", run / "checkpoints/last.ckpt", "--trainer.max_epochs")
    lit_bert(*resume, 2)
    printed = capsys.readouterr().err
    assert "The starting model" not in printed
    assert f"training did not help: val/ndcg_at_10 was {start['ndcg_at_10']:.4f}" in printed
    lit_bert(*resume, 3, "--model.lr", 3e-3)
    assert of_start(run) == start and metrics(run)["val/ndcg_at_10"] > start["ndcg_at_10"]
    # Among other documents, the old scores of the start would mislead.
    lit_bert(*resume, 4, "--data.corpus", SAMPLES / "reviews_new.txt")
    assert "start/ndcg_at_10" not in metrics(run)


def test_bare_texts_may_be_validated_on_pairs(tmp_path, capsys):
    files = (SAMPLES / "reviews_val.tsv", SAMPLES / "pairs_val.tsv")
    with pytest.raises(SystemExit):
        fit(tmp_path, "--data.kind", "texts", task="embed", files=files)
    assert "set --data.val_kind" in capsys.readouterr().err
    fit(tmp_path, "--data.kind", "texts", "--data.val_kind", "scored", task="embed", files=files)
    assert {"start/spearman", "val/spearman"} <= metrics(tmp_path).keys()


def test_inspect_says_what_each_row_is(tmp_path, capsys):
    triplet, rows = tmp_path / "a.csv", tmp_path / "rows.jsonl"
    triplet.write_text("query,positive,negative\na,b,c\n")
    lit_bert("inspect", *fit_options(tmp_path, "embed", (triplet, None)), "--output", rows)
    found = [(row["role"], row["tokens"][1]) for row in json_lines(rows)]
    assert found == [("query", "a"), ("positive", "b"), ("negative", "c")]
    lit_bert("inspect", *fit_options(tmp_path, "embed", (SAMPLES / "pairs_val.tsv", None)))
    assert "second text, score 4.5" in capsys.readouterr().out


def test_classifications_layouts_and_dropped_labels(tmp_path, messages):
    (fasttext := tmp_path / "a.txt").write_text("__label__x a b\n__label__y c\n__label__-1 d\n")
    data = EmbedData(train=fasttext, layout="fasttext", drop_labels=-1)
    assert [(x.text, x.label) for x in data.examples("train")] == [("a b", "x"), ("c", "y")]
    data = EmbedData(train=PAIRS, drop_labels=[0, 5.0])
    assert {pair.score for pair in data.examples("train")} == {1, 2, 3, 4}
    assert "leaves nothing out" not in messages.text
    assert len(EmbedData(train=PAIRS, kind="queries", drop_labels=0).examples("train")) == 40
    assert "--data.drop_labels leaves nothing out of --data.train" in messages.text


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_workbooks_and_parquet_give_the_same_queries(tmp_path, suffix):
    frame, path = pandas.read_csv(FAQ[1]), tmp_path / f"faq.{suffix}"
    (frame.to_excel if suffix == "xlsx" else frame.to_parquet)(path, index=False)
    found = [query.texts for query in EmbedData(train=path).examples("train")]
    assert found == list(frame.itertuples(index=False, name=None))


def test_predict_says_that_it_ignores_the_columns_of_roles(messages):
    EmbedData(predict=FAQ[1], positive_column="答案", text_columns="答案").examples("predict")
    assert "predict does not use" not in messages.text
    EmbedData(predict=FAQ[1], positive_column="答案").examples("predict")
    assert "--data.text_columns chooses the column to embed" in messages.text
