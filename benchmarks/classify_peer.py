"""Fine-tunes a classifier with lit_bert's defaults, and in transformers with the same settings."""

import argparse
import json
import random
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import tokenizers
import torch
import transformers
from huggingface_hub import hf_hub_download
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer

from lit_bert.cli.environment import tune_allocator
from lit_bert.cli.tables import print_table
from lit_bert.data.io.labelled import LabelledText
from lit_bert.tasks import Classify, ClassifyData
from lit_bert.tasks.classify.problems import find_problem, labels_of
from lit_bert.training.optim import peak_lr

Record = dict[str, Any]  # A text, and its label or list of labels.


def cut_down(name: str, layers: int, texts: Sequence[str], folder: Path) -> None:
    """Saves a Unigram model's lowest layers and only the tokens in use, so that it trains fast."""
    whole = tokenizers.Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    whole.no_padding()
    whole.no_truncation()
    used = {number for row in whole.encode_batch(texts) for number in row.ids}
    kept = sorted(used | whole.get_added_tokens_decoder().keys())
    settings = json.loads(whole.to_str())
    settings["model"]["vocab"] = [settings["model"]["vocab"][number] for number in kept]
    for token in settings["added_tokens"]:
        token["id"] = kept.index(token["id"])
    specials = json.loads(Path(hf_hub_download(name, "special_tokens_map.json")).read_bytes())
    transformers.PreTrainedTokenizerFast(  # type: ignore[no-untyped-call]
        tokenizer_object=tokenizers.Tokenizer.from_str(json.dumps(settings)),
        **{role: token for role, token in specials.items() if isinstance(token, str)},
    ).save_pretrained(folder)
    model = transformers.AutoModel.from_pretrained(name, num_hidden_layers=layers)
    table = model.get_input_embeddings().weight.detach()[kept]
    model.set_input_embeddings(torch.nn.Embedding.from_pretrained(table))  # type: ignore[no-untyped-call]
    model.config.vocab_size = len(kept)
    model.save_pretrained(folder)


def with_lit_bert(model: str, train: list[Record]) -> Classify:
    task = Classify(pretrained=model)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "train.jsonl")
        file.write_text("".join(f"{json.dumps(record)}\n" for record in train), "utf-8")
        trainer = lightning.Trainer(
            accelerator="cpu", max_epochs=task.default_epochs, barebones=True
        )
        trainer.fit(task, ClassifyData(train=file, val_share=0))
    return task


def with_transformers(
    ours: Classify, train: list[Record], texts: list[str], seed: int
) -> list[Any]:
    """Trains with transformers' `Trainer` on the settings that `ours` had, and predicts."""
    labels, is_multi = list(ours.labels), isinstance(train[0]["label"], list)
    tokenizer = transformers.AutoTokenizer.from_pretrained(str(ours.pretrained))
    problem = "multi_label_classification" if is_multi else None
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        str(ours.pretrained), num_labels=len(labels), problem_type=problem
    )

    def row(text: str, label: Any = None) -> dict[str, Any]:
        inputs = dict(tokenizer(text, truncation=True, max_length=ours.spec.max_length))
        if label is not None:
            inputs["label"] = (
                [float(x in label) for x in labels] if is_multi else labels.index(label)
            )
        return inputs

    with tempfile.TemporaryDirectory() as folder:
        settings = transformers.TrainingArguments(
            folder,
            per_device_train_batch_size=ClassifyData().batch_size,
            num_train_epochs=ours.default_epochs,
            learning_rate=peak_lr(ours),
            warmup_steps=ours.spec.optimizer.warmup,
            weight_decay=ours.spec.optimizer.weight_decay,
            seed=seed,
            save_strategy="no",
            use_cpu=True,
        )
        rows: Any = [row(**record) for record in train]
        trainer = transformers.Trainer(model, settings, None, rows, processing_class=tokenizer)
        trainer.train()
        rows = list(map(row, texts))
        logits = np.asarray(trainer.predict(rows).predictions)
    if is_multi:
        return [[labels[number] for number in np.flatnonzero(each >= 0)] for each in logits]
    return [labels[number] for number in logits.argmax(1)]


def micro_f1(found: Sequence[Any], gold: Sequence[Any]) -> float:
    """With one label for each text, this is the accuracy."""
    sides = [[x if isinstance(x, list) else [x] for x in side] for side in (gold, found)]
    binarizer = MultiLabelBinarizer().fit(sides[0] + sides[1])
    return float(100 * f1_score(*map(binarizer.transform, sides), average="micro"))


def records_of(examples: Sequence[LabelledText]) -> list[Record]:
    problem = find_problem(examples)
    names = (labels_of(example, problem) for example in examples)
    return [
        {"text": example.texts[0], "label": own if problem == "multi_label" else own[0]}
        for example, own in zip(examples, names, strict=True)
    ]


def compare(
    model: str, train: list[Record], test: list[Record], seeds: int
) -> Iterator[dict[str, Any]]:
    texts, gold = [record["text"] for record in test], [record["label"] for record in test]
    for seed in range(1, seeds + 1):
        lightning.seed_everything(seed)
        task = with_lit_bert(model, train)
        ours = [record["label"] for record in task.predict(texts)]
        transformers.set_seed(seed)
        theirs = with_transformers(task, train, texts, seed)
        yield {
            "seed": seed,
            "lit_bert": micro_f1(ours, gold),
            "transformers": micro_f1(theirs, gold),
        }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path, help="Single texts, as task/classify reads them.")
    parser.add_argument("test", type=Path)
    parser.add_argument("--pretrained", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--layers", type=int, help="Keep only this many of a Unigram model's.")
    parser.add_argument("--rows", type=int, help="Train on a random sample of this size.")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args(arguments)
    data = ClassifyData(train=options.train, val=options.test)
    train, test = (records_of(data.examples(split)) for split in ("train", "val"))
    train = random.Random(0).sample(train, min(options.rows or len(train), len(train)))
    with tempfile.TemporaryDirectory() as folder:
        if options.layers:
            texts = [record["text"] for record in train + test]
            cut_down(options.pretrained, options.layers, texts, Path(folder))
        model = folder if options.layers else options.pretrained
        rows = list(compare(model, train, test, options.seeds))
    means = {name: statistics.mean(row[name] for row in rows) for name in rows[0]}
    print_table([*rows, means | {"seed": "mean"}])


if __name__ == "__main__":
    tune_allocator()
    main()
