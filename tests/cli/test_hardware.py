"""The default devices and precision, on machines that torch only pretends to have."""

import pytest
import torch
from lightning.fabric.utilities.apply_func import move_data_to_device
from lightning.pytorch.accelerators import CUDAAccelerator
from lightning.pytorch.plugins.environments import MPIEnvironment
from torch.overrides import TorchFunctionMode

from lit_bert.cli.lightning_cli import LitBertCLI
from lit_bert.data.batch import Row, collate
from lit_bert.runs.checkpoint import KEY
from lit_bert.training.precision import autocast_as_trained, default_precision
from lit_bert.transfer import to_device
from tests.helpers import REVIEWS

T4, A100 = (7, 5), (8, 0)
NEW_RUN = ("-c", "task/classify", "-c", "size/tiny", *REVIEWS)


@pytest.fixture
def gpus(monkeypatch):
    def install(count, capability):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: capability)
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: capability >= A100)
        monkeypatch.setattr(torch.cuda, "manual_seed_all", lambda _: None)

    install(8, T4)
    return install


@pytest.fixture
def trainer_of(gpus, tmp_path, monkeypatch, messages):
    """The Trainer that a command would use."""
    monkeypatch.setattr(LitBertCLI, "_run", lambda self: None)

    def build(command, *options):
        folder = ("--trainer.default_root_dir", tmp_path / "run")
        return LitBertCLI(command, [*map(str, (*options, *folder))]).trainer

    return build


def test_one_t4_of_eight_in_fp16(trainer_of, messages, classify_run):
    best = ("--ckpt_path", classify_run / "checkpoints/best.ckpt")
    for command, *options in [("fit", *NEW_RUN), ("test", *best), ("predict", *best)]:
        messages.clear()
        trainer = trainer_of(command, *options, "--trainer.precision=null")
        assert isinstance(trainer.accelerator, CUDAAccelerator)
        assert (trainer.world_size, trainer.precision) == (1, "16-mixed")
        assert "Using 1 of 8 GPUs" in messages.text


def test_a_saved_config_asks_for_no_more(trainer_of, classify_run):
    config = classify_run / "config.yaml"
    assert "devices: auto" in config.read_text("utf-8")
    assert trainer_of("fit", "-c", config, "--trainer.accelerator=auto").world_size == 1


TORCHRUN = {"TORCHELASTIC_RUN_ID": "a", "WORLD_SIZE": 4, "LOCAL_WORLD_SIZE": 4, "RANK": 0}
SLURM = {"SLURM_NTASKS": 1, "SLURM_PROCID": 0, "SLURM_LOCALID": 0, "SLURM_NODEID": 0}
SRUN = SLURM | {
    "SLURM_NTASKS": 4,
    "SLURM_STEP_NUM_TASKS": 4,
    "SLURM_STEP_NUM_NODES": 1,
    "SLURM_NTASKS_PER_NODE": 4,
}


@pytest.mark.parametrize(
    ("options", "environment", "devices"),
    [
        (["--trainer.devices=2"], {}, 2),
        (["--trainer.devices=auto"], {}, 8),
        (["-c", "trainer/ddp"], {}, 8),
        (["--trainer.num_nodes=2"], {}, 8),
        ([], TORCHRUN | {"LOCAL_RANK": 0, "GROUP_RANK": 0}, 4),
        ([], SRUN, 4),
        ([], SLURM, 1),
        ([], {"LOCAL_RANK": 0, "WORLD_SIZE": 8}, 8),
    ],
)
def test_what_asks_for_more(trainer_of, monkeypatch, messages, options, environment, devices):
    for name, value in environment.items():
        monkeypatch.setenv(name, str(value))
    assert trainer_of("fit", *NEW_RUN, *options).num_devices == devices
    assert ("of 8 GPUs" in messages.text) == (devices == 1)


@pytest.mark.parametrize("devices", ["auto", "-1", "8"])
def test_a_slurm_job_of_one_task_starts_its_own_ranks(trainer_of, monkeypatch, devices):
    for name, value in SLURM.items():
        monkeypatch.setenv(name, str(value))
    assert trainer_of("fit", *NEW_RUN, f"--trainer.devices={devices}").world_size == 8


def test_mpi_asks_for_more(trainer_of, monkeypatch):
    answers = iter([True])  # Lightning asks next, and would then need a real MPI.
    monkeypatch.setattr(MPIEnvironment, "detect", lambda: next(answers, False))
    assert trainer_of("fit", *NEW_RUN).num_devices == 8


@pytest.mark.parametrize(("ranks", "devices"), [(1, 1), (2, 2), (16, 8), (None, 8)])
def test_a_resumed_run_keeps_its_batch_and_fp32(trainer_of, classify_run, tmp_path, ranks, devices):
    checkpoint = torch.load(classify_run / "checkpoints/last.ckpt")
    assert checkpoint[KEY].pop("ranks") == 1
    checkpoint[KEY] |= {"ranks": ranks} if ranks else {}  # The releases stored none.
    checkpoint[KEY]["config"]["trainer"] |= {"accelerator": "auto", "precision": None}
    torch.save(checkpoint, tmp_path / "last.ckpt")
    trainer = trainer_of("fit", "--ckpt_path", tmp_path / "last.ckpt")
    assert (trainer.num_devices, trainer.precision) == (devices, "32-true")


@pytest.mark.parametrize(
    ("capability", "expected"),
    [((6, 1), "32-true"), ((7, 0), "16-mixed"), (T4, "16-mixed"), (A100, "bf16-mixed")],
)
def test_each_gpu_has_its_precision(gpus, capability, expected):
    gpus(1, capability)
    assert default_precision("auto") == default_precision("cuda") == expected
    assert default_precision("mps") == "32-true"


@pytest.mark.parametrize(
    ("trained", "device", "dtype"),
    [("16-mixed", "cuda", torch.float16), ("16-mixed", "cpu", None), ("bf16-mixed", "cuda", None)],
)
def test_prediction_from_python_follows_the_training_on_a_t4(gpus, trained, device, dtype):
    with autocast_as_trained(trained, device):
        assert (
            torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
        ) == dtype


class Copies(TorchFunctionMode):
    """Notes whether each copy would block, and makes none."""

    def __init__(self):
        self.blocking = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is not torch.Tensor.to:
            return function(*args, **(kwargs or {}))
        self.blocking.add(not (kwargs or {}).get("non_blocking"))
        return args[0]


@pytest.mark.parametrize("device", ["mps", "cuda"])
def test_only_copies_to_mps_block(device):
    batch = collate([Row([1, 2, 3], [0, 0, 0])], [0])
    with Copies() as copies:
        to_device(torch.ones(2), torch.device(device))
        move_data_to_device(batch, torch.device(device))
    assert copies.blocking == {device == "mps"}
