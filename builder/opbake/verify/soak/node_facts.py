"""What is known of each node of a soak that Slurm runs."""

from dataclasses import dataclass

from pydantic import BaseModel, ConfigDict

from opbake.verify.facts import DeviceFacts


class Port(BaseModel):
    """One port of an RDMA adapter."""

    model_config = ConfigDict(frozen=True)

    name: str
    is_up: bool
    interfaces: list[str] = []
    """The network interfaces that carry IP over this adapter."""


class Equipment(BaseModel):
    """What a node says of itself from inside the container."""

    model_config = ConfigDict(frozen=True)

    ports: list[Port] = []
    variables: dict[str, str] = {}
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
