"""Choosing the files that a package may be installed from."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import Callable, Collection, Iterator, Mapping, Sequence
from urllib.parse import urlsplit

from ..protocol import FIND_LINKS, Routes, StepError
from .pages import PackageFile, Reader, index_key

PYPI = "https://pypi.org/simple"
EXPLICIT_INDEXES = "OPBAKE_EXPLICIT_INDEXES"
TORCH_CHANNELS = "https://download.pytorch.org/whl"

_CHANNEL = r"(cpu|cu\d+|rocm[\d.]+|xpu)"
_CHANNEL_INDEX = re.compile(rf".*(/whl|/whl/nightly|/whl/test|torch[\w-]*)/{_CHANNEL}/?|{TORCH_CHANNELS}/?")
# Vendors keep their indexes in buckets, which answer 403 for what they lack.
_ABSENT_FROM_BUCKET = (403, 404)


def _listed_indexes(environment: Mapping[str, str]) -> list[str]:
    """List the indexes in order. opbake gives the list, and whoever builds a rendered context gives pip's or uv's."""
    if "OPBAKE_INDEXES" in environment:
        return environment["OPBAKE_INDEXES"].split()
    if environment.get("PIP_NO_INDEX"):
        return []
    extra = " ".join(environment.get(name, "") for name in ("UV_INDEX", "UV_EXTRA_INDEX_URL", "PIP_EXTRA_INDEX_URL"))
    return [*extra.split(), environment.get("UV_DEFAULT_INDEX") or environment.get("PIP_INDEX_URL") or PYPI]


def is_channel(index: str, mirror: str) -> bool:
    under_mirror = re.fullmatch(rf"{re.escape(mirror.rstrip('/'))}/{_CHANNEL}/?", index)
    return bool(under_mirror or _CHANNEL_INDEX.fullmatch(index))


def _channel_of(file: PackageFile) -> str:
    """Return the channel that a version such as 2.13.0+cpu names, if any."""
    label = file.version.partition("+")[2]
    return label if re.fullmatch(_CHANNEL, label) else ""


class Indexes:
    """The machine's indexes and find-links locations, as one target sees them.

    `locked` holds the hashes that a lock allows for each package, and `suits` says whether the target can use a file.
    Of the packages in `private`, uv is not even shown a file with another hash, as it might run a namesake's setup.py.
    """

    def __init__(
        self,
        environment: Mapping[str, str],
        routes: Routes | None = None,
        locked: Mapping[str, Collection[str]] | None = None,
        suits: Callable[[PackageFile], bool] = lambda file: True,
        private: Collection[str] = (),
    ) -> None:
        self.environment, self._private = environment, private
        self._routes, self._locked, self._suits = routes or Routes(), locked or {}, suits
        self._reader = Reader(environment)
        self._pages: dict[tuple[str, str], list[PackageFile]] = {}
        listed = list(dict.fromkeys(_listed_indexes(environment)))
        mirror = environment.get("OPBAKE_TORCH_MIRROR", "")
        # A channel of torch's also holds old copies of common packages, so it never serves as an ordinary index.
        self._channels = [index for index in listed if self._is_torchs(index, mirror or TORCH_CHANNELS)]
        ordinary = [index for index in listed if index not in self._channels] or listed
        self._indexes = sorted(ordinary, key=lambda index: urlsplit(index).hostname == "pypi.org")
        self.remote = [index for index in self._indexes if not index.startswith("file:")]
        mounted = [FIND_LINKS.as_uri()] if FIND_LINKS.is_dir() else []
        self._links = [*mounted, *environment.get("OPBAKE_FIND_LINKS", "").split()]

    def _is_torchs(self, index: str, mirror: str) -> bool:
        """Tell a channel of torch's from another project's index, which may also be called /whl/cu126."""
        if not is_channel(index, mirror):
            return False
        try:
            is_named_so = "pytorch" in index or index.startswith(mirror)
            return is_named_so or bool(self._reader.project(index, "torch", _ABSENT_FROM_BUCKET))
        except StepError:
            # As an ordinary index, it stops the first look-up with the reason.
            return False

    def files(self, name: str) -> list[PackageFile]:
        """List the files that may be installed for a package."""
        chosen = self.choose(name)
        return self._first_remote(name) if chosen is None else chosen

    def choose(self, name: str) -> list[PackageFile] | None:
        """List a package's files, or return None if they are simply those of the first remote index that has it."""
        if re.fullmatch(self._routes.vendor_only, name) and self._routes.has_vendor:
            return self._vendors_own(name)
        for index in self.environment.get(EXPLICIT_INDEXES, "").split():
            if f"{name}={index_key(index)}" in self._routes.tied:
                return self._page(index, name)
        own = self.teams_own(name)
        if own:
            return own
        if re.fullmatch(self._routes.vendor_too, name) and self._routes.has_vendor and not self._on_hand("torch"):
            is_private = any(self._page(index, name) for index in self.remote[:-1])
            from_vendor = [] if is_private else self.from_vendor(name)
            return self._allowed(name, [*from_vendor, *self._first_remote(name)])
        copies = {file.filename: file for link in self._links for file in self._page(link, name) if file.is_local}
        if copies or (re.fullmatch(self._routes.vendor_only, name) and len(self.remote) > 1):
            return [_nearest(file, copies.get(file.filename)) for file in self._first_remote(name)]
        return self._allowed(name, self._first_remote(name)) if name in self._private else None

    def local_files(self, name: str) -> list[PackageFile]:
        """List a package's files on this machine's disk. This needs no network."""
        locations = [*self._links, *self._indexes, *self._vendor_indexes()]
        on_disk = [location for location in locations if location.startswith("file:")]
        return [file for location in on_disk for file in self._page(location, name) if file.is_local]

    def from_vendor(self, name: str) -> list[PackageFile]:
        """List a package's files on torch's channel, or else on the toolkit's index."""
        pages = (self._page(index, name) for index in self._vendor_indexes())
        return next(filter(None, pages), [])

    def _vendors_own(self, name: str) -> list[PackageFile]:
        """List the files of a package that no ordinary index may supply, unless they name torch's channel."""
        on_hand = self._on_hand(name)
        if on_hand and (name == "torch" or name in self._locked):
            return on_hand
        try:
            offered = self.from_vendor(name)
        except StepError:
            if not on_hand:
                raise
            offered = []
        if not (on_hand or offered):
            offered = [file for file in self._first_remote(name) if _channel_of(file)]
        return self._allowed(name, [*on_hand, *offered])

    def _on_hand(self, name: str) -> list[PackageFile]:
        """List the files of a vendor's package that the team has put in a folder or on a page of links."""
        locations = [*self._links, *(index for index in self._indexes if index not in self.remote)]
        files = [file for location in locations for file in self._page(location, name) if self._suits(file)]
        if name.startswith("torch"):
            files = [file for file in files if _channel_of(file) == self._routes.channel]
        return self._allowed(name, files)

    def teams_own(self, name: str) -> list[PackageFile]:
        """List a package's files in folders and on pages of links, unless those only mirror a remote index."""
        ahead: list[str] = []
        for location in (*self._links, *self._indexes):
            if location in self.remote:
                ahead.append(location)
                continue
            files = self._allowed(name, self._page(location, name))
            if files and any(self._page(index, name) for index in ahead):
                break
            is_pinned = name in self._locked and any(file.is_wheel and file.sha256 for file in files)
            if is_pinned or not all(self._is_published(file) for file in files):
                return files
        return []

    def _is_published(self, file: PackageFile) -> bool:
        """Tell whether a remote index has this very file or, if the target cannot use it, at least its release."""
        if not self.remote:
            return False
        published: Iterator[PackageFile] = (twin for index in self.remote for twin in self._page(index, file.project))
        if not self._suits(file):
            return any(twin.release == file.release for twin in published)
        return any(_is_same(file, twin) for twin in published)

    def _allowed(self, name: str, files: Sequence[PackageFile]) -> list[PackageFile]:
        """Keep the first file of each name, of those that the lock does not rule out."""
        hashes = self._locked.get(name)
        allowed = [file for file in files if not hashes or not file.sha256 or file.sha256 in hashes]
        return list({file.filename: file for file in reversed(allowed)}.values())

    def _first_remote(self, name: str) -> list[PackageFile]:
        pages = (self._page(index, name) for index in self.remote)
        return next(filter(None, pages), [])

    def _vendor_indexes(self) -> list[str]:
        channel, toolkit, settings = self._routes.channel, self._routes.toolkit_index, self.environment
        is_online = not settings.get("PIP_NO_INDEX")
        mirror = settings.get("OPBAKE_TORCH_MIRROR")
        indexes = []
        if channel and mirror:
            indexes.append(f"{mirror.rstrip('/')}/{channel}")
        elif channel and is_online:
            listed = (index for index in self._channels if index.rstrip("/").endswith(f"/{channel}"))
            indexes.append(next(listed, f"{TORCH_CHANNELS}/{channel}"))
        if toolkit and (is_online or "OPBAKE_TOOLKIT_MIRROR" in settings):
            indexes.append(settings.get("OPBAKE_TOOLKIT_MIRROR", toolkit))
        return [Path(index).as_uri() if index.startswith("/") else index for index in indexes]

    def _page(self, location: str, name: str) -> list[PackageFile]:
        """List a package's files at one location, without the builds for other channels of torch's."""
        is_links = location in self._links
        key = (location, "" if is_links else name)
        if key not in self._pages:
            if is_links:
                self._pages[key] = self._reader.links(location)
            elif location in self._vendor_indexes():
                self._pages[key] = self._reader.project(location, name, _ABSENT_FROM_BUCKET)
            else:
                self._pages[key] = self._reader.project(location, name)
        files = [file for file in self._pages[key] if file.project == name]
        if re.fullmatch(self._routes.vendor_only, name) and location not in self._vendor_indexes():
            return [file for file in files if _channel_of(file) in ("", self._routes.channel)]
        return files


def _is_same(file: PackageFile, twin: PackageFile) -> bool:
    """Compare two files by hash, or by name alone where an index gives no hash."""
    return file.filename == twin.filename and (not (twin.sha256 and file.sha256) or file.sha256 == twin.sha256)


def _nearest(file: PackageFile, copy: PackageFile | None) -> PackageFile:
    """Point a remote file at its local copy, if it has one."""
    if not (copy and _is_same(copy, file)):
        return file
    return replace(copy, facts={name: value for name, value in file.facts.items() if "metadata" not in name})
