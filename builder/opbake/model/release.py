import json
from collections.abc import Mapping
from dataclasses import dataclass

SCHEMA_VERSION = 1
"""The format of reports, and of all other JSON output."""


def json_text(fields: Mapping[str, object]) -> str:
    """Format a report, or a command's output, with its format version."""
    return json.dumps({"schema": SCHEMA_VERSION, **fields}, indent=2)


def fixed_tag_of(name: str, digest: str) -> str:
    return f"{name}-{digest.removeprefix('sha256:')[:12]}"


@dataclass(frozen=True)
class Release:
    """An image in a registry. `tag` moves from release to release; `fixed_tag` never does."""

    repository: str
    tag: str
    fixed_tag: str
    digest: str
    promoted: bool = False
    signed: bool = False
    platforms: tuple[str, ...] = ()
    """Those whose images share `tag`, if there are several."""
    index: str = ""
    """The fixed tag of the index that lists those images. It is made when they are promoted."""

    @property
    def fixed_name(self) -> str:
        return f"{self.repository}:{self.fixed_tag}"

    @property
    def image(self) -> str:
        return f"{self.repository}@{self.digest}"
