"""Running the compile commands of all libraries together, longest first. setup.py would take one at a time."""

from __future__ import annotations

import itertools
import json
import shlex
import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Callable, Sequence

from ..protocol import PROGRESS_MARK
from .includes import includes_torch, text_with_headers
from .narrow import NarrowHeaders

Run = Callable[[Sequence[str], Path], "subprocess.CompletedProcess[str]"]
"""Runs a command in a folder."""
LAZY_COLLECTION = "--param=ggc-min-heapsize=2097152"
"""With this, GCC collects no garbage below 2 GiB."""


class MergedTree:
    """A copy of csrc whose headers can be included twice, which several of DeepSpeed's cannot.

    With it, an op's host files compile as one, where each would spend most of its time on the same torch headers.
    Its files hold no absolute path, so the compiler cache recognises them in any workspace.
    """

    def __init__(self, csrc: Path, copy: Path) -> None:
        self._csrc = csrc
        self._copy = copy
        shutil.copytree(csrc, copy)
        for header in copy.rglob("*.h"):
            # Without its path, GCC would take two headers with the same text for one.
            guard = f"#pragma once  // {header.relative_to(copy)}\n#line 1\n"
            header.write_bytes(guard.encode() + header.read_bytes())

    def relocate(self, argument: str) -> str:
        return argument.replace(str(self._csrc), str(self._copy))

    def merge(self, name: str, sources: list[Path]) -> Path:
        merged = self._copy / f"{name}.cpp"
        merged.write_text("".join(f'#include "{source.relative_to(self._csrc)}"\n' for source in sources))
        return merged


@dataclass(frozen=True)
class Job:
    source: Path
    output: Path
    command: tuple[str, ...]
    folder: Path
    """Where the command runs."""
    text: str = ""
    """The source, with those of the project's headers that it includes."""
    shortcut: str = ""
    """How the command differs from the project's own, in a way that may not compile."""
    fallback: tuple[Job, ...] = ()
    """The jobs to run instead if it does not."""

    @property
    def is_device_code(self) -> bool:
        return self.source.suffix in (".cu", ".hip")


def job_of(source: Path, output: Path, command: Sequence[str], project: Path, folder: Path = Path()) -> Job:
    included = [(folder / word[2:]).resolve() for word in command if word.startswith("-I")]
    own = [path for path in included if project.resolve() in (path, *path.parents)]
    return Job(folder / source, folder / output, tuple(command), folder, text_with_headers(folder / source, own))


def jobs_in(ninja_folder: Path, project: Path) -> list[Job]:
    """Read the commands that torch wrote for one op."""
    listed = json.loads(subprocess.check_output(["ninja", "-C", str(ninja_folder), "-t", "compdb"]))
    return [job_of(Path(row["file"]), Path(row["output"]), shlex.split(row["command"]), project) for row in listed]


def merged(name: str, jobs: list[Job], tree: MergedTree) -> list[Job]:
    parts = [job for job in jobs if not job.is_device_code and includes_torch(job.text)]
    if len(parts) < 2:
        return jobs
    first, source = parts[0], tree.merge(name, [job.source for job in parts])
    command = tuple(str(source) if word == str(first.source) else tree.relocate(word) for word in first.command)
    text = "\n".join(job.text for job in parts)
    whole = replace(first, source=source, command=command, text=text, shortcut="as one file", fallback=tuple(parts))
    return [whole, *(job for job in jobs if job not in parts)]


def narrowed(job: Job, headers: NarrowHeaders) -> Job:
    if not headers.suit(job.text):
        return job
    flags = headers.write(job.text, job.output.with_suffix(".include"))
    if Path(job.command[0]).name == "nvcc":
        flags.append(f"-Xcompiler={LAZY_COLLECTION}")
    # Without -w, the compiler warns of an inline function whose definition was left out.
    words = [word for word in job.command if word != "-w"]
    position = next(index for index, word in enumerate(words) if word.startswith(("-I", "-isystem")))
    command = (*words[:position], *flags, *words[position:])
    return replace(job, command=command, shortcut="with narrow torch headers", fallback=(job,))


def longest_first(jobs: list[Job]) -> list[Job]:
    return sorted(jobs, key=lambda job: (includes_torch(job.text), len(job.text)), reverse=True)


def needs_fallback(job: Job, result: subprocess.CompletedProcess[str]) -> bool:
    """Tell whether a job's shortcut has failed, and say so if it has."""
    if not (job.fallback and (result.returncode != 0 or "used but never defined" in result.stdout)):
        return False
    # Without the word "error", which would be taken for the cause of a later failure.
    reason = result.stdout.partition("error")[2].partition("\n")[0]
    print(f"{job.source.name} does not compile {job.shortcut}, so it is compiled the usual way{reason}", flush=True)
    return True


def compile_all(jobs: list[Job], run: Run, workers: int) -> set[Path]:
    """Return the object files. A merged job makes one where its parts would make several."""
    has_failed, finished = threading.Event(), itertools.count(1)

    def attempt(job: Job) -> list[Path]:
        if has_failed.is_set():
            return []
        started = time.monotonic()
        job.output.parent.mkdir(parents=True, exist_ok=True)
        result = run(job.command, job.folder)
        if needs_fallback(job, result):
            return [output for other in job.fallback for output in attempt(other)]
        seconds = time.monotonic() - started
        print(f"{shlex.join(job.command)}\n{result.stdout}{job.source.name}: {seconds:.1f} s\n", end="", flush=True)
        if result.returncode != 0:
            has_failed.set()
            result.check_returncode()
        return [job.output]

    def counted(job: Job) -> list[Path]:
        outputs = attempt(job)
        if outputs:
            _report_progress(next(finished), len(jobs))
        return outputs

    _report_progress(0, len(jobs))
    with ThreadPoolExecutor(workers) as pool:
        return {output for outputs in pool.map(counted, jobs) for output in outputs}


def _report_progress(done: int, total: int) -> None:
    print(f"{PROGRESS_MARK}{done}/{total}\n", end="", flush=True)
