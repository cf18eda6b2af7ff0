"""Reading the files that people write, and writing files so that an interruption leaves the old contents whole."""

import functools
import hashlib
import re
import shutil
import uuid
from pathlib import Path

import chardet

from opbake.model.errors import BadInput

MAX_FILE_BYTES = 1 << 20
LINE_BREAK = re.compile(r"\r+\n?|\n")

# These codecs leave a byte order mark in the text, so that encoding it again gives the same bytes.
_ENCODINGS = ("ascii", "utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be", "cp1252")
# What web pages and word processors put where a space, or nothing, was typed.
_PASTED_BLANKS = str.maketrans({"\u00a0": " ", "\u202f": " ", "\u200b": None, "\ufeff": None, "\x1a": None})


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


def sha256_of(path: Path) -> str:
    status = path.stat()
    return _sha256_of(path.absolute(), status.st_size, status.st_ctime_ns)


@functools.cache
def _sha256_of(path: Path, *unless_changed: int) -> str:
    """Hash a file once, as a torch wheel has gigabytes and several targets may share it."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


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
