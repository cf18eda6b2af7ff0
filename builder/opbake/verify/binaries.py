"""What a compiled library holds: its device code, and the CPU instructions that it uses."""

import base64
import io
import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field

from opbake.explain.log_text import zstd
from opbake.guest.probe.device_code import PLAIN_BUNDLE, plain_bundle
from opbake.guest.probe.elf import DamagedBinary, refuse_over
from opbake.model.platforms import Platform, platform_of_elf
from opbake.verify.disassembly import Disassembler, disassembler_for

MAX_TARGETS = 4096

_TARGETS = {"cuda": re.compile(rb"(?:sm|compute)_\d{2,3}[af]?"), "hip": re.compile(rb"gfx[\w:+-]{1,256}")}
_TABLE_BYTES = 64 << 10


@dataclass
class Binary:
    """It is put together from the parts that the probe sends, and keeps none of them."""

    sources: dict[str, list[frozenset[str]]] = field(default_factory=lambda: {toolkit: [] for toolkit in _TARGETS})
    """By `Accelerator.torch_toolkit`, the targets of each source file. Files with the same targets count once."""
    damage: str = ""
    device_damage: str = ""
    """Why the whole file cannot be read, and why its device code cannot."""
    platform: Platform | None = None
    missing_library: str = ""
    """The disassembler for its platform, if this machine lacks it."""
    _code: Disassembler | None = None

    @classmethod
    def of(cls, parts: Iterable[tuple[str, str]]) -> "Binary":
        binary = cls()
        for kind, value in parts:
            binary.add(kind, value)
        return binary

    def add(self, kind: str, encoded: str) -> None:
        try:
            value = base64.b64decode(encoded)
            if kind in _TARGETS:
                self._add_source(kind, value)
            elif kind in ("zlib", "zstd"):
                self._add_source("hip", _compressed_targets(kind, value))
            elif kind == "processor":
                self._set_platform(platform_of_elf(int.from_bytes(value, "little")))
            elif kind in ("code", "more-code"):
                if self._code:
                    self._code.add(value, continues=kind == "more-code")
            elif kind == "damage":
                self.damage = self.device_damage = value[:200].decode(errors="replace")
            else:
                self.device_damage = value[:200].decode(errors="replace")
        except DamagedBinary as damage:
            self.device_damage = str(damage)
        except ValueError:
            self.damage = self.device_damage = "the probe's answer is malformed"

    @property
    def targets(self) -> frozenset[str]:
        """All that any source file was compiled for, with any toolkit."""
        return frozenset(name for sources in self.sources.values() for source in sources for name in source)

    @property
    def why_not_disassembled(self) -> str:
        if self.missing_library:
            return f"opbake's Python lacks {self.missing_library}, which has no wheel for this machine"
        return self.damage

    def features_above(self, level: int) -> dict[str, int]:
        """Find the instruction sets in use that a level of its platform lacks, each with the level that has it."""
        if not (self.platform and self._code):
            return {}
        levels = {name: self.platform.level_of(name) for name in sorted(self._code.features())}
        return {name: needed for name, needed in levels.items() if needed > level}

    def _set_platform(self, platform: Platform | None) -> None:
        self.platform = platform
        try:
            self._code = disassembler_for(platform) if platform else None
        except ModuleNotFoundError as missing:
            self.missing_library = str(missing.name)

    def _add_source(self, toolkit: str, names: bytes) -> None:
        sources, targets = self.sources[toolkit], frozenset(map(bytes.decode, _TARGETS[toolkit].findall(names)))
        if targets not in sources:
            refuse_over(MAX_TARGETS, sum(map(len, sources)) + len(targets), "targets")
            sources.append(targets)


def _compressed_targets(method: str, head: bytes) -> bytes:
    """Read a compressed bundle's table of entries. It comes first, so the code itself is never unpacked."""
    decompressor = zstd.ZstdDecompressor() if method == "zstd" else zlib.decompressobj()
    try:
        table = decompressor.decompress(head, _TABLE_BYTES)
    except (zstd.ZstdError, zlib.error) as error:
        raise DamagedBinary("an offload bundle cannot be decompressed") from error
    if not table.startswith(PLAIN_BUNDLE):
        raise DamagedBinary("a compressed offload bundle holds no bundle")
    return plain_bundle(io.BytesIO(table), 0)[1]
