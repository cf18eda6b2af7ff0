"""Which archs a library's device code is for. Only headers are read, never the code itself."""

from __future__ import annotations

import re
from pathlib import Path
from typing import BinaryIO, Iterator

from .elf import DamagedBinary, read, refuse_over, spans, unpack

SECTIONS = (b".nv_fatbin", b".hip_fatbin")
MAX_SOURCE_FILES = 65_536
MAX_ENTRIES = 4096

_FAT_BINARY = (0xBA55ED50).to_bytes(4, "little")
_FAT_HEADER = "<6xHQ"  # header size, size of the entries
_FAT_ENTRY = "<H2xIQ12xI8xQ"  # kind, header size, payload size, arch, flags
_SMALLEST_ENTRY = 48
_KINDS = {1: "compute", 2: "sm"}
_SUFFIX_FLAGS = {1 << 20: "a", 1 << 21: "f"}

PLAIN_BUNDLE = b"__CLANG_OFFLOAD_BUNDLE__"
_COMPRESSED_BUNDLE = b"CCOB"
_SIZE_BY_VERSION = {2: ("<I", 24), 3: ("<Q", 32)}  # the total size's layout; the whole header's length
_METHODS = {0: "zlib", 1: "zstd"}
_LONGEST_ID = 256
# A bundle starts with its table of entries, and zstd unpacks only whole blocks, of up to 128 KiB.
_HEAD_BYTES = 132 << 10

_START = re.compile(b"|".join((_FAT_BINARY, PLAIN_BUNDLE, _COMPRESSED_BUNDLE)))
_SEARCH_BYTES = 4096


def has_device_code(path: str) -> bool:
    try:
        with Path(path).open("rb") as file:
            return any(spans(file, name) for name in SECTIONS)
    except (OSError, DamagedBinary):
        return False


def source_files(file: BinaryIO) -> Iterator[tuple[str, bytes]]:
    """Yield each source file's toolkit and targets, such as `cuda` and `sm_90a compute_90`.

    For a compressed bundle, yield the method and the start of the data, as an image's Python may have no zstd.
    """
    count = 0
    for offset, end in [span for name in SECTIONS for span in spans(file, name)]:
        while offset < end:
            start = _START.search(read(file, offset, min(_SEARCH_BYTES + len(PLAIN_BUNDLE), end - offset)))
            if not start:
                offset += _SEARCH_BYTES
                continue
            kind, value, offset = _READERS[start[0]](file, offset + start.start())
            if offset > end:
                raise DamagedBinary("its device code runs past its section")
            count += 1
            refuse_over(MAX_SOURCE_FILES, count, "source files")
            yield kind, value


def _fat_binary(file: BinaryIO, start: int) -> tuple[str, bytes, int]:
    """Read one of CUDA's fat binaries, which holds machine code or PTX for each arch."""
    header_size, size = unpack(file, start, _FAT_HEADER)
    if not header_size:
        raise DamagedBinary("a fat binary has no header")
    offset, end, count, names = start + header_size, start + header_size + size, 0, set()
    while offset < end:
        count += 1
        refuse_over(MAX_ENTRIES, count, "entries in one fat binary")
        kind, header_size, payload_size, arch, flags = unpack(file, offset, _FAT_ENTRY)
        offset += header_size + payload_size
        if header_size < _SMALLEST_ENTRY or offset > end or not 10 <= arch <= 999:
            raise DamagedBinary("a fat binary has a malformed entry")
        if kind in _KINDS:
            suffix = next((letter for flag, letter in _SUFFIX_FLAGS.items() if flags & flag), "")
            names.add(f"{_KINDS[kind]}_{arch}{suffix}")
    return "cuda", " ".join(names).encode(), end


def plain_bundle(file: BinaryIO, start: int) -> tuple[str, bytes, int]:
    """Read one of Clang's offload bundles, whose targets are such as `gfx942` and `gfx90a:xnack-`."""
    (count,) = unpack(file, start + len(PLAIN_BUNDLE), "<Q")
    refuse_over(MAX_ENTRIES, count, "entries in one offload bundle")
    offset, size, names = start + len(PLAIN_BUNDLE) + 8, len(PLAIN_BUNDLE), set()
    for _ in range(count):
        code_offset, code_size, id_length = unpack(file, offset, "<QQQ")
        refuse_over(_LONGEST_ID, id_length, "bytes in a target's name")
        target = re.search(rb"amdhsa-+(gfx[\w:+-]+)", read(file, offset + 24, id_length))
        offset += 24 + id_length
        size = max(size, code_offset + code_size)
        if target and code_size:
            names.add(target[1])
    return "hip", b" ".join(names), start + size


def _compressed_bundle(file: BinaryIO, start: int) -> tuple[str, bytes, int]:
    version, method = unpack(file, start + len(_COMPRESSED_BUNDLE), "<HH")
    if version not in _SIZE_BY_VERSION or method not in _METHODS:
        raise DamagedBinary(f"it has a compressed offload bundle of unknown version {version} or method {method}")
    layout, header_size = _SIZE_BY_VERSION[version]
    (size,) = unpack(file, start + 8, layout)
    if size <= header_size:
        raise DamagedBinary("a compressed offload bundle is empty")
    return _METHODS[method], read(file, start + header_size, min(size - header_size, _HEAD_BYTES)), start + size


_READERS = {_FAT_BINARY: _fat_binary, PLAIN_BUNDLE: plain_bundle, _COMPRESSED_BUNDLE: _compressed_bundle}
