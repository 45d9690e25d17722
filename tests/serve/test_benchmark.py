"""The benchmark's parts run against the real command, which exits with 0 on SIGTERM."""

import re

from benchmarks import serving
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
