"""A slow network between an engine and a registry."""

import contextlib
import copy
import socket
import socketserver
import threading
import time


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(self.server.target) as registry:
            answers = threading.Thread(target=self._copy, args=(registry, self.request), daemon=True)
            answers.start()
            self._copy(self.request, registry)
            answers.join()

    def _copy(self, source, sink):
        with contextlib.suppress(OSError):
            while chunk := source.recv(64 << 10):
                sink.sendall(chunk)
                time.sleep(len(chunk) / self.server.bytes_per_second)
            sink.shutdown(socket.SHUT_WR)


@contextlib.contextmanager
def throttled(registry, bytes_per_second):
    """The same registry, at another port."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Relay) as relay:
        relay.daemon_threads, relay.bytes_per_second = True, bytes_per_second
        relay.target = ("127.0.0.1", int(registry.host.rpartition(":")[2]))
        threading.Thread(target=relay.serve_forever, args=(0.02,), daemon=True).start()
        slow = copy.copy(registry)
        slow.host = f"127.0.0.1:{relay.server_address[1]}"
        try:
            yield slow
        finally:
            relay.shutdown()
