"""Running a soak, one container for each run."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from opbake.guest.soak.soak_request import (
    FEWEST_STEPS,
    MAX_TEXT_BYTES,
    MONITOR_SECONDS,
    SHM_COMM,
    Meeting,
    Size,
    SoakRequest,
)
from opbake.host.files import write_atomically
from opbake.host.outputs import mark_output
from opbake.host.process import STORE_LOCK_SECONDS, capture
from opbake.host.slurm import address_of
from opbake.model.accelerators import ACCELERATORS, Accelerator
from opbake.model.errors import Unavailable
from opbake.model.text import printable
from opbake.verify.cards import NO_DEVICE, device_of, with_locked_memory
from opbake.verify.device_options import DeviceRun
from opbake.verify.nodes import NodesRunner
from opbake.verify.observations import Evidence
from opbake.verify.runners import Runner, probe_timeout
from opbake.verify.soak.health import fault_in
from opbake.verify.soak.measurements import RunFacts, SoakFacts
from opbake.verify.soak.overseeing import Overseer
from opbake.verify.soak.recording import Recorder, vendor_file
from opbake.verify.soak.runs import SOAKABLE_OPS, plan_runs

LOG_NAME = "soak.log"
RANKS_ON_CPU = 2

# About 50 million parameters on a card, and 100,000 on a CPU.
_ON_CARDS = Size(width=1024, depth=4, rows=16, length=256)
_ON_CPU = Size(width=64, depth=2, rows=8, length=32)


def soak(runner: Runner, evidence: Evidence, device_run: DeviceRun) -> SoakFacts:
    """Train under each config, or else under ZeRO 2 and 3, until a run fails."""
    accelerator, names = evidence.accelerator, [op.name for op in evidence.ops]
    nodes = evidence.nodes
    ranks = nodes[0].ranks if nodes else count_ranks(device_run.options.ranks, evidence)
    runs = plan_runs(evidence.expected.configs, names, accelerator, evidence.expected.required)
    if any(run.locks_memory for run in runs):
        runner = with_locked_memory(runner, accelerator)
    if len(nodes) > 1:
        # That op works only when all ranks are on one machine.
        runs = [replace(run, ops=tuple(op for op in run.ops if op != SHM_COMM)) for run in runs]
    meeting = Meeting(len(nodes), address_of(nodes[0].name), nodes[0].equipment.free_port) if nodes else None
    who = f"{ranks} rank(s)" + (f" on each of {len(nodes)} node(s)" if nodes else "")
    done = []
    with _fresh_log(device_run.folder) as log:
        for run in runs:
            device_run.on_stage(f"soaking {who} under {run.title}")
            print(f"[opbake] {run.title}, on {who}", file=log)
            recorder = _recorder(runner, device_run, log, ranks, _vendor_names(accelerator))
            request = SoakRequest(
                device=device_of(accelerator),
                run=run,
                size=_ON_CARDS if accelerator.device_nodes else _ON_CPU,
                ranks=ranks,
                seconds=device_run.options.soak_seconds / len(runs),
                stall_seconds=device_run.options.stall_seconds,
                counted_ops=tuple(name for name in names if name in SOAKABLE_OPS),
                meeting=meeting,
                modules_variable=accelerator.modules_variable,
                module_id_file=accelerator.module_id_file,
            )
            done.append(_run(runner, request, recorder, device_run))
            fault = fault_in(done[-1])
            if fault:
                print(printable(f"[opbake] {fault.message}"), file=log)
                if not nodes:
                    _ask_monitors_here(accelerator, device_run.folder)
                break
    return SoakFacts(tuple(done), device_run.folder)


def count_ranks(asked: int | None, evidence: Evidence) -> int:
    cards = len((evidence.device and evidence.device.cards.value) or ())
    if not evidence.accelerator.device_nodes:
        return asked or RANKS_ON_CPU
    if asked and asked > cards:
        message = f"--ranks is {asked}, and there are {cards} {evidence.accelerator.name} card(s)."
        raise Unavailable(NO_DEVICE, message, "Each rank needs a card of its own. Ask for fewer.")
    return asked or cards


def _recorder(runner: Runner, device_run: DeviceRun, log: TextIO, ranks: int, vendor_names: set[str]) -> Recorder:
    if isinstance(runner, NodesRunner):
        return Overseer(device_run, log, ranks, vendor_names, runner)
    return Recorder(device_run, log, ranks, vendor_names, probe_timeout(runner) + STORE_LOCK_SECONDS)


def _run(runner: Runner, request: SoakRequest, recorder: Recorder, device_run: DeviceRun) -> RunFacts:
    options = device_run.options
    # A slow run may go past its time to reach its fewest steps. The watchdog ends one that stands still.
    timeout = options.soak_seconds + 5 * probe_timeout(runner) + FEWEST_STEPS * options.stall_seconds
    finished = recorder.follow(runner, request, timeout)
    for line in finished.stderr.splitlines():
        recorder.write_log(line)
    samples, outcome = recorder.samples, recorder.outcome
    return RunFacts(request.run, options.stall_seconds, samples, outcome, finished.error_line, recorder.transport)


def _vendor_names(accelerator: Accelerator) -> set[str]:
    return {*(program for program, *_ in accelerator.monitors), *accelerator.log_files}


def _fresh_log(folder: Path) -> TextIO:
    """Open a new log, and remove an earlier soak's files, which would pass for this one's."""
    names = {name for known in ACCELERATORS.values() for name in _vendor_names(known)}
    vendors = [vendor_file(folder, name, node).name for name in names for node in ("", "*")]
    patterns = (LOG_NAME, "rank-*.stack", *sorted(vendors))
    mark_output(folder, *patterns)
    for pattern in patterns:
        for earlier in folder.glob(pattern):
            earlier.unlink()
    return (folder / LOG_NAME).open("x", encoding="utf-8")


def _ask_monitors_here(accelerator: Accelerator, folder: Path) -> None:
    """Run one of the vendor's monitors on this machine, if the image has none, as a ROCm image does not."""
    if any(vendor_file(folder, program).exists() for program, *_ in accelerator.monitors):
        return
    command = next((command for command in accelerator.monitors if shutil.which(command[0])), None)
    if command:
        finished = capture(command, timeout=MONITOR_SECONDS, max_output=MAX_TEXT_BYTES)
        heading = f"$ {' '.join(command)}  # on the machine that runs opbake, after the ranks had ended\n"
        ending = "" if finished.ok else f"\n[{finished.error_line}]\n"
        write_atomically(vendor_file(folder, command[0]), heading.encode() + finished.stdout + ending.encode())
