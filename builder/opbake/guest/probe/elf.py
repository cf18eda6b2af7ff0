"""The little that the probe must read from programs and libraries. An image may have no tool for it."""

from __future__ import annotations

import os
import re
import struct
import subprocess
import sys
from pathlib import Path
from typing import BinaryIO

MAGIC = b"\x7fELF"
_PT_INTERP = 3


def _read(file: BinaryIO, offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)


def _table(file: BinaryIO, offset: int, count: int, layout: str) -> list[tuple[int, ...]]:
    return list(struct.iter_unpack(layout, _read(file, offset, count * struct.calcsize(layout))))


def kind_of(path: str) -> tuple[int, ...]:
    """Return a file's word size and processor, as ELF numbers them."""
    with Path(path).open("rb") as file:
        return _table(file, 0, 1, "<4xB13xH")[0]


def loader_of(path: str) -> str:
    """Return the dynamic loader that a 64-bit program names. A static program names none."""
    with Path(path).open("rb") as file:
        start, count = _table(file, 0, 1, "<32xQ16xH")[0]
        for kind, offset, size in _table(file, start, count, "<I4xQ16xQ16x"):
            if kind == _PT_INTERP:
                return os.fsdecode(_read(file, offset, size).partition(b"\0")[0])
    return ""


def constants_of(path: str) -> bytes:
    """Return a 64-bit library's read-only data, which holds its strings. Device code makes the whole far larger."""
    with Path(path).open("rb") as file:
        start, count, names_index = _table(file, 0, 1, "<40xQ12xHH")[0]
        sections = _table(file, start, count, "<I20xQQ24x")
        names = _read(file, *sections[names_index][1:])
        return b"".join(_read(file, at, size) for name, at, size in sections if names.startswith(b".rodata\0", name))


def unresolved(path: str) -> list[str]:
    """List the libraries that a file needs and lacks. The loader runs no code, and does not stop at the first."""
    loader = loader_of(sys.executable)
    if not Path(loader).name.startswith("ld-linux"):
        return []
    trace = subprocess.run([loader, path], env={**os.environ, "LD_TRACE_LOADED_OBJECTS": "1"}, capture_output=True)
    return sorted(set(re.findall(r"(\S+) => not found", trace.stdout.decode(errors="replace"))))


def mapped_files() -> list[str]:
    """List the files that this process has loaded."""
    return list(dict.fromkeys(re.findall(r" (/.*)$", Path("/proc/self/maps").read_text(), re.MULTILINE)))
