"""How the command gets its memory. As a library, the package leaves this to the program."""

import ctypes
import os
import platform
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage/enabled")


def tune_allocator() -> None:
    if platform.libc_ver()[0] != "glibc":
        return
    # glibc would hand each large block back, and every step would fault them in again.
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    # A weight's column touches a small page in every row. torch reads this at its first tensor.
    if _HUGE_PAGES.is_file() and "[madvise]" in _HUGE_PAGES.read_text():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
