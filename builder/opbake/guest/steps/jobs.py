"""How many compilers this machine can run at once."""

from __future__ import annotations

import contextlib
import fcntl
import math
import os
from pathlib import Path
from typing import Iterator

CGROUP = Path("/sys/fs/cgroup")


def _numbers(*files: Path) -> list[int]:
    """Read the positive numbers in those of the files that exist. "No limit" is `max` or -1."""
    words = " ".join(file.read_text() for file in files if file.is_file()).split()
    return [int(word) for word in words if word.isdigit()]


def usable_cores(cgroup: Path = CGROUP) -> int:
    cores = len(os.sched_getaffinity(0))
    quota = _numbers(cgroup / "cpu.max", cgroup / "cpu/cpu.cfs_quota_us", cgroup / "cpu/cpu.cfs_period_us")
    return min(cores, math.ceil(quota[0] / quota[1])) if len(quota) == 2 else cores


def usable_memory(cgroup: Path = CGROUP, meminfo: Path = Path("/proc/meminfo")) -> int:
    available = int(meminfo.read_text().split("MemAvailable:")[1].split()[0]) << 10
    return min([available, *_numbers(cgroup / "memory.max", cgroup / "memory/memory.limit_in_bytes")])


def job_count(cgroup: Path = CGROUP, gigabytes_per_job: int = 3) -> int:
    asked = os.environ.get("MAX_JOBS", "")
    limits = [usable_cores(cgroup), usable_memory(cgroup) // (gigabytes_per_job << 30)]
    return max(1, min(limits + ([int(asked)] if asked.isdigit() else [])))


@contextlib.contextmanager
def own_turn(shared_folder: Path) -> Iterator[None]:
    """Wait for this opbake process's other compiles, because each one fills the cores and the memory."""
    if not shared_folder.is_dir():
        yield
        return
    with (shared_folder / "turns").open("a") as file:
        # Each process locks its own byte, so that no build waits for a stranger's.
        fcntl.lockf(file, fcntl.LOCK_EX, 1, int(os.environ.get("OPBAKE_PROCESS", "0")))
        yield
