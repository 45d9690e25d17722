"""Builds lit_bert._C through CMake and ninja. Everything else is in pyproject.toml."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import warnings
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

OLDEST_ARCHITECTURE = 75  # This is the first architecture that has the ldmatrix instruction.
OLDEST_NVCC = (11, 8)  # Older toolkits lack cudaLaunchKernelEx.
DEFAULT_ARCHITECTURES = "7.5 8.0 8.6 9.0+PTX"  # Ada (8.9) runs the code for 8.6.
BLACKWELL = (100, 120)  # These join the defaults if nvcc knows them.
NAMED_ARCHITECTURES = {
    "Pascal": "6.1",
    "Volta": "7.0",
    "Turing": "7.5+PTX",
    "Ampere": "8.0 8.6+PTX",
    "Ada": "8.9+PTX",
    "Hopper": "9.0+PTX",
    "Blackwell": "10.0 12.0+PTX",
}
WITHOUT_KERNELS = (
    "To continue without them, install with LIT_BERT_NATIVE=0 set, as in\n"
    "    LIT_BERT_NATIVE=0 pip install .\n"
    "Everything then runs on the reference ops, which are plain PyTorch and slower."
)


def switch(name: str) -> str:
    if (value := os.environ.get(name, "")) not in ("", "0", "1"):
        raise SystemExit(f"{name} must be 0, 1 or empty, not {value}")
    return value


def missing_tool() -> str | None:
    named = os.environ.get("CXX", "").split()[:1]
    if not any(map(shutil.which, named or ("c++", "g++", "clang++"))):
        problem = f"CXX={named[0]} was not found" if named else "none is on the PATH"
        return (
            f"a C++17 compiler, and {problem}"
            " (apt install g++, dnf install gcc-c++, or xcode-select --install)"
        )
    if not Path(sysconfig.get_path("include"), "Python.h").is_file():
        return "Python's headers (apt install python3-dev, or dnf install python3-devel)"
    return None


def find_nvcc() -> str | None:
    homes = [os.environ.get(name) for name in ("CUDA_HOME", "CUDA_PATH")]
    places = [os.environ.get("CUDACXX"), *(f"{home}/bin/nvcc" for home in homes if home)]
    places += ["nvcc", "/usr/local/cuda/bin/nvcc"]
    return next(filter(None, (shutil.which(place) for place in places if place)), None)


def output_of(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return ""


def nvcc_version(nvcc: str) -> tuple[int, int] | None:
    found = re.search(r"release (\d+)\.(\d+)", output_of(nvcc, "--version"))
    return (int(found[1]), int(found[2])) if found else None


def known_architectures(nvcc: str) -> list[int]:
    return [int(n) for n in re.findall(r"compute_(\d+)", output_of(nvcc, "--list-gpu-arch"))]


def local_architectures(known: list[int]) -> str:
    """Lists this machine's GPUs. A GPU that is too new for nvcc gets the newest PTX it can run."""
    cards = output_of("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader")
    numbers = {int(major + minor) for major, minor in re.findall(r"(\d+)\.(\d)", cards)}
    nearest = {max((n for n in known if n <= card), default=card) for card in numbers}
    return " ".join(f"{number / 10}+PTX" for number in sorted(nearest))


def wanted_architectures(nvcc: str) -> str:
    """Returns TORCH_CUDA_ARCH_LIST, or else this machine's GPUs, or else all the usual ones."""
    listed = os.environ.get("TORCH_CUDA_ARCH_LIST", "").strip()
    if listed not in ("", "native"):
        return listed
    known = known_architectures(nvcc)
    if local := local_architectures(known):
        return local
    if listed == "native":
        raise SystemExit(
            "TORCH_CUDA_ARCH_LIST=native builds for this machine's GPUs, but nvidia-smi lists "
            "none; name the GPUs that you build for, as in TORCH_CUDA_ARCH_LIST=8.0"
        )
    return " ".join([DEFAULT_ARCHITECTURES, *(f"{n / 10}" for n in BLACKWELL if n in known)])


