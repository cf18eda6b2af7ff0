"""The options for checks on a real device, and for a soak."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class DeviceOptions:
    device: bool = False
    soak_seconds: int = 0
    ranks: int | None = None
    """On each node. None means one for each card."""
    stall_seconds: int = 120
    nodes: int | None = None
    """None means this machine, with no Slurm."""

    @property
    def uses_device(self) -> bool:
        return self.device or self.soak_seconds > 0


@dataclass(frozen=True)
class DeviceRun:
    """Those options, applied to one image."""

    options: DeviceOptions
    folder: Path
    """Where a soak leaves its log, and what its watchdog saves. It is made when the soak starts."""
    on_stage: Callable[[str], None] = lambda stage: None
