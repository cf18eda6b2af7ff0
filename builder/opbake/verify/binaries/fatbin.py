"""CUDA's fat binaries: one for each source file, holding machine code or PTX for each arch."""

from opbake.verify.binaries.elf import MAX_ENTRIES, MAX_SOURCE_FILES, DamagedBinary, named_section, refuse_over, unpack

_MAGIC = (0xBA55ED50).to_bytes(4, "little")
_HEADER = "<6xHQ"  # header size, size of the entries
_ENTRY = "<H2xIQ12xI8xQ"  # kind, header size, payload size, arch, flags
_SMALLEST_ENTRY = 48
_KINDS = {1: "compute", 2: "sm"}
_SUFFIX_FLAGS = {1 << 20: "a", 1 << 21: "f"}


def cuda_targets(library: bytes) -> list[frozenset[str]]:
    """List each source file's targets, such as `sm_90a` for machine code and `compute_90` for PTX."""
    section = named_section(library, ".nv_fatbin")
    found, offset = [], 0
    while (offset := section.find(_MAGIC, offset)) >= 0:
        header_size, size = unpack(_HEADER, section, offset)
        start, offset = offset + header_size, offset + header_size + size
        if not header_size or offset > len(section):
            raise DamagedBinary("a fat binary runs past its section")
        found.append(_entries(section, start, offset))
        refuse_over(MAX_SOURCE_FILES, len(found), "fat binaries")
    return found


def _entries(section: bytes, offset: int, end: int) -> frozenset[str]:
    names, count = set(), 0
    while offset < end:
        count += 1
        refuse_over(MAX_ENTRIES, count, "entries in one fat binary")
        kind, header_size, payload_size, arch, flags = unpack(_ENTRY, section, offset)
        offset += header_size + payload_size
        if header_size < _SMALLEST_ENTRY or offset > end or not 10 <= arch <= 999:
            raise DamagedBinary("a fat binary has a malformed entry")
        if kind in _KINDS:
            suffix = next((letter for flag, letter in _SUFFIX_FLAGS.items() if flags & flag), "")
            names.add(f"{_KINDS[kind]}_{arch}{suffix}")
    return frozenset(names)
