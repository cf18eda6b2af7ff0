"""The GPU toolkits, by the attribute of `torch.version` that names each one's version."""

from __future__ import annotations

from .cuda import Cuda
from .rocm import Rocm
from .toolkit import Toolkit

__all__ = ["TOOLKITS", "Toolkit"]

TOOLKITS: dict[str, type[Toolkit]] = {"cuda": Cuda, "hip": Rocm}
