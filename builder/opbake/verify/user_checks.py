"""Running the team's own `checks:`."""

import io
from collections.abc import Iterable

from opbake.explain import Cause, explain_stream
from opbake.host.engines import Sandbox
from opbake.host.process import Finished
from opbake.model.durations import MAX_SECONDS
from opbake.model.packages import UserCheck
from opbake.verify.runners import ImageRunner


def run_user_checks(
    runner: ImageRunner, checks: Iterable[UserCheck], *, device: bool = False
) -> dict[UserCheck, Finished]:
    """Those that need the device, or those that do not."""

    def run(check: UserCheck) -> Finished:
        command = check.command or ("false",)
        if command[:2] == ("sh", "-ec") and len(command) == 3:
            # On one stream, its last lines are in their true order.
            command = (*command[:2], f"exec 2>&1\n{command[2]}")
        seconds = min(check.timeout, MAX_SECONDS)
        return runner.engine.run(
            runner.image.id, command, Sandbox.AS_BUILT, timeout=seconds, device_flags=runner.device_flags
        )

    return {check: run(check) for check in checks if check.device == device}


def causes_in(results: Iterable[Finished]) -> list[Cause]:
    logs = (io.BytesIO(b"\n".join([each.stdout, each.stderr.encode()])) for each in results if not each.ok)
    return [cause for log in logs for cause in explain_stream(log).causes]
