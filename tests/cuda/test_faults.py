"""The emulator and the op tests do find mistakes."""

import subprocess

import pytest

from tests.cuda.faults import FAULTS
from tests.cuda.sanitized import command_and_environment
from tests.helpers import ROOT

pytestmark = pytest.mark.nvcc


def run_faulty(fault, tests):
    command, environment = command_and_environment(
        "--gpu=faulty", *(f"tests/ops/{t}" for t in tests)
    )
    environment["SEEDED_FAULT"] = fault
    result = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)
    return result.returncode, result.stdout + result.stderr


def test_they_pass_with_no_fault_switched_on():
    status, output = run_faulty("", {fault.test for fault in FAULTS.values()})
    assert status == 0, output


@pytest.mark.parametrize("name", FAULTS)
def test_a_seeded_fault_is_found(name):
    status, output = run_faulty(name, [FAULTS[name].test])
    assert status == 1, output
    assert FAULTS[name].symptom in output
