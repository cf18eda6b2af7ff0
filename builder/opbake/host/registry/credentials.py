"""The logins that `podman login` and `docker login` have saved, and the certificates that the engines trust."""

import base64
import contextlib
import json
import os
import re
import shutil
import ssl
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opbake.host.files import config_home
from opbake.host.process import capture
from opbake.model.errors import Unavailable
from opbake.model.references import DOCKER_HUB, Reference

_HUB_KEY = "https://index.docker.io/v1/"
# A credential helper gives this user name with an identity token.
_TOKEN_USER = "<token>"


@dataclass(frozen=True)
class Login:
    basic: str = field(default="", repr=False)
    """`user:password` in base64."""
    identity_token: str = field(default="", repr=False)
    """An OAuth refresh token, such as `az acr login` saves in place of a password."""


def docker_folder() -> Path:
    return Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")


def saved_logins(reference: Reference, engine: str | None) -> Iterator[Login]:
    """Yield the logins in the files that this engine reads. With no engine, those of both."""
    for file in dict.fromkeys(_auth_files(engine)):
        with contextlib.suppress(OSError, ValueError, AttributeError, KeyError, TypeError):
            if login := _login_in(json.loads(file.read_bytes()), reference):
                yield login


def docker_config(reference: Reference, login: Login) -> str:
    """Return a `config.json` of Docker's that holds only this login."""
    entry = {"auth": login.basic, "identitytoken": login.identity_token}
    return json.dumps({"auths": {_server_of(reference): entry}})


def _server_of(reference: Reference) -> str:
    return _HUB_KEY if reference.registry == DOCKER_HUB else reference.registry


def _auth_files(engine: str | None) -> list[Path]:
    docker, runtime = docker_folder() / "config.json", os.environ.get("XDG_RUNTIME_DIR")
    if engine == "docker":
        return [docker]
    if named := os.environ.get("REGISTRY_AUTH_FILE"):
        return [Path(named)] if engine else [Path(named), docker]
    session = Path(runtime, "containers") if runtime else Path(f"/run/containers/{os.getuid()}")
    return [session / "auth.json", config_home() / "containers/auth.json", docker]


def _login_in(config: dict[str, Any], reference: Reference) -> Login | None:
    server = _server_of(reference)
    helpers = config.get("credHelpers") or {}
    helper = helpers.get(server) or helpers.get(reference.registry) or config.get("credsStore")
    if helper and (login := _ask_helper(helper, server)):
        return login
    saved = config.get("auths") or {}
    entries = {_host_of(key): entry for key, entry in saved.items()} | saved
    # Podman can keep a login for each namespace, and the narrowest wins.
    parts = reference.repository.split("/")
    for key in (*("/".join(parts[:end]) for end in range(len(parts), 0, -1)), server):
        entry = entries.get(key, {})
        if entry.get("auth") or entry.get("identitytoken"):
            return Login(entry.get("auth", ""), entry.get("identitytoken", ""))
    return None


def _host_of(key: str) -> str:
    """Return the host of a key, which for older logins is a URL."""
    return re.sub(r"^https?://([^/]+).*", r"\1", key)


def _ask_helper(helper: str, server: str) -> Login | None:
    program = shutil.which(f"docker-credential-{helper}")
    if not program:
        return None
    answer = capture([program, "get"], stdin=server.encode(), timeout=60)
    if not answer.ok:
        return None
    saved = json.loads(answer.stdout)
    if saved["Username"] == _TOKEN_USER:
        return Login(identity_token=saved["Secret"])
    return Login(base64.b64encode(f"{saved['Username']}:{saved['Secret']}".encode()).decode())


def tls_context(registry: str) -> ssl.SSLContext:
    """Trust the system's authorities, and the authorities and client certificates in the engines' `certs.d`."""
    context = ssl.create_default_context()
    # Python 3.13's strict checks refuse many company CAs. The engines accept those, and an intermediate CA as a root.
    context.verify_flags = context.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    for file in certificate_files(registry):
        _load(context, file)
    return context


def certificate_files(registry: str) -> list[Path]:
    """List the files in the engines' `certs.d`. The user's come last, as only the last client certificate is used."""
    roots = [Path("/etc/docker"), Path("/etc/containers"), docker_folder(), config_home() / "docker"]
    files = []
    for root in (*roots, config_home() / "containers", Path.home() / ".config/containers"):
        # Often only root may look into /etc/docker.
        with contextlib.suppress(PermissionError):
            files += sorted((root / "certs.d" / registry).glob("*"))
    return files


def _load(context: ssl.SSLContext, file: Path) -> None:
    try:
        if file.suffix == ".crt":
            context.load_verify_locations(file)
        elif file.suffix == ".cert":
            context.load_cert_chain(file, file.with_suffix(".key"))
    except OSError as error:
        fix = "Make it a readable PEM file, or remove it. A NAME.cert also needs a readable NAME.key."
        raise Unavailable("registry-untrusted", f"Cannot load {file}: {error.strerror}.", fix) from None
