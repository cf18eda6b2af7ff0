"""The Plan: an image's stages as frozen data, which the template renders and the builder walks."""

import fnmatch
import hashlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from opbake.host.trees import hash_of
from opbake.model.platforms import Platform

StepKind = Literal[
    "copy",
    "copy-from",
    "label",
    "system",
    "guest",
    "compile",
    "as-root",
    "tools",
    "fetch",
    "account",
    "runtime",
    "final",
]


@dataclass(frozen=True)
class Mount:
    """A path of another stage, which a step mounts or copies."""

    stage: str
    source: str
    destination: str


@dataclass(frozen=True)
class Step:
    """What the branch of `skeleton.j2` for this kind renders, with all that it reads."""

    kind: StepKind
    arguments: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    """The files and folders of the context that it copies, as patterns."""
    mounts: tuple[Mount, ...] = ()


@dataclass(frozen=True)
class Origin:
    """All that a stage's files depend on, where that is less than what the stages before it hold."""

    settings: str
    files: tuple[str, ...]
    """Files and folders of the context, as patterns."""


@dataclass(frozen=True)
class Stage:
    name: str
    parent: str
    """An earlier stage, or an image."""
    steps: tuple[Step, ...]
    is_shared: bool = True
    """Whether it goes to the layer cache. One with source code does not, nor one that most releases change."""
    has_fixed_times: bool = True
    """False after apt, dnf or pip, whose bytecode Python checks against the times of its sources."""
    origin: Origin | None = None
    """Given for an extension's wheel, which may take hours. It goes to the layer cache as soon as it is built."""
    text: str = ""
    """Its instructions, as the template has rendered them."""


@dataclass(frozen=True)
class Plan:
    stages: Mapping[str, Stage]
    """By name, in the Containerfile's order. The last one gives the image."""
    contents: Mapping[str, str | Path]
    """The text or the file for each place in the context, apart from the Containerfile."""
    wheels: Mapping[str, Path] = field(default_factory=dict)
    """The machine's local wheels, which steps mount, by their places in the context."""
    header: str = ""
    platform: Platform | None = None
    """None means the engine's own."""

    @property
    def last(self) -> str:
        return list(self.stages)[-1]

    @property
    def bases(self) -> set[str]:
        return {stage.parent for stage in self.stages.values()} - {"scratch", *self.stages}

    @property
    def files(self) -> dict[str, str | Path]:
        """The whole context, which one plain `podman build` or `docker buildx build` builds."""
        return {"Containerfile": self.containerfile(self.last, {}), **self.contents}

    def needs(self, name: str) -> list[str]:
        """List the stages that this one starts from, copies from or mounts."""
        stage = self.stages[name]
        mounted = [mount.stage for step in stage.steps for mount in step.mounts]
        return [origin for origin in dict.fromkeys([stage.parent, *mounted]) if origin in self.stages]

    def leading_to(self, goal: str, at_hand: Collection[str] = ()) -> list[str]:
        """List the goal and all that it needs, in order. What only a stage at hand needs is left out."""
        needed = {goal}
        for name in reversed(list(self.stages)):
            if name in needed and name not in at_hand:
                needed.update(self.needs(name))
        return [name for name in self.stages if name in needed]

    def containerfile(self, goal: str, images: Mapping[str, str]) -> str:
        """Return a Containerfile that builds the goal, with `images` in place of the stages of those names."""
        parts = [self.header]
        for name in self.leading_to(goal, images):
            if name in images:
                parts.append(f"FROM {images[name]} AS {name}\n")
            else:
                parts.append(self.stages[name].text)
        return "\n".join(parts)

    def keys(self, base_ids: Mapping[str, str]) -> dict[str, str]:
        """Hash all that goes into each stage. `base_ids` identifies the bases whose names do not pin them."""
        keys: dict[str, str] = {}
        for name, stage in self.stages.items():
            parts: list[object] = [stage.text, stage.has_fixed_times]
            if stage.origin:
                parts += [self._hash_of(stage.origin.files), stage.origin.settings]
            else:
                # Mounted wheels are not among these files: the requests hold their hashes.
                copied = self._hash_of([pattern for step in stage.steps for pattern in step.files])
                parts += [copied, base_ids.get(stage.parent), [keys[needed] for needed in self.needs(name)]]
            keys[name] = hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
        return keys

    def _hash_of(self, patterns: Iterable[str]) -> str:
        places = []
        for pattern in patterns:
            places += fnmatch.filter(self.contents, pattern) + fnmatch.filter(self.contents, f"{pattern}/*")
        return hash_of({place: self.contents[place] for place in places})
