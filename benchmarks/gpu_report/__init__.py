"""`make gpu-report`: builds, tests and times lit_bert on this machine, and writes one report.

Each stage is a child process, so it can crash, hang or lack a package without harming the others.
Only `jobs/` and the pytest plugin run there. The rest needs nothing but the standard library.
"""

from pathlib import Path

ROOT = Path(__file__).parents[2]
