"""Text from people and from images: reading it, showing it and guessing what it meant."""

import difflib
import re
from collections.abc import Iterable
from pathlib import Path

from opbake.errors import BadInput

MAX_FILE_BYTES = 1 << 20
LINE_BREAK = re.compile(r"\r+\n?|\n")

_ESCAPE_SEQUENCE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\))")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
# What web pages and word processors put where a space, or nothing, was typed.
_PASTED_BLANKS = str.maketrans({"\u00a0": " ", "\u202f": " ", "\u200b": None, "\ufeff": None, "\x1a": None})


def read_typed_file(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    """Read a configuration file in whichever encoding and line ending an editor saved it."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise BadInput("unreadable-file", f"Cannot read {path}: {error.strerror}.", "Check the path.") from error
    if len(data) > limit:
        message = f"{path} is over the limit of {limit >> 20} MiB."
        raise BadInput("file-too-large", message, "Check that it is the right file.")
    return as_typed(data)


def as_typed(data: bytes) -> str:
    return LINE_BREAK.sub("\n", data.decode(encoding_of(data), "replace")).translate(_PASTED_BLANKS)


def encoding_of(data: bytes) -> str:
    """A codec that leaves a byte order mark in the text, so that encoding it again gives the same bytes."""
    for encoding in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"):
        if data.startswith("\ufeff".encode(encoding)):
            return encoding
    if b"\0" in data[:2]:
        return "utf-16-le" if data[0] else "utf-16-be"
    try:
        data.decode("utf-8")
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8"


def printable(text: str) -> str:
    """Drop what a terminal would obey instead of showing."""
    return _CONTROL_CHARACTER.sub("", _ESCAPE_SEQUENCE.sub("", text))


def suggest(word: str, choices: Iterable[str]) -> str:
    known = list(choices)
    if close := difflib.get_close_matches(word.lower(), known, n=1):
        return f"Did you mean {close[0]}?"
    return f"Choose from: {', '.join(known)}."


def major_minor(version: str) -> str:
    return ".".join(version.split(".")[:2])


def in_full(version: str) -> str:
    """`2.10` names the release 2.10.0."""
    return f"{version}.0" if version.count(".") == 1 else version
