"""What a fresh CI runner has: an empty Podman store, and a registry to release to."""

import contextlib
import json
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from opbake.cli.output.progress import Progress
from opbake.host.engines import ENGINES
from opbake.host.registry import Repository
from opbake.model.choices import Pull
from opbake.model.platforms import find_platform
from opbake.model.references import Reference
from opbake.pipeline.bases import acquire
from opbake.pipeline.log import BuildLog


@contextlib.contextmanager
def empty_store() -> Iterator[None]:
    with tempfile.TemporaryDirectory(prefix="store-", dir="/var/tmp") as folder:
        settings = Path(folder, "storage.conf")
        settings.write_text(f'[storage]\ndriver = "overlay"\ngraphroot = "{folder}/root"\nrunroot = "{folder}/run"\n')
        with mock.patch.dict(os.environ, CONTAINERS_STORAGE_CONF=str(settings), OPBAKE_ENGINE="podman"):
            # Everything in the store is removed afterwards, so it must be this one.
            if not ENGINES["podman"]().storage_folder().is_relative_to(folder):
                raise SystemExit("This benchmark needs a Podman that runs on this machine.")
            try:
                yield
            finally:
                subprocess.run(["podman", "rmi", "--all", "--force"], capture_output=True)
                subprocess.run(["umount", f"{folder}/root/overlay"], capture_output=True)


@contextlib.contextmanager
def registry_with_base() -> Iterator[str]:
    """The address of a registry on loopback that has Debian 12 as base:12."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        config = {"version": "0.1", "storage": {"filesystem": {"rootdirectory": f"{folder}/data"}}}
        Path(folder, "config.yml").write_text(json.dumps(config | {"http": {"addr": f"127.0.0.1:{port}"}}))
        serve = ["docker-registry", "serve", f"{folder}/config.yml"]
        with subprocess.Popen(serve, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
            try:
                _wait_for(port)
                _push_base(f"127.0.0.1:{port}/base:12")
                yield f"127.0.0.1:{port}"
            finally:
                server.kill()


def _wait_for(port: int) -> None:
    for _ in range(100):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)


def _push_base(name: str) -> None:
    engine, pull = ENGINES["podman"](), Pull(os.getenv("OPBAKE_PULL", "missing"))
    with BuildLog(Path(os.devnull), Progress("base"), str) as log:
        base = acquire("docker.io/library/debian:bookworm-slim", find_platform(engine.architecture), engine, pull, log)
    if not (pushed := engine.push(base, name)).ok:
        raise SystemExit(pushed.error_line)


def served_layers(image: str) -> dict[str, int]:
    """The digest and compressed size of each layer, as users pull them."""
    reference = Reference.parse(image)
    manifest = Repository(reference).manifest(reference.tag)
    assert manifest
    return {layer["digest"]: layer["size"] for layer in json.loads(manifest.content)["layers"]}
