"""Did each of the team's own checks exit 0?"""

from opbake.model.checks import Finding, failed, passed, skipped
from opbake.model.packages import UserCheck
from opbake.verify.observations import Evidence

_LAST_LINES, _LAST_CHARACTERS = 15, 1500
_FLOOD_BYTES = 16 << 20


def user_check(evidence: Evidence, check: UserCheck) -> Finding:
    finished = evidence.user_checks.get(check)
    if evidence.start and evidence.start.setup:
        return skipped(f"{check.name}: not run, as the image does not start.")
    if finished is None:
        return skipped(f"{check.name}: not run, as it needs the device. {evidence.why_no_device or 'Add --device.'}")
    if finished.ok:
        return passed(f"{check.name}: it exited 0.")
    if not finished.stop_reason:
        ending, fix = f"it exited {finished.status}", "Fix the image or the check."
    elif finished.output_bytes > _FLOOD_BYTES:
        ending = f"it was stopped after {check.timeout} s and {finished.output_bytes >> 20:,} MiB of output"
        fix = "Look for a loop that prints without end, or make the check print less."
    else:
        ending, fix = f"it was stopped, with {finished.stop_reason}", "Raise its timeout:, or find what it waits for."
    output = f"{finished.stdout[-_LAST_CHARACTERS:].decode(errors='replace').rstrip()}\n{finished.stderr}"
    last_lines = "\n".join(output.strip().splitlines()[-_LAST_LINES:])[-_LAST_CHARACTERS:]
    message = f"{check.name}: {ending}."
    if last_lines:
        message += f" Its last lines:\n{last_lines}"
    return failed(message, fix)
