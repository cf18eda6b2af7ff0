"""Running the team's own `checks:`."""

import io
from collections.abc import Iterable
from dataclasses import replace

from opbake.explain import Cause, explain_stream
from opbake.host.process import Finished, Tail
from opbake.model.durations import MAX_SECONDS
from opbake.model.packages import UserCheck
from opbake.verify.runners import CommandRunner, slowdown_of

_KEPT_BYTES = 1 << 20


def run_user_checks(
    runner: CommandRunner, checks: Iterable[UserCheck], *, device: bool = False
) -> dict[UserCheck, Finished]:
    """Run the checks that need the device, or those that do not."""
    return {check: _run(runner, check) for check in checks if check.device == device}


def _run(runner: CommandRunner, check: UserCheck) -> Finished:
    command = check.command or ("false",)
    if command[:2] == ("sh", "-ec") and len(command) == 3:
        # On one stream, its last lines are in their true order.
        command = (*command[:2], f"exec 2>&1\n{command[2]}")
    output = Tail(_KEPT_BYTES)
    finished = runner.run_as_built(command, min(check.timeout * slowdown_of(runner), MAX_SECONDS), output)
    return replace(finished, stdout=bytes(output.kept))


def causes_in(results: Iterable[Finished]) -> list[Cause]:
    """Find the known causes in the output of the checks that failed."""
    causes: list[Cause] = []
    for finished in results:
        if not finished.ok:
            causes += explain_stream(io.BytesIO(finished.stdout + b"\n" + finished.stderr.encode())).causes
    return causes
