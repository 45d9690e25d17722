"""Runs commands in real processes. They start fast, as forks of one that did the imports."""

import gc
import multiprocessing
import os
import socket
import sys
import tempfile
from contextlib import contextmanager

import torch

from tests.helpers import SAMPLES, SMALL, lit_bert, metrics, weights

_IMPORTS = ["lit_bert.cli.lightning_cli", "lit_bert.training.fsdp", "torch._dynamo", __name__]
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(_IMPORTS)

# This run has dropout and random masks. An epoch has 9 steps on one rank and 5 on two.
RUN = (
    *("-c", "task/pretrain", *SMALL, "--data.max_length", 64, "--model.lr", 5e-3),
    *("--data.train", SAMPLES / "corpus_val.txt", "--data.val", SAMPLES / "corpus_val.txt"),
    *("--data.batch_size", 2, "--trainer.max_epochs", 2, "--trainer.val_check_interval", 2),
)


@contextmanager
def reserved_port():
    """Keeps a port bound, so that the system gives it to no test that runs in parallel.

    Rank 0 can still listen on it, because both sockets set SO_REUSEADDR."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def _run(commands, environment, prepare, log):
    gc.freeze()  # A garbage collection would copy every page that the fork shares with its parent.
    os.setsid()
    multiprocessing.set_start_method("fork", force=True)  # The real command forks its workers too.
    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), 2)
    os.environ.clear()
    os.environ.update({name: str(value) for name, value in environment.items()})
    torch.set_num_threads(1)
    if prepare:
        prepare()
    for command in commands:
        lit_bert(*command)


def as_torchrun(rank, ranks):
    names = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_RANK")
    return dict(zip(names, (rank, rank, ranks, ranks, 0), strict=True), TORCHELASTIC_RUN_ID="test")


def as_slurm(rank, ranks):
    """The environment that SLURM gives a rank, when each rank has its own node."""
    counts = ("SLURM_NTASKS", "SLURM_NNODES", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_NUM_NODES")
    place = {"SLURM_PROCID": rank, "SLURM_NODEID": rank, "SLURM_LOCALID": 0}
    return {**dict.fromkeys(counts, ranks), **place, "SLURM_NTASKS_PER_NODE": 1, "SLURM_JOB_ID": 7}


def run(*commands, ranks=1, launcher=as_torchrun, prepare=None):
    """Returns each rank's exit status, and copies the ranks' standard error to this process's."""
    with reserved_port() as port, tempfile.NamedTemporaryFile("r") as log:
        environments = [{}]
        if ranks > 1:
            address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
            environments = [{**launcher(rank, ranks), **address} for rank in range(ranks)]
        processes = [
            _CONTEXT.Process(target=_run, args=(commands, {**os.environ, **own}, prepare, log.name))
            for own in environments
        ]
        for process in processes:
            process.start()
        for process in processes:
            process.join(300)
            process.kill()
        print(log.read(), file=sys.stderr)
    return [process.exitcode for process in processes]


def fit_command(folder, *options):
    """The command that starts the run in this folder, or resumes it."""
    return ("fit", *RUN, "--trainer.default_root_dir", folder, "--ckpt_path", "last", *options)


def assert_same_run(folder, whole):
    for name in ("last", "best"):
        torch.testing.assert_close(weights(folder, name), weights(whole, name), rtol=0, atol=0)
    model = "model/model.safetensors"
    assert (folder / model).read_bytes() == (whole / model).read_bytes()
    assert metrics(folder) == metrics(whole)
    ours, theirs = (
        torch.load(x / "checkpoints/last.ckpt", weights_only=True) for x in (folder, whole)
    )
    assert ours["callbacks"] == theirs["callbacks"]
