"""Trains a model, exports it, and compares every way to get its answers."""

import math
from collections.abc import Callable
from contextlib import chdir
from dataclasses import dataclass

import numpy as np
import pytest
from huggingface_hub import ModelCard

from lit_bert import load
from tests.export.exports import export, snippets_of_card
from tests.export.languages import MARKUP, stories, write_lines
from tests.helpers import SMALL, json_lines, lit_bert, metrics

MAX_LENGTH, POSITIONS = 32, 64
# Large weights, so that a wrong token, mask or position would change the outputs.
NEW_MODEL = (
    *SMALL,
    "--model.architecture.layers=1",  # Each layer takes seconds to trace.
    *("--model.architecture.init_std=0.2", f"--model.architecture.positions={POSITIONS}"),
)


@dataclass(frozen=True)
class Case:
    task: str
    options: str  # Those that change an answer are not at their defaults.
    labelled: Callable  # Makes a training record of a story.
    keys: tuple = ("text",)  # Those of a record that are the input.
    answer: str = "label"  # The key of a prediction that holds the answer.
    as_gold: Callable | None = None  # Makes a record's labels of a prediction and its input.
    perfect: tuple = ()  # The score of `test`, and its value if the labels are the predictions.
    libraries: tuple = ("transformers", "ONNX Runtime")


def _label(record, given):
    return {"label": record["label"]}


def _text(story):
    return {"text": story.text}


def _entities(story):
    return {"text": story.text, "entities": story.entities}


def _found_entities(record, given):
    return {"entities": [[x["start"], x["end"], x["type"]] for x in record["entities"]]}


def _triples(story):
    named = [(story.text[start:end], kind) for start, end, kind in story.entities]
    pairs = zip(named[::2], named[1::2], story.places, strict=True)
    keys = "subject", "subject_type", "object", "object_type", "predicate"
    triples = [dict(zip(keys, (*a, *b, "xy"[place % 2]), strict=True)) for a, b, place in pairs]
    return {"text": story.text, "spo_list": triples}


def _found_triples(record, given):
    found = record["relations"]
    return {
        "spo_list": [[x["subject"]["text"], x["predicate"], x["object"]["text"]] for x in found]
    }


def _words(words, text):
    spans, end = [], 0
    for word in words:
        start = text.index(word, end)
        spans.append([start, end := start + len(word), "word"])
    return {"entities": spans}


def _question(story):
    start, end, _ = story.entities[-1]
    answers = _answers(story.text[start:end] if story.places[-1] else "", start)
    return {"question": story.question, "context": story.text} | answers


def _answers(text, start):
    return {"answers": {"text": [text] if text else [], "answer_start": [start] if text else []}}


def _summary(story):
    (a, b, _), (c, d, _) = story.entities[:2]
    return {"source": story.text, "target": f"{story.text[a:b]}: {story.text[c:d]}, 3.5%"}


_TAG = {"answer": "entities", "as_gold": _found_entities, "perfect": ("f1", 1)}
CASES = {
    "single": Case(
        "classify",
        "",
        lambda story: {"text": story.text, "label": "abcd"[story.places[0]]},
        as_gold=_label,
        perfect=("accuracy", 1),
    ),
    "pair": Case(
        "classify",
        "--data.lowercase false",
        lambda x: {"sentence1": x.text[::-1], "sentence2": x.text, "label": "abcd"[x.places[0]]},
        keys=("sentence1", "sentence2"),
        as_gold=_label,
        perfect=("accuracy", 1),
    ),
    "multi_label": Case(
        "classify",
        "-c variant/albert --model.threshold 0.35",
        lambda x: {"text": x.text, "label": sorted({"abcd"[place] for place in x.places})},
        as_gold=_label,
        perfect=("micro_f1", 1),
    ),
    "regression": Case(
        "classify",
        "-c variant/roberta --data.new_tokenizer bpe --data.problem regression",
        lambda story: {"text": story.text, "label": 100.5 + 20 * story.places[0]},
        as_gold=_label,
        perfect=("mse", 0),
    ),
    "crf": Case("tag", "", _entities, **_TAG),
    "softmax": Case("tag", "--model.crf false --data.new_tokenizer bpe", _entities, **_TAG),
    "pointer": Case(
        "tag",
        "-c head/efficient_pointer --model.threshold 0.2",
        _entities,
        libraries=("ONNX Runtime",),
        **_TAG,
    ),
    "segment": Case(
        "segment",
        "",
        lambda story: {"text": story.text} | _words(story.words, story.text),
        answer="words",
        as_gold=lambda record, given: _words(record["words"], given["text"]),
        perfect=("f1", 1),
    ),
    "relate": Case(
        "relate",
        "--model.head_lr 1e-2 --model.threshold 0.2",
        _triples,
        answer="relations",
        as_gold=_found_triples,
        perfect=("f1", 1),
        libraries=("ONNX Runtime",),
    ),
    "span": Case(
        "span",
        "--data.stride 5 --model.max_answer_length 3 --model.null_bias 1.5",
        _question,
        keys=("question", "context"),
        answer="answer",
        as_gold=lambda record, given: _answers(record["answer"], record["start"]),
        perfect=("exact_match", 1),
    ),
    "seq2seq": Case(
        "seq2seq",
        "--model.architecture.layers 2 --model.generation.beams 3 "
        "--model.generation.length_penalty 2 "
        "--model.generation.min_new_tokens 3 --model.generation.no_repeat_ngram 2",
        _summary,
        keys=("source",),
        answer="text",
        as_gold=lambda record, given: {"target": record["text"]},
        perfect=("exact_match", 1),
        libraries=("ONNX Runtime",),
    ),
    "lm": Case(
        "lm",
        "-c variant/gpt2 --model.generation.max_new_tokens 9 --model.generation.top_p 0.9 "
        "--model.generation.seed 5 --model.generation.repetition_penalty 1.5",
        _text,
        answer="continuation",
    ),
    "fill_mask": Case("pretrain", "", _text, answer="masks"),
    "embed": Case("embed", "--model.pooling max --model.layers [-2,-1]", _text, answer="vector"),
}


