"""Which versions the machine's indexes offer."""

import contextlib
from dataclasses import dataclass, field

from packaging.version import InvalidVersion, Version

from opbake.guest.indexes.choosing import Indexes
from opbake.guest.indexes.listing import PackageFile
from opbake.guest.protocol import StepError
from opbake.host.settings import Settings
from opbake.lock.indexes import routes
from opbake.lock.uv import as_host_errors
from opbake.model.errors import Unavailable
from opbake.model.target import Target


@dataclass(frozen=True)
class Releases:
    settings: Settings
    _known: dict[tuple[str, str], set[Version]] = field(default_factory=dict)

    def of(self, package: str, target: Target) -> set[Version]:
        """Return the final releases that have not been withdrawn; for torch, those of the target's channel."""
        channel = target.torch_channel if package == "torch" else ""
        if (package, channel) not in self._known:
            with as_host_errors(self.settings):
                self._known[package, channel] = _final_releases(self._files(package, target), channel)
        if not self._known[package, channel]:
            where = f"torch's {channel} index" if channel else "the package index"
            fix = "Check the network and the index's settings."
            raise Unavailable("index-unavailable", f"{where} cannot be read, or has no {package}", fix)
        return self._known[package, channel]

    def _files(self, package: str, target: Target) -> list[PackageFile]:
        # DeepSpeed is built from source, so a wheel of it is no release.
        is_torch = package == "torch"
        indexes = Indexes(self.settings.host_environment(), routes(target), suits=lambda f: is_torch or not f.is_wheel)
        files = indexes.files(package)
        if is_torch:
            # With a wheel of torch on hand, its channel has not been asked, and need not be within reach.
            with contextlib.suppress(StepError):
                return [*files, *indexes.from_vendor(package)]
        return files


def _final_releases(files: list[PackageFile], channel: str) -> set[Version]:
    releases = set()
    for file in files:
        with contextlib.suppress(InvalidVersion):
            version = Version(file.version)
            is_final = not (version.is_prerelease or version.is_postrelease or "data-yanked" in file.facts)
            if is_final and (version.local or "") == channel:
                releases.add(Version(version.public))
    return releases
