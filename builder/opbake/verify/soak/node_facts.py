"""What is known of each node of a soak that Slurm runs."""

from dataclasses import dataclass

from pydantic import Field

from opbake.verify.facts import DeviceFacts, Fact


class Port(Fact):
    """One port of an RDMA adapter."""

    name: str
    is_up: bool
    interfaces: tuple[str, ...] = ()
    """The network interfaces that carry IP over this adapter."""


class Equipment(Fact):
    """What a node says of itself from inside the container."""

    ports: tuple[Port, ...] = ()
    variables: dict[str, str] = Field(default_factory=dict)
    """Those that choose the cards, and gloo's interface."""
    free_port: int = 0


@dataclass(frozen=True)
class Node:
    name: str
    equipment: Equipment
    device: DeviceFacts
    ranks: int
    """How many ranks it is to run."""

    @property
    def cards(self) -> int:
        return len(self.device.cards.value or ())
