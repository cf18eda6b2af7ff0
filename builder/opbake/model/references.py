"""The names of images."""

import re
from dataclasses import dataclass

DOCKER_HUB = "docker.io"
_LOOPBACK = re.compile(r"(localhost|127(\.\d+){3})(:\d+)?")


@dataclass(frozen=True)
class Reference:
    registry: str
    path: str
    tag: str = ""
    digest: str = ""

    @classmethod
    def parse(cls, name: str) -> "Reference":
        """Split an image's name. Docker Hub is spelt out, as Podman does not assume it."""
        name, _, digest = name.partition("@")
        registry, slash, rest = name.partition("/")
        if not (slash and (registry == "localhost" or "." in registry or ":" in registry)):
            registry, rest = DOCKER_HUB, name
        path, _, tag = rest.partition(":")
        return cls(registry, f"library/{path}" if registry == DOCKER_HUB and "/" not in path else path, tag, digest)

    @property
    def repository(self) -> str:
        return f"{self.registry}/{self.path}"

    @property
    def is_local(self) -> bool:
        """No registry stands behind the names that local builds get."""
        return self.registry == "localhost"

    @property
    def is_on_loopback(self) -> bool:
        return bool(_LOOPBACK.fullmatch(self.registry))

    def __str__(self) -> str:
        tag = f":{self.tag}" if self.tag else ""
        digest = f"@{self.digest}" if self.digest else ""
        return self.repository + tag + digest


def is_bootstrapped(asked: str, used: str) -> bool:
    """Tell whether a base was bootstrapped. Only then is it replaced by a local image; a lock adds a digest."""
    return used != asked and Reference.parse(used).is_local
