import struct

import capstone

# `cbz w16, +12`. With it, the compilers' atomic helpers jump over an LSE instruction on a CPU that lacks it.
_SKIP_WITHOUT_LSE = 0x34000070
# These bits name two registers. Of instructions that differ only there, one is enough.
_REGISTER_BITS = 10


class CodeReader:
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
        decoder = capstone.Cs(capstone.CS_ARCH_AARCH64, capstone.CS_MODE_LITTLE_ENDIAN)
        decoder.detail = True
        groups = set()
        for word in self._samples.values():
            for instruction in decoder.disasm(word.to_bytes(4, "little"), 0):
                groups.update(instruction.groups)
        names = (decoder.group_name(group, "") for group in groups)
        # Of alternatives, as in HasSVEorSME, the first is the one that servers have.
        return {name.removeprefix("Has").partition("or")[0].rstrip("_") for name in names if name.startswith("Has")}
