"""Text from people and from images: showing it safely, and suggesting what a typo meant."""

import difflib
import re
from collections.abc import Iterable, Sequence

_ESCAPE_SEQUENCE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\))")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Drop what a terminal would obey instead of showing."""
    return _CONTROL_CHARACTER.sub("", _ESCAPE_SEQUENCE.sub("", text))


def first_few(items: Sequence[object], most: int = 10) -> str:
    """List the first items for a message, and count the rest."""
    shown = ", ".join(map(str, items[:most]))
    return f"{shown} and {len(items) - most} more" if len(items) > most else shown


def describe_move(name: str, old: str | None, new: str | None) -> str:
    if old and new:
        return f"{name} {old} to {new}"
    return f"{name} {new} added" if new else f"{name} {old} removed"


def suggest(word: str, choices: Iterable[str]) -> str:
    known = list(choices)
    if close := difflib.get_close_matches(word.lower(), known, n=1):
        return f"Did you mean {close[0]}?"
    return f"Choose from: {', '.join(known)}."
