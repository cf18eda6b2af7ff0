"""What differs between x86-64 and arm64. Every other module asks this table."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from packaging.version import Version

from opbake.model.errors import InvalidValue
from opbake.model.text import suggest


@dataclass(frozen=True)
class Baseline:
    """A level of a platform's CPUs."""

    level: int
    name: str
    march: str
    simd_macro: str
    """Selects DeepSpeed's kernels, so it must change together with `-march`."""
    cpu_flag: str
    """Tells, in /proc/cpuinfo, that a CPU has reached this level."""
    features: str
    """The instruction sets that it adds to the level below, as the platform's disassembler names them."""
    aliases: tuple[str, ...] = ()

    @property
    def platform(self) -> "Platform":
        return next(platform for platform in PLATFORMS if self in platform.baselines)


@dataclass(frozen=True, eq=False)
class Platform:
    architecture: str
    """As engines, registries and Debian name it."""
    machine: str
    """As `uname -m`, markers and wheels name it."""
    title: str
    aliases: tuple[str, ...]
    id_suffix: str
    elf_machine: int
    exit_instructions: bytes
    """Machine code that calls exit(0)."""
    io_pgetevents: int
    """The number of that system call."""
    baselines: tuple[Baseline, ...]
    default_level: int
    accelerators: tuple[str, ...]
    first_cuda_torch_on_pypi: str
    """PyPI's earlier wheels of torch are for the CPU alone."""
    torch_archs: Mapping[str, str]
    """The most that torch's wheels hold, from each CUDA release on. Verification reads the installed torch's list."""
    ops_since: Mapping[str, str] = field(default_factory=dict)
    """The ops that came later to this platform, each with the first DeepSpeed release that has it."""

    def __str__(self) -> str:
        return f"linux/{self.architecture}"

    @property
    def spellings(self) -> tuple[str, ...]:
        return (self.architecture, self.machine, self.title, *self.aliases)

    @property
    def default_baseline(self) -> Baseline:
        return self.baselines[self.default_level - 1]

    def has_cuda_on_pypi(self, torch: str) -> bool:
        return Version(torch) >= Version(self.first_cuda_torch_on_pypi)

    def level_of(self, feature: str) -> int:
        """Return the level that brings an instruction set. One that none has is above them all."""
        levels = (baseline.level for baseline in self.baselines if feature in baseline.features.split())
        return next(levels, len(self.baselines) + 1)


# CET and prefetch hints run as no-ops on older CPUs, and XGETBV is how code asks what the CPU has.
_EVERY_X86 = (
    "INTEL8086 INTEL186 INTEL286 INTEL386 INTEL486 X64 CMOV CX8 CPUID FPU FPU287 FPU387 FXSR MMX SSE SSE2 "
    "MULTIBYTENOP PAUSE SYSCALL TSC CLFSH CET_IBT CET_SS PREFETCHW XSAVE"
)
_NEHALEM = "CMPXCHG16B POPCNT SSE3 SSSE3 SSE4_1 SSE4_2"
_HASWELL = "AVX AVX2 BMI1 BMI2 F16C FMA LZCNT MOVBE"
_SKYLAKE = "AVX512F AVX512BW AVX512CD AVX512DQ AVX512VL"
# Arm leaves some of these optional. A level counts them if all server cores of that level have them.
_NEOVERSE_N1 = "V8_1a V8_2a LSE RDM LOR RAS FullFP16 DotProd RCPC"
_NEOVERSE_V2 = (
    "V8_3a V8_4a V8_5a V9_0a SVE SVE2 SVE2AES SVE2SHA3 SVE2SM4 SVE2BitPerm BF16 MatMulInt8 FP16FML ComplxNum JS PAuth "
    "RCPC_IMMO FlagM AltNZCV FRInt3264 SB SHA3 SM4"
)

AMD64 = Platform(
    architecture="amd64",
    machine="x86_64",
    title="x86-64",
    aliases=("x64",),
    id_suffix="",
    elf_machine=62,
    exit_instructions=bytes.fromhex("31ff b83c000000 0f05"),
    io_pgetevents=333,
    baselines=(
        Baseline(1, "x86-64", "x86-64", "__SCALAR__", "sse2", _EVERY_X86, ("v1", "x86-64-v1")),
        Baseline(2, "x86-64-v2", "x86-64-v2", "__SCALAR__", "sse4_2", _NEHALEM, ("v2",)),
        Baseline(3, "x86-64-v3", "x86-64-v3", "__AVX256__", "avx2", _HASWELL, ("v3",)),
        Baseline(4, "x86-64-v4", "x86-64-v4", "__AVX512__", "avx512vl", _SKYLAKE, ("v4",)),
    ),
    default_level=3,
    accelerators=("cuda", "rocm", "gaudi", "cpu"),
    first_cuda_torch_on_pypi="0",
    torch_archs={
        "11.8": "sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90",
        "12.8": "sm_70 sm_75 sm_80 sm_86 sm_90 sm_100 sm_120",
        "13.0": "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120",
    },
)
ARM64 = Platform(
    architecture="arm64",
    machine="aarch64",
    title="arm64",
    aliases=("arm64/v8",),
    id_suffix="-arm64",
    elf_machine=183,
    exit_instructions=bytes.fromhex("000080d2 a80b80d2 010000d4"),
    io_pgetevents=292,
    baselines=(
        Baseline(1, "armv8-a", "armv8-a", "__NEON__", "asimd", "V8_0a NEON FPARMv8 CRC AES SHA2", ("armv8", "neon")),
        Baseline(2, "armv8.2-a", "armv8.2-a", "__NEON__", "asimddp", _NEOVERSE_N1, ("armv8.2", "neoverse-n1")),
        # GCC 11, which Ubuntu 22.04 and UBI 9 have, knows Armv9 only by its parts.
        Baseline(3, "armv9-a", "armv8.5-a+sve2", "__SVE__", "sve2", _NEOVERSE_V2, ("armv9", "grace", "neoverse-v2")),
    ),
    default_level=1,
    accelerators=("cuda", "cpu"),
    first_cuda_torch_on_pypi="2.11",
    torch_archs={
        "12.6": "sm_80 sm_90",
        "12.8": "sm_80 sm_90 sm_100 sm_120",
        "13.0": "sm_80 sm_90 sm_100 sm_110 sm_120",
    },
    ops_since={"deepspeed_shm_comm": "0.18.7"},
)
PLATFORMS = (AMD64, ARM64)
DEFAULT_PLATFORM = AMD64
BASELINES = tuple(baseline for platform in PLATFORMS for baseline in platform.baselines)


def known_platform(name: str) -> Platform | None:
    """Return the platform that has this name, in any usual spelling."""
    spelling = name.strip().lower().removeprefix("linux/")
    return next((platform for platform in PLATFORMS if spelling in platform.spellings), None)


def find_platform(typed: str) -> Platform:
    platform = known_platform(typed)
    if not platform:
        hint = f"Write {' or '.join(map(str, PLATFORMS))}."
        raise InvalidValue(f"opbake cannot build for the platform {typed!r}.", hint, value=typed)
    return platform


def platform_of_elf(machine: int) -> Platform | None:
    return next((platform for platform in PLATFORMS if platform.elf_machine == machine), None)


def find_baseline(typed: str) -> Baseline:
    spelling = typed.strip().lower().replace("_", "-")
    for baseline in BASELINES:
        if spelling in (baseline.name, *baseline.aliases):
            return baseline
    raise InvalidValue(f"{typed!r} is not a CPU baseline.", suggest(typed, (known.name for known in BASELINES)))
