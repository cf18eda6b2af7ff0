"""Trusting the certificates that the engines trust."""

import contextlib
import ssl
from pathlib import Path

from opbake.host.registry.credentials import config_home, docker_folder
from opbake.model.errors import Unavailable


def tls_context(registry: str) -> ssl.SSLContext:
    """Trust the system's authorities, and the authorities and client certificates in the engines' `certs.d`."""
    context = ssl.create_default_context()
    # Python 3.13's strict checks refuse many company CAs. The engines accept those, and an intermediate CA as a root.
    context.verify_flags = context.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    # The user's come last, because only the last client certificate is used.
    roots = [Path("/etc/docker"), Path("/etc/containers"), docker_folder(), config_home() / "docker"]
    for root in (*roots, config_home() / "containers", Path.home() / ".config/containers"):
        # Often only root may look into /etc/docker.
        with contextlib.suppress(PermissionError):
            for file in sorted((root / "certs.d" / registry).glob("*")):
                _load(context, file)
    return context


def _load(context: ssl.SSLContext, file: Path) -> None:
    try:
        if file.suffix == ".crt":
            context.load_verify_locations(file)
        elif file.suffix == ".cert":
            context.load_cert_chain(file, file.with_suffix(".key"))
    except OSError as error:
        fix = "Make it a readable PEM file, or remove it. A NAME.cert also needs a readable NAME.key."
        raise Unavailable("registry-untrusted", f"Cannot load {file}: {error.strerror}.", fix) from None
