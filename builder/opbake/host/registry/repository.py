"""The three requests of the OCI distribution API that opbake needs: log in, get a manifest, and put one."""

import contextlib
import hashlib
import itertools
import json
import re
import ssl
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPException
from urllib.error import HTTPError, URLError
from urllib.parse import urlencode, urlsplit
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

from opbake.host.logs import logged
from opbake.host.registry.credentials import Login, saved_logins, tls_context
from opbake.host.registry.faults import answer_error, connection_error
from opbake.host.registry.retrying import ATTEMPTS, TemporaryError, retrying
from opbake.model.errors import Unavailable
from opbake.model.references import DOCKER_HUB, Reference

_MAX_ANSWER_BYTES = 4 << 20
_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json"
)
_ANONYMOUS = Login()
# OAuth answers an expired refresh token with 400.
_LOGIN_REFUSED = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)


@dataclass(frozen=True)
class Manifest:
    """An image's manifest, or an index that lists several."""

    media_type: str
    content: bytes

    @property
    def digest(self) -> str:
        return f"sha256:{hashlib.sha256(self.content).hexdigest()}"

    @property
    def config_digest(self) -> str:
        return str(json.loads(self.content).get("config", {}).get("digest", ""))

    @property
    def amd64_digest(self) -> str | None:
        """In an index, the manifest that an x86-64 machine pulls."""
        for listed in json.loads(self.content).get("manifests", ()):
            if listed.get("platform", {}).get("architecture") == "amd64":
                return str(listed["digest"])
        return None


class Repository:
    """`engine` limits the logins to that engine's own. `to_push` asks for the right to push with every request.

    Quay and Artifactory need that even for reading, until the repository's first push has created it.
    """

    def __init__(
        self, reference: Reference, attempts: int = ATTEMPTS, *, engine: str | None = None, to_push: bool = False
    ) -> None:
        self.name = reference.repository
        self._reference = reference
        self._attempts = attempts
        self._engine = engine
        self._to_push = to_push
        self._scheme = "https"
        self._authorization = ""
        proxies = ProxyHandler({} if reference.is_on_loopback else None)
        self._opener = build_opener(proxies, HTTPSHandler(context=tls_context(reference.registry)))

    def manifest(self, tag_or_digest: str) -> Manifest | None:
        return retrying(lambda: self._exchange(tag_or_digest, None), self._attempts)

    def set_tag(self, tag: str, manifest: Manifest) -> None:
        def attempt() -> None:
            try:
                self._exchange(tag, manifest)
            except TemporaryError:
                # A gateway may time out although the registry behind it has made the change.
                with contextlib.suppress(Unavailable):
                    now = self._exchange(tag, None)
                    if now and now.digest == manifest.digest:
                        return
                raise

        retrying(attempt, self._attempts)

    def _exchange(self, name: str, upload: Manifest | None) -> Manifest | None:
        try:
            try:
                return self._send(name, upload)
            except HTTPError as answer:
                with answer:
                    if answer.code != HTTPStatus.UNAUTHORIZED:
                        raise answer_error(answer, self._reference, self._engine) from None
                return self._send_logged_in(name, upload, answer.headers.get("WWW-Authenticate", ""))
        except (OSError, HTTPException, ValueError) as fault:
            raise connection_error(fault, self._reference) from None

    def _send_logged_in(self, name: str, upload: Manifest | None, challenge: str) -> Manifest | None:
        """Try each login, as one may be stale, and then none. The first refusal is the one to report."""
        refusals = []
        for login in itertools.chain(saved_logins(self._reference, self._engine), [_ANONYMOUS]):
            try:
                self._authorization = self._authorize(login, challenge, to_push=self._to_push or bool(upload))
                return self._send(name, upload)
            except HTTPError as answer:
                with answer:
                    refusals.append(answer_error(answer, self._reference, self._engine))
                if answer.code not in _LOGIN_REFUSED:
                    raise refusals[-1] from None
        raise refusals[0]

    def _send(self, name: str, upload: Manifest | None) -> Manifest | None:
        host = "registry-1.docker.io" if self._reference.registry == DOCKER_HUB else self._reference.registry
        request = Request(f"{self._scheme}://{host}/v2/{self._reference.path}/manifests/{name}")
        request.add_header("Accept", _MANIFEST_TYPES)
        if upload:
            request.method, request.data = "PUT", upload.content
            request.add_header("Content-Type", upload.media_type)
        try:
            return Manifest(*self._open(request, self._authorization))
        except HTTPError as answer:
            if answer.code != HTTPStatus.NOT_FOUND or upload:
                raise
            answer.close()
            return None
        except URLError as fault:
            # As with the engines, a registry on loopback may speak plain HTTP.
            is_plain = isinstance(fault.reason, ssl.SSLError) and not isinstance(fault.reason, ssl.CertificateError)
            if not (self._reference.is_on_loopback and is_plain):
                raise
            self._scheme = "http"
            return self._send(name, upload)

    def _open(self, request: Request, authorization: str) -> tuple[str, bytes]:
        if authorization:
            request.add_unredirected_header("Authorization", authorization)
        with logged([request.get_method(), request.full_url]), self._opener.open(request, timeout=30) as answer:
            return answer.headers.get("Content-Type", ""), answer.read(_MAX_ANSWER_BYTES)

    def _authorize(self, login: Login, challenge: str, *, to_push: bool) -> str:
        """Return the Authorization header that answers a challenge."""
        basic = login.basic and f"Basic {login.basic}"
        fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        realm = fields.get("realm", "")
        if not (challenge.lower().startswith("bearer") and self._is_safe(realm)):
            return basic
        scope = f"repository:{self._reference.path}:{'pull,push' if to_push else 'pull'}"
        wanted = {"service": fields.get("service", ""), "scope": scope}
        if login.identity_token:
            form = {"grant_type": "refresh_token", "refresh_token": login.identity_token, "client_id": "opbake"}
            _, body = self._open(Request(realm, urlencode(wanted | form).encode()), "")
        else:
            _, body = self._open(Request(f"{realm}{'&' if '?' in realm else '?'}{urlencode(wanted)}"), basic)
        answer = json.loads(body)
        return f"Bearer {answer.get('token') or answer.get('access_token')}"

    def _is_safe(self, realm: str) -> bool:
        """Return whether a password may go there. Plain HTTP is allowed only within this machine."""
        url = urlsplit(realm)
        is_local = self._reference.is_on_loopback and Reference(url.netloc, "").is_on_loopback
        return url.scheme == "https" or (url.scheme == "http" and is_local)
