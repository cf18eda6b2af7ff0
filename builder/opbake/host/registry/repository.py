"""The part of the OCI distribution API that opbake needs: log in, and get and put manifests and small blobs."""

import contextlib
import hashlib
import itertools
import json
import re
import ssl
from dataclasses import dataclass
from email.message import Message
from http import HTTPStatus
from http.client import HTTPException
from urllib.error import HTTPError, URLError
from urllib.parse import urlencode, urljoin, urlsplit
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

from opbake.host.logs import logged
from opbake.host.registry.credentials import Login, saved_logins, tls_context
from opbake.host.registry.faults import answer_error, connection_error
from opbake.host.registry.retrying import ATTEMPTS, TemporaryError, retrying
from opbake.model.errors import Unavailable
from opbake.model.platforms import Platform
from opbake.model.references import DOCKER_HUB, Reference

_MAX_ANSWER_BYTES = 4 << 20
_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json"
)
_ANONYMOUS = Login()
# OAuth answers an expired refresh token with 400.
_LOGIN_REFUSED = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)


def digest_of(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


@dataclass(frozen=True)
class _Call:
    method: str
    place: str
    """Relative to the repository's URL."""
    body: bytes | None = None
    media_type: str = "application/octet-stream"


@dataclass(frozen=True)
class _Answer:
    headers: Message
    body: bytes


@dataclass(frozen=True)
class Manifest:
    """An image's manifest, or an index that lists several."""

    media_type: str
    content: bytes

    @property
    def digest(self) -> str:
        return digest_of(self.content)

    @property
    def config_digest(self) -> str:
        return str(json.loads(self.content).get("config", {}).get("digest", ""))

    @property
    def is_index(self) -> bool:
        return "manifests" in json.loads(self.content)

    def digest_for(self, platform: Platform) -> str | None:
        """Return the digest of the image that a machine of this platform pulls. An index may have none."""
        if not self.is_index:
            return self.digest
        for listed in json.loads(self.content)["manifests"] or ():
            named = listed.get("platform", {})
            if (named.get("os"), named.get("architecture")) == ("linux", platform.architecture):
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
        self.login = _ANONYMOUS
        """The one that the registry has accepted."""
        self._reference = reference
        self._attempts = attempts
        self._engine = engine
        self._to_push = to_push
        self._scheme = "https"
        self._authorization = ""
        proxies = ProxyHandler({} if reference.is_on_loopback else None)
        self._opener = build_opener(proxies, HTTPSHandler(context=tls_context(reference.registry)))

    def manifest(self, tag_or_digest: str) -> Manifest | None:
        return retrying(lambda: self._get_manifest(tag_or_digest), self._attempts)

    def set_tag(self, tag: str, manifest: Manifest) -> None:
        def attempt() -> None:
            try:
                self._exchange(_Call("PUT", f"manifests/{tag}", manifest.content, manifest.media_type))
            except TemporaryError:
                # A gateway may time out although the registry behind it has made the change.
                with contextlib.suppress(Unavailable):
                    now = self._get_manifest(tag)
                    if now and now.digest == manifest.digest:
                        return
                raise

        retrying(attempt, self._attempts)

    def blob(self, digest: str) -> bytes | None:
        answer = retrying(lambda: self._exchange(_Call("GET", f"blobs/{digest}")), self._attempts)
        return answer.body if answer else None

    def put_blob(self, content: bytes) -> None:
        def attempt() -> None:
            started = self._exchange(_Call("POST", "blobs/uploads/", b""))
            assert started
            location = started.headers.get("Location", "")
            self._exchange(_Call("PUT", _with_query(location, {"digest": digest_of(content)}), content))

        retrying(attempt, self._attempts)

    def _get_manifest(self, tag_or_digest: str) -> Manifest | None:
        answer = self._exchange(_Call("GET", f"manifests/{tag_or_digest}"))
        return Manifest(answer.headers.get("Content-Type", ""), answer.body) if answer else None

    def _exchange(self, call: _Call) -> _Answer | None:
        """Make a call, with a login if the registry asks for one. Return None if there is nothing to get."""
        try:
            try:
                return self._send(call)
            except HTTPError as answer:
                with answer:
                    if answer.code != HTTPStatus.UNAUTHORIZED:
                        raise answer_error(answer, self._reference, self._engine) from None
                return self._send_logged_in(call, answer.headers.get("WWW-Authenticate", ""))
        except (OSError, HTTPException, ValueError) as fault:
            raise connection_error(fault, self._reference) from None

    def _send_logged_in(self, call: _Call, challenge: str) -> _Answer | None:
        """Try each login, as one may be stale, and then none. The first refusal is the one to report."""
        refusals = []
        for login in itertools.chain(saved_logins(self._reference, self._engine), [_ANONYMOUS]):
            try:
                self._authorization = self._authorize(login, challenge, to_push=self._to_push or call.method != "GET")
                self.login = login
                return self._send(call)
            except HTTPError as answer:
                with answer:
                    refusals.append(answer_error(answer, self._reference, self._engine))
                if answer.code not in _LOGIN_REFUSED:
                    raise refusals[-1] from None
        raise refusals[0]

    def _send(self, call: _Call) -> _Answer | None:
        host = "registry-1.docker.io" if self._reference.registry == DOCKER_HUB else self._reference.registry
        root = f"{self._scheme}://{host}/v2/{self._reference.path}/"
        url = urljoin(root, call.place)
        request = Request(url, call.body, {"Accept": _MANIFEST_TYPES}, method=call.method)
        if call.body is not None:
            request.add_header("Content-Type", call.media_type)
        # A registry may send an upload to a storage service, which must not get the login.
        is_registry = _origin(url) == _origin(root)
        try:
            return self._open(request, self._authorization if is_registry else "")
        except HTTPError as answer:
            if answer.code != HTTPStatus.NOT_FOUND or call.method != "GET":
                raise
            answer.close()
            return None
        except URLError as fault:
            # As with the engines, a registry on loopback may speak plain HTTP.
            is_plain = isinstance(fault.reason, ssl.SSLError) and not isinstance(fault.reason, ssl.CertificateError)
            if not (self._reference.is_on_loopback and is_plain and self._scheme == "https"):
                raise
            self._scheme = "http"
            return self._send(call)

    def _open(self, request: Request, authorization: str) -> _Answer:
        if authorization:
            request.add_unredirected_header("Authorization", authorization)
        # The query of an upload's URL can hold a token.
        shown = [request.get_method(), request.full_url.partition("?")[0]]
        with logged(shown), self._opener.open(request, timeout=30) as answer:
            return _Answer(answer.headers, answer.read(_MAX_ANSWER_BYTES))

    def _authorize(self, login: Login, challenge: str, *, to_push: bool) -> str:
        """Return the Authorization header that answers a challenge."""
        basic = f"Basic {login.basic}" if login.basic else ""
        fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        realm = fields.get("realm", "")
        if not (challenge.lower().startswith("bearer") and self._is_safe(realm)):
            return basic
        scope = f"repository:{self._reference.path}:{'pull,push' if to_push else 'pull'}"
        wanted = {"service": fields.get("service", ""), "scope": scope}
        if login.identity_token:
            form = {"grant_type": "refresh_token", "refresh_token": login.identity_token, "client_id": "opbake"}
            answer = self._open(Request(realm, urlencode(wanted | form).encode()), "")
        else:
            answer = self._open(Request(_with_query(realm, wanted)), basic)
        tokens = json.loads(answer.body)
        return f"Bearer {tokens.get('token') or tokens.get('access_token')}"

    def _is_safe(self, realm: str) -> bool:
        """Return whether a password may go there. Plain HTTP is allowed only within this machine."""
        url = urlsplit(realm)
        is_local = self._reference.is_on_loopback and Reference(url.netloc, "").is_on_loopback
        return url.scheme == "https" or (url.scheme == "http" and is_local)


def _origin(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return parts.scheme, parts.netloc.removesuffix(":443")


def _with_query(url: str, fields: dict[str, str]) -> str:
    separator = "&" if "?" in url else "?"
    return f"{url}{separator}{urlencode(fields)}"
