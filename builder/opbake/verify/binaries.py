"""What a compiled library holds: its device code, and the CPU instructions that it uses."""

import base64
import io
import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field

from iced_x86 import Code, CpuidFeature, Decoder, DecoderError, Instruction, Mnemonic

from opbake.explain.log_text import zstd
from opbake.guest.probe.device_code import PLAIN_BUNDLE, plain_bundle
from opbake.guest.probe.elf import DamagedBinary, refuse_over

ABOVE_EVERY_LEVEL = 5
MAX_TARGETS = 4096

_FEATURES_BY_LEVEL = {
    # CET and prefetch hints run as no-ops on older CPUs, and XGETBV is how code asks what the CPU has.
    1: "INTEL8086 INTEL186 INTEL286 INTEL386 INTEL486 X64 CMOV CX8 CPUID FPU FPU287 FPU387 FXSR MMX SSE SSE2 "
    "MULTIBYTENOP PAUSE SYSCALL TSC CLFSH CET_IBT CET_SS PREFETCHW XSAVE",
    2: "CMPXCHG16B POPCNT SSE3 SSSE3 SSE4_1 SSE4_2",
    3: "AVX AVX2 BMI1 BMI2 F16C FMA LZCNT MOVBE",
    4: "AVX512F AVX512BW AVX512CD AVX512DQ AVX512VL",
}
_LEVELS = {name: level for level, names in _FEATURES_BY_LEVEL.items() for name in names.split()}
_NAMES = {number: name for name, number in vars(CpuidFeature).items() if name.isupper()}
# Compilers emit TZCNT for every level, as older CPUs run it as BSF.
_HARMLESS = (Mnemonic.TZCNT, Mnemonic.INVALID)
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
    _instructions: dict[int, Instruction] = field(default_factory=dict)
    _cut_instruction: bytes = b""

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
            elif kind == "code":
                self._disassemble(value)
            elif kind == "more-code":
                self._disassemble(self._cut_instruction + value)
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

    def features_above(self, level: int) -> dict[str, int]:
        """Find the instruction sets in use that an x86-64 level lacks, each with the level that has it."""
        used = {
            _NAMES[feature]
            for instruction in self._instructions.values()
            if instruction.mnemonic not in _HARMLESS
            for feature in instruction.cpuid_features()
        }
        levels = {name: _LEVELS.get(name, ABOVE_EVERY_LEVEL) for name in sorted(used)}
        return {name: needed for name, needed in levels.items() if needed > level}

    def _add_source(self, toolkit: str, names: bytes) -> None:
        sources, targets = self.sources[toolkit], frozenset(map(bytes.decode, _TARGETS[toolkit].findall(names)))
        if targets not in sources:
            refuse_over(MAX_TARGETS, sum(map(len, sources)) + len(targets), "targets")
            sources.append(targets)

    def _disassemble(self, code: bytes) -> None:
        decoder = Decoder(64, code)
        self._instructions |= {decoded.code: decoded for decoded in decoder}
        is_cut = decoder.last_error == DecoderError.NO_MORE_BYTES
        self._cut_instruction = code[self._instructions[Code.INVALID].ip :] if is_cut else b""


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
