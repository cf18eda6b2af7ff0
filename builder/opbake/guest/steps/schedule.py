"""Running the compile commands of all ops together, longest first. setup.py would take one op at a time."""

from __future__ import annotations

import json
import shlex
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Sequence

from .notes import note
from .unity import MergedTree

Run = Callable[[Sequence[str]], "subprocess.CompletedProcess[str]"]


@dataclass(frozen=True)
class Job:
    source: Path
    output: Path
    command: tuple[str, ...]
    parts: tuple[Job, ...] = ()
    """The jobs that a merged one stands for."""

    @property
    def is_device_code(self) -> bool:
        return self.source.suffix in (".cu", ".hip")


def jobs_in(ninja_folder: str) -> list[Job]:
    """The commands that torch wrote for one op."""
    listed = subprocess.check_output(["ninja", "-C", ninja_folder, "-t", "compdb"])
    return [
        Job(Path(each["file"]), Path(each["output"]), tuple(shlex.split(each["command"])))
        for each in json.loads(listed)
    ]


def merged(name: str, jobs: list[Job], tree: MergedTree) -> list[Job]:
    parts = [job for job in jobs if not job.is_device_code and tree.includes_torch(job.source)]
    if len(parts) < 2:
        return jobs
    first, source = parts[0], tree.merge(name, [job.source for job in parts])
    command = tuple(str(source) if word == str(first.source) else tree.relocate(word) for word in first.command)
    return [Job(source, first.output, command, tuple(parts)), *(job for job in jobs if job not in parts)]


def longest_first(jobs: list[Job], tree: MergedTree) -> list[Job]:
    def cost(job: Job) -> tuple[bool, int]:
        return job.is_device_code, len(job.parts) or tree.includes_torch(job.source)

    return sorted(jobs, key=cost, reverse=True)


def compile_all(jobs: list[Job], run: Run, workers: int) -> None:
    """Afterwards each job's output exists; of a merged job's parts, only those that it did not stand for."""
    has_failed = threading.Event()

    def attempt(job: Job) -> None:
        if has_failed.is_set():
            return
        started = time.monotonic()
        job.output.parent.mkdir(parents=True, exist_ok=True)
        result = run(job.command)
        if result.returncode != 0 and job.parts:
            note(f"the files of {job.source.stem} do not compile as one, so they are compiled apart")
            for part in job.parts:
                attempt(part)
            return
        print(f"{shlex.join(job.command)}\n{result.stdout}{job.source.name}: {time.monotonic() - started:.1f} s")
        if result.returncode != 0:
            has_failed.set()
            result.check_returncode()

    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(attempt, jobs))
