"""What the host and a soak share. The annotations are read at run time, so they are as Python 3.8 spells them."""

from dataclasses import dataclass
from typing import Any, Dict, Optional, Tuple

from ..probe.probe_requests import Device
from ..protocol import Request

EVENT_MARK = "[opbake:soak] "
RELAY_MARK = "[opbake:node] "
NODE_VARIABLE = "OPBAKE_NODE"
TIMED_OUT = "timed out"
# In the order that a rank passes through them within one step. The first two come only before step 1.
PHASES = ("importing", "setting up", "forward", "backward", "optimizer", "all-reduce", "finishing")
FEWEST_STEPS = 60
MOST_SAMPLES = 200
MAX_TEXT_BYTES = 256 << 10
MONITOR_SECONDS = 4
# Training never calls this op, so the soak gives it work of its own.
SHM_COMM = "deepspeed_shm_comm"
CARD_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HABANA_VISIBLE_MODULES")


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
class Meeting:
    """Where the ranks of several nodes find each other."""

    nodes: int
    address: str
    port: int


@dataclass(frozen=True)
class SoakRequest(Request):
    """Train under the watchdog for one run."""

    device: Device
    run: Run
    size: Size
    ranks: int
    """On each node."""
    seconds: float
    stall_seconds: int
    counted_ops: Tuple[str, ...]
    meeting: Optional[Meeting] = None
    """None in a soak on one machine."""
    modules_variable: str = ""
    module_id_file: str = ""
    """`Accelerator` describes these two."""

    @property
    def world_size(self) -> int:
        return self.ranks * (self.meeting.nodes if self.meeting else 1)


@dataclass(frozen=True)
class Order(Request):
    """Start a command on every node, or give more input to the one that is running."""

    command: Tuple[str, ...] = ()
    folder: str = "/"
    seconds: float = 0
    stdin: str = ""
    """As base64."""
    is_last: bool = False
    """Close its stdin afterwards."""
