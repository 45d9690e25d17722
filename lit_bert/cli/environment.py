"""What the command takes from its environment: the memory allocator, torchrun and SLURM."""

import ctypes
import os
import platform
from pathlib import Path
from typing import Any

from lit_bert.errors import UserError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage/enabled")


def tune_allocator() -> None:
    """Only the command does this. Importing lit_bert as a library changes nothing."""
    if platform.libc_ver()[0] != "glibc":
        return
    # Keep freed memory. Otherwise every step pays page faults for its large tensors again.
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    # Huge pages speed up reading a weight by column. torch reads this setting only once.
    if _HUGE_PAGES.is_file() and "[madvise]" in _HUGE_PAGES.read_text():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def return_freed_tensors() -> None:
    """FSDP frees and allocates each block's weights in every step, which fragments a kept heap."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 65536)  # glibc's default.
        libc.mallopt(_M_MMAP_THRESHOLD, 2**20)


def is_first_rank() -> bool:
    names = ("RANK", "LOCAL_RANK") if "RANK" in os.environ else ("SLURM_PROCID", "LOCAL_RANK")
    return all(os.environ.get(name, "0") == "0" for name in names)


def _nodes_and_ranks() -> tuple[int, int] | None:
    environment = os.environ
    if "TORCHELASTIC_RUN_ID" in environment:
        ranks = int(environment["WORLD_SIZE"])
        return ranks // int(environment["LOCAL_WORLD_SIZE"]), ranks
    # Only srun starts a step. Like Lightning, treat jobs with these names as interactive shells.
    is_shell = environment.get("SLURM_JOB_NAME") in ("bash", "interactive")
    if int(environment.get("SLURM_STEP_NUM_TASKS", "1")) > 1 and not is_shell:
        return int(environment["SLURM_STEP_NUM_NODES"]), int(environment["SLURM_STEP_NUM_TASKS"])
    return None


def is_typed(name: str, typed: list[str]) -> bool:
    """Whether this option of the Trainer is on the command line."""
    return any(option.split("=")[0] == f"--trainer.{name}" for option in typed)


def launched_layout(options: dict[str, Any], typed: list[str]) -> dict[str, Any]:
    """Return Trainer options that fit this job. Saved options may come from another job's size."""
    if not (found := _nodes_and_ranks()):
        asks_for_one = ("1",) if is_typed("devices", typed) else ("1", "auto")
        wants_ranks = options["strategy"] != "auto" or str(options["devices"]) not in asks_for_one
        if os.environ.get("SLURM_NTASKS") != "1" or not wants_ranks or options["plugins"]:
            return {}
        from lightning.fabric.plugins.environments.lightning import LightningEnvironment

        # Otherwise Lightning expects SLURM to start the other ranks, and trains on one device.
        return {"plugins": [LightningEnvironment()]}
    nodes, ranks = found
    layout: dict[str, Any] = {"num_nodes": nodes, "devices": ranks // nodes}
    if isinstance(chosen := options["devices"], list) and len(chosen) == layout["devices"]:
        layout["devices"] = chosen
    for name, value in layout.items():
        if is_typed(name, typed) and str(options[name]) not in (str(value), "auto", "-1"):
            raise UserError(
                f"--trainer.{name} is {options[name]}, but the job was started with {ranks} "
                f"processes on {nodes} nodes; leave the option out"
            )
    return layout
