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
# A library has about 30.
MAX_SECTIONS = 4096
PROCESSOR_OFFSET = 18
_PT_INTERP = 3
_SHF_EXECINSTR = 4


class DamagedBinary(Exception):
    pass


def refuse_over(limit: int, count: int, what: str) -> None:
    if count > limit:
        raise DamagedBinary(f"it claims more than {limit} {what}")


def read(file: BinaryIO, offset: int, size: int) -> bytes:
    try:
        file.seek(offset)
    except (OverflowError, ValueError, OSError):
        return b""
    return file.read(size)


def unpack(file: BinaryIO, offset: int, layout: str) -> tuple[int, ...]:
    try:
        return struct.unpack(layout, read(file, offset, struct.calcsize(layout)))
    except struct.error:
        raise DamagedBinary("it is cut short") from None


def _table(file: BinaryIO, offset: int, count: int, layout: str) -> list[tuple[int, ...]]:
    return [unpack(file, offset + number * struct.calcsize(layout), layout) for number in range(count)]


def spans(file: BinaryIO, name: bytes | None) -> list[tuple[int, int]]:
    """Find where a 64-bit library's sections of this name start and end. With no name, find those of its CPU code."""
    if read(file, 0, 5) != MAGIC + b"\2":
        raise DamagedBinary("it is no 64-bit ELF library")
    table, count, names_index = unpack(file, 0, "<40xQ12xHH")
    refuse_over(MAX_SECTIONS, count, "sections")
    sections = _table(file, table, count, "<I4xQ8xQQ24x")
    if count and names_index >= count:
        raise DamagedBinary("its sections have no names")
    found = []
    for name_offset, flags, start, size in sections:
        if name is None:
            is_wanted = bool(flags & _SHF_EXECINSTR)
        else:
            is_wanted = read(file, sections[names_index][2] + name_offset, len(name) + 1) == name + b"\0"
        if is_wanted:
            found.append((start, start + size))
    length = file.seek(0, os.SEEK_END)
    if any(end > length for _, end in found):
        raise DamagedBinary("a section runs past its end")
    if sum(end - start for start, end in found) > length:
        raise DamagedBinary("its sections overlap")
    return found


def kind_of(path: str) -> tuple[int, ...]:
    """Return a file's word size and processor, as ELF numbers them."""
    with Path(path).open("rb") as file:
        return unpack(file, 0, "<4xB13xH")


def processor_of(path: str) -> int:
    """Return the processor that a library is for, as ELF numbers it, or 0 for any other file."""
    try:
        with Path(path).open("rb") as file:
            return unpack(file, PROCESSOR_OFFSET, "<H")[0] if read(file, 0, len(MAGIC)) == MAGIC else 0
    except (OSError, DamagedBinary):
        return 0


def loader_of(path: str) -> str:
    """Return the dynamic loader that a 64-bit program names. A static program names none."""
    with Path(path).open("rb") as file:
        start, count = unpack(file, 0, "<32xQ16xH")
        for kind, offset, size in _table(file, start, count, "<I4xQ16xQ16x"):
            if kind == _PT_INTERP:
                return os.fsdecode(read(file, offset, size).partition(b"\0")[0])
    return ""


def constants_of(path: str) -> bytes:
    """Return a 64-bit library's read-only data, which holds its strings. Device code makes the whole far larger."""
    with Path(path).open("rb") as file:
        return b"".join(read(file, start, end - start) for start, end in spans(file, b".rodata"))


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
