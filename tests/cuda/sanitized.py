"""`python -m tests.cuda.sanitized ...` is pytest under AddressSanitizer."""

import os
import subprocess
import sys


def command_and_environment(*arguments):
    # It must be loaded first, so as to hand out the tensors' memory. Without the C++ library beside
    # it, it would miss the function that throws.
    libraries = [
        subprocess.check_output(
            [os.environ.get("CXX", "c++"), f"-print-file-name={name}"], text=True
        )
        for name in ("libasan.so", "libstdc++.so")
    ]
    environment = {
        **os.environ,
        "LD_PRELOAD": " ".join(path.strip() for path in libraries),
        # Python frees little at exit, and the check of returned frames cannot follow fibres.
        "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0",
    }
    # Or its report would be lost with the process, in pytest's capture.
    return [sys.executable, "-m", "pytest", "--capture=sys", *arguments], environment


if __name__ == "__main__":
    command, environment = command_and_environment(*sys.argv[1:])
    os.execve(command[0], command, environment)
