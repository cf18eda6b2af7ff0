"""The accelerators. All that differs between them lives in their modules and templates."""

from opbake.accelerators.base import Accelerator, Fit
from opbake.accelerators.cpu import Cpu
from opbake.accelerators.cuda import Cuda
from opbake.accelerators.gaudi import Gaudi
from opbake.accelerators.rocm import Rocm
from opbake.errors import Mistake
from opbake.text import suggest

__all__ = ["ACCELERATORS", "Accelerator", "Fit", "find_accelerator"]

ACCELERATORS: dict[str, Accelerator] = {each.name: each for each in (Cuda(), Rocm(), Gaudi(), Cpu())}


def find_accelerator(typed: str) -> Accelerator:
    for accelerator in ACCELERATORS.values():
        if typed.strip().lower() in (accelerator.name, *accelerator.aliases):
            return accelerator
    raise Mistake(f"There is no accelerator {typed!r}.", suggest(typed, ACCELERATORS))
