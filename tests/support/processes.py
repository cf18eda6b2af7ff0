"""Finding the processes that a test's opbake has led to, containers included, and waiting on them."""

import contextlib
import os
import subprocess
import time
from pathlib import Path

from tests.support.cli import COMMAND, Ran


def wait_until(condition, seconds=240):
    """Generous, as the machine may be busy. Returns what the condition gave."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Waited {seconds} s in vain."
        time.sleep(0.1)
    return result


def processes_with(mark, part="environ"):
    """Each living process that has this text in its environment or `cmdline`, with its arguments."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if mark.encode() in (folder / part).read_bytes():
                found[int(folder.name)] = (folder / "cmdline").read_text(errors="replace").split("\0")
    return found


def children_of(pid):
    return [
        int(child) for task in Path(f"/proc/{pid}/task").iterdir() for child in (task / "children").read_text().split()
    ]


def containers_of(engine, pid):
    """Those that one opbake process made, whatever else runs on the machine."""
    command = [engine.name, "ps", "--all", "--format={{.Names}}", f"--filter=name=^/?opbake-[0-9a-f]+-{pid}-"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


class Running:
    """opbake in the background, as a terminal's job: in a process group of its own."""

    def __init__(self, folder, *arguments, env=None):
        folder.mkdir(parents=True, exist_ok=True)
        self._out, self._err = folder / "stdout", folder / "stderr"
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                [*COMMAND, *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                cwd=folder,
                env=os.environ | (env or {}),
                start_new_session=True,
            )
        self.pid = self.process.pid

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.terminate()
        self.process.wait()

    def until(self, condition):
        def checked():
            assert self.process.poll() is None, self._err.read_text() + self._out.read_text()
            return condition()

        return wait_until(checked)

    def signal(self, number):
        os.killpg(self.pid, number)

    def finish(self):
        ran = Ran(self.process.wait(600), self._out.read_text(), self._err.read_text())
        assert "Traceback (most recent call last)" not in ran.stderr, ran.stderr
        return ran
