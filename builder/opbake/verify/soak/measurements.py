"""What a soak's watchdog reports. It comes from an image, so it is checked like any other input."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from opbake.guest.soak.soak_request import PHASES, Run
from opbake.verify.facts import Fact
from opbake.verify.soak.transport import Transport

_Count = Annotated[int, Field(ge=0, lt=1 << 62)]
Trouble = Literal["", "stall", "failure"]


class Tick(Fact):
    kind: Literal["tick"]


class LogLine(Fact):
    kind: Literal["log"]
    text: str


class Stack(Fact):
    kind: Literal["stack"]
    rank: _Count
    text: str


class VendorText(Fact):
    kind: Literal["vendor"]
    node: _Count = 0
    name: str
    text: str


class Sample(Fact):
    kind: Literal["sample"] = "sample"
    rank: _Count
    step: _Count
    loss: float
    witness: float
    """A digest of the model's output for rows that every rank has."""
    host_bytes: _Count
    device_bytes: _Count


class RankState(Fact):
    step: _Count
    phase: Annotated[str, Field(pattern=f"^({'|'.join(PHASES)})$")]
    collectives: _Count | None = None
    status: int | None = None
    """How its process ended, negative for a signal. None while it lives."""
    stopped: bool = False
    in_kernel: bool = False
    error: str = ""
    not_finite: bool = False
    own_fault: bool = False
    """The NaN is known to have arisen in this rank."""
    failed_at: float = 0
    precision: str = ""
    calls: dict[str, _Count] | None = None
    """Known once it has finished."""
    node: str = ""
    """Empty in a soak on this machine."""
    lost: str = ""
    """What became of its node, if that gave no outcome. The other fields are then the last that were heard."""
    card: str = ""
    """Equal for two ranks only if they have the same card."""
    bus_bandwidth: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0
    """In bytes a second. It is measured only across nodes."""

    @property
    def progress(self) -> tuple[int, int]:
        return self.step, PHASES.index(self.phase)


class RunEnd(Fact):
    kind: Literal["outcome"] = "outcome"
    node: _Count = 0
    trouble: Trouble
    ranks: list[RankState]


class Pulse(Fact):
    """What the watchdog of one node among several sends in place of a tick."""

    kind: Literal["pulse"] = "pulse"
    node: _Count
    standing: Literal["running", "overdue", "stopped", "failure", "done"]
    ranks: list[RankState]
    stacks: tuple[str, ...] = ()


Event = Tick | LogLine | Stack | VendorText | Sample | RunEnd | Pulse
EVENT: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="kind")])


@dataclass(frozen=True)
class RunFacts:
    run: Run
    stall_seconds: int
    samples: list[list[Sample]]
    """By rank."""
    outcome: RunEnd | None
    ending: str = ""
    """What became of a watchdog that gave no outcome."""
    transport: Transport = field(default_factory=Transport)

    @property
    def bus_bandwidth(self) -> float:
        """The slowest rank's measurement, or 0 if there is none."""
        ranks = self.outcome.ranks if self.outcome else []
        return min((rank.bus_bandwidth for rank in ranks if rank.bus_bandwidth), default=0)


@dataclass(frozen=True)
class SoakFacts:
    runs: tuple[RunFacts, ...]
    """Up to the first that failed."""
    folder: Path
