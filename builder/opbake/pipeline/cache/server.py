"""The cache folder as ccache's HTTP storage, on loopback, for the length of one build.

Mounted instead, the folder would be part of the compile step's cache key, and could not be written to.
"""

from http import HTTPStatus

from opbake.guest.indexes.serving import Handler, LoopbackServer
from opbake.pipeline.cache.store import KEY, CorruptEntry, ObjectStore

MAX_ENTRY_BYTES = 1 << 30


class CacheServer(LoopbackServer):
    def __init__(self, store: ObjectStore) -> None:
        super().__init__(_CacheHandler)
        self.store = store
        self.faults: set[str] = set()


class _CacheHandler(Handler):
    server: CacheServer

    def _key(self) -> str | None:
        root, key = self.path[: len(self.server.root)], self.path[len(self.server.root) :].replace("/", "")
        return key if root == self.server.root and KEY.fullmatch(key) else None

    def do_HEAD(self) -> None:
        """Answer "absent", so that ccache stores the entry and thereby replaces a corrupt one."""
        self.reply(HTTPStatus.OK if self.path == self.server.root else HTTPStatus.NOT_FOUND)

    def do_GET(self) -> None:
        entry = None
        try:
            key = self._key()
            entry = self.server.store.get(key) if key else None
        except (CorruptEntry, OSError):
            self.server.faults.add(f"{self.server.store.folder} held a corrupt entry, so its file was compiled again")
        self.reply(HTTPStatus.OK if entry else HTTPStatus.NOT_FOUND, entry or b"")

    def do_PUT(self) -> None:
        key, length = self._key(), self.headers.get("Content-Length", "")
        if not (key and length.isdecimal() and int(length) <= MAX_ENTRY_BYTES):
            self.reply(HTTPStatus.FORBIDDEN)
            return
        entry = self.rfile.read(int(length))
        try:
            if len(entry) == int(length):
                self.server.store.put(key, entry)
        except OSError as error:
            self.server.faults.add(f"{self.server.store.folder} cannot keep compiled objects: {error.strerror}")
        self.reply(HTTPStatus.OK)
