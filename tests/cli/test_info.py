"""The self-check in `lit-bert info`."""

import re

import pytest

from lit_bert.ops import native, self_check
from tests.cuda import stand_ins
from tests.helpers import lit_bert


def checks(output):
    return re.findall(r"^self-check +(cpu, \w+) +(.*)$", output, re.MULTILINE)


def test_every_kernel_passes(capsys):
    lit_bert("info")
    passed = f"passed: {', '.join(self_check.CASES)}"
    assert checks(capsys.readouterr().out) == [("cpu, float32", passed), ("cpu, bfloat16", passed)]


def test_a_wrong_kernel_fails_the_command(capsys, monkeypatch):
    right = native.masked_softmax
    monkeypatch.setattr(native, "masked_softmax", lambda *inputs: right(*inputs) * 1.5)
    with pytest.raises(SystemExit) as ending:
        lit_bert("info")
    output = capsys.readouterr()
    assert ending.value.code == 2 and "the self-check failed for cpu, float32" in output.err
    failure = ("cpu, float32", "FAILED: masked_softmax (a relative error of 0.5)")
    assert failure in checks(output.out) and "task/classify" in output.out


def test_a_t4_without_our_kernels_checks_pytorchs(capsys):
    with stand_ins.posing_as(stand_ins.T4):
        lit_bert("info")
    passed = "passed: PyTorch's efficient attention, PyTorch's padded efficient attention"
    assert checks(capsys.readouterr().out) == [("cpu, float32", passed), ("cpu, float16", passed)]
