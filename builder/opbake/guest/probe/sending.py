"""Sending the host what it needs of a library, in small parts. A library can be gigabytes long."""

from __future__ import annotations

import base64
import contextlib
from pathlib import Path
from typing import BinaryIO, Iterator

from .device_code import source_files
from .elf import PROCESSOR_OFFSET, DamagedBinary, read, spans
from .isolation import Facts
from .probe_requests import FilesRequest

PART_BYTES = 1 << 20


def _parts(file: BinaryIO, with_cpu_code: bool) -> Iterator[tuple[str, bytes]]:
    try:
        code = spans(file, None)
    except DamagedBinary as damage:
        yield "damage", str(damage).encode()
        return
    yield "processor", read(file, PROCESSOR_OFFSET, 2)
    if not with_cpu_code:
        code.clear()
    for start, end in code:
        for offset in range(start, end, PART_BYTES):
            yield "code" if offset == start else "more-code", read(file, offset, min(PART_BYTES, end - offset))
    try:
        yield from source_files(file)
    except DamagedBinary as damage:
        yield "device-damage", str(damage).encode()


def parts(path: Path, *, with_cpu_code: bool) -> Iterator[tuple[str, str]]:
    """Yield a library's parts in base64, each with its kind. The host's `Binary` puts them together."""
    with path.open("rb") as file:
        for kind, value in _parts(file, with_cpu_code):
            yield kind, base64.b64encode(value).decode()


def send(request: FilesRequest) -> None:
    facts = Facts()
    for path, with_cpu_code in request.libraries.items():
        with contextlib.suppress(OSError):
            for kind, value in parts(Path(path), with_cpu_code=with_cpu_code):
                facts.tell(path, kind, value)
            facts.tell(path, "end", "")
