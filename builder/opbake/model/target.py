"""One image to build: what a matrix entry means once defaults and axes are applied."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from opbake.model.accelerators import Accelerator
from opbake.model.baselines import Baseline
from opbake.model.ops import Op
from opbake.model.stack import Stack

VENV = "/opt/opbake/venv"
LABEL_PREFIX = "opbake."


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

    @property
    def image(self) -> str:
        return f"localhost/opbake:{self.id}"

    @property
    def bases(self) -> tuple[str, ...]:
        return (self.build_base, self.base) if self.build_base else (self.base,)

    @property
    def compiled_ops(self) -> tuple[Op, ...]:
        return tuple(op for op in self.ops if self.accelerator.name not in op.vendor_kernels)

    @property
    def toolchain_requirements(self) -> tuple[str, ...]:
        for_ops = (each for op in self.compiled_ops for each in op.build_requirements)
        return (*self.accelerator.toolchain_wheels(self), *for_ops)

    def settings(self) -> dict[str, object]:
        """Every value that the matrix gives, as JSON. Files count by their contents, so their paths are left out."""
        return vars(self) | self.as_json() | {"deepspeed": vars(self.deepspeed), "configs": None}

    def as_json(self) -> dict[str, object]:
        return {
            "id": self.id,
            "accelerator": self.accelerator.name,
            "deepspeed": str(self.deepspeed),
            "torch": self.torch,
            "python": self.python,
            "toolkit": self.toolkit or None,
            "archs": list(self.archs),
            "ops": [op.name for op in self.ops],
            "cpu_baseline": self.cpu_baseline.name,
        }
