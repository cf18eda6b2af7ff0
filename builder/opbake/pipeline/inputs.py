"""What goes into an image. Reuse, `--changed-since` and `--prebuilt` all compare this one value."""

import functools
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path

import opbake
from opbake.host.files import sha256_of
from opbake.host.trees import hash_of
from opbake.lock import Lock
from opbake.matrix.configs import read_settings
from opbake.model.labels import recorded_in
from opbake.model.target import Target
from opbake.pipeline.team_files import team_files


@dataclass(frozen=True)
class Inputs:
    """Each part is a hash. In the matrix and the configs, comments, layout and spelling do not change it."""

    matrix: str
    configs: str
    lock: str
    files: str
    """Local packages, and the context of the team's Containerfile."""
    wheels: str
    """The machine's local wheels. They count only without a lock, which would pin them by hash."""
    opbake: str
    """opbake's own source, which both builds and checks the image."""

    @classmethod
    def of(cls, target: Target, lock: Lock | None, wheels: Mapping[str, Path] | None = None) -> "Inputs":
        pins = lock.model_dump(exclude_defaults=True) if lock else None
        wheel_hashes = {}
        if wheels and not lock:
            wheel_hashes = {place: sha256_of(path) for place, path in wheels.items()}
        return cls(
            matrix=_hash(target.settings()),
            configs=_hash([read_settings(path) for path in target.configs]),
            lock=_hash(pins),
            files=_hash(hash_of(team_files(target))),
            wheels=_hash(wheel_hashes),
            opbake=_own_source(),
        )

    @classmethod
    def of_labels(cls, labels: Mapping[str, str]) -> "Inputs":
        """Read the inputs that an image records. A part that it lacks is empty, and differs from every real one."""
        recorded = dict(part.partition(":")[::2] for part in recorded_in(labels).get("inputs", "").split(","))
        return cls(**{part.name: recorded.get(part.name, "") for part in fields(cls)})

    @property
    def label(self) -> str:
        return ",".join(f"{part}:{digest}" for part, digest in vars(self).items())

    def differences(self, other: "Inputs") -> list[str]:
        return [part for part, digest in vars(self).items() if digest != getattr(other, part)]


@functools.cache
def _own_source() -> str:
    package = Path(opbake.__file__).parent
    files = [*package.rglob("*.py"), *package.rglob("*.sh"), *package.glob("containerfiles/*.j2")]
    return _hash({str(file.relative_to(package)): sha256_of(file) for file in files})


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
