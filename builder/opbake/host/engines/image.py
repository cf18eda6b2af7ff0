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
    manifest_digest: str = ""
    """In Docker's containerd store, `id` may be an index's digest. This is then the image's manifest in that index."""
    command: tuple[str, ...] = ()
    user: str = ""
    workdir: str = ""
    architecture: str = ""

    @classmethod
    def from_inspect(cls, details: Mapping[str, Any]) -> "Image":
        image_id = "sha256:" + details["Id"].removeprefix("sha256:")
        return cls.from_config(image_id, details["Size"], details.get("Config") or {}, details["Architecture"])

    @classmethod
    def from_config(cls, image_id: str, size: int, config: Mapping[str, Any], architecture: str) -> "Image":
        return cls(
            id=image_id,
            size=size,
            labels=config.get("Labels") or {},
            env=dict(variable.partition("=")[::2] for variable in config.get("Env") or ()),
            entrypoint=tuple(config.get("Entrypoint") or ()),
            command=tuple(config.get("Cmd") or ()),
            user=config.get("User") or "",
            workdir=config.get("WorkingDir") or "",
            architecture=architecture,
        )
