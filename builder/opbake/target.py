"""One image to build: what a matrix entry means once defaults and axes are applied."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.version import Version

from opbake.baselines import Baseline
from opbake.ops import Op
from opbake.text import in_full

if TYPE_CHECKING:
    from opbake.accelerators import Accelerator

DEFAULT_INDEX = "pypi"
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
class Target:
    id: str
    name: str
    accelerator: Accelerator
    base: str
    build_base: str
    python: str
    torch: str
    torch_index: str
    toolkit: str
    """The version of CUDA, ROCm or the Gaudi software."""
    toolchain: str
    archs: tuple[str, ...]
    deepspeed: DeepSpeed
    ops: tuple[Op, ...]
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
    def torch_channel(self) -> str:
        return "" if self.torch_index == DEFAULT_INDEX else self.torch_index

    @property
    def torch_build(self) -> str:
        """The version of torch's wheel, which names its channel unless that is the default index."""
        return in_full(self.torch) + (self.torch_channel and f"+{self.torch_channel}")

    @property
    def compiled_ops(self) -> tuple[Op, ...]:
        return tuple(op for op in self.ops if op.name not in self.accelerator.vendor_kernels)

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
