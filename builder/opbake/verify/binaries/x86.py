"""Which x86-64 level a library's instructions need, found by disassembly and so on any host."""

from iced_x86 import CpuidFeature, Decoder, Mnemonic

from opbake.verify.binaries.elf import code_sections

ABOVE_EVERY_LEVEL = 5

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


def features_above(library: bytes, level: int) -> dict[str, int]:
    """Find the instruction sets in use that `level` lacks, each with the level that has it."""
    examples = {decoded.code: decoded for section in code_sections(library) for decoded in Decoder(64, section)}
    used = {
        _NAMES[feature]
        for instruction in examples.values()
        if instruction.mnemonic not in _HARMLESS
        for feature in instruction.cpuid_features()
    }
    levels = {name: _LEVELS.get(name, ABOVE_EVERY_LEVEL) for name in sorted(used)}
    return {name: needed for name, needed in levels.items() if needed > level}
