from dataclasses import dataclass
from enum import IntEnum


class Likelihood(IntEnum):
    UP_TO_SCRIPT = 0
    """The config is silent, and some scripts use it."""
    ALLOWED = 1
    """The config leads there, given some value for an `auto` or some call in the script."""
    CERTAIN = 2


@dataclass(frozen=True)
class NeededOp:
    op: str
    because: str
    likelihood: Likelihood = Likelihood.CERTAIN


@dataclass(frozen=True)
class NeededOps:
    every: tuple[NeededOp, ...]
    uses_deepspeed: bool = True
    by_accelerate: bool = False

    @property
    def certain(self) -> list[str]:
        return [need.op for need in self.every if need.likelihood is Likelihood.CERTAIN]

    @property
    def maybe(self) -> list[str]:
        return [need.op for need in self.every if need.likelihood is not Likelihood.CERTAIN]

    @property
    def allowed(self) -> list[str]:
        return [need.op for need in self.every if need.likelihood is Likelihood.ALLOWED]
