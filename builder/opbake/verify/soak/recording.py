"""Following one run from outside its container, and keeping what it sends."""

import json
import time
from collections.abc import Collection
from pathlib import Path
from typing import TextIO

from opbake.guest.soak.soak_request import EVENT_MARK, MAX_TEXT_BYTES, MONITOR_SECONDS, MOST_SAMPLES, SoakRequest
from opbake.host.files import write_atomically
from opbake.host.process import Finished, LineWatcher
from opbake.model.text import printable
from opbake.verify.device_options import DeviceRun
from opbake.verify.runners import Runner
from opbake.verify.soak.blame import blame
from opbake.verify.soak.measurements import EVENT, Event, LogLine, RunEnd, Sample, Stack, VendorText
from opbake.verify.soak.transport import Transport

MAX_LOG_BYTES = 64 << 20
# The watchdog ticks each second, except while it waits for the vendor's tools.
_TICK_SLACK_SECONDS = 3
_WIND_UP_SECONDS = MONITOR_SECONDS + 4


def stack_file(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank}.stack"


def vendor_file(folder: Path, name: str, node: str = "") -> Path:
    return folder / Path(name).with_suffix(f".{node}.txt" if node else ".txt")


class Recorder(LineWatcher):
    """The image chooses no file's name: ranks and vendors' names count only if they were asked for."""

    def __init__(
        self, device_run: DeviceRun, log: TextIO, ranks: int, vendor_names: Collection[str], start_seconds: int
    ) -> None:
        self._folder, self._announce = device_run.folder, device_run.on_stage
        self._stall = device_run.options.stall_seconds
        self._log, self._vendor_names = log, vendor_names
        self._nodes = [""]
        self.samples: list[list[Sample]] = [[] for _ in range(ranks)]
        self.outcome: RunEnd | None = None
        self.transport = Transport()
        self._room = MAX_LOG_BYTES - log.tell()
        self._malformed = False
        self._saved: set[Path] = set()
        self._allow(start_seconds)

    def follow(self, runner: Runner, request: SoakRequest, timeout: float) -> Finished:
        return runner.run("soak.watchdog:main", request, timeout, self)

    def _allow(self, seconds: int) -> None:
        self._allowed, self._deadline = seconds, time.monotonic() + seconds

    def read(self, line: bytes) -> None:
        if not line.startswith(EVENT_MARK.encode()):
            self.write_log(line.decode(errors="replace"))
            return
        try:
            # Python's reader, as the guest may write NaN.
            event = EVENT.validate_python(json.loads(line[len(EVENT_MARK) :]))
        except (ValueError, RecursionError):
            self._malformed = True
            return
        if self.outcome is None:
            self._allow(self._stall + _TICK_SLACK_SECONDS)
        self._keep(event)

    def _keep(self, event: Event) -> None:
        match event:
            case LogLine():
                self.transport.read(event.text)
                self.write_log(event.text)
            # A run that is slow to reach its fewest steps samples each of them, past its time.
            case Sample() if event.rank < len(self.samples) and len(self.samples[event.rank]) < 2 * MOST_SAMPLES:
                self.samples[event.rank].append(event)
            case RunEnd() if self.outcome is None and len(event.ranks) == len(self.samples):
                self.outcome = event
                self._allow(_WIND_UP_SECONDS)
                if event.trouble:
                    # The verdict waits for the container's removal, and so for an engine that may be busy.
                    self._announce(printable(blame(event, self._stall).message[:500]))
            case Stack() if event.rank < len(self.samples):
                self._save(stack_file(self._folder, event.rank), event.text)
            case VendorText() if event.name in self._vendor_names and event.text and event.node < len(self._nodes):
                self._save(vendor_file(self._folder, event.name, self._nodes[event.node]), event.text)

    def write_log(self, line: str) -> None:
        if self._room > 0:
            text = printable(line[:MAX_TEXT_BYTES]) + "\n"
            self._room -= len(text.encode())
            self._log.write(text)

    def _save(self, path: Path, text: str) -> None:
        if path not in self._saved:
            self._saved.add(path)
            write_atomically(path, printable(text).encode()[: 4 * MAX_TEXT_BYTES])

    def why_stop(self) -> str:
        self._log.flush()
        if self._malformed:
            return "its answer is malformed"
        return f"no sign of life for {self._allowed} s" if time.monotonic() > self._deadline else ""
