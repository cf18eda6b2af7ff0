"""Showing the chosen files to uv and pip, as an index on loopback. Neither can be told such rules in options."""

from __future__ import annotations

import contextlib
import html
import re
import secrets
import tempfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Iterable, Iterator, Mapping, Sequence, TypeVar

from ..protocol import StepError, canonical_name
from .choosing import Indexes
from .pages import PackageFile

# uv's --exclude-newer would drop a file that has no date, as those on a disk have not.
_UNDATED = {"data-upload-time": "1980-01-01T00:00:00Z"}

S = TypeVar("S", bound="LoopbackServer")


def page_of(files: Iterable[PackageFile]) -> str:
    links = []
    for file in files:
        href = f"{file.url}#sha256={file.sha256}" if file.sha256 else file.url
        attributes = {"href": href, **_UNDATED, **file.facts}
        written = " ".join(f'{name}="{html.escape(value)}"' for name, value in attributes.items())
        links.append(f"<a {written}>{html.escape(file.filename)}</a>")
    return "\n".join(["<!DOCTYPE html><html><body>", *links, "</body></html>"])


def _placeholder(folder: Path, name: str, version: str, search_path: Iterable[str]) -> PackageFile:
    """Write a wheel that meets a requirement for a package which the image has, and leads Python to that package."""
    stem = f"{name}-{re.sub('[-_]', '.', version)}"
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"image-{name}.pth", "".join(f"{entry}\n" for entry in search_path))
        wheel.writestr(f"{stem}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    return PackageFile(path.name, name, version, path.as_uri())


class LoopbackServer(ThreadingHTTPServer):
    """Serves under a secret path, as the machine's other users can reach the port."""

    request_queue_size = 128

    def __init__(self, handler: type[Handler]) -> None:
        super().__init__(("127.0.0.1", 0), handler)
        self.root = f"/{secrets.token_hex(16)}"
        self.url = f"http://127.0.0.1:{self.server_port}{self.root}"

    def __enter__(self: S) -> S:
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    timeout = 60

    def reply(self, status: int, body: bytes = b"", kind: str = "application/octet-stream") -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Cache-Control", "no-store")
        self.send_header("Content-Length", str(len(body)))
        with contextlib.suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


class IndexServer(LoopbackServer):
    """Has two indexes. `whole` lists every package, and `first` only those that uv must not look up by itself."""

    def __init__(self, indexes: Indexes, folder: Path) -> None:
        super().__init__(_IndexHandler)
        self.indexes, self._folder = indexes, folder
        self.placeholders: dict[str, PackageFile] = {}
        self.faults: list[Exception] = []

    def add_placeholders(self, present: Mapping[str, str], search_path: Sequence[str] = ()) -> None:
        """Offer nothing but a placeholder for each package that the image has, at the version that it has."""
        for name, version in present.items():
            self.placeholders[name] = _placeholder(self._folder, name, version, search_path)

    def environment(self) -> dict[str, str]:
        """Return the variables for uv. It reads ordinary packages from their indexes itself, which keeps its cache."""
        inherited = self.indexes.environment
        *ahead, last = [f"{self.url}/first", *self.indexes.remote]
        no_proxy = ",".join(filter(None, ["127.0.0.1", inherited.get("no_proxy"), inherited.get("NO_PROXY")]))
        if "*" in no_proxy.split(","):
            no_proxy = "*"
        replaced = ("UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS")
        return {
            **{name: value for name, value in inherited.items() if name not in replaced},
            **({"UV_INDEX": " ".join(ahead)} if ahead else {}),
            "UV_DEFAULT_INDEX": last,
            "UV_INDEX_STRATEGY": "first-index",
            **dict.fromkeys(("no_proxy", "NO_PROXY"), no_proxy),
        }

    def raise_fault(self) -> None:
        """Raise the reason why a page could not be served, as the installer knows only that it failed."""
        if self.faults:
            raise self.faults[0]


class _IndexHandler(Handler):
    server: IndexServer

    def do_GET(self) -> None:
        asked = re.fullmatch(rf"{self.server.root}/(first|whole)/([\w.-]+)/", self.path)
        try:
            files = self._files(asked[1], canonical_name(asked[2])) if asked else None
            body = page_of(files or ()).encode()
        except (StepError, OSError) as fault:
            self.server.faults.append(fault)
            # A client error, so that the installer neither tries again nor goes on to the next index.
            self.send_error(424)
            return
        self.reply(404 if files is None else 200, body, "text/html")

    def _files(self, index: str, name: str) -> list[PackageFile] | None:
        if name in self.server.placeholders:
            return [self.server.placeholders[name]]
        return self.server.indexes.files(name) if index == "whole" else self.server.indexes.choose(name)


@contextlib.contextmanager
def serving(indexes: Indexes) -> Iterator[IndexServer]:
    with tempfile.TemporaryDirectory(prefix="opbake-") as folder, IndexServer(indexes, Path(folder)) as server:
        yield server
