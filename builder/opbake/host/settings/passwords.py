"""The passwords and tokens among the machine's settings, and the texts that give each one away."""

import base64
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from urllib.parse import SplitResult, quote, unquote

from opbake.host.settings import addresses
from opbake.host.settings.netrc import NetrcEntry, unquoted

_BEARER_TOKEN = re.compile(r"bearer-token=([^\s|]+)")
# Short, or a word or a number that any file might hold, such as `Administrator` or `password123`.
_COMMON = re.compile(r".{0,7}|[A-Za-z][a-z]{0,14}\d{0,4}!?|\d{0,15}|(?i:(my|test|dummy)?[-_]?p[a@]ssw[o0]rd\d*!?)")
# Long, with digits among its letters. The names of feeds and accounts are rarely so.
_RANDOM = re.compile(r"(?=.{16}).*[A-Za-z]\d+[A-Za-z].*")
# These say that the user name is the token.
_PLACEHOLDERS = ("", "x-oauth-basic")


@dataclass(frozen=True)
class Password:
    source: str
    """Where it was set, for messages."""
    value: str = field(repr=False)
    in_context: tuple[str, ...] = field(default=(), repr=False)
    """Longer texts that hold it, or encode it, and that no file has by chance."""

    @property
    def is_common(self) -> bool:
        return bool(_COMMON.fullmatch(self.value))

    @property
    def telltales(self) -> set[str]:
        """Return the texts that prove a leak. A common word alone proves none."""
        if self.is_common:
            return set(self.in_context)
        return {self.value, quote(self.value, safe=""), *(text for text in self.in_context if self.value not in text)}


def passwords_in(variables: Mapping[str, str], netrc: Iterable[NetrcEntry]) -> Iterator[Password]:
    for name, value in variables.items():
        for token in _BEARER_TOKEN.findall(value):
            yield Password(name, token, (f"bearer-token={token}",))
        for url in addresses.in_variable(name, value):
            yield from _in_url(name, url)
    for entry in netrc:
        user, password = unquoted(entry.login), unquoted(entry.password)
        if _is_secret(user, password):
            contexts = (str(entry), f"{user}:{password}@{entry.host}", _basic_header(user, password))
            yield Password("the netrc file", _secret_of(user, password), contexts)


def _in_url(source: str, url: SplitResult) -> Iterator[Password]:
    user, password = unquote(url.username or ""), unquote(url.password or "")
    if _is_secret(user, password):
        typed_login = url.netloc.rpartition("@")[0]
        contexts = (f"{typed_login}@{url.hostname}", _basic_header(user, password))
        yield Password(source, _secret_of(user, password), contexts)
    for segment in url.path.split("/"):
        if _RANDOM.fullmatch(segment):
            yield Password(source, segment)
    for pair in url.query.split("&"):
        name, _, value = pair.partition("=")
        if _RANDOM.fullmatch(value) or (value and re.search("(?i)token|key|secret|passw|sig", name)):
            yield Password(source, unquote(value), (f"{url.path}?{url.query}",))


def _is_secret(user: str, password: str) -> bool:
    """Tell a login from a user name alone, such as `git` or `oauth2accesstoken`."""
    return password not in _PLACEHOLDERS or (len(user) >= 20 and "@" not in user)


def _secret_of(user: str, password: str) -> str:
    return user if password in _PLACEHOLDERS else password


def _basic_header(user: str, password: str) -> str:
    encoded = base64.b64encode(f"{user}:{password}".encode(errors="replace")).decode()
    # A few letters of base64 turn up in any large file.
    return encoded if len(encoded) >= 16 else f"Basic {encoded}"
