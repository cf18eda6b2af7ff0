"""What opbake needs from a container engine."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any, Protocol

from opbake.host.engines.transfers import OnProgress
from opbake.host.process import Finished, Watcher

ARBITRARY_UID = 54321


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


class Sandbox(Enum):
    """How a container is run. It never has a network, or anything mounted from the host."""

    STRICT = auto()
    """As a locked-down cluster runs it: a UID with no account, and only /tmp and /var/tmp writable."""
    AS_ROOT = auto()
    """As root, with a writable root file system."""
    AS_BUILT = auto()
    """As the image's own user, in its own working directory."""


class Engine(Protocol):
    name: str
    overlaps_stages: bool
    """Whether one build runs the stages of a Containerfile side by side."""

    def version(self) -> str: ...

    def storage_folder(self) -> Path: ...

    def inspect(self, reference: str) -> Image | None:
        """The local image of that name or id."""

    def pull(self, reference: str, on_progress: OnProgress | None = None) -> Finished: ...

    def push(self, image: str, reference: str, on_progress: OnProgress | None = None) -> Finished:
        """Upload an image. It stays in the engine's store, where other builds may be using it."""

    def import_rootfs(self, archive: Path, reference: str) -> None: ...

    def history(self, image: str) -> list[tuple[str, int]]:
        """Each step of the image with the bytes that it added, the oldest first."""

    def build(
        self,
        context: Path,
        secrets: Mapping[str, Path],
        on_line: Callable[[str], None],
        *,
        file: Path | None = None,
        fixed_times: bool = False,
    ) -> Image | None:
        """Build an image with no tag from local bases. None means that the build failed.

        With `fixed_times`, the folders that the engine itself touches in a step do not make its layer differ.
        """

    def run(
        self,
        image: str,
        command: Sequence[str],
        sandbox: Sandbox,
        *,
        stdin: bytes = b"",
        timeout: float = 120,
        device_flags: Sequence[str] = (),
        watcher: Watcher | None = None,
        allow_pgetevents: bool = False,
    ) -> Finished:
        """Run a command in place of the entrypoint. The container is gone afterwards, whatever happens.

        `device_flags` give it a device. With a `watcher`, stdout goes to the watcher and not into the result.
        """

    def run_flags(self) -> Sequence[str]:
        """What any `run` needs on this machine, for commands shown to the user."""

    @property
    def aio_profile(self) -> str | None:
        """The default seccomp profile plus the one call that async_io needs, if the default forbids that."""

    def aio_flags(self, saved_profile: Path) -> Sequence[str]:
        """The `run` flags that apply `aio_profile`, given a file that holds it. A remote Podman has its own copy."""

    def tag(self, image: str, reference: str) -> None: ...
