"""Which instruction sets a library's CPU code uses. Each platform has a module here, named for its architecture."""

import importlib
from typing import Protocol

from opbake.model.platforms import Platform


class Disassembler(Protocol):
    """The code arrives in parts, and none is kept."""

    def add(self, code: bytes, *, continues: bool) -> None:
        """Read more code. With `continues`, it follows the last part directly."""

    def features(self) -> set[str]: ...


def disassembler_for(platform: Platform) -> Disassembler:
    """Import only the library that this platform needs. That for x86 is not installed on arm64."""
    reader: Disassembler = importlib.import_module(f"{__name__}.{platform.architecture}").CodeReader()
    return reader
