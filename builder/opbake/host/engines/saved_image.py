"""Searching an image's layers, including the files that later layers delete."""

import json
import posixpath
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import IO, Any

from opbake.host.engines.engine import Engine
from opbake.host.logs import logged
from opbake.host.threads import cancellable
from opbake.model.errors import Unavailable

# These read layers in zstd too.
if sys.version_info >= (3, 14):
    import tarfile
else:
    from backports.zstd import tarfile

_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class Match:
    path: str
    text: bytes


@dataclass(frozen=True)
class SearchedImage:
    config: dict[str, Any]
    """The image's OCI configuration, with its `history`."""
    layers: list[list[Match]]
    """The matches in each layer, the oldest layer first."""


def search_image(engine: Engine, image: str, texts: Collection[bytes]) -> SearchedImage:
    """Find `texts` in the files of every layer. The image is streamed, so this needs no disk space of its own."""
    command = [engine.name, "save", image]
    with (
        logged(command),
        tempfile.TemporaryFile() as errors,
        # If we stop reading, for whatever reason, the closed pipe ends the engine's client.
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors) as process,
        cancellable(process.terminate),
    ):
        try:
            with tarfile.open(fileobj=process.stdout, mode="r|", bufsize=_CHUNK_BYTES) as archive:
                return _search_archive(archive, texts)
        except (tarfile.TarError, KeyError) as fault:
            errors.seek(0)
            reason = errors.read().decode(errors="replace").strip() or repr(fault)
            message = f"The image's layers cannot be read with `{engine.name} save`: {reason}"
            raise Unavailable("engine-failed", message, f"Check that {engine.name} has disk space.") from fault


def _search_archive(archive: tarfile.TarFile, texts: Collection[bytes]) -> SearchedImage:
    """Search what `save` writes. Its members come in any order, and only the manifest says which are layers."""
    documents, layers, links = {}, {}, {}
    for member in archive:
        if member.issym():
            # A layer that occurs twice is stored once.
            links[member.name] = posixpath.normpath(posixpath.join(member.name, "..", member.linkname))
        elif member.isfile():
            blob: Any = archive.extractfile(member)
            start = blob.peek(tarfile.BLOCKSIZE)
            if start.startswith((b'{"', b"[{")) and b"\0" not in start:
                documents[member.name] = blob.read()
            elif b"\0" in start:
                layers[member.name] = list(_search_layer(blob, texts))
    manifest = json.loads(documents["manifest.json"])[0]
    config = json.loads(documents[manifest["Config"]])
    return SearchedImage(config, [layers[links.get(name, name)] for name in manifest["Layers"]])


def _search_layer(layer: IO[bytes], texts: Collection[bytes]) -> Iterator[Match]:
    with tarfile.open(fileobj=layer, mode="r|*", bufsize=64 << 10) as files:
        for file in files:
            names = f"{file.name}\n{file.linkname}".encode(errors="replace")
            found = {text for text in texts if text in names}
            content = files.extractfile(file) if file.isfile() else None
            if content:
                found |= _search_file(content, texts)
            yield from (Match(posixpath.normpath(f"/{file.name}"), text) for text in sorted(found))


def _search_file(content: IO[bytes], texts: Collection[bytes]) -> set[bytes]:
    found: set[bytes] = set()
    overlap, window = max(map(len, texts), default=1), b""
    while chunk := content.read(_CHUNK_BYTES):
        window = window[-overlap:] + chunk
        found.update(text for text in texts if text in window)
    return found
