"""Searching an image's layers, including the files that later layers delete."""

import contextlib
import json
import os
import posixpath
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import IO, Any

from opbake.host.engines.engine import Engine
from opbake.host.logs import logged
from opbake.host.threads import check_cancelled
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
    metadata: str
    """The image's variables, labels and history."""
    layers: dict[str, list[Match]]
    """The matches in each layer, by its digest."""


def search_image(engine: Engine, image: str, texts: Collection[bytes], *, after_step: str) -> SearchedImage:
    """Find `texts` in the layers that follow the first step with `after_step` in it, or in all if none has it."""
    if engine.name == "podman":
        with contextlib.suppress(Unavailable, KeyError, ValueError):
            return _search_store(image, texts, after_step)
    with (
        _output_of([engine.name, "save", image]) as output,
        tarfile.open(fileobj=output, mode="r|", bufsize=64 << 10) as archive,
    ):
        config, matches = _search_archive(archive, texts)
    layers = list(zip(config["rootfs"]["diff_ids"], matches, strict=True))
    start = _layers_before(after_step, config.get("history", []))
    return SearchedImage(json.dumps(config, ensure_ascii=False), dict(layers[start:]))


def _search_store(image: str, texts: Collection[bytes], after_step: str) -> SearchedImage:
    """Read the layers from the folders of a local Podman's overlay store, as `save` would copy torch's gigabytes."""
    with _output_of(["podman", "image", "inspect", image]) as output:
        details = json.load(output)[0]
    overlay = details["GraphDriver"]["Data"]
    folders = reversed([overlay["UpperDir"], *overlay["LowerDir"].split(":")])
    layers = list(zip(details["RootFS"]["Layers"], folders, strict=True))
    # Without root, the files of the image's other users can be read only in Podman's user namespace.
    tar = ["podman", "unshare", "tar"] if os.geteuid() else ["tar"]
    matches = {}
    for digest, folder in layers[_layers_before(after_step, details["History"]) :]:
        with _output_of([*tar, "-C", folder, "-cf", "-", "."]) as output:
            matches[digest] = list(_search_layer(output, texts))
    return SearchedImage(json.dumps([details["Config"], details["History"]], ensure_ascii=False), matches)


def _layers_before(marker: str, history: list[dict[str, Any]]) -> int:
    count = 0
    for step in history:
        if marker in step.get("created_by", ""):
            return count
        if not step.get("empty_layer"):
            count += 1
    return 0


@contextlib.contextmanager
def _output_of(command: list[str]) -> Iterator[IO[bytes]]:
    """Stream a command's output. If we stop reading, for whatever reason, the closed pipe ends the command."""
    with (
        logged(command),
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors) as process,
    ):
        assert process.stdout
        try:
            yield process.stdout
            process.communicate()
            if process.returncode:
                raise subprocess.CalledProcessError(process.returncode, command)
        except (tarfile.TarError, KeyError, subprocess.CalledProcessError) as fault:
            errors.seek(0)
            reason = errors.read().decode(errors="replace").strip() or repr(fault)
            message = f"The image's layers cannot be read: {reason}"
            raise Unavailable("engine-failed", message, "Check that the engine works and has disk space.") from fault


def _search_archive(archive: tarfile.TarFile, texts: Collection[bytes]) -> tuple[Any, list[list[Match]]]:
    """Return the config and each layer's matches. Only the manifest, which may come last, says which are layers."""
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
    return config, [layers[links.get(name, name)] for name in manifest["Layers"]]


def _search_layer(layer: IO[bytes], texts: Collection[bytes]) -> Iterator[Match]:
    with tarfile.open(fileobj=layer, mode="r|*", bufsize=64 << 10) as files:
        for file in files:
            check_cancelled()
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
