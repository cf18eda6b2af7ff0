"""Telling a registry's temporary errors from its permanent ones, and keeping the reason that it gave."""

import contextlib
import json
import re
import socket
import ssl
from http import HTTPStatus
from http.client import HTTPException
from urllib.error import HTTPError

from opbake.host.registry.retrying import TemporaryError
from opbake.model.errors import Unavailable
from opbake.model.references import Reference
from opbake.model.text import printable

_TEMPORARY_STATUSES = (408, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524)
_LONGEST_REASON = 300

# The engines report a failed push only as text.
_UNTRUSTED = re.compile("x509:|failed to verify certificate")
_TEMPORARY = re.compile(
    rf"(status|code|response)[^\d\"]* ({'|'.join(map(str, _TEMPORARY_STATUSES))})\b|too ?many ?requests"
    r"|internal server error|bad gateway|service unavailable|time.?out|timed out|deadline exceeded|no answer within"
    r"|connection (refused|reset)|broken pipe|closed (network |idle )?connection|\bEOF\b|stream error|GOAWAY"
    r"|is unreachable|no route to host|temporary failure|server misbehaving|blob upload (unknown|invalid)",
    re.IGNORECASE,
)
_DENIED = re.compile(
    r"unauthori[sz]ed|denied|forbidden|authentication required|no basic auth|invalid username|authorization failed",
    re.IGNORECASE,
)


def answer_error(answer: HTTPError, reference: Reference, engine: str | None) -> Unavailable:
    said = f"{answer.code} {answer.reason}"
    if reason := _reason_in(answer):
        said += f": {reason}"
    message = f"{reference.repository} answered {said.rstrip('.')}."
    if answer.code in _TEMPORARY_STATUSES:
        return TemporaryError(message)
    if answer.code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return _denied(message, reference, engine)
    return _refused(message)


def connection_error(fault: Exception, reference: Reference) -> Unavailable:
    cause = getattr(fault, "reason", None)
    cause = cause if isinstance(cause, OSError) else fault
    if isinstance(cause, ssl.SSLCertVerificationError):
        return _untrusted(f"The certificate of {reference.registry} is not trusted: {cause.verify_message}.", reference)
    message = f"Cannot connect to {reference.registry}: {cause}."
    is_unknown_name = isinstance(cause, socket.gaierror) and cause.errno == socket.EAI_NONAME
    if is_unknown_name or type(cause) is ssl.SSLError:
        fix = "Check the registry's name and port, that it serves HTTPS, and whether it needs a client certificate."
        return Unavailable("registry-unavailable", message, fix)
    return TemporaryError(message)


def push_error(reason: str, reference: Reference, engine: str) -> Unavailable:
    message = f"Cannot push {reference}: {reason}"
    # A repository's name could hold any of the words.
    reason = reason.replace(f"/{reference.path}", "")
    if _UNTRUSTED.search(reason):
        return _untrusted(message, reference)
    if _DENIED.search(reason):
        return _denied(message, reference, engine)
    return TemporaryError(message) if _TEMPORARY.search(reason) else _refused(message)


def _denied(message: str, reference: Reference, engine: str | None) -> Unavailable:
    engines = [engine] if engine else ["podman", "docker"]
    logins = " or ".join(f"`{name} login {reference.registry}`" for name in engines)
    return Unavailable("registry-denied", message, f"Run {logins} with an account that may push to this repository.")


def _refused(message: str) -> Unavailable:
    fix = "Check that the repository exists, has room, and allows its release tags to be overwritten."
    return Unavailable("registry-refused", message, fix)


def _untrusted(message: str, reference: Reference) -> Unavailable:
    folders = " or ".join(f"/etc/{name}/certs.d/{reference.registry}/" for name in ("containers", "docker"))
    return Unavailable("registry-untrusted", message, f"Save the certificate of its CA as ca.crt in {folders}.")


def _reason_in(answer: HTTPError) -> str:
    """Read the reason that a registry or a token service gives. A proxy's web page is left out."""
    with contextlib.suppress(OSError, HTTPException, ValueError, AttributeError, TypeError):
        text = answer.read(64 << 10).decode(errors="replace").strip()
        if text.startswith("{"):
            body = json.loads(text)
            keys = ("message", "detail", "details", "error", "error_description")
            said = (error.get(key) for error in body.get("errors") or [body] for key in keys)
            text = ": ".join(part for part in said if part and isinstance(part, str))
        if not text.startswith("<"):
            return " ".join(printable(text).split())[:_LONGEST_REASON]
    return ""
