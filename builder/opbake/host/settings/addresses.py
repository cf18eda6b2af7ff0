"""The URLs in the machine's settings. They may hold passwords, so an error never shows one."""

import os
import re
from pathlib import Path
from urllib.parse import SplitResult, urlsplit

from opbake.guest.indexes.choosing import EXPLICIT_INDEXES, PYPI, TORCH_CHANNELS, is_channel
from opbake.guest.indexes.pages import address_of as address_of
from opbake.model.errors import BadInput

MIRRORS = ("OPBAKE_TORCH_MIRROR", "OPBAKE_TOOLKIT_MIRROR")
PROXIES = ("http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
_INDEXES = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "OPBAKE_INDEXES", "OPBAKE_FIND_LINKS", EXPLICIT_INDEXES)

# ccache's shards put a * in the host.
_AUTHORITY = re.compile(r"([^\[\]\\]*@)?([\w.*-]+|\[[\da-fA-F:.]+\])(:(\d{1,5}|[\d*]*\*[\d*]*))?")
# Azure Artifacts names a view of a feed this way.
_FEED_VIEW = re.compile(r"(/_packaging/[\w.-]+)@")
_ON_THIS_MACHINE = re.compile(r"(file|redis\+unix):")


def is_remote(location: str) -> bool:
    return location.lower().startswith(("http://", "https://"))


def is_torch_channel(url: str) -> bool:
    """Tell whether a URL leads to torch's own index, or to a mirror of it. Other projects also have a /whl/cu126."""
    address, mirror = address_of(url), os.environ.get("OPBAKE_TORCH_MIRROR", "")
    if f"{address}/".startswith(f"{address_of(TORCH_CHANNELS)}/"):
        return True
    is_mirror = "pytorch" in address or (mirror and address.startswith(address_of(mirror)))
    return bool(is_mirror and is_channel(address, address_of(mirror)))


def is_public(url: str) -> bool:
    """Tell whether an index is one that every machine has, or has a mirror of: PyPI or torch's."""
    return address_of(url) in ("pypi.org/simple", "pypi.python.org/simple") or is_torch_channel(url)


def parse(source: str, url: str) -> SplitResult:
    """Split an address. A raw / ? or # in a password ends the host early, and leaves the @ in what follows."""
    try:
        parts = urlsplit(url)
    except ValueError:
        raise _malformed(source) from None
    after_host = _FEED_VIEW.sub(r"\1", parts.path + parts.query + parts.fragment)
    if " " in url or not url.isprintable() or "@" in after_host or not _AUTHORITY.fullmatch(parts.netloc):
        raise _malformed(source)
    return parts


def link_urls(locations: str, source: str) -> list[str]:
    """Return a URL for each location in a list that may also name paths."""
    urls = []
    for location in locations.split():
        if is_remote(location):
            parse(source, location)
            urls.append(location)
        elif location.startswith("file:"):
            urls.append(location)
        # What follows a space in a password looks like a folder with an @ in its name.
        elif re.search("@|://", location) and not Path(location).is_dir():
            raise _malformed(source)
        else:
            urls.append(Path(os.path.expanduser(location)).absolute().as_uri())  # noqa: PTH111
    return urls


def index_urls(locations: str, source: str) -> list[str]:
    """Return a URL for each index. Dropping a mistyped one would send the build to the public index."""
    if not all(is_remote(index) or index.startswith(("file:", "/", "./", "../", "~")) for index in locations.split()):
        raise _malformed(source)
    return link_urls(locations, source)


def in_variable(name: str, value: str) -> list[SplitResult]:
    """List the addresses in one of the variables that a build gets."""
    if not value:
        return []
    if name in PROXIES:
        return [parse(name, value if re.match(r"\w+://", value) else f"http://{value}")]
    if name in MIRRORS:
        return [] if value.startswith(("file:", "/")) else [parse(name, value)]
    if name == "CCACHE_REMOTE_STORAGE":
        return _in_remote_storage(name, value)
    return [parse(name, url) for url in value.split() if url != PYPI] if name in _INDEXES else []


def _in_remote_storage(name: str, value: str) -> list[SplitResult]:
    """List ccache's URLs, which may be followed by attributes such as `|read-only`."""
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
