"""Reading the files that people write, and writing files so that an interruption leaves the old contents whole."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

import chardet

from opbake.guest.protocol import sha256_of as sha256_of
from opbake.model.errors import BadInput

MAX_FILE_BYTES = 1 << 20
LINE_BREAK = re.compile(r"\r+\n?|\n")

# These codecs leave a byte order mark in the text, so that encoding it again gives the same bytes.
_ENCODINGS = ("ascii", "utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be", "cp1252")
# What web pages and word processors put where a space, or nothing, was typed.
_PASTED_BLANKS = str.maketrans({"\u00a0": " ", "\u202f": " ", "\u200b": None, "\ufeff": None, "\x1a": None})


def config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def system_config_folders() -> list[Path]:
    return [Path(folder) for folder in (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")]


def encoding_of(data: bytes) -> str:
    return chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)["encoding"] or "utf-8"


def decode_text(data: bytes) -> str:
    return LINE_BREAK.sub("\n", data.decode(encoding_of(data), "replace")).translate(_PASTED_BLANKS)


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    """Read a file in whichever encoding and line ending an editor saved it."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise BadInput("unreadable-file", f"Cannot read {path}: {error.strerror}.", "Check the path.") from error
    if len(data) > limit:
        message = f"{path} is over the limit of {limit >> 20} MiB."
        raise BadInput("file-too-large", message, "Check that it is the right file.")
    return decode_text(data)


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line of a requirements file with its number, less comments, and with continued lines joined."""
    parts: list[str] = []
    for number, line in enumerate([*text.split("\n"), ""], start=1):
        parts.append(re.split(r"(?<!\S)#", line, maxsplit=1)[0].rstrip())
        if not parts[-1].endswith("\\"):
            joined = "".join(part.removesuffix("\\") for part in parts).strip()
            if joined:
                yield number - len(parts) + 1, joined
            parts = []


def write_atomically(path: Path, content: bytes) -> None:
    path = path.resolve()
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        partial.write_bytes(content)
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
