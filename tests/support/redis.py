import contextlib
import subprocess

from tests.support.ports import free_port


@contextlib.contextmanager
def redis_server(password=""):
    """A real Redis on loopback. Yields its port."""
    port = free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--requirepass", password]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert any("Ready to accept" in line for line in server.stdout)
            yield port
        finally:
            server.terminate()
