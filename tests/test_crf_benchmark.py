"""The CRF's benchmark runs, on the transitions of a real tagger."""

from benchmarks.crf import against_pytorch_crf, bioes_crf
from lit_bert.tasks.tag.schemes import Scheme


def test_its_crf_is_that_of_bioes():
    scheme, legal = Scheme.of("XYZ", "BIES"), bioes_crf(3).legal
    steps = scheme.legal_steps(scheme.tags, scheme.tags)
    assert legal["transitions"].tolist() == steps.tolist()
    assert legal["start_transitions"].tolist() == steps[0].tolist()
    assert legal["end_transitions"].tolist() == steps[:, 0].tolist()


def test_it_times_the_loss_and_decoding():
    rows = list(against_pytorch_crf("cpu", 2, rows=2, length=3, rounds=1))
    assert [(row.baseline, row.notes) for row in rows] == [
        ("pytorch-crf", "9 tags, 2 x 3 tokens")
    ] * 2
