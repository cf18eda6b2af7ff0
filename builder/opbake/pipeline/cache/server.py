"""The cache folder as ccache's HTTP storage, on loopback, for the length of one build.

Mounted instead, the folder would be part of the compile step's cache key, and could not be written to.
"""

import contextlib
import secrets
import threading
from collections.abc import Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opbake.pipeline.cache.store import KEY, CorruptEntry, ObjectStore

MAX_ENTRY_BYTES = 1 << 30


class CacheServer(ThreadingHTTPServer):
    def __init__(self, store: ObjectStore) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.store = store
        # The machine's other users can reach the port, and must not plant objects.
        self.root = f"/{secrets.token_hex(16)}"
        self.url = f"http://127.0.0.1:{self.server_port}{self.root}"
        self.faults: set[str] = set()


class _Handler(BaseHTTPRequestHandler):
    server: CacheServer
    timeout = 60

    def _key(self) -> str | None:
        root, key = self.path[: len(self.server.root)], self.path[len(self.server.root) :].replace("/", "")
        return key if root == self.server.root and KEY.fullmatch(key) else None

    def _reply(self, status: HTTPStatus, body: bytes = b"") -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_HEAD(self) -> None:
        """Answer "absent", so that ccache stores the entry and thereby replaces a corrupt one."""
        self._reply(HTTPStatus.OK if self.path == self.server.root else HTTPStatus.NOT_FOUND)

    def do_GET(self) -> None:
        entry = None
        try:
            key = self._key()
            entry = self.server.store.get(key) if key else None
        except (CorruptEntry, OSError):
            self.server.faults.add(f"{self.server.store.folder} held a corrupt entry, so its file was compiled again")
        self._reply(HTTPStatus.OK if entry else HTTPStatus.NOT_FOUND, entry or b"")

    def do_PUT(self) -> None:
        key, length = self._key(), self.headers.get("Content-Length", "")
        if not (key and length.isdecimal() and int(length) <= MAX_ENTRY_BYTES):
            self._reply(HTTPStatus.FORBIDDEN)
            return
        entry = self.rfile.read(int(length))
        try:
            if len(entry) == int(length):
                self.server.store.put(key, entry)
        except OSError as error:
            self.server.faults.add(f"{self.server.store.folder} cannot keep compiled objects: {error.strerror}")
        self._reply(HTTPStatus.OK)

    def log_message(self, format: str, *arguments: object) -> None:
        pass


@contextlib.contextmanager
def serving(store: ObjectStore) -> Iterator[CacheServer]:
    with CacheServer(store) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
