"""A lock holds names, versions and hashes. It holds no URL, so any mirror can serve it."""

import hashlib
from collections.abc import Iterator
from typing import Annotated, Literal

from packaging.requirements import Requirement
from pydantic import BaseModel, ConfigDict, Field

from opbake.model.platforms import DEFAULT_PLATFORM
from opbake.model.references import Reference
from opbake.model.target import Target
from opbake.model.text import first_few
from opbake.model.versions import full_version

FORMAT_VERSION = 1
_MOST_SHOWN = 10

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
    platform: str = str(DEFAULT_PLATFORM)

    @classmethod
    def by(cls, target: Target) -> "Requested":
        return cls(
            python=target.python,
            torch="the base's" if target.base_brings_torch else target.torch_build,
            deepspeed=full_version(str(target.deepspeed)),
            bases=list(target.bases),
            toolchain=list(target.toolchain_requirements),
            pip=sorted(_pip_entries(target)),
            platform=str(target.platform),
        )


def _pip_entries(target: Target) -> Iterator[str]:
    """List what the team asks for. A local project counts by its requirements, so a code edit changes nothing."""
    yield from map(_without_url, target.pip)
    for extension in target.extensions:
        if not extension.local:
            yield _without_url(extension.requirement)
    for project in target.local_sources:
        yield f"{project.requirement} @ local-{project.version}-{project.declaration[:16]}"
    for name, hashes in target.hashes.items():
        yield f"{name} --hash={_short_hash(sorted(hashes))}"
    for constraint in target.constraints:
        yield f"-c {_without_url(constraint)}"
    for constraint in target.build_constraints:
        yield f"--build-constraint {constraint}"
    for override in target.overrides:
        yield f"--override {_without_url(override)}"
    for name, pin in target.pinned.items():
        yield f"{pin.source}: {name} {pin.version} ({_short_hash((pin.url, pin.hashes, pin.is_wanted))[:8]})"
    yield from target.pip_options


def _short_hash(value: object) -> str:
    return hashlib.sha256(str(value).encode()).hexdigest()[:16]


def _without_url(typed: str) -> str:
    url = Requirement(typed).url
    return typed.replace(url, f"url-{_short_hash(url)}") if url else typed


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
    recipe: Annotated[str, Field(exclude=True)] = ""
    """Locks up to 0.2.1 have this key. Nothing uses it."""
    bases: dict[str, _Digest | None]
    deepspeed: Pin
    tools: dict[_Name, Pin]
    packages: dict[_Name, Package]

    def drift(self, target: Target) -> list[str]:
        """Describe how the matrix has moved away from this lock."""
        return list(_differences(self.asked, Requested.by(target)))

    def pinned(self, base: str) -> str:
        digest = self.bases.get(base)
        return f"{Reference.parse(base).repository}@{digest}" if digest else base

    def unpinned_bases(self) -> list[str]:
        """List the bases that lack a digest. A local image needs none, as no registry stands behind it."""
        return [name for name, digest in self.bases.items() if not (digest or Reference.parse(name).is_local)]

    def layer(self, name: str) -> dict[str, Pin]:
        return {package: pin for package, pin in self.packages.items() if name in pin.layers}

    def versions(self) -> dict[str, str]:
        """Return everything that is pinned, for comparing two locks."""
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
        if old == new:
            continue
        if isinstance(old, list) and len(old) + len(new) > _MOST_SHOWN:
            old, new = [item for item in old if item not in new], [item for item in new if item not in old]
        yield f"{key} is {_in_words(new)} in the matrix and {_in_words(old)} in the lock"


def _in_words(value: str | list[str]) -> str:
    return value if isinstance(value, str) else first_few(value, _MOST_SHOWN) or "nothing"


def unpinned_warning(base: str) -> str:
    return (
        f"{base} is not pinned, as the lock has no digest for it. Run `opbake lock` where its registry can be reached"
    )
