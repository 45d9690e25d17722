"""What an embedder learns from, and that chunks and accumulation do not change what it learns."""

import json
from types import SimpleNamespace

import lightning
import pytest
import torch
from lightning.pytorch.plugins import MixedPrecision

from lit_bert.custom import Term
from lit_bert.errors import UserError
from lit_bert.tasks import Embed, EmbedData
from lit_bert.tasks.embed import caching
from tests.helpers import SHAPE, trainer
from tests.tasks.test_training import Watch

WORDS = ["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen", "ibis", "jay", "koi", "lynx"]


def text(number, words=3):
    return " ".join(WORDS[(number * step + step // 3) % 11] for step in range(1, words + 1))


# Nine examples of each kind. Texts recur, and they differ in length.
DATA = {
    "pairs": [{"query": text(n, 2), "positive": text(n % 6, 4 + n % 6)} for n in range(9)],
    "lists": [
        {
            "query": text(n, 2),
            "pos": [text(n, 4), text(n + 1, 4)],
            "neg": [text(n + k, 5) for k in range(n % 4)],
        }
        for n in range(9)
    ],
    "scored": [
        {"sentence1": text(n % 7), "sentence2": text(n, 2 + n), "score": n % 4 / 2}
        for n in range(9)
    ],
    "flagged": [
        {"sentence1": text(n // 2), "sentence2": text(n, 5), "label": 1 - n % 2} for n in range(9)
    ],
    "classes": [{"text": text(n, 2 + n), "label": "xyz"[n % 3]} for n in range(9)],
    "texts": [{"text": text(n, 2 + n)} for n in range(9)],
}


def write(folder, records):
    folder.mkdir(exist_ok=True)
    path = folder / "train.jsonl"
    records = DATA[records] if isinstance(records, str) else records
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def make(folder, records, data=None, task=Embed, **options):
    lightning.seed_everything(3, verbose=False)
    data = {"batch_size": 9, "val_share": 0, **(data or {})}
    model = task(architecture=SHAPE | {"init_std": 0.1}, **options)
    return model, EmbedData(train=write(folder, records), **data)


def first_batch(folder, records, data=None, **options):
    task, data = make(folder, records, data, **options)
    task.prepare(data)
    return task, data, next(iter(data.train_dataloader()))


def compared(task, batch):
    """In the file's order, each query with its documents and the negatives that it meets."""
    tokenizer, comparisons = task.spec.tokenizer, batch.comparisons
    rows = batch.packed.ids.split(batch.token_counts)
    texts = [" ".join(map(tokenizer.token, ids[1:-1].tolist())).replace(" ##", "") for ids in rows]
    documents = [texts[place] for place in comparisons.documents]
    masks = comparisons.false_negatives(slice(None), task.device)
    found = {}
    for example, index in enumerate(batch.indices):
        seen = [i for i in range(len(documents)) if not masks[example, i]]
        seen.remove(comparisons.positives[example])
        found[index] = SimpleNamespace(
            query=texts[comparisons.queries[example]],
            documents=[
                x for x, i in zip(documents, comparisons.owners, strict=True) if i == example
            ],
            negatives=sorted(documents[i] for i in seen),
        )
    return [found[index] for index in sorted(found)]


class Steps(lightning.Callback):
    """Notes each step's loss and gradients, and the number of texts in each forward pass."""

    def on_train_start(self, trainer, task):
        self.losses, self.grads, self.passes = [], [], []
        task.encoder.embeddings.register_forward_pre_hook(
            lambda _, inputs: self.passes.append(len(inputs[0].starts))
        )

    def on_before_optimizer_step(self, trainer, task, optimizer):
        self.grads.append({name: x.grad.clone() for name, x in task.named_parameters()})

    def on_train_batch_end(self, trainer, task, outputs, batch, index):
        if batch.rows_done:
            self.losses.append(trainer.callback_metrics["train/loss"].item())


def fit(folder, parts, **options):
    steps, limits = Steps(), {"max_steps": 1, "enable_checkpointing": False}
    trainer(folder, callbacks=[steps], **limits | options).fit(*parts)
    return steps


def assert_same_steps(ours, theirs, atol=1e-5):
    assert ours.losses == pytest.approx(theirs.losses, abs=atol)
    torch.testing.assert_close(ours.grads, theirs.grads, rtol=0, atol=atol)
    assert theirs.grads[0]["encoder.blocks.0.qkv.weight"].abs().max() > 1e-2


# The loss and the rows


@pytest.mark.parametrize(
    ("kind", "given", "loss", "title", "rows"),
    [
        ("pairs", None, "infonce", "InfoNCE", 9),
        ("lists", None, "infonce", "InfoNCE", 9),
        ("scored", None, "cosent", "CoSENT", 9),
        ("flagged", None, "cosent", "CoSENT", 9),
        ("classes", None, "infonce", "InfoNCE", 9),
        ("texts", None, "simcse", "SimCSE", 9),
        ("flagged", "infonce", "infonce", "InfoNCE", 5),
        ("lists", "cosent", "cosent", "CoSENT", 9),
        ("pairs", "simcse", "simcse", "SimCSE", 15),
    ],
)
def test_the_data_or_the_user_chooses_the_loss(tmp_path, messages, kind, given, loss, title, rows):
    task, data, batch = first_batch(tmp_path, kind, loss=given)
    assert (batch.loss, len(data.rows("train"))) == (loss, rows)
    assert messages.text.count(f"The loss is {title}") == 1
    assert task.losses(task(batch), batch)["loss"].total > 0


@pytest.mark.parametrize(
    ("records", "options", "error"),
    [
        ("texts", {"loss": "infonce"}, "infonce cannot learn from bare texts; choose simcse"),
        ("classes", {"loss": "cosent"}, "cosent cannot learn from texts with classes"),
        ("pairs", {"loss": "cosent"}, "needs negatives or scores"),
        ("scored", {"loss": "infonce"}, "needs pairs that match"),
        ("pairs", {"loss": "triplet"}, "--model.loss"),
        ("texts", {"dropout": 0.0}, "set --model.dropout 0.1"),
        ("pairs", {"pooling": "tokens"}, "--model.pooling tokens"),
        ("pairs", {"matryoshka": [64, 8]}, "only 32 dimensions"),
        ("pairs", {"matryoshka": [8, 0]}, "--model.matryoshka"),
        ("pairs", {"dimensions": 8}, "--model.dimensions is not for fit"),
        ("pairs", {"temperature": 0}, "--model.temperature"),
        ("pairs", {"chunk_size": 0}, "--model.chunk_size"),
        ([{"query": text(n), "positive": "ant bee"} for n in range(4)], {}, "no negatives"),
        ([{"text": text(n), "label": "x"} for n in range(4)], {}, "class"),
        ([x | {"score": 1} for x in DATA["scored"]], {}, "score"),
    ],
)
def test_what_could_not_learn_is_refused(tmp_path, records, options, error):
    with pytest.raises(UserError, match=error):
        fit(tmp_path, make(tmp_path, records, **options))


def test_a_batch_without_negatives_is_warned_of(tmp_path, messages):
    assert fit(tmp_path, make(tmp_path, "pairs", {"batch_size": 1})).losses == [0]
    assert "raise --data.batch_size" in messages.text


@pytest.mark.parametrize("prompt", [None, "koi "])
def test_what_matches_a_query_is_never_its_negative(tmp_path, prompt):
    rows = [
        ("ant", "cat", "hen"),
        ("ant", "dog", "jay"),  # Another positive of the first query.
        ("bee", "Cat", "dog"),  # The first positive again, to a tokenizer that lower-cases.
        ("eel", "ant", "gnu"),  # The first query itself.
    ]
    records = [dict(zip(("query", "positive", "negative"), x, strict=True)) for x in rows]
    task, _, batch = first_batch(tmp_path, records, {"lowercase": True}, query_prompt=prompt)
    assert [" ".join(each.negatives) for each in compared(task, batch)] == [
        "gnu hen jay",
        "gnu hen jay",
        "ant dog dog gnu hen jay",
        "cat cat dog dog gnu hen jay",
    ]
    assert len(batch.row_counts) == (9 if prompt else 8)  # Each distinct text is encoded once.
    assert all(len(each.query.split()) == (2 if prompt else 1) for each in compared(task, batch))


def test_cosent_takes_no_positive_of_another_row_for_a_negative(tmp_path):
    rows = [("ant", "cat", "dog"), ("ant", "dog", "jay"), ("bee", "hen", "dog")]
    records = [dict(zip(("query", "positive", "negative"), x, strict=True)) for x in rows]
    task, _, batch = first_batch(tmp_path, records, loss="cosent")
    documents = [each.documents for each in compared(task, batch)]
    assert documents == [["cat"], ["dog", "jay"], ["hen", "dog"]]


@pytest.mark.parametrize(
    ("kind", "options", "warns"),
    [
        ("pairs", {}, False),
        ("pairs", {"loss": "simcse"}, True),
        ("scored", {}, True),
        ("scored", {"prompt": "query"}, False),
    ],
)
def test_prompts_that_the_data_has_no_use_for_are_named(tmp_path, messages, kind, options, warns):
    first_batch(tmp_path, kind, query_prompt="koi ", **options)
    assert ("neither the query nor the document prompt" in messages.text) == warns


def test_a_class_gives_positives_and_no_negatives(tmp_path):
    records = [*DATA["classes"], {"text": text(0, 2), "label": "y"}]  # It is in two classes.
    task, _, batch = first_batch(tmp_path, records, {"batch_size": 10})
    classes = {x["text"]: {y["label"] for y in records if y["text"] == x["text"]} for x in records}
    examples = compared(task, batch)
    for each in examples:
        (positive,) = each.documents
        assert positive != each.query and classes[positive] & classes[each.query]
        others = [x.documents[0] for x in examples]
        assert each.negatives == sorted(x for x in others if not classes[x] & classes[each.query])


def test_simcse_encodes_a_text_twice_and_never_meets_it_as_a_negative(tmp_path):
    records = [{"text": each} for each in ("ant bee", "ant bee", "Ant bee", "cat dog")]
    task, _, batch = first_batch(tmp_path, records, {"lowercase": True})
    assert [x.negatives for x in compared(task, batch)] == [["cat dog"]] * 2 + [["ant bee"] * 2]
    queries, documents = batch.comparisons.split(task(batch))
    assert (queries != documents).any(1).all()


def test_a_list_gives_other_documents_in_each_epoch_whatever_the_batch(tmp_path):
    def draws(batch_size):
        task, data, _ = first_batch(tmp_path, "lists", {"negatives": 2, "batch_size": batch_size})
        for epoch in range(8):
            data.set_epoch(epoch)
            examples = (x for batch in data.train_dataloader() for x in compared(task, batch))
            yield {each.query: each.documents for each in examples}

    epochs = list(draws(9))
    assert list(draws(2)) == epochs
    for record in DATA["lists"]:
        drawn = [epoch[record["query"]] for epoch in epochs]
        assert {len(each) for each in drawn} == {1 + min(2, len(record["neg"]))}
        assert {each[0] for each in drawn} == set(record["pos"])
        assert {x for each in drawn for x in each[1:]} == set(record["neg"])


@pytest.mark.parametrize(("long_texts", "truncated"), [("start", 3), ("ends", 3), ("windows", 0)])
def test_a_long_text_is_trained_as_it_is_predicted(tmp_path, long_texts, truncated):
    options = {"long_texts": long_texts, "max_length": 8}
    task, data, batch = first_batch(tmp_path, "pairs", options, dropout=0.0)
    records = task.predict([DATA["pairs"][index]["positive"] for index in batch.indices])
    expected = torch.stack([torch.from_numpy(record["vector"]) for record in records])
    torch.testing.assert_close(batch.comparisons.split(task(batch))[1], expected)
    assert batch.has_windows == (long_texts == "windows")
    assert data.rows("train").truncated == truncated


# Chunks and accumulation


class Tuned(Embed):
    """Has a weight that only the loss reads, and a term of its own."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.shift = torch.nn.Parameter(torch.full([32], 0.1))

    def losses(self, vectors, batch):
        size = Term(vectors.square().mean(1).sum(), per="rows")
        return super().losses(vectors + self.shift, batch) | {"size": size}


@pytest.mark.parametrize(
    ("kind", "data", "options"),
    [
        ("pairs", {"long_texts": "windows", "max_length": 7}, {"task": Tuned}),
        ("lists", {"negatives": 2}, {"matryoshka": [8], "checkpoint_activations": True}),
        ("scored", {}, {}),
        ("classes", {}, {"pooling": "cls"}),
    ],
)
def test_chunks_and_accumulation_give_the_gradient_of_one_batch(tmp_path, kind, data, options):
    def steps(batches, chunk_size):
        sized = data | {"batch_size": 8 // batches}
        parts = make(tmp_path, kind, sized, dropout=0.0, chunk_size=chunk_size, lr=0, **options)
        return fit(tmp_path, parts, max_steps=3, accumulate_grad_batches=batches)

    whole = steps(1, None)
    for split in ((1, 3), (4, None), (2, 2)):  # The second step has one example.
        assert_same_steps(steps(*split), whole)


def test_only_the_last_chunk_keeps_its_activations(tmp_path):
    assert fit(tmp_path, make(tmp_path, "pairs")).passes == [15]
    assert fit(tmp_path, make(tmp_path, "pairs", chunk_size=6)).passes == [6, 6, 3, 6, 6]


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_with_dropout_the_gradient_is_that_of_the_reported_loss(tmp_path, monkeypatch, precision):
    def steps():
        parts = make(tmp_path, "texts", {"batch_size": 4}, dropout=0.3, chunk_size=3)
        return fit(tmp_path, parts, accumulate_grad_batches=2, precision=precision)

    cached = steps()
    monkeypatch.setattr(caching, "without_activations", lambda encode, chunk: encode(chunk))
    plain = steps()
    assert (len(cached.passes), len(plain.passes)) == (11, 6)
    assert_same_steps(cached, plain, atol=1e-6)


def test_a_gradient_scaler_changes_no_gradient(tmp_path, monkeypatch):
    monkeypatch.setenv("LIT_BERT_BACKEND", "reference")  # The CPU's kernels have no fp16.

    def steps(**options):
        parts = make(tmp_path, "pairs", {"batch_size": 4}, dropout=0.0, chunk_size=3)
        return fit(tmp_path, parts, accumulate_grad_batches=2, **options)

    scaler = torch.GradScaler("cpu", init_scale=256)
    assert_same_steps(steps(plugins=MixedPrecision("16-mixed", "cpu", scaler)), steps(), atol=0.02)


def test_a_step_that_is_cut_short_still_learns(tmp_path):
    parts = make(tmp_path, "pairs", {"batch_size": 3})
    steps = fit(tmp_path, parts, max_steps=2, accumulate_grad_batches=3, limit_train_batches=2)
    assert [all(x.any() for x in grads.values()) for grads in steps.grads] == [True, True]


def test_resuming_with_dropout_chunks_and_accumulation_is_exact(tmp_path):
    def weights(folder, checkpoint=None, **options):
        task, data = make(tmp_path, "lists", {"batch_size": 2, "negatives": 1}, chunk_size=3)
        fitter = trainer(tmp_path / folder, max_epochs=2, accumulate_grad_batches=2, **options)
        fitter.fit(task, data, ckpt_path=checkpoint)
        return task.state_dict()

    watch = Watch(tmp_path)
    whole = weights("whole", callbacks=[watch])
    for batches in (3, 8):  # Within a step, and between two.
        resumed = weights(str(batches), tmp_path / f"{batches}.ckpt")
        torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
