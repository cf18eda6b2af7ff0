"""Reading which files an index or a find-links location offers. It needs no library, so it also serves pip."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import http.client
import json
import netrc
import posixpath
import re
import ssl
import time
import urllib.error
import urllib.request
from dataclasses import dataclass, field
from html.parser import HTMLParser
from pathlib import Path
from typing import Mapping
from urllib.parse import unquote, urljoin, urlsplit

from ..protocol import StepError, canonical_name, sha256_of

_WHEEL = re.compile(r"([^-]+)-([^-]+)-.+\.whl")
_SOURCE = re.compile(r"(.+)-(\d[^-]*)\.(?:tar\.gz|tar\.bz2|tgz|zip)")
_ACCEPT = "application/vnd.pypi.simple.v1+json, text/html;q=0.5"
_JSON_FACTS = ("requires-python", "yanked", "upload-time", "core-metadata")
_SECONDS_BEFORE_TRIES = (0, 0.2, 1)


@dataclass(frozen=True)
class PackageFile:
    filename: str
    project: str
    version: str
    url: str
    stated_sha256: str = ""
    facts: Mapping[str, str] = field(default_factory=dict)
    """The `data-` attributes of its link."""

    @property
    def release(self) -> str:
        return self.version.partition("+")[0]

    @property
    def is_wheel(self) -> bool:
        return self.filename.endswith(".whl")

    @property
    def is_local(self) -> bool:
        return self.url.startswith("file:")

    @property
    def path(self) -> Path:
        return path_of(self.url)

    @property
    def sha256(self) -> str:
        """Return the file's hash, or nothing for a remote file whose index gives none."""
        if self.is_local and not self.stated_sha256:
            return sha256_of(self.path)
        return self.stated_sha256


def path_of(url: str) -> Path:
    return Path(unquote(urlsplit(url).path))


def address_of(url: str) -> str:
    """Spell an index's URL in one way, without its login."""
    host, slash, path = re.sub(r"^[\w+]+:(//)?([^/]*@)?", "", url).partition("/")
    return posixpath.normpath(host.lower() + slash + path)


def index_key(url: str) -> str:
    """Return a name for an index that a build context may hold, as it may not hold the address."""
    return hashlib.sha256(address_of(url).encode()).hexdigest()[:16]


def package_file(url: str, facts: Mapping[str, str] | None = None) -> PackageFile | None:
    """Describe the wheel or source archive at a URL. Return None for any other file."""
    address, _, fragment = url.partition("#")
    filename = path_of(address).name
    named = _WHEEL.fullmatch(filename) or _SOURCE.fullmatch(filename)
    if not named:
        return None
    sha256 = fragment.partition("sha256=")[2][:64]
    return PackageFile(filename, canonical_name(named[1]), named[2], address, sha256, facts or {})


class _Links(HTMLParser):
    def __init__(self, page: str) -> None:
        super().__init__()
        self.found: list[tuple[str, dict[str, str]]] = []
        self.feed(page)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        href = dict(attrs).get("href")
        if tag == "a" and href:
            self.found.append((href, {name: value or "" for name, value in attrs if name.startswith("data-")}))


def _links(page: str) -> list[tuple[str, dict[str, str]]]:
    """Return the address and the facts of each link on a page of HTML or JSON."""
    if not page.lstrip().startswith("{"):
        return _Links(page).found
    links = []
    for file in json.loads(page)["files"]:
        sha256 = file.get("hashes", {}).get("sha256")
        stated = {name: file[name] for name in _JSON_FACTS if file.get(name)}
        facts = {f"data-{name}": value if isinstance(value, str) else "true" for name, value in stated.items()}
        links.append((f"{file['url'].partition('#')[0]}#sha256={sha256}" if sha256 else file["url"], facts))
    return links


def tls_context(environment: Mapping[str, str]) -> ssl.SSLContext:
    """Trust a company's CA as uv does. Python 3.13's strict checks refuse many of them."""
    context = ssl.create_default_context(cafile=environment.get("SSL_CERT_FILE"))
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


