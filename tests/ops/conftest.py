import pytest
import torch

from lit_bert.ops.backend import extension


@pytest.fixture(params=["avx512_bf16", "avx512", "avx2", "portable"])
def instruction_set(request):
    if request.param not in extension.instruction_sets():
        pytest.skip(f"this processor has no {request.param}")
    before = extension.instruction_set()
    extension.use_instruction_set(request.param)
    yield request.param
    extension.use_instruction_set(before)


@pytest.fixture(params=[torch.float32, torch.bfloat16], ids=["fp32", "bf16"])
def dtype(request):
    return request.param


@pytest.fixture(params=["native", "reference"])
def backend(request, monkeypatch):
    monkeypatch.setenv("LIT_BERT_BACKEND", request.param)
