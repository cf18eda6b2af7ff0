"""Finding the processes that a test's opbake has led to, containers included, and waiting on them."""

import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path

from tests.support.cli import COMMAND, Ran


def wait_until(condition, seconds=600):
    """Generous, as the machine may be busy. Returns what the condition gave."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Waited {seconds} s in vain."
        time.sleep(0.1)
    return result


def processes_with(mark, part="cmdline"):
    """Each living process that has this text in that part, with its arguments. Only root sees every `environ`."""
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
        self.stdout, self.stderr = folder / "stdout", folder / "stderr"
        with self.stdout.open("w") as out, self.stderr.open("w") as err:
            self.process = subprocess.Popen(
                [*COMMAND, *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                cwd=folder,
                env=os.environ | (env or {}),
                start_new_session=True,
                # A test run that is itself a background job would pass on that it ignores Ctrl-C.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        self.pid = self.process.pid

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.terminate()
        self.process.wait()

    def until(self, condition):
        def checked():
            assert self.process.poll() is None, self.stderr.read_text() + self.stdout.read_text()
            return condition()

        return wait_until(checked)

    def signal(self, number):
        os.killpg(self.pid, number)

    def kill_with_helpers(self):
        """As when a whole job is killed: the process that would have cleaned up goes too."""
        self.signal(signal.SIGSTOP)
        for pid in (*children_of(self.pid), self.pid):
            os.kill(pid, signal.SIGKILL)
        self.process.wait()

    def finish(self):
        ran = Ran(self.process.wait(600), self.stdout.read_text(), self.stderr.read_text())
        assert "Traceback (most recent call last)" not in ran.stderr, ran.stderr
        return ran
