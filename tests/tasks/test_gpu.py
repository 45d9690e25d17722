import pytest
import torch

from lit_bert import load
from tests.helpers import metrics
from tests.tasks.test_training import TASKS, fit, make

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.fixture(autouse=True)
def allow_the_reference(clean_slate, monkeypatch):
    monkeypatch.setenv("LIT_BERT_BACKEND", "")


@pytest.mark.parametrize("name", TASKS)
def test_a_step_gives_the_gradients_of_the_cpu(tmp_path, name):
    cpu, gpu = (
        fit(
            tmp_path / device, make(name, dropout=0.0), max_steps=1, accelerator=device, devices=1
        ).grads
        for device in ("cpu", "cuda")
    )
    torch.testing.assert_close(gpu, cpu, check_device=False)


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "16-mixed"])
@pytest.mark.parametrize("name", TASKS)
def test_learning(tmp_path, name, precision):
    on_gpu = {"accelerator": "cuda", "devices": 1, "precision": precision}
    fit(tmp_path / "untrained", make(name, lr=0.0), max_steps=1, **on_gpu)
    fit(tmp_path, make(name, lr=5e-3), max_epochs=20, **on_gpu)
    assert metrics(tmp_path)["val/loss"] < metrics(tmp_path / "untrained")["val/loss"] - 0.3
    assert len(load(tmp_path).cuda().predict(["房间很[MASK]净"])) == 1