def cmake_architectures(listed: str) -> list[str]:
    """Converts a TORCH_CUDA_ARCH_LIST to CMake's names, and drops the entries that are too old."""
    listed = re.sub(r"\w+", lambda word: NAMED_ARCHITECTURES.get(word[0], word[0]), listed)
    found = []
    for entry in re.findall(r"[^\s;,]+", listed):
        if not (parts := re.fullmatch(r"(\d+)\.(\d)[af]?((?:\+PTX)*)", entry)):
            raise SystemExit(
                f"TORCH_CUDA_ARCH_LIST is native, or has entries like 8.6 or 9.0+PTX, not {entry}"
            )
        if (number := int(parts[1] + parts[2])) >= OLDEST_ARCHITECTURE:
            found += [f"{number}-real", *([f"{number}-virtual"] if parts[3] else [])]
    return list(dict.fromkeys(found))


def cuda_options() -> dict[str, object]:
    """Returns CMake's options for the CUDA kernels, or none if they will not be built."""
    if switch("LIT_BERT_CUDA") == "0":
        return {}
    if not (nvcc := find_nvcc()):
        return do_without_cuda("there is no nvcc in CUDA_HOME or on the PATH")
    if (version := nvcc_version(nvcc)) and version < OLDEST_NVCC:
        oldest, found = (f"{major}.{minor}" for major, minor in (OLDEST_NVCC, version))
        return do_without_cuda(
            f"they need nvcc {oldest} or newer, but {nvcc} is {found}; set CUDA_HOME to a newer one"
        )
    listed = wanted_architectures(nvcc)
    if not (architectures := cmake_architectures(listed)):
        oldest = f"{OLDEST_ARCHITECTURE / 10}"
        return do_without_cuda(f"they need compute capability {oldest} or more, not {listed}")
    return {"CMAKE_CUDA_COMPILER": nvcc, "CMAKE_CUDA_ARCHITECTURES": ";".join(architectures)}


def do_without_cuda(reason: str) -> dict[str, object]:
    """Warns, and returns the options of a build without CUDA. Stops if CUDA was demanded."""
    if switch("LIT_BERT_CUDA") == "1":
        raise SystemExit(f"The CUDA kernels cannot be built: {reason}")
    warnings.warn(f"Building without the CUDA kernels: {reason}", stacklevel=2)
    return {}


class CMakeBuild(build_ext):
    def build_extension(self, ext: Extension) -> None:
        if missing := missing_tool():
            raise SystemExit(f"lit_bert's kernels need {missing}.\n{WITHOUT_KERNELS}")
        target = Path(self.get_ext_fullpath(ext.name)).resolve()
        options: dict[str, object] = {
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_LIBRARY_OUTPUT_DIRECTORY": target.parent,
            "Python_EXECUTABLE": sys.executable,
            "pybind11_DIR": pybind11.get_cmake_dir(),
        }
        if cuda := cuda_options():
            try:
                return self.run_cmake(options | cuda)
            except subprocess.CalledProcessError:
                do_without_cuda("nvcc failed, as shown above")
        try:
            self.run_cmake(options)
        except subprocess.CalledProcessError:
            raise SystemExit(
                f"lit_bert's kernels did not build, as shown above.\n{WITHOUT_KERNELS}"
            ) from None

    def run_cmake(self, options: dict[str, object]) -> None:
        # Without --fresh, the cache of an earlier isolated build would name tools that are gone.
        configure = ["cmake", "--fresh", "-G", "Ninja", "-S", ".", "-B", self.build_temp]
        subprocess.run([*configure, *(f"-D{key}={to}" for key, to in options.items())], check=True)
        subprocess.run(["cmake", "--build", self.build_temp], check=True)


if __name__ == "__main__":
    wants_kernels = switch("LIT_BERT_NATIVE") != "0"
    setup(
        ext_modules=[Extension("lit_bert._C", sources=[])] if wants_kernels else [],
        cmdclass={"build_ext": CMakeBuild},
        # This mode adds a plain path. The default is an import hook, which mypy cannot follow.
        options={"editable_wheel": {"mode": "compat"}},
    )
