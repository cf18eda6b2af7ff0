import contextlib
import shutil
import socket
import subprocess

from opbake.host import packages


@contextlib.contextmanager
def redis_server():
    """A real Redis on loopback. Yields its port."""
    if not shutil.which("redis-server"):
        packages.install(["redis-server"], "These tests need Redis")
    with socket.socket() as finder:
        finder.bind(("127.0.0.1", 0))
        port = finder.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert any("Ready to accept" in line for line in server.stdout)
            yield port
        finally:
            server.terminate()
