"""The part of a target that an accelerator has rules about."""

from dataclasses import dataclass, field

from opbake.model.ops import Op
from opbake.model.platforms import DEFAULT_PLATFORM, Platform
from opbake.model.versions import full_version

DEFAULT_INDEX = "pypi"
FROM_BASE = "base"


@dataclass(frozen=True)
class Stack:
    base: str
    torch: str
    torch_index: str
    toolkit: str
    """The version of CUDA, ROCm or the Gaudi software."""
    toolchain: str
    archs: tuple[str, ...]
    ops: tuple[Op, ...]
    platform: Platform = field(default=DEFAULT_PLATFORM, kw_only=True)

    @property
    def base_brings_torch(self) -> bool:
        return self.torch_index == FROM_BASE

    @property
    def torch_channel(self) -> str:
        return "" if self.torch_index in (DEFAULT_INDEX, FROM_BASE) else self.torch_index

    @property
    def torch_build(self) -> str:
        """Return the version of torch's wheel, which names its channel unless that is the default index."""
        return full_version(self.torch) + (self.torch_channel and f"+{self.torch_channel}")
