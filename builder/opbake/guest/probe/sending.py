"""Sending files to the host. An extension's library can be far larger than one answer may be."""

from __future__ import annotations

import base64
import zlib
from pathlib import Path

from .isolation import Facts
from .probe_requests import FilesRequest

PART_BYTES = 128 << 20


def packed(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data, 1)).decode()


def send(request: FilesRequest) -> None:
    facts, room = Facts(), PART_BYTES
    for path, offset in request.offsets.items():
        with Path(path).open("rb") as file:
            file.seek(offset)
            data = file.read(room)
            facts.tell("parts", path, {"path": path, "content": packed(data), "is_last": not file.read(1)})
        room -= len(data)
        if not room:
            return
