"""The accelerators. All that differs between them lives in their modules and templates."""

from opbake.model.accelerators.base import Accelerator, Fit
from opbake.model.accelerators.cpu import Cpu
from opbake.model.accelerators.cuda import Cuda
from opbake.model.accelerators.gaudi import Gaudi
from opbake.model.accelerators.rocm import Rocm
from opbake.model.errors import InvalidValue
from opbake.model.text import suggest

__all__ = ["ACCELERATORS", "Accelerator", "Fit", "find_accelerator"]

ACCELERATORS: dict[str, Accelerator] = {kind.name: kind() for kind in (Cuda, Rocm, Gaudi, Cpu)}


def find_accelerator(typed: str) -> Accelerator:
    for accelerator in ACCELERATORS.values():
        if typed.strip().lower() in (accelerator.name, *accelerator.aliases):
            return accelerator
    raise InvalidValue(f"There is no accelerator {typed!r}.", suggest(typed, ACCELERATORS))
