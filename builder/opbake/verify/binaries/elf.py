"""The sections of a shared library."""

import io
import struct
from collections.abc import Callable
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.common.utils import struct_parse
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

# A library has about 30 sections, and the largest op about 20 source files with a dozen archs each.
MAX_SECTIONS = 4096
MAX_SOURCE_FILES = 1024
MAX_ENTRIES = 256


class DamagedBinary(Exception):
    pass


def _headers(library: bytes) -> tuple[list[Any], int]:
    """Read the section headers, and where their names start. pyelftools' own sections trust the sizes inside them."""
    try:
        elf = ELFFile(io.BytesIO(library))
        count = elf.num_sections()
        refuse_over(MAX_SECTIONS, count, "sections")
        offsets = (elf["e_shoff"] + number * elf["e_shentsize"] for number in range(count))
        headers = [struct_parse(elf.structs.Elf_Shdr, elf.stream, offset) for offset in offsets]
        return headers, headers[elf.get_shstrndx()]["sh_offset"] if headers else 0
    except (ELFError, OverflowError, ValueError, AssertionError, IndexError, TypeError) as error:
        raise DamagedBinary("it is cut short or is no ELF library") from error


def _sections(library: bytes, wanted: Callable[[Any, int], bool]) -> list[bytes]:
    headers, names = _headers(library)
    chosen = [header for header in headers if wanted(header, min(names + header["sh_name"], len(library)))]
    spans = [(header["sh_offset"], header["sh_offset"] + header["sh_size"]) for header in chosen]
    if any(end > len(library) for _, end in spans):
        raise DamagedBinary("a section runs past its end")
    if sum(end - start for start, end in spans) > len(library):
        raise DamagedBinary("its sections overlap")
    return [library[start:end] for start, end in spans]


def named_section(library: bytes, name: str) -> bytes:
    return b"".join(_sections(library, lambda _, name_at: library.startswith(f"{name}\0".encode(), name_at)))


def code_sections(library: bytes) -> list[bytes]:
    return _sections(library, lambda header, _: bool(header["sh_flags"] & SH_FLAGS.SHF_EXECINSTR))


def unpack(layout: str, data: bytes, offset: int) -> tuple[int, ...]:
    try:
        return struct.unpack_from(layout, data, offset)
    except (struct.error, OverflowError) as error:
        raise DamagedBinary("its device code is cut short") from error


def refuse_over(limit: int, count: int, what: str) -> None:
    if count > limit:
        raise DamagedBinary(f"it claims more than {limit} {what}")
