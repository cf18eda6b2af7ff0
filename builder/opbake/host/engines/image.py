"""An image in an engine's store, and its transfer to or from a registry."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

TRANSFER_SECONDS = 4 * 3600

OnProgress = Callable[[int, int], None]
"""Gets the bytes done and the total. The total grows as the engine starts on more layers."""


@dataclass(frozen=True)
class Image:
    id: str
    size: int
    labels: Mapping[str, str]
    env: Mapping[str, str]
    entrypoint: tuple[str, ...]
    amd64_digest: str = ""
    """In Docker's containerd store, `id` may be an index's digest. This is then the x86-64 manifest in that index."""

    @classmethod
    def from_inspect(cls, details: Mapping[str, Any]) -> "Image":
        config = details.get("Config") or {}
        return cls(
            id="sha256:" + details["Id"].removeprefix("sha256:"),
            size=details["Size"],
            labels=config.get("Labels") or {},
            env=dict(variable.partition("=")[::2] for variable in config.get("Env") or ()),
            entrypoint=tuple(config.get("Entrypoint") or ()),
        )