def train(folder, case, languages, model=NEW_MODEL, steps=40):
    """An embedding model has no training of its own, so it is made of a pretrained one."""
    task, options = ("pretrain", "") if case.task == "embed" else (case.task, case.options)
    file = write_lines(
        folder / "train.jsonl", map(case.labelled, stories(languages, [1, 2] * 16, 0))
    )
    lit_bert(
        *("fit", "-c", f"task/{task}", *model, *options.split(), "--model.lr", 4e-3),
        *("--data.train", file, "--data.val", file, "--data.max_length", MAX_LENGTH),
        *("--trainer.max_steps", steps, "--trainer.val_check_interval", steps),
        *("--trainer.check_val_every_n_epoch", "null", "--trainer.limit_val_batches", 1),
        *("--trainer.default_root_dir", folder / "run"),
    )
    return folder / "run"


def new_inputs(case, languages):
    """Short texts, texts beyond the trained length or the positions, and special tokens' names."""
    lengths = [1, 1, 3] if case.task == "pretrain" else [1, 1, 4, 17]
    records = [case.labelled(each) for each in stories(languages, lengths, 1)]
    inputs = [{key: record[key] for key in case.keys} for record in records]
    inputs.append({key: text[:4] + MARKUP + text[4:] for key, text in inputs[0].items()})
    if case.task == "pretrain":  # It refuses a text that is longer than the positions.
        return [{"text": f"{x['text'][:3]}[MASK]{x['text'][4:]} [MASK]"} for x in inputs]
    return inputs


def assert_same(found, wanted, where):
    """`wanted` may have more keys."""
    if isinstance(wanted, dict):
        for key in found:
            assert_same(found[key], wanted[key], f"{where}: {key}")
    elif isinstance(wanted, float | np.ndarray):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4, err_msg=where)
    elif isinstance(wanted, list):
        assert len(found) == len(wanted), f"{where}: {found} is not {wanted}"
        for number, pair in enumerate(zip(found, wanted, strict=True)):
            assert_same(*pair, f"{where}[{number}]")
    else:
        assert found == wanted, where


def check_same_answers(folder, case, languages, *export_options, **training):
    run, exported = train(folder, case, languages, **training), folder / "export"
    is_embed = case.task == "embed"
    as_embed = ("--task", "embed", *case.options.split()) if is_embed else ()
    export(run, "--output", exported, *as_embed, *export_options)
    best = run / "checkpoints/best.ckpt"
    trained = ("--ckpt_path", best)
    if is_embed:
        trained = (*as_embed, "--model.pretrained", run)
    shipped = ("-c", f"task/{case.task}", "--model.pretrained", exported)

    inputs = new_inputs(case, languages)
    texts = [tuple(each.values()) for each in inputs]
    items = [each if len(each) > 1 else each[0] for each in texts]
    wanted = load(exported).predict(items)
    answers = [str(record[case.answer]) for record in wanted]
    assert len(set(answers)) > 1, "the comparisons need a model whose answers differ"

    for path in () if is_embed else (run, best):
        assert_same(load(path).predict(items), wanted, f"load({path.name})")
    file = write_lines(folder / "new.jsonl", inputs)
    for model in (trained, shipped):
        lit_bert("predict", *model, "--data.predict", file, "--output", folder / "out.jsonl")
        assert_same(wanted, json_lines(folder / "out.jsonl"), f"predict {model[0]}")
    if not is_embed:
        _check_scores(folder, case, inputs, wanted, trained, shipped)
    _check_card(exported, case, texts, wanted)


def _check_scores(folder, case, inputs, records, *models):
    """`test` has a perfect score only if each of its answers is the one that was predicted."""
    if case.as_gold:
        inputs = [x | case.as_gold(record, x) for record, x in zip(records, inputs, strict=True)]
    file, losses = write_lines(folder / "test.jsonl", inputs), []
    for number, model in enumerate(models):
        scored = folder / f"scored-{number}"
        lit_bert("test", *model, "--data.test", file, "--trainer.default_root_dir", scored)
        losses.append(metrics(scored)["test/loss"])
        if case.perfect:
            name, value = case.perfect
            assert metrics(scored)[f"test/{name}"] == pytest.approx(value, abs=1e-6)
    assert math.isclose(*losses, rel_tol=1e-4, abs_tol=1e-6)


def _check_card(exported, case, texts, wanted):
    card = ModelCard.load(exported / "README.md")
    snippets = [each for each in snippets_of_card(exported) if "predict" in each[1]]
    assert {library for library, _ in snippets} == set(case.libraries)
    assert card.text.count("Each answer was the same as lit_bert's") == len(case.libraries)
    assert bool(card.data.pipeline_tag) == any("pipeline" in names for _, names in snippets)
    for library, names in snippets:
        samples = "index" in names["predict"].__code__.co_varnames
        with chdir(exported):
            found = [names["predict"](*x, *[i][:samples]) for i, x in enumerate(texts)]
        assert all(case.answer in record for record in found)
        assert_same(found, wanted, library)
