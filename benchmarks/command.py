"""Runs `minos-bridge` in a new process, and measures it. Linux only."""

import os
import subprocess
import sys
import time

# `ru_maxrss` would start from this process's own peak, which a child inherits.
_COMMAND = """
import sys
from minos_bridge.cli import main
status = main(sys.argv[1:])
print(*[line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")])
sys.exit(status)
"""


def run_command(arguments: list[str], folder: str) -> tuple[float, float, int]:
    """The seconds, the CPU seconds and the peak memory in bytes, start-up included."""
    cpu, start = sum(os.times()[2:4]), time.perf_counter()
    done = subprocess.run([sys.executable, "-c", _COMMAND, *arguments], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return time.perf_counter() - start, sum(os.times()[2:4]) - cpu, int(done.stdout.split()[-1]) * 1024