class Reader:
    """Reads pages with the proxy, the certificates and the logins of an environment."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment

    def project(self, index: str, name: str, absent: tuple[int, ...] = (404,)) -> list[PackageFile]:
        """List a project's files on an index. `absent` holds the statuses which mean that it has none."""
        parts = urlsplit(index)
        if parts.scheme == "file" and not path_of(index).is_dir():
            raise _unreadable(index, "there is no such folder")
        page = parts._replace(path=f"{parts.path.rstrip('/')}/{name}/").geturl()
        return self._files(f"{page}index.html" if parts.scheme == "file" else page, absent)

    def links(self, location: str) -> list[PackageFile]:
        """List the files at a find-links location, which is a folder, a page or one file."""
        if location.startswith("file:") and path_of(location).is_dir():
            files = (package_file(path.as_uri()) for path in sorted(path_of(location).iterdir()) if path.is_file())
            return [file for file in files if file]
        single = package_file(location)
        return [single] if single else self._files(location, ())

    def _files(self, url: str, absent: tuple[int, ...]) -> list[PackageFile]:
        parts = urlsplit(url)
        login, _, host = parts.netloc.rpartition("@")
        if parts.scheme == "file":
            base, page = url, path_of(url).read_text("utf-8", "replace") if path_of(url).is_file() else ""
        else:
            base, page = self._download(parts._replace(netloc=host).geturl(), login, absent)
        files = []
        for href, facts in _links(page):
            address = urljoin(base, href)
            # Whoever downloads the file needs the index's login.
            if login and address.startswith(f"{parts.scheme}://{host}/"):
                address = address.replace(host, parts.netloc, 1)
            if parts.scheme == "file" or address.startswith(("http://", "https://")):
                files.append(package_file(address, facts))
        return [file for file in files if file]

    def _download(self, url: str, login: str, absent: tuple[int, ...]) -> tuple[str, str]:
        """Return the page's address after redirects, and its text. A fault must never pass for an absent page."""
        opener, reason = self._opener(url, login), ""
        timeout = float(self._environment.get("UV_HTTP_TIMEOUT", 300))
        for seconds in _SECONDS_BEFORE_TRIES:
            time.sleep(seconds)
            try:
                with opener.open(urllib.request.Request(url, headers={"Accept": _ACCEPT}), timeout=timeout) as reply:
                    return reply.url, reply.read().decode(errors="replace")
            except urllib.error.HTTPError as error:
                error.close()
                if error.code in absent:
                    return url, ""
                reason = f"it answers with status {error.code}"
                if error.code < 429:
                    break
            except (OSError, http.client.HTTPException) as error:
                reason = str(getattr(error, "reason", error))
        raise _unreadable(url, reason)

    def _opener(self, url: str, login: str) -> urllib.request.OpenerDirector:
        parts, settings = urlsplit(url), {name.lower(): value for name, value in self._environment.items()}
        proxies = {kind: settings.get(f"{kind}_proxy") or settings.get("all_proxy") for kind in ("http", "https")}
        logins = urllib.request.HTTPPasswordMgrWithPriorAuth()
        user, _, password = map(unquote, login.partition(":"))
        if not login:
            user, password = self._saved_login(parts.hostname or "")
        if user or password:
            logins.add_password(None, f"{parts.scheme}://{parts.netloc}/", user, password, is_authenticated=True)
        is_trusted = {parts.hostname, parts.netloc} & set(settings.get("pip_trusted_host", "").split())
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({kind: proxy for kind, proxy in proxies.items() if proxy}),
            urllib.request.HTTPSHandler(context=ssl._create_unverified_context() if is_trusted else self._tls),
            urllib.request.HTTPBasicAuthHandler(logins),
        )
        opener.addheaders = [("User-Agent", "opbake")]
        return opener

    @functools.cached_property
    def _tls(self) -> ssl.SSLContext:
        return tls_context(self._environment)

    def _saved_login(self, host: str) -> tuple[str, str]:
        with contextlib.suppress(OSError, netrc.NetrcParseError):
            file = Path(self._environment.get("NETRC", "~/.netrc")).expanduser()
            entry = netrc.netrc(str(file)).authenticators(host)
            if entry:
                return entry[0], entry[2] or ""
        return "", ""


def _unreadable(url: str, reason: str) -> StepError:
    fix = "Check the network, and the index's address and login. OPBAKE_TORCH_MIRROR names a mirror of torch's index."
    return StepError("index-unavailable", f"A package index cannot be read: {url}: {reason}.", fix)
