"""The sections of a shared library."""

import io
import struct
from collections.abc import Callable
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile


class DamagedBinary(Exception):
    pass


def _sections(library: bytes, wanted: Callable[[Any], bool]) -> list[bytes]:
    try:
        sections = [each for each in ELFFile(io.BytesIO(library)).iter_sections() if wanted(each)]
    except (ELFError, OverflowError, ValueError, AssertionError, RecursionError) as error:
        raise DamagedBinary("it is cut short or is no ELF library") from error
    spans = [(each["sh_offset"], each["sh_offset"] + each["sh_size"]) for each in sections]
    if any(end > len(library) for _, end in spans):
        raise DamagedBinary("a section runs past its end")
    return [library[start:end] for start, end in spans]


def named_section(library: bytes, name: str) -> bytes:
    return b"".join(_sections(library, lambda section: section.name == name))


def code_sections(library: bytes) -> list[bytes]:
    return _sections(library, lambda section: bool(section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR))


def unpack(layout: str, data: bytes, offset: int) -> tuple[int, ...]:
    try:
        return struct.unpack_from(layout, data, offset)
    except (struct.error, OverflowError) as error:
        raise DamagedBinary("its device code is cut short") from error
