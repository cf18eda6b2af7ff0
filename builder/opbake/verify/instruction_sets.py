"""Which instruction sets a library's CPU code uses. The code arrives in parts, and none is kept."""

import struct
from typing import Protocol

from iced_x86 import Code, CpuidFeature, Decoder, DecoderError, Instruction, Mnemonic

from opbake.model.platforms import AMD64, ARM64, Platform

_X86_NAMES = {number: name for name, number in vars(CpuidFeature).items() if name.isupper()}
# Compilers emit TZCNT for every level, as older CPUs run it as BSF.
_HARMLESS = (Mnemonic.TZCNT, Mnemonic.INVALID)
# `cbz w16, +12`. With it, the compilers' atomic helpers jump over an LSE instruction on a CPU that lacks it.
_SKIP_WITHOUT_LSE = 0x34000070
# These bits of an arm64 instruction name two of its registers.
_REGISTER_BITS = 10


class Disassembler(Protocol):
    def add(self, code: bytes, *, continues: bool) -> None:
        """Read more code. With `continues`, it follows the last part directly."""

    def features(self) -> set[str]: ...


class _X86:
    def __init__(self) -> None:
        self._instructions: dict[int, Instruction] = {}
        self._cut_instruction = b""

    def add(self, code: bytes, *, continues: bool) -> None:
        if continues:
            code = self._cut_instruction + code
        decoder = Decoder(64, code)
        self._instructions |= {decoded.code: decoded for decoded in decoder}
        is_cut = decoder.last_error == DecoderError.NO_MORE_BYTES
        self._cut_instruction = code[self._instructions[Code.INVALID].ip :] if is_cut else b""

    def features(self) -> set[str]:
        used = (instruction for instruction in self._instructions.values() if instruction.mnemonic not in _HARMLESS)
        return {_X86_NAMES[feature] for instruction in used for feature in instruction.cpuid_features()}


class _Arm64:
    def __init__(self) -> None:
        self._samples: dict[int, int] = {}
        self._previous = 0

    def add(self, code: bytes, *, continues: bool) -> None:
        previous = self._previous if continues else 0
        for word in struct.unpack_from(f"<{len(code) // 4}I", code):
            if previous != _SKIP_WITHOUT_LSE:
                self._samples[word >> _REGISTER_BITS] = word
            previous = word
        self._previous = previous

    def features(self) -> set[str]:
        # It is slow to import, and an x86 image never needs it.
        import capstone

        decoder = capstone.Cs(capstone.CS_ARCH_AARCH64, capstone.CS_MODE_LITTLE_ENDIAN)
        decoder.detail = True
        groups = set()
        for word in self._samples.values():
            for instruction in decoder.disasm(word.to_bytes(4, "little"), 0):
                groups.update(instruction.groups)
        names = (decoder.group_name(group, "") for group in groups)
        # Of alternatives, as in HasSVEorSME, the first is the one that servers have.
        return {name.removeprefix("Has").partition("or")[0].rstrip("_") for name in names if name.startswith("Has")}


DISASSEMBLERS: dict[Platform, type[Disassembler]] = {AMD64: _X86, ARM64: _Arm64}
