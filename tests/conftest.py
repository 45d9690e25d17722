import gc
import logging
import os
from unittest import mock

import pytest
import torch

from lit_bert.ops import backend
from tests.helpers import REVIEWS, SAMPLES, SMALL, lit_bert


def pytest_addoption(parser):
    parser.addoption(
        "--gpu",
        choices=["cuda", "sm_75", "sm_80", "sm_80_asan", "faulty"],
        help="run tests/ops on the CUDA kernels: on a real GPU, or in a build of the emulator",
    )
    parser.addoption(
        "--accelerator",
        choices=["cuda", "cpu"],
        default="cuda",
        help="where tests/tasks/test_gpu.py runs; cpu only tries out the tests themselves",
    )


def pytest_configure(config):
    # Unless these are set before their import, ONNX Runtime, OpenVINO and NNCF report their use.
    os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1")
    if config.getoption("numprocesses", None):
        # The workers of pytest-xdist inherit these. Each has one core, and a test that asks for
        # more threads must not let them spin on another worker's core.
        os.environ.update(OMP_NUM_THREADS="1", OMP_WAIT_POLICY="passive")
    if config.getoption("gpu") != "cuda":
        return
    if not torch.cuda.is_available():
        raise pytest.UsageError(f"--gpu cuda: torch {torch.__version__} sees no GPU")
    if obstacle := backend.find_obstacle(torch.device("cuda"), torch.float16):
        raise pytest.UsageError(f"--gpu cuda: {obstacle}")


def pytest_collection_modifyitems(config, items):
    others = "cpu_only" if config.getoption("gpu") else "gpu_only"
    config.hook.pytest_deselected(items=[x for x in items if x.get_closest_marker(others)])
    items[:] = [x for x in items if not x.get_closest_marker(others)]


def pytest_collection_finish():
    # Otherwise each full garbage collection spends half a second on the imported libraries.
    gc.freeze()


@pytest.fixture(autouse=True)
def own_environment():
    """A Trainer with a parallel strategy sets LOCAL_RANK, and a later one would start no ranks."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture(autouse=True)
def clean_slate(monkeypatch):
    """Sets the seed and requires the kernels. A silent fallback to PyTorch would hide a bug."""
    monkeypatch.setenv("LIT_BERT_BACKEND", "native")
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def pretrain_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pretrain")
    lit_bert(
        *("fit", "-c", "task/pretrain", *SMALL, "--trainer.max_epochs", 2),
        *("--data.train", SAMPLES / "corpus.txt", "--data.val", SAMPLES / "corpus_val.txt"),
        *("--trainer.default_root_dir", folder),
    )
    return folder


@pytest.fixture(scope="session")
def classify_run(tmp_path_factory, pretrain_run):
    folder = tmp_path_factory.mktemp("classify")
    lit_bert(
        *("fit", "-c", "task/classify", "--model.pretrained", pretrain_run, *REVIEWS),
        *("--model.lr", 5e-3, "--trainer.max_epochs", 5, "--trainer.default_root_dir", folder),
    )
    return folder


@pytest.fixture(autouse=True)
def own_cache(request, monkeypatch, tmp_path_factory):
    """Keeps tests out of the user's cache, except those marked `real`, which need its models."""
    if not request.node.get_closest_marker("real"):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture
def messages(caplog, monkeypatch):
    log = logging.getLogger("lit_bert")
    monkeypatch.setattr(log, "handlers", [caplog.handler])
    monkeypatch.setattr(log, "propagate", False)
    caplog.set_level(logging.INFO, "lit_bert")
    return caplog
