"""Engines that are not at their usual place: a Podman service, a Docker context, and Docker behind TLS."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest
import requests

from opbake.host.engines import ENGINES
from opbake.host.engines.docker_api import DockerApi
from opbake.host.engines.podman import has_hybrid_cgroups, limits_within_own
from opbake.model.errors import Unavailable
from tests.support.certificates import issue_certificates
from tests.support.daemon import private_dockerd
from tests.support.images import build_image, debian, shell
from tests.support.ports import free_port
from tests.support.processes import containers_of, wait_until


@pytest.fixture
def remote(podman, monkeypatch):
    """A service on this machine's store. What a local Podman gets as flags, a server needs in its configuration."""
    with tempfile.TemporaryDirectory() as folder:
        socket, config = Path(folder, "socket"), Path(folder, "containers.conf")
        limits = [flag.removeprefix("--ulimit=") for flag in limits_within_own()]
        own = Path(os.environ.get("CONTAINERS_CONF", os.devnull)).read_text()
        config.write_text(own or f"[containers]\ndefault_ulimits = {limits}")
        runtime = ["--runtime=runc"] if has_hybrid_cgroups() else []
        serve = ["podman", *runtime, "system", "service", "--time=0", f"unix://{socket}"]
        with subprocess.Popen(serve, env=os.environ | {"CONTAINERS_CONF": str(config)}) as service:
            try:
                wait_until(socket.exists, 60)
                monkeypatch.setenv("CONTAINER_HOST", f"unix://{socket}")
                yield ENGINES["podman"]()
            finally:
                service.terminate()


@pytest.mark.slow
def test_a_remote_podman_builds_runs_and_pushes(remote, registry):
    registry.log_in(remote)
    image = build_image(remote, f"FROM {debian(remote, 'bookworm')}\nRUN touch /built")
    assert shell(remote, image.id, "ls /built", allow_pgetevents=True) == "/built"
    assert containers_of(remote, os.getpid()) == []
    small = build_image(remote, "FROM scratch\nCOPY Containerfile /")
    assert remote.push(small.id, f"{registry.host}/team:small").ok
    assert (list(registry.tags("team")), remote.inspect(small.id)) == (["small"], small)


def test_the_sdk_follows_dockers_current_context(docker, tmp_path, monkeypatch):
    image = build_image(docker, "FROM scratch\nCOPY Containerfile /")
    current = ["docker", "context", "inspect", "--format={{.Endpoints.docker.Host}}"]
    host = os.environ.get("DOCKER_HOST") or subprocess.check_output(current, text=True).strip()
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    monkeypatch.delenv("DOCKER_CONTEXT", raising=False)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    for command in (["create", "chosen", f"--docker=host={host}"], ["use", "chosen"]):
        subprocess.run(["docker", "context", *command], check=True, capture_output=True)
    assert ENGINES["docker"]().inspect(image.id) == image


@pytest.mark.slow
def test_the_docker_sdk_reaches_a_daemon_behind_tls_and_checks_its_name(docker, tmp_path, monkeypatch):
    if os.geteuid():
        pytest.skip("A daemon of the test's own needs root.")
    issue_certificates(tmp_path)
    port, flags = free_port(), ["--tlsverify"]
    for flag, issued, name in (
        ("cacert", "ca.crt", "ca"),
        ("cert", "server.crt", "cert"),
        ("key", "server.key", "key"),
    ):
        flags.append(f"--tls{flag}={(tmp_path / issued).rename(tmp_path / f'{name}.pem')}")
    with private_dockerd(f"--host=tcp://127.0.0.1:{port}", *flags):
        monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{port}")
        monkeypatch.setenv("DOCKER_TLS_VERIFY", "1")
        monkeypatch.setenv("DOCKER_CERT_PATH", str(tmp_path))
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", requests.utils.DEFAULT_CA_BUNDLE_PATH)
        assert ENGINES["docker"]().inspect("absent") is None
        monkeypatch.setenv("DOCKER_HOST", f"tcp://localhost:{port}")
        with pytest.raises(Unavailable, match="doesn't match"):
            DockerApi("1.44").inspect("absent")
