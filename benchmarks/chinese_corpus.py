"""Gathers the Chinese text of the public data sets into a corpus to pretrain on.

Run it as `python -m benchmarks.chinese_corpus DATA FOLDER`. It writes `train.txt` and `val.txt`,
with a sentence on each line and a blank line after each document. Models that are pretrained on
it are scored on CLUENER and TNEWS, so it leaves out every text of their dev and test files.
"""

import argparse
import csv
import json
import re
import zlib
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

SCORED = (
    ("cluener/dev.json", "text"),
    ("cluener/test.json", "text"),
    ("tnews_fewclue/dev_few_all.json", "sentence"),
    ("tnews_fewclue/test_public.json", "sentence"),
)
HELD_OUT = 50  # One document in this many is for validation.
_SENTENCE = re.compile(r"[^。！？\n]+[。！？]*[”’）]*")


def lines_of(path: Path) -> list[str]:
    return [line for line in path.read_text("utf-8").split("\n") if line.strip()]


def field_of(path: Path, name: str) -> list[str]:
    return [json.loads(line)[name] for line in lines_of(path)]


def blocks_of(path: Path) -> list[str]:
    return path.read_text("utf-8").split("\n\n")


def peoples_daily(path: Path) -> Iterator[str]:
    """A line is a paragraph of `word/tag` items. The first item's id names the article."""
    paragraphs = [line.split() for line in path.read_text("gbk").splitlines() if line.strip()]
    for _, article in groupby(paragraphs, key=lambda items: items[0].rpartition("-")[0]):
        yield "\n".join("".join(x.lstrip("[").split("/")[0] for x in p[1:]) for p in article)


def texts(data: Path) -> Iterator[str]:
    """Each text is one document. BGE's triples are left out, as they repeat STS-B."""
    yield from blocks_of(data / "pretrain_zh_news/CLUECorpusSmall_bert_sampled.txt")
    yield from peoples_daily(data / "peoples_daily_1998/199801.txt")
    for pattern, name in (
        ("pretrain_zh_wiki/*/wiki_00", "text"),
        ("cmeie/*.json", "text"),
        ("cluener/train.json", "text"),
        ("tnews_fewclue/train_few_all.json", "sentence"),
    ):
        for path in sorted(data.glob(pattern)):
            yield from field_of(path, name)
    for pattern, headers, columns in (
        ("chnsenticorp/*.tsv", 1, slice(1, 2)),
        ("afqmc/*.txt", 0, slice(2)),
        ("stsb_zh/*.data", 0, slice(2)),
        ("couplets/*.tsv", 0, slice(2)),
        ("csl_title/*.tsv", 0, slice(2, 0, -1)),
    ):
        for path in sorted(data.glob(pattern)):
            yield from ("\n".join(line.split("\t")[columns]) for line in lines_of(path)[headers:])
    for path in sorted([*data.glob("msra_ner/*.txt"), *data.glob("resume_ner/*.bmes")]):
        yield from ("".join(line[:1] for line in x.split("\n")) for x in blocks_of(path))
    for path in sorted(data.glob("cmrc2018/*.json")):
        articles = json.loads(path.read_text("utf-8"))["data"]
        yield from (part["context"] for article in articles for part in article["paragraphs"])
    for path in sorted(data.glob("events_multi_label/*.csv")):
        yield from (row["content"] for row in csv.DictReader(lines_of(path)))
    for name in ("pku_test_gold.utf8", "pku_train_part.normalised.utf8"):
        yield from ("".join(line.split()) for line in lines_of(data / "sighan2005_pku" / name))


def sentences_of(text: str) -> list[str]:
    return [found.strip() for found in _SENTENCE.findall(text) if found.strip()]


def documents(data: Path) -> Iterator[list[str]]:
    """A sentence is kept only once, so that none is in both files."""
    seen = {
        sentence
        for name, field in SCORED
        for text in field_of(data / name, field)
        for sentence in sentences_of(text)
    }
    for text in texts(data):
        if new := [each for each in dict.fromkeys(sentences_of(text)) if each not in seen]:
            seen.update(new)
            yield new


def write(data: Path, folder: Path) -> None:
    parts: dict[str, list[str]] = {"train.txt": [], "val.txt": []}
    for sentences in documents(data):
        text = "\n".join(sentences)
        parts["train.txt" if zlib.crc32(text.encode()) % HELD_OUT else "val.txt"].append(text)
    folder.mkdir(parents=True, exist_ok=True)
    for name, part in parts.items():
        (folder / name).write_text("\n\n".join(part) + "\n", "utf-8")
        print(f"{folder / name}: {len(part):,} documents, {sum(map(len, part)):,} characters")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the data sets")
    parser.add_argument("folder", type=Path, help="where to write the corpus")
    write(**vars(parser.parse_args()))
