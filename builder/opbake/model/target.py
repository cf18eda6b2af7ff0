"""One image to build: what a matrix entry means once defaults and axes are applied."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from opbake.model.accelerators import Accelerator
from opbake.model.containerfile import Containerfile
from opbake.model.ops import Op
from opbake.model.packages import Extension, LocalPackage, Markers, Pinned, UserCheck, marker_environment, name_of
from opbake.model.platforms import Baseline, Platform
from opbake.model.stack import Stack

VENV = "/opt/opbake/venv"
LABEL_PREFIX = "opbake."
DEFAULT_IMAGE_NAME = "opbake"


@dataclass(frozen=True)
class DeepSpeed:
    """A release, or a commit in a git repository."""

    version: str = ""
    git: str = ""
    ref: str = ""

    def __str__(self) -> str:
        return self.version or self.ref

    @property
    def release(self) -> Version | None:
        return Version(self.version) if self.version else None

    def may_predate(self, release: str) -> bool:
        return self.release is None or self.release < Version(release)


@dataclass(frozen=True)
class Target(Stack):
    id: str
    name: str
    accelerator: Accelerator
    build_base: str
    python: str
    deepspeed: DeepSpeed
    cpu_baseline: Baseline
    pip: tuple[str, ...]
    system: tuple[str, ...]
    env: Mapping[str, str]
    labels: Mapping[str, str]
    configs: tuple[Path, ...]
    compiler: bool = False
    rdma: bool = False
    hashes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The SHA-256 hashes that requirements files allow, by package."""
    constraints: tuple[str, ...] = ()
    build_constraints: tuple[str, ...] = ()
    """For the requirements that build a package from source."""
    pinned: Mapping[str, Pinned] = field(default_factory=dict)
    """What a uv.lock or a pylock.toml holds, by package. A pin moves only to fit the matrix's torch or DeepSpeed."""
    overrides: tuple[str, ...] = ()
    """The requirements that a uv project puts in place of every other one for the same package."""
    locked_folders: tuple[Path, ...] = ()
    """Those of the team's lock files. uv has applied the settings there."""
    reads_tool_uv: bool = True
    """False with `--no-config` under `pip:`."""
    source_indexes: tuple[str, ...] = ()
    """Those that [tool.uv.sources] or a lock file takes packages from, and that no mirror can stand in for."""
    pip_options: tuple[str, ...] = ()
    """Those of requirements files, as uv spells them."""
    local_packages: tuple[LocalPackage, ...] = ()
    extensions: tuple[Extension, ...] = ()
    build_system: tuple[str, ...] = ()
    containerfile: Containerfile | None = None
    checks: tuple[UserCheck, ...] = ()
    folder: Path = Path()
    """The matrix's folder, where `dist/` is."""
    image_name: str = DEFAULT_IMAGE_NAME
    """The matrix's `name`."""
    listed_platforms: tuple[Platform, ...] = ()
    """Those of a list under `platform:`. Their images share one release tag."""

    @property
    def release_tag(self) -> str:
        return self.id.removesuffix(self.platform.id_suffix) if self.listed_platforms else self.id

    @property
    def markers(self) -> Markers:
        return marker_environment(self.python, self.platform)

    @property
    def image(self) -> str:
        return f"localhost/{self.image_name}:{self.id}"

    @property
    def bases(self) -> tuple[str, ...]:
        return (self.build_base, self.base) if self.build_base else (self.base,)

    @property
    def compiled_ops(self) -> tuple[Op, ...]:
        return tuple(op for op in self.ops if self.accelerator.name not in op.vendor_kernels)

    @property
    def toolchain_requirements(self) -> tuple[str, ...]:
        for_ops = (requirement for op in self.compiled_ops for requirement in op.build_requirements)
        return (*self.accelerator.toolchain_wheels(self), *for_ops)

    @property
    def local_sources(self) -> tuple[LocalPackage, ...]:
        return (*self.local_packages, *(extension.local for extension in self.extensions if extension.local))

    @property
    def requested_packages(self) -> tuple[str, ...]:
        """What the image must have, as requirements with no URL."""
        named = [*map(Requirement, self.pip), *(Requirement(extension.requirement) for extension in self.extensions)]
        for requirement in named:
            requirement.url = None
        return (*map(str, named), *(package.requirement for package in self.local_packages))

    @property
    def overridden(self) -> tuple[str, ...]:
        """The packages for which the team has set other packages' requirements aside."""
        return tuple(dict.fromkeys(map(name_of, self.overrides)))

    def settings(self) -> object:
        """Return every value of the matrix that shapes the image, as JSON."""
        values = vars(self) | self.as_json() | {"deepspeed": self.deepspeed}
        values["listed_platforms"] = list(map(str, self.listed_platforms))
        del values["image_name"]
        return _plain(values)

    def as_json(self) -> dict[str, object]:
        return {
            "id": self.id,
            "accelerator": self.accelerator.name,
            "platform": str(self.platform),
            "deepspeed": str(self.deepspeed),
            "torch": self.torch,
            "python": self.python,
            "toolkit": self.toolkit or None,
            "archs": list(self.archs),
            "ops": [op.name for op in self.ops],
            "cpu_baseline": self.cpu_baseline.name,
        }


def _plain(value: object) -> object:
    """Convert to JSON's types. Files count by their contents, so paths and line numbers are left out."""
    if is_dataclass(value):
        return {part.name: _plain(getattr(value, part.name)) for part in fields(value) if part.name != "line"}
    if isinstance(value, Mapping):
        return {key: _plain(child) for key, child in value.items()}
    if isinstance(value, tuple):
        return list(map(_plain, value))
    return None if isinstance(value, Path) else value
