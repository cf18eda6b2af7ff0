"""Narrow the log of an opbake build to the step that failed. Steps that succeed print errors too."""

import re
from collections.abc import Iterator
from itertools import islice

from opbake.guest.protocol import FAILED_MARK, STAGE_MARK

#: Steps run side by side, so a line starts with its step's number and, if the step printed it, the time.
STEP_AND_TEXT = re.compile(r"(?:(#\d+) (?:\d+\.\d+ )?)?(.*)", re.DOTALL)
#: How Podman announces each instruction of a stage.
PODMAN_STEP = re.compile(r"(?:\[\d+/\d+\] )?STEP \d+/\d+: ")

_BUILDKIT_ERROR = re.compile(r"#\d+ ERROR: ")
_MAX_BLOCKS = 32


def only_the_failed_step(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Empty the other steps' lines, so that line numbers still hold. Any other log passes unchanged."""
    text = next(blocks)
    if STAGE_MARK.encode() in text:
        text += b"".join(islice(blocks, _MAX_BLOCKS))
    if FAILED_MARK.encode() in text:
        lines = text.decode(errors="replace").split("\n")
        if kept := _failed_step(lines):
            text = "\n".join(line if index in kept else "" for index, line in enumerate(lines)).encode()
    yield text
    yield from blocks


def _failed_step(lines: list[str]) -> set[int]:
    """Find the indexes of the lines of the first step that failed."""
    steps: dict[str, list[int]] = {}
    failed, engine_error = None, {}
    for index, match in enumerate(filter(None, map(STEP_AND_TEXT.match, lines))):
        step, text = match.groups("")
        if failed is None and (text.startswith(STAGE_MARK) or PODMAN_STEP.match(text)):
            steps[step] = []
        steps.setdefault(step, []).append(index)
        # The team's own steps print no mark, so BuildKit's error stands in for it.
        if failed is None and (text.rstrip() == FAILED_MARK or _BUILDKIT_ERROR.match(match[0])):
            failed = step
        if text.startswith("Error: ") or _BUILDKIT_ERROR.match(match[0]):
            engine_error[step] = index
    if failed is None:
        return set()
    last = engine_error.get(failed)
    if last in steps[failed] and not re.search("exit (?:status|code)", lines[last]):
        # The engine failed, and not the step's command.
        return {index for index in steps[failed] if index >= last}
    return set(steps[failed])
