"""One target's build output: kept whole in a file, and watched for stages and errors."""

import contextlib
import json
import re
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opbake.explain.failed_step import PODMAN_STEP, STEP_AND_TEXT
from opbake.guest.protocol import COMPILED_MARK, ERROR_MARK, FAILED_MARK, NOTE_MARK, PROGRESS_MARK, STAGE_MARK
from opbake.model.errors import Failed, OpbakeError, Unavailable
from opbake.model.text import printable
from opbake.pipeline.reporter import Progress

_ERROR = re.compile(
    r"(?:^|: |\) ?)(?:fatal )?error(?: #[\w-]+)?: |^[\w.]*(?:Error|Exception): |^E: |^ERROR: |^\s*\u00d7 "
    r"|^error running container|nvcc fatal|undefined reference to|cannot find -l|No space left on device"
    r"|internal compiler error: |^qemu[\w-]*: (?:uncaught|QEMU internal)"
)
# How Podman announces the first stage of the team's own Containerfile.
_TEAM_STAGE = re.compile(r"STEP 1/\d+: FROM \S+ AS team-")
_PROGRESS = re.compile(re.escape(PROGRESS_MARK) + r"(\d{1,9})/(\d{1,9})")
_TEAM_STEPS = "running the steps of containerfile:"
_MAX_ERROR_LINES = 8
_MACHINE_FAULTS = (
    (re.compile("no space left on device", re.I), "disk-full", "Free some space in the engine's store."),
    (re.compile("Killed signal|signal 9"), "out-of-memory", "Give the engine more memory, or set MAX_JOBS=1."),
)


@dataclass
class _Stage:
    name: str
    refusal: Failed | None = None
    first_error: list[str] = field(default_factory=list)
    last_line: str = ""

    def read(self, line: str) -> None:
        if self._goes_on_with(line) or (not self.first_error and _ERROR.search(line)):
            self.first_error.append(line.rstrip())
        self.last_line = line.rstrip() or self.last_line

    def _goes_on_with(self, line: str) -> bool:
        """Tell whether a line continues the first error. uv gives its reasons on indented lines."""
        is_open = self.first_error[-1:] == [self.last_line] and len(self.first_error) < _MAX_ERROR_LINES
        return is_open and line.startswith(" ")


def _fields(line: str, mark: str, *keys: str) -> dict[str, Any] | None:
    """Parse the JSON after a mark. Anything in a build can print a mark, so it may not be whole."""
    with contextlib.suppress(ValueError):
        fields = json.loads(line.removeprefix(mark)) if line.startswith(mark) else None
        if isinstance(fields, dict) and fields.keys() >= set(keys):
            return fields
    return None


class BuildLog:
    def __init__(self, path: Path, progress: Progress, redact: Callable[[str], str], shown: Path | None = None) -> None:
        """Prepare a log at `path`. `shown` is where the log will be once the build has ended."""
        self._shown = shown or path
        self._path = path
        self._progress = progress
        self._redact = redact
        self._stages = {"": _Stage("starting")}
        self._failed: _Stage | None = None
        self._lock = threading.RLock()
        self.notes: list[str] = []
        self.compiled: dict[str, float] | None = None

    def __enter__(self) -> "BuildLog":
        self._file = self._path.open("w", encoding="utf-8")
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def stage(self, name: str) -> None:
        self.write(STAGE_MARK + name)

    def note(self, text: str) -> None:
        self.write(NOTE_MARK + text)

    def paused(self) -> AbstractContextManager[None]:
        return self._progress.paused()

    def transfer(self, done: int, total: int) -> None:
        self._progress.transfer(done, total)

    @property
    def has_failed(self) -> bool:
        return self._failed is not None

    def record(self, line: str) -> None:
        """Keep a line without reading it."""
        with self._lock:
            print(self._redact(printable(line)), file=self._file, flush=True)

    def write(self, line: str) -> None:
        with self._lock:
            self.record(line)
            self._read(printable(line))

    def _read(self, line: str) -> None:
        match = STEP_AND_TEXT.match(line)
        if self._failed or not match:
            return
        # Marks are read before secrets are removed, as a secret may be a word such as `cache`.
        step, text = match.groups("")
        if _TEAM_STAGE.search(text):
            self._stages[step] = _Stage(_TEAM_STEPS)
            self._progress.stage(_TEAM_STEPS)
        elif PODMAN_STEP.match(text) and step in self._stages:
            # The instruction before it succeeded, so its errors were harmless.
            self._stages[step] = _Stage(self._stages[step].name, last_line=self._redact(text))
        elif text.startswith(STAGE_MARK):
            self._stages[step] = _Stage(self._redact(text.removeprefix(STAGE_MARK)))
            self._progress.stage(self._stages[step].name)
        elif text.startswith(NOTE_MARK):
            note = self._redact(text.removeprefix(NOTE_MARK))
            if note not in self.notes:
                self.notes.append(note)
                self._progress.note(note)
        elif files := _PROGRESS.match(text):
            stage = self._stages.setdefault(step, _Stage("building"))
            self._progress.compiled(stage.name, int(files[1]), int(files[2]))
        elif compiled := _fields(text, COMPILED_MARK, "files", "cached", "seconds"):
            self.compiled = compiled
            self._progress.note("{cached} of {files} files came from the cache".format_map(compiled))
        elif error := _fields(text, ERROR_MARK, "code", "message", "fix"):
            message, fix = (self._redact(str(error[key])) for key in ("message", "fix"))
            self._stages.setdefault(step, _Stage("building")).refusal = Failed(str(error["code"]), message, fix)
        elif text == FAILED_MARK:
            self._failed = self._stages.get(step)
        else:
            self._stages.setdefault(step, _Stage("building")).read(self._redact(text))

    def first_error(self) -> OpbakeError:
        """Return the first error of the stage that failed. Those after it only follow from it."""
        stage = self._failed or self._stages[""]
        if stage.refusal:
            return stage.refusal
        message = "\n".join(stage.first_error).strip() or stage.last_line
        for pattern, code, fix in _MACHINE_FAULTS:
            if pattern.search(message + stage.last_line):
                return Unavailable(code, message, fix)
        return Failed("build-failed", message, f"This happened while {stage.name}. See {self._shown}.")
