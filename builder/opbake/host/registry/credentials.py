"""What `podman login` and `docker login` have saved."""

import base64
import json
import os
import shutil
import ssl
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from opbake.host.process import capture
from opbake.model.references import DOCKER_HUB, Reference

_HUB_KEY = "https://index.docker.io/v1/"


def _auth_files() -> Iterator[Path]:
    """In Podman's order, which ends with Docker's file."""
    env = os.environ
    if env.get("REGISTRY_AUTH_FILE"):
        yield Path(env["REGISTRY_AUTH_FILE"])
    runtime = env.get("XDG_RUNTIME_DIR")
    yield Path(runtime, "containers/auth.json") if runtime else Path(f"/run/containers/{os.getuid()}/auth.json")
    yield Path(env.get("XDG_CONFIG_HOME") or Path.home() / ".config", "containers/auth.json")
    yield Path(env.get("DOCKER_CONFIG") or Path.home() / ".docker", "config.json")


def basic_login(reference: Reference) -> str | None:
    """`user:password` in base64."""
    for file in _auth_files():
        try:
            if login := _login_in(json.loads(file.read_bytes()), reference):
                return login
        except (OSError, ValueError, AttributeError, KeyError):
            continue
    return None


def _login_in(config: dict[str, Any], reference: Reference) -> str | None:
    server = _HUB_KEY if reference.registry == DOCKER_HUB else reference.registry
    helper = config.get("credHelpers", {}).get(reference.registry) or config.get("credsStore")
    if helper and (program := shutil.which(f"docker-credential-{helper}")):
        answer = capture([program, "get"], stdin=server.encode(), timeout=60)
        if answer.ok:
            return base64.b64encode("{Username}:{Secret}".format_map(json.loads(answer.stdout)).encode()).decode()
    saved = {key: entry.get("auth") for key, entry in config.get("auths", {}).items()}
    # Podman can keep a login for each namespace, and the narrowest wins.
    parts = reference.repository.split("/")
    keys = [*("/".join(parts[:end]) for end in range(len(parts), 0, -1)), server, f"https://{server}"]
    return next(filter(None, map(saved.get, keys)), None)


def tls_context(registry: str) -> ssl.SSLContext:
    """Trusts what the system and the engines trust for this registry."""
    context = ssl.create_default_context()
    for root in (Path.home() / ".config/containers", Path("/etc/containers"), Path("/etc/docker")):
        folder = root / "certs.d" / registry
        for authority in folder.glob("*.crt"):
            context.load_verify_locations(authority)
        for certificate in folder.glob("*.cert"):
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
    return context
