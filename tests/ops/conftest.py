"""The op tests check the CPU's kernels, or with `--gpu` the CUDA ones."""

from unittest import mock

import pytest
import torch

from lit_bert.ops import self_check
from lit_bert.ops.devices import extension
from tests.cuda.emulation import emulating
from tests.cuda.real_gpu import relaying_to

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def pytest_generate_tests(metafunc):
    gpu = metafunc.config.getoption("gpu")
    if "instruction_set" in metafunc.fixturenames:
        names = [gpu] if gpu else ["avx512_bf16", "avx512", "avx2", "portable"]
        metafunc.parametrize("instruction_set", names, indirect=True)
    if "dtype" in metafunc.fixturenames:
        is_turing = gpu == "sm_75" or (gpu == "cuda" and torch.cuda.get_device_capability() < (8,))
        absent = "fp16" if not gpu else "bf16" if is_turing else ""
        names = [name for name in DTYPES if name != absent]
        metafunc.parametrize("dtype", [DTYPES[name] for name in names], ids=names)


@pytest.fixture(scope="module", autouse=True)
def gpu(pytestconfig):
    name = pytestconfig.getoption("gpu")
    if not name:
        yield None
        return
    kernels = relaying_to("cuda") if name == "cuda" else emulating(name)
    # The self-check would replace a wrong kernel with PyTorch's op, and the tests would pass.
    with kernels, mock.patch.object(self_check, "find_fault", return_value=""):
        yield name


@pytest.fixture(autouse=True)
def several_threads(gpu):
    """A parallel test run has one thread per worker, but the CPU kernels must also split work."""
    before = torch.get_num_threads()
    if not gpu:
        torch.set_num_threads(max(2, before))
    yield
    torch.set_num_threads(before)


@pytest.fixture
def instruction_set(request, gpu):
    if gpu:
        yield gpu
        return
    if request.param not in extension.instruction_sets():
        pytest.skip(f"this processor or this build has no {request.param}")
    before = extension.instruction_set()
    extension.use_instruction_set(request.param)
    yield request.param
    extension.use_instruction_set(before)


@pytest.fixture(params=["native", "reference"])
def backend(request, monkeypatch):
    monkeypatch.setenv("LIT_BERT_BACKEND", request.param)
