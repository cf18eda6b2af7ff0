"""The user's ~/.netrc. A build runs other people's code, so it gets only the entries that it needs."""

import atexit
import os
import re
import tempfile
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from opbake.host import leases
from opbake.host.files import read_text
from opbake.host.settings import addresses

_DEFAULT = "default"
_NO_HOST = "?"
_ITEM = re.compile(
    r"""
      \#.*                                  # a comment
    | macdef\s[\s\S]*?(?:\n[ \t]*\n|\Z)     # a macro, up to an empty line
    | (?P<key>machine|login|user|password|account) \s+ (?P<value>"(?:\\.|[^"\\\n])*"|\S+)
    | \S+
    """,
    re.VERBOSE | re.IGNORECASE,
)
# Downloads from these need no login, so an entry for them holds a token that can publish.
_OPEN_HOSTS = {"pypi.org", "test.pypi.org", "files.pythonhosted.org"}


@dataclass(frozen=True)
class NetrcEntry:
    """Values keep their quotes, so that each tool reads them as it would in the user's own file."""

    machine: str
    login: str = ""
    password: str = ""

    @property
    def host(self) -> str:
        return re.sub(r"^([^:]+):\d+$", r"\1", unquoted(self.machine).lower())

    @property
    def credentials(self) -> str:
        pairs = {"login": self.login, "password": self.password}
        return " ".join(f"{key} {value}" for key, value in pairs.items() if value)

    def __str__(self) -> str:
        heading = _DEFAULT if self.machine == _DEFAULT else f"machine {self.machine}"
        return f"{heading} {self.credentials}"


def unquoted(value: str) -> str:
    if len(value) > 1 and value[0] == value[-1] == '"':
        return re.sub(r"\\(.)", r"\1", value[1:-1])
    return value


def read_netrc(path: Path | None) -> list[NetrcEntry]:
    """List a file's entries. The standard library's parser refuses keys that curl and git accept, such as `port`."""
    if path is None:
        return []
    entries: list[NetrcEntry] = []
    for item in _ITEM.finditer(read_text(path)):
        key, value = (item["key"] or "").lower().replace("user", "login"), item["value"]
        if item[0].lower() == _DEFAULT:
            entries.append(NetrcEntry(_DEFAULT))
        elif key == "machine":
            entries.append(NetrcEntry(value))
        elif key in ("login", "password"):
            # After a mistyped `machine`, a login must not become that of the host above it.
            if not entries or getattr(entries[-1], key):
                entries.append(NetrcEntry(_NO_HOST))
            entries[-1] = replace(entries[-1], **{key: value})
    return [entry for entry in entries if entry.credentials]


def netrc_text(entries: Iterable[NetrcEntry]) -> str:
    return "".join(f"{entry}\n" for entry in entries)


def plain_copy(path: Path) -> Path:
    """Copy the file in the one form that every tool reads. Only this user can read it, and it goes when opbake ends."""
    handle, name = tempfile.mkstemp(prefix=f"{leases.new_name(leases.BUILD_SECONDS)}.")
    atexit.register(Path(name).unlink, missing_ok=True)
    with os.fdopen(handle, "w", encoding="utf-8") as file:
        file.write(netrc_text(read_netrc(path)))
    return Path(name)


def entries_for_build(path: Path | None, variables: Mapping[str, str], hosts: Collection[str]) -> list[NetrcEntry]:
    """Choose the entries for `hosts`, and for the hosts in the machine's settings.

    `default` would go to any server, so it becomes an entry for each download host that has no other login.
    """
    used = {*hosts, *os.environ.get("OPBAKE_NETRC_HOSTS", "").lower().replace(",", " ").split()}
    without_login = set(used)
    for name, value in variables.items():
        for url in addresses.in_variable(name, value):
            used.add(url.hostname or "")
            if not url.username and name not in (*addresses.PROXIES, "CCACHE_REMOTE_STORAGE"):
                without_login.add(url.hostname or "")
    entries = read_netrc(path)
    chosen = [entry for entry in entries if entry.host in used - _OPEN_HOSTS - {_DEFAULT}]
    without_login -= {entry.host for entry in chosen} | _OPEN_HOSTS | {_DEFAULT}
    for entry in entries:
        if entry.machine == _DEFAULT:
            chosen += [replace(entry, machine=host) for host in sorted(without_login)]
    return chosen
