"""The URLs in the machine's settings. They may hold passwords, so an error never shows one."""

import re
from pathlib import Path
from urllib.parse import SplitResult, urlsplit

from opbake.model.errors import BadInput

MIRRORS = ("OPBAKE_TORCH_MIRROR", "OPBAKE_TOOLKIT_MIRROR")
PROXIES = ("http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
_INDEXES = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "OPBAKE_FIND_LINKS")

# ccache's shards put a * in the host.
_AUTHORITY = re.compile(r"([^\[\]\\]*@)?([\w.*-]+|\[[\da-fA-F:.]+\])(:(\d{1,5}|[\d*]*\*[\d*]*))?")
# Azure Artifacts names a view of a feed this way.
_FEED_VIEW = re.compile(r"(/_packaging/[\w.-]+)@")
_ON_THIS_MACHINE = re.compile(r"(file|redis\+unix):")
_INDEX_NAME = re.compile(r"^[\w.-]+=")


def is_remote(location: str) -> bool:
    return location.lower().startswith(("http://", "https://"))


def parse(source: str, url: str) -> SplitResult:
    """A raw / ? or # in a password ends the host early, and leaves the @ in what follows."""
    try:
        parts = urlsplit(url)
    except ValueError:
        raise _malformed(source) from None
    after_host = _FEED_VIEW.sub(r"\1", parts.path + parts.query + parts.fragment)
    if " " in url or not url.isprintable() or "@" in after_host or not _AUTHORITY.fullmatch(parts.netloc):
        raise _malformed(source)
    return parts


def remote_urls(source: str, locations: str) -> list[str]:
    """The URLs in a list that may also name folders."""
    for location in locations.split():
        if is_remote(location):
            parse(source, location)
        # What follows a space in a password looks like a folder with an @ in its name.
        elif re.search("@|://", location) and not location.startswith("file:") and not Path(location).is_dir():
            raise _malformed(source)
    return list(filter(is_remote, locations.split()))


def index_urls(source: str, locations: str) -> list[str]:
    """Dropping a mistyped index would send the build to the public one. uv allows `name=URL`."""
    unnamed = [_INDEX_NAME.sub("", location) for location in locations.split()]
    if not all(is_remote(each) or each.startswith(("file:", "/", "./", "../", "~")) for each in unnamed):
        raise _malformed(source)
    return remote_urls(source, " ".join(unnamed))


def in_variable(name: str, value: str) -> list[SplitResult]:
    """The addresses in one of the variables that a build gets."""
    if not value:
        return []
    if name in PROXIES:
        return [parse(name, value if re.match(r"\w+://", value) else f"http://{value}")]
    if name in MIRRORS:
        return [] if value.startswith(("file:", "/")) else [parse(name, value)]
    if name == "CCACHE_REMOTE_STORAGE":
        return _in_remote_storage(name, value)
    return [parse(name, url) for url in value.split()] if name in _INDEXES else []


def _in_remote_storage(name: str, value: str) -> list[SplitResult]:
    """ccache takes URLs that are each followed by attributes, such as `|read-only`."""
    words = [word for word in re.split(r"[\s|]+", value) if not _ON_THIS_MACHINE.match(word)]
    if any("@" in word and "://" not in word and not re.match(r"@[\w-]+=", word) for word in words):
        raise _malformed(name)
    return [parse(name, word) for word in words if "://" in word]


def _malformed(source: str) -> BadInput:
    message = f"The address set by {source} is malformed. It is not shown here, because it may hold a password."
    fix = (
        "Write it like https://user:password@host/path. In a password or a path, write "
        "# as %23, / as %2F, ? as %3F, @ as %40, [ as %5B, ] as %5D, \\ as %5C and a space as %20."
    )
    return BadInput("invalid-settings", message, fix)
