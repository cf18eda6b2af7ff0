"""Which versions the machine's indexes offer."""

import json
import sys
from dataclasses import dataclass, field

from packaging.version import Version

from opbake.guest.steps.uv import channel_url
from opbake.host.process import capture
from opbake.host.settings import Settings
from opbake.model.errors import Unavailable
from opbake.model.target import Target

# In a process of its own, as the finder takes its proxy and certificates from the environment.
_LIST = """
import json, sys
from opbake.guest.steps.fetch import finders
name, *channel = sys.argv[1:]
every = finders(channel, ignore_compatibility=True)
print(json.dumps([each.version for finder in every for each in finder.find_all_packages(name)]))
"""


@dataclass(frozen=True)
class Releases:
    settings: Settings
    _known: dict[tuple[str, str], set[Version]] = field(default_factory=dict)

    def of(self, package: str, target: Target) -> set[Version]:
        """Final releases that have not been withdrawn; for torch, those built for the target's channel."""
        channel = target.torch_channel if package == "torch" else ""
        if (package, channel) not in self._known:
            self._known[package, channel] = self._ask(package, channel)
        return self._known[package, channel]

    def _ask(self, package: str, channel: str) -> set[Version]:
        index = [channel_url(channel, self.settings.variables)] if channel else []
        finished = capture([sys.executable, "-c", _LIST, package, *index], env=self.settings.host_environment())
        found = json.loads(finished.stdout) if finished.ok else []
        versions = [each for each in map(Version, found) if (each.local or "") == channel]
        if not versions:
            where = f"torch's {channel} index" if channel else "the package index"
            fix = "Check the network and the index's settings."
            raise Unavailable("index-unavailable", f"{where} cannot be read, or has no {package}", fix)
        return {Version(each.public) for each in versions if not (each.is_prerelease or each.is_postrelease)}
