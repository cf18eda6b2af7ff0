"""CPU images with real packages. Several test files use each, and it is built once for all of them."""

import functools
import tempfile
from pathlib import Path

from tests.support.builds import CPU, build

NEEDS_SYSTEM_LIBRARIES = ["opencv-python", "mpi4py"]
SYSTEM_LIBRARIES = ("libxcb1", "libgl1", "libglib2.0-0", "libice6", "libsm6", "libx11-6", "libxext6", "openmpi-bin")


@functools.cache
def _built(builder, name, pip, system=()):
    with tempfile.TemporaryDirectory() as folder:
        return build(builder, Path(folder), name, CPU | {"pip": pip, "system": system})


def with_transformers(builder):
    return _built(builder, "transformers", ("accelerate>=1.16", "transformers>=5"))


def with_accelerate_alone(builder):
    """It also has the packages that need system libraries, and those libraries."""
    return _built(builder, "accelerate", ("accelerate", *NEEDS_SYSTEM_LIBRARIES), SYSTEM_LIBRARIES)
