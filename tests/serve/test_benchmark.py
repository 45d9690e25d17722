"""The benchmark's parts run against the real command, which exits with 0 on SIGTERM."""

import re

from benchmarks import serving
from benchmarks.settings import Settings
from tests.helpers import ROOT
from tests.released.cases import TEXTS


def test_the_benchmark(runs, monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(serving, "SETTLING", 0)
    with serving.served(runs / "classify") as server:
        row = serving.throughput(server, "a tiny model", TEXTS * 11, rounds=1)
        memory = serving.memory(server, TEXTS, 100)
        overload = serving.overload(server, TEXTS, 400)
    assert "answered 98, and refused 2 as bad" in memory
    assert re.search(r"[1-9]\d* got 429, and 0 failed", overload)
    assert all(float(said.rpartition(" ")[2]) < 1e-5 for said in (row.notes, overload))


def test_endurance_takes_texts_with_thousands_of_characters(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    (tmp_path / "chnsenticorp").mkdir()
    rows = "".join(f"{n % 2}\t{chr(0x4E00 + n) * 3}\n" for n in range(2000))
    for split in ("train", "dev"):
        (tmp_path / f"chnsenticorp/{split}.tsv").write_text(f"label\ttext\n{rows}", "utf-8")
    memory, _ = serving.endurance(Settings(dtypes=(), data=tmp_path), requests=100)
    assert "answered 98, and refused 2 as bad" in memory
