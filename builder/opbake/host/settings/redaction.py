"""Removing the machine's private hosts, passwords and tokens from text."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import SplitResult, quote, unquote

from opbake.host.settings import addresses
from opbake.host.settings.netrc import read_netrc
from opbake.host.settings.passwords import passwords_in

HIDDEN = "***"
_LOGIN = re.compile(r"(?<=://)[^/\s]+@")
# pip's HTTP library prints a path without its host.
_URL = re.compile(r"(?:(?<=://)|(?<=url: /))\S+")
# Long, or not a plain word.
_LIKE_A_TOKEN = re.compile(r".{20,}|(?=.*[\dA-Z]).{8,}")
_SHORTEST_SECRET = 4
_PUBLIC = {"", "simple", "127.0.0.1", "::1"}


class Redactor:
    """Hides secrets anywhere. Other parts of an address may be ordinary words, so it hides them only in URLs."""

    def __init__(self, variables: Mapping[str, str], netrc: Path | None = None) -> None:
        urls = [url for name, value in variables.items() for url in addresses.in_variable(name, value)]
        parts = {part for url in urls for part in _parts(url)} - _PUBLIC
        secrets = set(filter(_LIKE_A_TOKEN.fullmatch, parts))
        for url in urls:
            secrets.update(_private_names(url))
        words = set()
        for password in passwords_in(variables, read_netrc(netrc)):
            secrets |= password.telltales
            words.add(password.value)
        self._anywhere = re.compile(_any_of(secret for secret in secrets if len(secret) >= _SHORTEST_SECRET))
        # The password `test` must not turn `latest` into `la***`.
        long_words = _any_of(word for word in words if len(word) >= _SHORTEST_SECRET)
        self._whole_words = re.compile(rf"(?<![^\W_])(?:{long_words})(?![^\W_])")
        self._in_urls = re.compile(rf"(?<![^/=])(?:{_any_of(parts)})(?![\w-])")

    def redact(self, text: str) -> str:
        text = self._anywhere.sub(HIDDEN, _LOGIN.sub("", text))
        text = self._whole_words.sub(HIDDEN, text)
        return _URL.sub(lambda url: self._in_urls.sub(HIDDEN, url[0]), text)


def _parts(url: SplitResult) -> list[str]:
    """List the parts that can be a token. The URL of a file shares only some of them with its index."""
    values = [pair.partition("=")[2] or pair for pair in url.query.split("&")]
    return [url.hostname or "", url.username or "", *url.path.split("/"), *values]


def _private_names(url: SplitResult) -> list[str]:
    login, _, host = url.netloc.rpartition("@")
    names = [url.hostname or "", host, host + url.path.rstrip("/")]
    # A host such as `cache` is also a word.
    return [login, *(name for name in names if re.search("[.:/]", name) and name not in _PUBLIC)]


def _any_of(texts: Iterable[str]) -> str:
    """Make a pattern for these texts, longest first. Tools print a text as typed, decoded, or encoded again."""
    spellings = set()
    for text in texts:
        spellings |= {text, unquote(text), quote(unquote(text), safe="")}
    return "|".join(map(re.escape, sorted(spellings, key=len, reverse=True))) or "(?!)"
