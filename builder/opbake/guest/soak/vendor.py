"""What the vendor's tools and logs say while the ranks still hold the cards."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import time
from pathlib import Path
from typing import Sequence

from .soak_request import MAX_TEXT_BYTES, MONITOR_SECONDS


def read_end(path: Path) -> str:
    try:
        with path.open("rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - MAX_TEXT_BYTES))
            return file.read(MAX_TEXT_BYTES).decode(errors="replace")
    except OSError:
        return ""


def read_logs(scratch: Path, name: str) -> str:
    """Read the start of every card's log of this name, where its first fault is."""
    paths, parts = sorted(scratch.rglob(name)), []
    for path in paths:
        with contextlib.suppress(OSError), path.open("rb") as file:
            start = file.read(MAX_TEXT_BYTES // len(paths)).decode(errors="replace")
            parts.append(f"==> {path.relative_to(scratch)} <==\n{start}\n")
    return "".join(parts)


class Monitors:
    """They run side by side and are not waited for beyond a limit, as a hung card hangs them too."""

    def __init__(self, commands: Sequence[Sequence[str]], scratch: Path) -> None:
        self._deadline = time.monotonic() + MONITOR_SECONDS
        self._started = []
        for number, command in enumerate(commands):
            if shutil.which(command[0]):
                path = scratch / f"{number}.monitor"
                with contextlib.suppress(OSError), path.open("wb") as output:
                    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
                    self._started.append((command, process, path))

    def outputs(self) -> dict[str, str]:
        """Collect the output of each program that is installed."""
        outputs: dict[str, str] = {}
        for command, process, path in self._started:
            try:
                ending = f"exit status {process.wait(max(0, self._deadline - time.monotonic()))}"
            except subprocess.TimeoutExpired:
                process.kill()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(0.5)
                ending = f"no answer within {MONITOR_SECONDS} s"
            text = f"$ {' '.join(command)}\n{read_end(path)}\n[{ending}]\n"
            outputs[command[0]] = outputs.get(command[0], "") + text
        return outputs
