"""Clang's offload bundles: one for each HIP source file, plain or compressed."""

import re
import zlib

from opbake.explain.log_text import zstd
from opbake.verify.binaries.elf import MAX_ENTRIES, MAX_SOURCE_FILES, DamagedBinary, named_section, refuse_over, unpack

_PLAIN = b"__CLANG_OFFLOAD_BUNDLE__"
_COMPRESSED = b"CCOB"
_EITHER = re.compile(_PLAIN + b"|" + _COMPRESSED)
_SIZES_BY_VERSION = {2: ("<II", 24), 3: ("<QQ", 32)}  # total and raw size; the whole header's length
_ZSTD = 1
_LONGEST_ID = 256
# The table of entries comes first, so the code itself is never unpacked.
_TABLE_BYTES = 64 << 10


def gfx_targets(library: bytes) -> list[frozenset[str]]:
    """List each source file's targets, such as `gfx942` and `gfx90a:xnack-`."""
    section = named_section(library, ".hip_fatbin")
    found, offset = [], 0
    while match := _EITHER.search(section, offset):
        read = _read_plain if match[0] == _PLAIN else _read_compressed
        targets, size = read(section, match.start())
        offset = match.start() + size
        if offset > len(section):
            raise DamagedBinary("an offload bundle runs past its section")
        found.append(targets)
        refuse_over(MAX_SOURCE_FILES, len(found), "offload bundles")
    return found


def _read_plain(data: bytes, start: int) -> tuple[frozenset[str], int]:
    (count,) = unpack("<Q", data, start + len(_PLAIN))
    refuse_over(MAX_ENTRIES, count, "entries in one offload bundle")
    position, size, targets = start + len(_PLAIN) + 8, len(_PLAIN), set()
    for _ in range(count):
        code_offset, code_size, id_length = unpack("<QQQ", data, position)
        refuse_over(_LONGEST_ID, id_length, "bytes in a target's name")
        position += 24 + id_length
        size = max(size, code_offset + code_size)
        target = re.search(rb"amdhsa-+(gfx[\w:+-]+)", data[position - id_length : position])
        if target and code_size:
            targets.add(target[1].decode())
    return frozenset(targets), size


def _read_compressed(data: bytes, start: int) -> tuple[frozenset[str], int]:
    version, method = unpack("<HH", data, start + len(_COMPRESSED))
    if version not in _SIZES_BY_VERSION:
        raise DamagedBinary(f"it has a compressed offload bundle of unknown version {version}")
    layout, header_size = _SIZES_BY_VERSION[version]
    size, _ = unpack(layout, data, start + 8)
    if size <= header_size:
        raise DamagedBinary("a compressed offload bundle is empty")
    payload = data[start + header_size : start + size]
    decompressor = zstd.ZstdDecompressor() if method == _ZSTD else zlib.decompressobj()
    try:
        table = decompressor.decompress(payload, _TABLE_BYTES)
    except (zstd.ZstdError, zlib.error) as error:
        raise DamagedBinary("an offload bundle cannot be decompressed") from error
    if not table.startswith(_PLAIN):
        raise DamagedBinary("a compressed offload bundle holds no bundle")
    return _read_plain(table, 0)[0], size
