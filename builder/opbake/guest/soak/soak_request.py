"""What the host asks of a soak. The annotations are read at run time, so they are as Python 3.8 spells them."""

from dataclasses import dataclass
from typing import Any, Dict, Tuple

from ..probe.probe_requests import Device
from ..protocol import Request


@dataclass(frozen=True)
class Run:
    """One way to train."""

    title: str
    framework: str
    """`deepspeed`, `fsdp1`, `fsdp2` or `ddp`."""
    precision: str
    settings: Dict[str, Any]
    """A DeepSpeed config, or the few options of FSDP."""
    ops: Tuple[str, ...] = ()
    """The ops that it is meant to use. Only counted calls prove that it did."""
    locks_memory: bool = False
    by_accelerate: bool = False


@dataclass(frozen=True)
class Size:
    """Of the model, and of each rank's batch."""

    width: int
    depth: int
    rows: int
    length: int


@dataclass(frozen=True)
class SoakRequest(Request):
    """Train under the watchdog for one run."""

    device: Device
    run: Run
    size: Size
    ranks: int
    seconds: float
    stall_seconds: int
    counted_ops: Tuple[str, ...]
