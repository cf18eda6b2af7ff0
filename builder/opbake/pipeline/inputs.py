"""What goes into an image. Reuse, `--changed-since` and `--prebuilt` all compare this one value."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path

from opbake.host.files import sha256_of
from opbake.host.trees import hash_of
from opbake.lock import Lock
from opbake.lock.recipe import own_recipe
from opbake.matrix.configs import read_settings
from opbake.model.labels import recorded_in
from opbake.model.target import Target
from opbake.pipeline.team_files import team_files


@dataclass(frozen=True)
class Inputs:
    """Each part is a hash that no comment, layout or other spelling of a value changes."""

    matrix: str
    configs: str
    lock: str
    files: str
    """Local packages, and the context of the team's Containerfile."""
    wheels: str
    """The machine's local wheels. They count only without a lock, which would pin them by hash."""
    opbake: str

    @classmethod
    def of(
        cls,
        target: Target,
        lock: Lock | None,
        wheels: Mapping[str, Path] | None = None,
        *,
        without: Callable[[Path], bool] = lambda path: False,
    ) -> "Inputs":
        """`without` picks those of the team's files that do not count."""
        return cls(
            matrix=_hash(target.settings()),
            configs=_hash([read_settings(path) for path in target.configs]),
            lock=_hash(lock and lock.model_dump(exclude={"recipe"}, exclude_defaults=True)),
            files=_hash(hash_of({place: path for place, path in team_files(target).items() if not without(path)})),
            wheels=_hash({place: sha256_of(path) for place, path in wheels.items()} if wheels and not lock else {}),
            opbake="",
        ).built_by(own_recipe(target.accelerator.name))

    @classmethod
    def of_labels(cls, labels: Mapping[str, str]) -> "Inputs":
        """A part that the image does not record is empty, and so differs from every real one."""
        recorded = dict(part.partition(":")[::2] for part in recorded_in(labels).get("inputs", "").split(","))
        return cls(**{part.name: recorded.get(part.name, "") for part in fields(cls)})

    @property
    def label(self) -> str:
        return ",".join(f"{part}:{digest}" for part, digest in vars(self).items())

    def built_by(self, recipe: str) -> "Inputs":
        return replace(self, opbake=_hash(recipe))

    def differences(self, other: "Inputs") -> list[str]:
        return [part for part, digest in vars(self).items() if digest != getattr(other, part)]


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
