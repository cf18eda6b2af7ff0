"""The runner for many nodes: one Slurm job, with one container on each node that runs each request in turn."""

import base64
import contextlib
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from opbake.guest.protocol import Request
from opbake.guest.soak.soak_request import RELAY_MARK, Order
from opbake.host import slurm
from opbake.host.apptainer import Apptainer
from opbake.host.pipes import Pipes
from opbake.host.process import Finished, Tail, Watcher
from opbake.model.durations import clock
from opbake.model.errors import BadInput, Unavailable
from opbake.model.text import printable
from opbake.verify.device_options import DeviceRun
from opbake.verify.relays import Relays
from opbake.verify.runners import ImageRunner, guest_command, guest_input, probe_timeout

# The size tells the SIF from an older one at the same path on a node's own disk.
_ON_EACH_NODE = f"""
if [ "$(stat -L -c %s "$1" 2>/dev/null)" = "$2" ] && [ -r "$1" ]; then state=started; else state=absent; fi
echo "{RELAY_MARK}$SLURM_PROCID $state $(printf %s "$SLURMD_NODENAME" | base64 -w 0)"
shift 2
[ $state = started ] && exec "$@" "$SLURM_PROCID"
"""
_PYTHON_SETTING = re.compile(r"((APPTAINER|SINGULARITY)ENV_)?PYTHON.*")
_TICK_SLACK_SECONDS = 3
# Slurm's account of why a job ends can come just after the tasks' own end.
_SETTLE_SECONDS = 1


