"""The ops that a config needs, and how sure that is."""

from dataclasses import dataclass
from enum import IntEnum

from opbake.matrix.configs.config import Flaw


class Likelihood(IntEnum):
    UP_TO_SCRIPT = 0
    """The config does not say, and some scripts use the op."""
    ALLOWED = 1
    """The config needs the op for some value of an `auto`, or after some call in the script."""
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
    flaws: tuple[Flaw, ...] = ()

    @property
    def certain(self) -> list[str]:
        return [need.op for need in self.every if need.likelihood is Likelihood.CERTAIN]

    @property
    def maybe(self) -> list[str]:
        return [need.op for need in self.every if need.likelihood is not Likelihood.CERTAIN]

    @property
    def allowed(self) -> list[str]:
        return [need.op for need in self.every if need.likelihood is Likelihood.ALLOWED]
