"""The three requests of the OCI distribution API that opbake needs: log in, get a manifest, put one."""

import hashlib
import json
import re
import ssl
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

from opbake.host.registry.credentials import basic_login, tls_context
from opbake.host.registry.retrying import ATTEMPTS, TemporaryError, retrying
from opbake.model.errors import Unavailable
from opbake.model.references import DOCKER_HUB, Reference

_MAX_ANSWER_BYTES = 4 << 20
_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json"
)


@dataclass(frozen=True)
class Manifest:
    media_type: str
    content: bytes

    @property
    def digest(self) -> str:
        return f"sha256:{hashlib.sha256(self.content).hexdigest()}"

    def describes(self, image_id: str) -> bool:
        """An image's id is the digest of its configuration, or in containerd's store that of its manifest."""
        return image_id in (self.digest, json.loads(self.content).get("config", {}).get("digest"))


class Repository:
    def __init__(self, reference: Reference, attempts: int = ATTEMPTS) -> None:
        self.name = reference.repository
        self._reference = reference
        self._attempts = attempts
        self._scheme = "https"
        self._authorization = ""
        proxies = ProxyHandler({} if reference.is_on_loopback else None)
        self._opener = build_opener(proxies, HTTPSHandler(context=tls_context(reference.registry)))

    def manifest(self, tag_or_digest: str) -> Manifest | None:
        return retrying(lambda: self._exchange(tag_or_digest, None), self._attempts)

    def point(self, tag: str, manifest: Manifest) -> None:
        retrying(lambda: self._exchange(tag, manifest), self._attempts)

    def _exchange(self, name: str, upload: Manifest | None) -> Manifest | None:
        try:
            try:
                return self._send(name, upload)
            except HTTPError as refusal:
                if refusal.code != HTTPStatus.UNAUTHORIZED:
                    raise
                with refusal:
                    self._log_in(refusal.headers.get("WWW-Authenticate", ""), "pull,push" if upload else "pull")
                return self._send(name, upload)
        except HTTPError as refusal:
            with refusal:
                if refusal.code == HTTPStatus.NOT_FOUND and not upload:
                    return None
                raise self._error(refusal) from None
        except (OSError, HTTPException, ValueError) as fault:
            reason = getattr(fault, "reason", fault)
            raise TemporaryError(f"{self._reference.registry} does not answer: {reason}.") from None

    def _send(self, name: str, upload: Manifest | None) -> Manifest:
        host = "registry-1.docker.io" if self._reference.registry == DOCKER_HUB else self._reference.registry
        request = Request(f"{self._scheme}://{host}/v2/{self._reference.path}/manifests/{name}")
        request.add_header("Accept", _MANIFEST_TYPES)
        if upload:
            request.method, request.data = "PUT", upload.content
            request.add_header("Content-Type", upload.media_type)
        try:
            return Manifest(*self._open(request, self._authorization))
        except OSError as fault:
            reason = getattr(fault, "reason", None)
            if isinstance(reason, ssl.SSLCertVerificationError):
                message = f"The certificate of {host} is not trusted: {reason.verify_message}."
                fix = f"Put its authority in ~/.config/containers/certs.d/{host}/ca.crt."
                raise Unavailable("registry-untrusted", message, fix) from None
            # As with the engines, a registry on loopback may speak plain HTTP.
            if self._reference.is_on_loopback and isinstance(reason, ssl.SSLError):
                self._scheme = "http"
                return self._send(name, upload)
            raise

    def _open(self, request: Request, authorization: str) -> tuple[str, bytes]:
        if authorization:
            request.add_unredirected_header("Authorization", authorization)
        with self._opener.open(request, timeout=30) as answer:
            return answer.headers.get("Content-Type", ""), answer.read(_MAX_ANSWER_BYTES)

    def _log_in(self, challenge: str, actions: str) -> None:
        login = basic_login(self._reference)
        self._authorization = f"Basic {login}" if login else ""
        fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        realm = fields.get("realm", "")
        if challenge.lower().startswith("bearer") and realm.startswith(("https://", f"{self._scheme}://")):
            query = {"service": fields.get("service", ""), "scope": f"repository:{self._reference.path}:{actions}"}
            request = Request(f"{realm}{'&' if '?' in realm else '?'}{urlencode(query)}")
            answer = json.loads(self._open(request, self._authorization)[1])
            self._authorization = f"Bearer {answer.get('token') or answer.get('access_token')}"

    def _error(self, refusal: HTTPError) -> Unavailable:
        message = f"{self.name} answers {refusal.code} {refusal.reason}."
        if refusal.code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            return denied(message, self._reference)
        if refusal.code >= 500 or refusal.code in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS):
            return TemporaryError(message)
        return Unavailable("registry-refused", message, "Check that the repository exists and lets tags move.")


def denied(message: str, reference: Reference) -> Unavailable:
    fix = f"Run `podman login {reference.registry}` or `docker login`, with an account that may write there."
    return Unavailable("registry-denied", message, fix)
