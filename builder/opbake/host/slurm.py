"""Running one shell script on each of several nodes, with `srun`. Slurm's own variables say where."""

import contextlib
import os
import re
import shutil
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence

from opbake.host import leases
from opbake.host.pipes import Pipes
from opbake.host.process import LineWatcher, capture, converse
from opbake.model.errors import Unavailable

# They override what the user's allocation, or shell, has set for its own tasks.
_FIXED_OPTIONS = (
    "--ntasks-per-node=1", "--distribution=block", "--cpu-bind=none", "--mpi=none", "--export=ALL", "--chdir=/",
    # When one node fails, the others must live to give their stacks.
    "--kill-on-bad-exit=0", "--wait=0",
)  # fmt: skip
# These would label the lines, or send them elsewhere.
_REDIRECTING = re.compile(r"SLURM_(LABELIO|UNBUFFEREDIO|STD(IN|OUT|ERR)MODE)")
_WAITING = re.compile(r"srun: .*(queued and waiting|has been allocated|step creation|not available).*")
_TASK_ENDED = re.compile(r"srun: error: \S+: tasks? (?P<tasks>\d{1,4}([,-]\d{1,4})*): (?P<how>.+)")
_NODE_FAILED = re.compile(r"Node failure on (?P<node>\S+)")
_CANCELLED = re.compile(r"\*\*\* (?P<how>(JOB|STEP) .* CANCELLED .*?) \*\*\*")
_LEAVING_SECONDS = 6


def require_slurm() -> None:
    for program in ("srun", "scancel"):
        if not shutil.which(program):
            fix = "Run this on a login node of a Slurm cluster, or leave out --nodes to soak on this machine."
            raise Unavailable("no-slurm", f"--nodes needs Slurm, and `{program}` is not on the PATH.", fix)


def address_of(node: str) -> str:
    """Return the address at which Slurm reaches a node. Its name need not be known to DNS."""
    if not shutil.which("sinfo"):
        return node
    listed = capture(["sinfo", "--noheader", "--all", "--Node", f"--nodes={node}", "--format=%o"], timeout=30)
    return next(iter(listed.stdout.decode(errors="replace").split()), node)


class Remarks(LineWatcher):
    """What srun, and the programs that it starts, print to stderr."""

    def __init__(self, on_wait: Callable[[str], None]) -> None:
        self._on_wait = on_wait
        self.lines: deque[str] = deque(maxlen=200)
        self.ended_tasks: dict[int, str] = {}
        self.failed_nodes: set[str] = set()
        self.cancellation = ""

    def read(self, line: bytes) -> None:
        text = line.decode(errors="replace")
        # srun says this of --cpu-bind=none where nothing is ever bound, and it is never the cause.
        if "lacks support for cpu binding" not in text:
            self.lines.append(text)
        task, failure, cancelled = _TASK_ENDED.match(text), _NODE_FAILED.search(text), _CANCELLED.search(text)
        if task:
            for span in task["tasks"].split(","):
                bounds = list(map(int, span.split("-")))
                self.ended_tasks |= dict.fromkeys(range(bounds[0], bounds[-1] + 1), task["how"])
        elif failure:
            self.failed_nodes.add(failure["node"])
        elif cancelled:
            self.cancellation = self.cancellation or cancelled["how"]
        elif _WAITING.match(text):
            self._on_wait(text)

    @property
    def last_words(self) -> str:
        return self.cancellation or "; ".join(list(self.lines)[-3:]) or "srun ended, and gave no reason"


@contextlib.contextmanager
def srun(
    nodes: int, command: Sequence[str], env: Mapping[str, str], output: LineWatcher, remarks: Remarks
) -> Iterator[Pipes]:
    """Run a command once on each node. Each gets all of stdin, and must end when that closes."""
    name = leases.new_name(0)
    options = [f"--nodes={nodes}", f"--ntasks={nodes}", f"--job-name={name}", *_FIXED_OPTIONS]
    if "SLURM_JOB_ID" in os.environ:
        # The shell that opbake was typed in may itself be a step that holds the cards.
        options.append("--overlap")
    env = {variable: value for variable, value in env.items() if not _REDIRECTING.fullmatch(variable)}
    # Inside an allocation only a step has this name, so the user's job is never cancelled.
    cancel = ["scancel", f"--name={name}"]
    with converse(["srun", *options, *command], output.write, remarks.write, env, cancel) as pipes:
        try:
            yield pipes
        finally:
            # Slurm would kill the tasks outright, and their scratch files would stay on the nodes.
            pipes.send(b"", is_last=True)
            deadline = time.monotonic() + _LEAVING_SECONDS
            while output.has_spoken and not pipes.has_exited and time.monotonic() < deadline:
                pipes.serve(0.05)
