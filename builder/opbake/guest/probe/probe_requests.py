"""What the host asks of the probe. The annotations are read at run time, so they are as Python 3.8 spells them."""

from dataclasses import dataclass
from typing import Any, Dict, Optional, Tuple

from ..protocol import Request

COMPARED_PACKAGES = ("flash-attn", "causal-conv1d")


@dataclass(frozen=True)
class OpQuestion:
    name: str
    has_kernels: bool
    libraries: Tuple[str, ...]
    vendor_kernels: Tuple[str, ...]


@dataclass(frozen=True)
class ConfigQuestion:
    settings: Dict[str, Any]
    """A DeepSpeed config with "auto" filled in."""
    ranks: int
    """A number of ranks that its batch sizes allow."""


@dataclass(frozen=True)
class ProbeRequest(Request):
    """Examine everything that needs no card."""

    seconds: int
    """The limit for each question."""
    accelerator: Optional[str]
    """The value of DS_ACCELERATOR to assume."""
    ops: Tuple[OpQuestion, ...]
    packages: Dict[str, Tuple[str, ...]]
    """The modules to import from each package. With none, its top-level modules are imported."""
    configs: Tuple[Optional[ConfigQuestion], ...]
    """None stands for a config that does not use DeepSpeed."""
    launchers: bool
    rdma: bool
    """Whether to try the launchers, and the RDMA libraries."""
    io_pgetevents: Dict[str, int]
    """The number of that system call, by what `uname -m` prints."""


@dataclass(frozen=True)
class StartRequest(Request):
    """Examine what a container with this configuration would meet as it starts."""

    seconds: int
    user: str
    workdir: str
    entrypoint: Tuple[str, ...]
    command: Tuple[str, ...]
    packages: Tuple[str, ...]
    """Those that the matrix names."""


@dataclass(frozen=True)
class Device:
    """What guest code must know of an accelerator, which it never tells by name. `Accelerator` describes the fields."""

    name: str = "cpu"
    nodes: Tuple[str, ...] = ()
    kernel_module: str = ""
    torch_plugins: Tuple[str, ...] = ()
    collectives: str = "gloo"
    monitors: Tuple[Tuple[str, ...], ...] = ()
    log_variable: str = ""
    log_files: Tuple[str, ...] = ()

    @property
    def has_cards(self) -> bool:
        return bool(self.nodes)


@dataclass(frozen=True)
class DeviceRequest(Request):
    """Examine the cards, and run these ops and compared packages on the first one."""

    device: Device
    seconds: int
    ops: Tuple[str, ...] = ()


@dataclass(frozen=True)
class FilesRequest(Request):
    """Send what the host needs of these libraries."""

    libraries: Dict[str, bool]
    """For each path, whether its CPU code is wanted too."""