class NodesRunner:
    def __init__(self, image: ImageRunner, pipes: Pipes, relays: Relays, remarks: slurm.Remarks, stall: int) -> None:
        self._image, self._pipes, self._remarks = image, pipes, remarks
        self._silence_limit = stall + _TICK_SLACK_SECONDS
        self._served_at = time.monotonic()
        self.relays = relays.all

    @property
    def names(self) -> list[str]:
        return [relay.name for relay in self.relays]

    def run(self, entry: str, request: Request, timeout: float, watcher: Watcher | None = None) -> Finished:
        """Run on every node, and return the first failure. A `watcher` gets whole lines from all of them."""
        return _first_failure(self.run_everywhere(entry, request, timeout, watcher))

    def run_everywhere(
        self, entry: str, request: Request, timeout: float, watcher: Watcher | None = None
    ) -> list[Finished]:
        command = guest_command(self._image.python, entry, request)
        stdin = base64.b64encode(guest_input(request)).decode()
        return self._carry_out(Order(tuple(command), "/", timeout, stdin, is_last=watcher is None), watcher)

    def run_as_built(self, command: Sequence[str], timeout: float, output: Tail) -> Finished:
        order = Order(tuple(command), self._image.image.workdir or "/", timeout, is_last=True)
        finished = _first_failure(self._carry_out(order, None))
        output.write(finished.stdout)
        return finished

    def send(self, text: str) -> None:
        """Write to the stdin of the command that is running on every node."""
        self._send(Order(stdin=base64.b64encode(text.encode()).decode()))

    def _send(self, order: Order) -> None:
        self._pipes.send(f"{order.to_json()}\n".encode())

    def _carry_out(self, order: Order, watcher: Watcher | None) -> list[Finished]:
        for relay in self.relays:
            relay.expect(order.seconds, watcher)
        self._send(order)
        stop_reason = ""
        while not stop_reason and not all(relay.is_over for relay in self.relays):
            self._serve(self._silence_limit)
            if watcher is None:
                self._require_every_node()
            else:
                stop_reason = watcher.why_stop()
        results = [relay.result() for relay in self.relays]
        if not all(finished.ok for finished in results):
            self._require_job()
        return [replace(finished, stop_reason=stop_reason or finished.stop_reason) for finished in results]

    def _serve(self, silence_limit: float) -> None:
        """Exchange what is waiting, and note each node that has been lost."""
        has_exited = self._pipes.has_exited
        is_idle = not self._pipes.serve(0.05)
        away, self._served_at = time.monotonic() - self._served_at, time.monotonic()
        for task, relay in enumerate(self.relays):
            if away > _SETTLE_SECONDS:
                # opbake was itself busy or suspended, and could not have heard it.
                relay.heard_at = self._served_at
            if relay.name in self._remarks.failed_nodes:
                relay.loss = "was taken out of the job by Slurm, as a failed node"
            elif task in self._remarks.ended_tasks:
                relay.lose(f"lost its container ({self._remarks.ended_tasks[task]})")
            elif has_exited and is_idle:
                relay.lose("left the job")
            elif self._served_at - relay.heard_at > silence_limit and not relay.is_over:
                relay.lose(f"gave no sign of life for {silence_limit:.0f} s")

    def _require_job(self) -> None:
        """Raise if the job was ended from outside, which says nothing of the image or the nodes."""
        deadline = time.monotonic() + _SETTLE_SECONDS
        while time.monotonic() < deadline:
            self._serve(self._silence_limit)
        if self._remarks.failed_nodes.intersection(self.names):
            # Slurm ends the job on the sound nodes too.
            for relay in self.relays:
                relay.is_bystander = relay.name not in self._remarks.failed_nodes
        elif self._remarks.cancellation or self._pipes.has_exited:
            fix = "Start it again. If it met its time limit, raise SLURM_TIMELIMIT or the allocation's."
            raise Unavailable("job-ended", printable(f"Slurm ended the job: {self._remarks.last_words}"), fix)

    def _require_every_node(self) -> None:
        if not any(relay.loss for relay in self.relays):
            return
        self._require_job()
        lost = next(relay for relay in self.relays if relay.loss and not relay.is_bystander)
        fix = "Look at that node with `scontrol show node`, or soak on other nodes."
        raise Unavailable("slurm-failed", f"{lost.name} {lost.loss} before the soak began.", fix)

    def wait_for_start(self, on_stage: Callable[[str], None]) -> None:
        """Wait in the queue for as long as it takes, and then a limited time for the containers."""
        submitted = time.monotonic()
        while not any(relay.name or relay.loss for relay in self.relays):
            self._serve(float("inf"))
        waited = clock(time.monotonic() - submitted)
        for relay in self.relays:
            relay.heard_at = time.monotonic()
        while not all(relay.is_ready or relay.loss or relay.lacks_image for relay in self.relays):
            # Where a user may not mount a SIF, Apptainer first unpacks it.
            self._serve(5 * probe_timeout())
        self._require_start()
        on_stage(f"running on {', '.join(self.names)}, after {waited} in the queue")

    def _require_start(self) -> None:
        blind = ", ".join(relay.name for relay in self.relays if relay.lacks_image)
        if blind:
            message = f"{self._image.image.id} is missing, unreadable or another file on {blind}."
            raise BadInput("sif-not-shared", message, "Move it to a file system that the nodes share.")
        failing = [relay for relay in self.relays if relay.loss]
        if not failing:
            return
        if failing[0].name:
            message = f"The container did not start on {failing[0].name}, which {failing[0].loss}"
            fix = "Check that `srun apptainer exec` can run this SIF there."
        else:
            message = f"srun did not start the job on {len(self.relays)} node(s)"
            fix = "Ask for what the cluster or your allocation has, as with SLURM_PARTITION and SLURM_ACCOUNT."
        raise Unavailable("slurm-failed", printable(f"{message}: {self._remarks.last_words}"), fix)


def _first_failure(results: Sequence[Finished]) -> Finished:
    return next((finished for finished in results if not finished.ok), results[0])


@contextlib.contextmanager
def on_nodes(image: ImageRunner, flags: Sequence[str], device_run: DeviceRun) -> Iterator[NodesRunner]:
    """Start the SIF on the nodes as a job would, with this shell's variables but none of its Python settings."""
    assert isinstance(image.engine, Apptainer) and device_run.options.nodes
    count, sif = device_run.options.nodes, image.image.id
    # A node may have Apptainer in another folder.
    program, *start = image.engine.exec_command(sif)
    container = [Path(program).name, *start, *flags, "--no-mount=cwd", "--pwd=/", sif]
    relay = guest_command(image.python, "soak.relay:main", Request())
    command = ["/bin/sh", "-c", _ON_EACH_NODE, "opbake", sif, str(image.image.size), *container, *relay]
    env = {name: value for name, value in os.environ.items() if not _PYTHON_SETTING.fullmatch(name)}
    relays, remarks = Relays(count), slurm.Remarks(device_run.on_stage)
    device_run.on_stage(f"asking Slurm for {count} node(s)")
    with slurm.srun(count, command, env | {"PYTHONNOUSERSITE": "1"}, relays, remarks) as pipes:
        pipes.send(guest_input(Request()))
        runner = NodesRunner(image, pipes, relays, remarks, device_run.options.stall_seconds)
        runner.wait_for_start(device_run.on_stage)
        yield runner
