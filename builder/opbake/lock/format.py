"""A lock holds names, versions and hashes. It holds no URL, so any mirror can serve it."""

import hashlib
from collections.abc import Iterator
from typing import Annotated, Literal

from packaging.requirements import Requirement
from pydantic import BaseModel, ConfigDict, Field

from opbake.model.references import Reference
from opbake.model.target import Target
from opbake.model.versions import full_version

FORMAT_VERSION = 1

# What a lock holds is written into requirement files and FROM lines, so its shape is strict.
_Name = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9-]*$")]
_Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
_Commit = Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]
_Digest = Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Requested(_Part):
    """What the matrix asked for. The lock is stale once the matrix asks for anything else."""

    python: str
    torch: str
    deepspeed: str
    bases: list[str]
    toolchain: list[str]
    pip: list[str]

    @classmethod
    def by(cls, target: Target) -> "Requested":
        return cls(
            python=target.python,
            torch="the base's" if target.accelerator.base_brings_torch else target.torch_build,
            deepspeed=full_version(str(target.deepspeed)),
            bases=list(target.bases),
            toolchain=list(target.toolchain_requirements),
            pip=sorted(map(_without_url, target.pip)),
        )


def _without_url(typed: str) -> str:
    url = Requirement(typed).url
    return typed.replace(url, f"url-{hashlib.sha256(url.encode()).hexdigest()[:16]}") if url else typed


class Pin(_Part):
    version: Annotated[str, Field(pattern=r"^[0-9][0-9A-Za-z.+!]*$")]
    sha256: list[_Sha256] = []
    commit: _Commit | None = None


class Package(Pin):
    layers: list[str]
    """The build steps that install it."""


class Lock(_Part):
    version: Literal[1]
    asked: Requested
    recipe: str
    """Stands for the part of opbake that builds this target, so that an upgrade which changes it shows."""
    bases: dict[str, _Digest | None]
    deepspeed: Pin
    tools: dict[_Name, Pin]
    packages: dict[_Name, Package]

    def drift(self, target: Target) -> list[str]:
        """How the matrix has moved away from this lock."""
        return list(_differences(self.asked, Requested.by(target)))

    def pinned(self, base: str) -> str:
        digest = self.bases.get(base)
        return f"{Reference.parse(base).repository}@{digest}" if digest else base

    def layer(self, name: str) -> dict[str, Pin]:
        return {package: pin for package, pin in self.packages.items() if name in pin.layers}

    def versions(self) -> dict[str, str]:
        """Everything that is pinned, for comparing two locks."""
        return {
            "deepspeed": self.deepspeed.commit or self.deepspeed.version,
            **{name: pin.version for name, pin in self.packages.items()},
            **{f"{name} (build tool)": pin.version for name, pin in self.tools.items()},
            **{name: digest[:19] for name, digest in self.bases.items() if digest},
        }

    def text(self) -> str:
        return self.model_dump_json(indent=1, exclude_defaults=True) + "\n"


def _differences(locked: Requested, asked: Requested) -> Iterator[str]:
    for (key, old), (_, new) in zip(locked, asked, strict=True):
        if old != new:
            old, new = (each if isinstance(each, str) else ", ".join(each) or "nothing" for each in (old, new))
            yield f"{key} is {new} in the matrix and {old} in the lock"
