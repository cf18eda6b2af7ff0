"""Following one run on many nodes. Each watchdog sees only its own ranks, so the host says when the run is over."""

import time
from collections.abc import Collection
from typing import TextIO

from opbake.guest.soak.soak_request import PHASES, SoakRequest
from opbake.host.process import Finished
from opbake.verify.device_options import DeviceRun
from opbake.verify.nodes import NodesRunner
from opbake.verify.runners import Runner
from opbake.verify.soak.measurements import Event, Pulse, RankState, RunEnd, Trouble
from opbake.verify.soak.recording import Recorder, stack_file

_NEVER_SAMPLED = "Its node gave no stack, and no sample.\n"


class Overseer(Recorder):
    def __init__(
        self, device_run: DeviceRun, log: TextIO, ranks: int, vendor_names: Collection[str], runner: NodesRunner
    ) -> None:
        """Prepare for a run with `ranks` ranks on each node."""
        count = len(runner.names)
        super().__init__(device_run, log, ranks * count, vendor_names, 0)
        self._runner, self._ranks, self._nodes = runner, ranks, runner.names
        unheard = [RankState(step=0, phase=PHASES[0])] * ranks
        self._pulses = [Pulse(node=node, standing="running", ranks=unheard) for node in range(count)]
        self._sampled_stacks = [(_NEVER_SAMPLED,) * ranks] * count
        self._ends: dict[int, RunEnd] = {}
        self._trouble: Trouble | None = None
        self._ordered_at = 0.0
        for node, name in enumerate(runner.names):
            numbers = ", ".join(map(str, range(node * ranks, (node + 1) * ranks)))
            self.write_log(f"[opbake] {name} has rank(s) {numbers}")

    def follow(self, runner: Runner, request: SoakRequest, timeout: float) -> Finished:
        try:
            finished = super().follow(runner, request, timeout)
        finally:
            if self._trouble != "" or len(self._ends) < len(self._pulses):
                self._save_sampled_stacks()
        if not self._malformed:
            ranks = [rank for node in range(len(self._pulses)) for rank in self._last_states(node)]
            trouble = "failure" if len(self._ends) < len(self._pulses) else self._trouble
            super()._keep(RunEnd(trouble=trouble or "", ranks=ranks))
        return finished

    def _keep(self, event: Event) -> None:
        match event:
            case Pulse() | RunEnd() if event.node >= len(self._pulses) or len(event.ranks) != self._ranks:
                self._malformed = True
            case Pulse():
                self._pulses[event.node] = event
                self._sampled_stacks[event.node] = event.stacks[: self._ranks] or self._sampled_stacks[event.node]
            case RunEnd():
                self._ends.setdefault(event.node, event)
            case _:
                super()._keep(event)

    def why_stop(self) -> str:
        """Tell the watchdogs to end, once it is time. The runner notices a node that is silent."""
        self._log.flush()
        if self._trouble is None:
            self._trouble = self._judge_standings()
        # It is repeated, as a watchdog that is still reading its request can miss it.
        if self._trouble is not None and time.monotonic() - self._ordered_at > 1:
            self._ordered_at = time.monotonic()
            self._runner.send(f"{self._trouble or 'done'}\n")
        return "its answer is malformed" if self._malformed else ""

    def _judge_standings(self) -> Trouble | None:
        """Return how the run ends, or None while it goes on."""
        standings = {pulse.standing for pulse in self._pulses}
        if "failure" in standings or any(relay.is_over for relay in self._runner.relays):
            return "failure"
        if standings == {"done"}:
            return ""
        # The ranks of one node may rightly wait long for another that is still working.
        if "stopped" in standings or "running" not in standings:
            return "stall"
        return None

    def _last_states(self, node: int) -> list[RankState]:
        relay, lost = self._runner.relays[node], ""
        if node not in self._ends and not relay.is_bystander:
            lost = relay.loss or f"lost its watchdog ({relay.result().error_line})"
        ranks = self._ends.get(node, self._pulses[node]).ranks
        return [rank.model_copy(update={"node": relay.name, "lost": lost}) for rank in ranks]

    def _save_sampled_stacks(self) -> None:
        """Save the last sample of each rank that gave no stack."""
        for node, stacks in enumerate(self._sampled_stacks):
            for number, stack in enumerate(stacks, node * self._ranks):
                self._save(stack_file(self._folder, number), stack)
