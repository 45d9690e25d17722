"""Describes the machine, and fails if torch cannot compute on the device."""

import os
import platform
import subprocess
import sys

from benchmarks.gpu_report.checks import attempt, record_row

_HEADER = "| Part | Version |\n|---|---|"
_COMMANDS = {
    "Commit": "git describe --always --dirty",
    "Driver": "nvidia-smi --query-gpu=name,driver_version,memory.used --format=csv,noheader",
    "nvcc": "nvcc --version",
    "compute-sanitizer": "compute-sanitizer --version",
    "Compiler": f"{os.environ.get('CXX') or 'c++'} --version",
    "CMake": "cmake --version",
    "Ninja": "ninja --version",
}


def version_from(command: str) -> str:
    try:
        output = subprocess.check_output(command.split(), text=True, timeout=20)
    except (OSError, subprocess.SubprocessError):
        return "not found"
    lines = [line for line in output.splitlines() if "Copyright" not in line]
    return "; ".join(line for line in lines if any(map(str.isdigit, line)))


def main(device: str) -> None:
    record_row(_HEADER, "System", f"{platform.platform()}, {os.cpu_count()} cores")
    record_row(_HEADER, "Python", f"{platform.python_version()}, {sys.executable}")
    for name, command in _COMMANDS.items():
        record_row(_HEADER, name, version_from(command))
    with attempt(f"torch on {device}"):
        import torch  # The rows above are wanted even if this fails.

        record_row(_HEADER, "torch", f"{torch.__version__}, for CUDA {torch.version.cuda}")
        if device == "cuda":
            if not torch.cuda.is_available():
                raise RuntimeError(f"torch {torch.__version__} sees no GPU")
            gpu = torch.cuda.get_device_properties(0)
            about = f"{gpu.name}, sm_{gpu.major}{gpu.minor}, {gpu.total_memory / 2**30:.0f} GiB"
            record_row(_HEADER, "GPU", f"{about}, the first of {torch.cuda.device_count()}")
        torch.ones(2, device=device).sum().item()


if __name__ == "__main__":
    main(sys.argv[1])
