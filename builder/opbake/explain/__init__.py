"""Name the root cause in a log: `log_text` yields text, `scanner` finds failures, `diagnosis` orders them."""

from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path

from opbake.explain.advice import CLUES
from opbake.explain.diagnosis import Cause, diagnose
from opbake.explain.failed_step import only_the_failed_step
from opbake.explain.log_text import LogText
from opbake.explain.scanner import scan
from opbake.explain.signatures import SIGNATURES
from opbake.model.errors import BadInput

__all__ = ["Cause", "Explanation", "explain_file", "explain_stream", "open_log"]


@dataclass(frozen=True)
class Explanation:
    causes: list[Cause]
    #: What a log with no cause warns of.
    warnings: list[Cause]
    #: Why a compressed log could not be read to its end; empty if it could.
    damage: str


def open_log(path: Path) -> BufferedIOBase:
    try:
        return path.open("rb")
    except OSError as error:
        fix = "Name one log file in it." if path.is_dir() else "Check the path, or pipe the log to `opbake explain -`."
        raise BadInput("unreadable-file", f"Cannot read {path}: {error.strerror}.", fix) from error


def explain_stream(stream: BufferedIOBase) -> Explanation:
    text = LogText(stream)
    causes, warnings = diagnose(scan(only_the_failed_step(text.blocks()), (*SIGNATURES, *CLUES)))
    return Explanation(causes, warnings, text.damage)


def explain_file(path: Path) -> list[Cause]:
    """List the failures in a log, root first."""
    with open_log(path) as stream:
        return explain_stream(stream).causes
