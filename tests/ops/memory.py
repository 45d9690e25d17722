import re
from pathlib import Path


def peak_megabytes():
    """Not `ru_maxrss`, which a new process inherits from its parent."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) // 1024
