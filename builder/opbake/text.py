"""Text from people and from images: reading it, showing it and guessing what it meant."""

import codecs
import difflib
import re
from collections.abc import Iterable
from pathlib import Path

from opbake.errors import BadInput

MAX_FILE_BYTES = 1 << 20

_ESCAPE_SEQUENCE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\))")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
# What web pages and word processors put where a space, or nothing, was typed.
_PASTED_BLANKS = str.maketrans({"\u00a0": " ", "\u202f": " ", "\u200b": None, "\ufeff": None, "\x1a": None})


def read_typed_file(path: Path) -> str:
    """Read a configuration file in whichever encoding and line ending an editor saved it."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise BadInput("unreadable-file", f"Cannot read {path}: {error.strerror}.", "Check the path.") from error
    if len(data) > MAX_FILE_BYTES:
        raise BadInput("file-too-large", f"{path} is over the limit of 1 MiB.", "Check that it is the right file.")
    return re.sub(r"\r+\n?", "\n", _decode(data)).translate(_PASTED_BLANKS)


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return data.decode("utf-32", "replace")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    if b"\0" in data[:2]:
        return data.decode("utf-16-le" if data[0] else "utf-16-be", "replace")
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")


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
