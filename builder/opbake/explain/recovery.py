"""Signs that a program carried on after an error."""

import re

from opbake.explain.window import MARGIN

_PROGRESS = re.compile(rb"""(?i)\bloss['"]?[:= ]+\d|\b(?:step|epoch|iter(?:ation)?)['"]?[ :=]{1,3}\d|\b100%\|""")
_CARRIES_ON = re.compile(
    rb"(?i)\b(?:retrying|will retry|trying again|fall(?:ing|s)? back|continuing|carrying on|ignoring|skipping)\b"
)
_SUCCESS = re.compile(
    rb"(?i)\b(?:training|build|evaluation) (?:is |has )?(?:completed?|finished|done|succeeded)\b"
    rb"|(?<!not )(?<!not run )(?<!not complete )\bsuccessfully\b|\b(?:exit|return) (?:code|status)[ :=]*0\b"
    rb"|train metrics|train_runtime|(?:saving|saved) (?:the )?(?:model|checkpoint)|(?m:^\W*(?:all )?done\W*$)"
    rb"|(?-i:\bStarting\b)|(?:init|destroy) complete"
)
# A job's last lines can mention steps and success too.
_FAREWELL = re.compile(
    rb"(?i)wandb:|\b(?:fail|abort|stopp|died|crash|exit(?:ed with)? (?:code |status )?[1-9])"
    rb"|\w(?:Error|Exception):|srun:|slurmstepd|cancel|terminat|(?<!\d)0%\|"
)
_NEXT_FAILURE = re.compile(rb"Traceback \(most|\wError: ")
_NEARBY = 300


def last_recovery(tail: bytes) -> int:
    """Find where the last sign of life in this text starts. Return -1 if there is none."""
    signs = (found for pattern in (_PROGRESS, _CARRIES_ON, _SUCCESS) for found in pattern.finditer(tail))
    return max((sign.start() for sign in signs if not _is_farewell(sign)), default=-1)


def carries_on(text: bytes, end: int) -> bool:
    """Tell whether the program says, right after an error, that it goes on, or then trains for a while."""
    after = text[end : end + MARGIN]
    next_lines = _NEXT_FAILURE.split(after[:_NEARBY], maxsplit=1)[0]
    if _CARRIES_ON.search(next_lines) or b"Retrying" in text[max(0, end - _NEARBY) : end].rpartition(b"\n")[2]:
        return True
    progress = {found.start() for found in _PROGRESS.finditer(after) if not _is_farewell(found)}
    if b"\n" in after:
        # A step and a loss on one line are one sign.
        progress = {after.rfind(b"\n", 0, start) for start in progress}
    return len(progress) > 1


def _is_farewell(sign: re.Match[bytes]) -> bool:
    """Tell whether a sign is on one of a job's last lines. That takes a log with line breaks."""
    before = sign.string[max(0, sign.start() - _NEARBY) : sign.start()].rpartition(b"\n")[2]
    rest = sign.string[sign.start() : sign.end() + _NEARBY].partition(b"\n")[0]
    return b"\n" in sign.string and bool(_FAREWELL.search(before + rest))
