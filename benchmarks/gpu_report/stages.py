"""What the report runs, in which order, and with what share of the time."""

import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

from benchmarks.gpu_report import ROOT
from benchmarks.gpu_report.runner import Round, Stage

_FOLDERS = ("benchmarks", "configs", "csrc", "lit_bert", "samples", "templates", "tests")
_FILES = ("CMakeLists.txt", "LICENSE", "README.md", "pyproject.toml", "setup.py")

_MODEL_TESTS = ("tests/tasks/test_gpu.py", "tests/tasks/test_gpu_sharding.py")
_FALLBACK_TESTS = "tests/ops/test_stock_attention.py"
# Between them, these tests launch every kernel.
_SANITIZED = (
    "tests/ops/test_attention.py::test_everything_at_once_at_the_usual_head_sizes",
    "tests/ops/test_attention.py::test_edges_of_tiles",
    "tests/ops/test_crf.py::test_against_fp64",
    "tests/ops/test_mlm_loss.py::test_many_chunks",
    "tests/ops/test_rowwise.py::test_layer_norm_against_fp64",
    "tests/ops/test_rowwise.py::test_activation_against_fp64",
    "tests/ops/test_softmax.py::test_against_fp64",
)


def copy_checkout(target: Path) -> None:
    """The stages run in copies, so that the build never replaces the checkout's own extension."""
    for name in _FOLDERS:
        shutil.copytree(ROOT / name, target / name, ignore=shutil.ignore_patterns("*.so"))
    for name in _FILES:
        shutil.copy(ROOT / name, target)


@dataclass(frozen=True)
class Plan:
    device: str
    scratch: Path

    @property
    def built(self) -> Path:
        return self.scratch / "with_kernels"

    @property
    def unbuilt(self) -> Path:
        """On a GPU, this copy runs the ops of an installation without nvcc."""
        return self.scratch / "without_kernels"

    def rounds(self) -> list[Round]:
        preparations = [
            replace(self._job("packages", "packages"), folder=ROOT, needs=()),
            replace(self._job("machine", "machine"), folder=ROOT, needs=()),
            replace(self._job("build", "build"), needs=()),
        ]
        checks = [
            self._job("self-check", "self_check"),
            self._op_tests(),
            self._sanitizer("memcheck"),
            self._sanitizer("racecheck"),
            self._model_tests(),
            self._job("training", "training"),
            self._fallback_op_tests(),
            self._job("fallback-training", "training", kernels=False),
        ]
        # Each timing has the machine to itself.
        return [
            Round(115, preparations, overtime=115),  # Most stages are lost without the build.
            Round(125, [_with(stage, OMP_NUM_THREADS="1") for stage in checks]),
            Round(30, [self._job("op-times", "op_times")]),
            Round(85, [self._job("step-times", "step_times")]),
            Round(20, [self._job("crf-times", "crf_times")]),
            Round(25, [self._job("fallback-op-times", "op_times", kernels=False)]),
            Round(55, [self._job("fallback-step-times", "step_times", kernels=False)]),
        ]

    def _job(self, name: str, module: str, kernels: bool = True) -> Stage:
        return self._python(name, [f"benchmarks.gpu_report.jobs.{module}", self.device], kernels)

    def _python(self, name: str, arguments: Sequence[str], kernels: bool = True) -> Stage:
        folder = self.built if kernels else self.unbuilt
        inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        environment = {
            "PATH": _search_path(),
            "PYTHONPATH": os.pathsep.join([str(folder), *map(os.path.abspath, inherited)]),
            "PYTHONDONTWRITEBYTECODE": "",  # Or each stage might compile all of torch's modules.
            "LIT_BERT_BACKEND": "native" if kernels else "",  # A silent fallback would hide a bug.
            "HF_HUB_OFFLINE": "1",
            "XDG_CACHE_HOME": str(self.scratch / "cache" / name),
            "TMPDIR": str(self.scratch),
        }
        needs = ("machine", "build") if kernels else ("machine",)
        return Stage(name, [sys.executable, "-m", *arguments], folder, environment, needs)

    def _pytest(
        self, name: str, arguments: Sequence[str], workers: int = 0, kernels: bool = True
    ) -> Stage:
        command = ["pytest", "-p", "benchmarks.gpu_report.pytest_plugin", *arguments]
        command += ["-q", "--tb=short", "--no-summary", "--continue-on-collection-errors"]
        command += [f"--basetemp={self.scratch / name}"]
        if workers and find_spec("xdist"):
            command += ["-p", "xdist", f"--numprocesses={workers}", "--dist=worksteal"]
        # Other plugins of this environment would slow the start, and might change the tests.
        return _with(self._python(name, command, kernels), PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")

    def _op_tests(self) -> Stage:
        tests = [
            "tests/ops",
            "--ignore=tests/ops/test_registration.py",
            f"--ignore={_FALLBACK_TESTS}",
        ]
        if self.device == "cpu":
            return self._pytest(
                "op-tests", [*tests, "-k", "non_contiguous and portable"], workers=1
            )
        return self._pytest("op-tests", [*tests, "--gpu=cuda"], workers=min(6, _cores() // 3))

    def _fallback_op_tests(self) -> Stage:
        chosen = "cuda" if self.device == "cuda" else "cpu and layout"
        return self._pytest("fallback-op-tests", [_FALLBACK_TESTS, "-k", chosen], kernels=False)

    def _model_tests(self) -> Stage:
        tests = [*_MODEL_TESTS, f"--accelerator={self.device}"]
        if self.device == "cpu":
            return self._pytest("model-tests", [*tests, "-k", "gradients and classify or sharded"])
        return self._pytest("model-tests", tests, workers=min(4, _cores() // 4))

    def _sanitizer(self, tool: str) -> Stage:
        chosen = ["--gpu=cuda", "-k", "not bf16"]  # The kernels for bf16 are those for fp16.
        if self.device == "cpu":
            chosen = ["-k", "portable and fp32 and not attention"]
        stage = self._pytest(tool, [*_SANITIZED, *chosen])
        if not (program := shutil.which("compute-sanitizer", path=stage.environment["PATH"])):
            return replace(stage, absent_tool="compute-sanitizer")
        options = ["--tool", tool, "--error-exitcode", "99", "--print-limit", "20"]
        # PyTorch's own kernels and calls raise false alarms, and are slow to check.
        options += ["--kernel-name", "kns=lit_bert"]
        if tool == "memcheck":
            options += ["--report-api-errors", "no"]
        stage = replace(stage, command=[program, *options, *stage.command])
        # In PyTorch's pool of memory, an access past a tensor's end would still be a valid one.
        return _with(stage, PYTORCH_NO_CUDA_MEMORY_CACHING="1")


def _with(stage: Stage, **variables: str) -> Stage:
    return replace(stage, environment={**stage.environment, **variables})


def _cores() -> int:
    return os.cpu_count() or 1


def _search_path() -> str:
    """Add this Python's programs, as activating its environment would, and the CUDA toolkit's."""
    folders = os.get_exec_path()
    if (own := str(Path(sys.executable).parent)) not in folders:
        folders.insert(0, own)
    toolkit = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda"
    return os.pathsep.join([*folders, f"{toolkit}/bin"])


def only(names: Sequence[str], rounds: Sequence[Round]) -> list[Round]:
    """Keep the named stages, and the stages that they need."""
    stages = {stage.name: stage for each in rounds for stage in each.stages}
    kept = {*names, *(need for name in names for need in stages[name].needs)}
    thinned = (Round(x.share, [stage for stage in x.stages if stage.name in kept]) for x in rounds)
    return [each for each in thinned if each.stages]
