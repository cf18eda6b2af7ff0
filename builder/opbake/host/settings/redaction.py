"""Removing the machine's private hosts, passwords and tokens from text."""

import base64
import re
from collections.abc import Iterable, Mapping
from urllib.parse import SplitResult, quote, unquote

from opbake.host.settings import addresses

HIDDEN = "***"
_LOGIN = re.compile(r"(?<=://)[^/\s]+@")
# pip's HTTP library prints a path without its host.
_URL = re.compile(r"(?:(?<=://)|(?<=url: /))\S+")
_BEARER_TOKEN = re.compile(r"bearer-token=([^\s|]+)")
# Long, or not a plain word.
_LIKE_A_TOKEN = re.compile(r".{20,}|(?=.*[\dA-Z]).{8,}")
_SHORTEST_SECRET = 4
_PUBLIC = {"", "simple", "127.0.0.1", "::1"}


class Redactor:
    """Secrets are hidden anywhere. Other parts of an address may be ordinary words, so they are hidden only in URLs."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        urls = [url for name, value in variables.items() for url in addresses.in_variable(name, value)]
        parts = {part for url in urls for part in _parts(url)} - _PUBLIC
        secrets = {
            *(secret for url in urls for secret in _secrets(url)),
            *filter(_LIKE_A_TOKEN.fullmatch, parts),
            *_BEARER_TOKEN.findall(variables.get("CCACHE_REMOTE_STORAGE", "")),
        }
        self._anywhere = re.compile(_any_of(each for each in secrets if len(each) >= _SHORTEST_SECRET))
        self._in_urls = re.compile(rf"(?<![^/=])(?:{_any_of(parts)})(?![\w-])")

    def redact(self, text: str) -> str:
        text = self._anywhere.sub(HIDDEN, _LOGIN.sub("", text))
        return _URL.sub(lambda url: self._in_urls.sub(HIDDEN, url[0]), text)


def _parts(url: SplitResult) -> list[str]:
    """A token can be any of these, and the URL of a file shares only some of them with its index."""
    values = [pair.partition("=")[2] or pair for pair in url.query.split("&")]
    return [url.hostname or "", url.username or "", *url.path.split("/"), *values]


def _secrets(url: SplitResult) -> list[str]:
    login, _, host = url.netloc.rpartition("@")
    as_header = base64.b64encode(unquote(login).encode()).decode()
    names = [url.hostname or "", host, host + url.path.rstrip("/")]
    # A host such as `cache` is also a word.
    private = (name for name in names if re.search("[.:/]", name) and name not in _PUBLIC)
    return [login, url.password or "", as_header, *private]


def _any_of(texts: Iterable[str]) -> str:
    """Longest first. Tools print a text as it was typed, decoded, or encoded again."""
    spellings = {each for text in texts for each in (text, unquote(text), quote(unquote(text), safe=""))}
    return "|".join(map(re.escape, sorted(spellings, key=len, reverse=True))) or "(?!)"
