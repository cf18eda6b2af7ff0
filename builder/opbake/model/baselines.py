"""The x86-64 levels that an image can be built for."""

from dataclasses import dataclass

from opbake.model.errors import InvalidValue
from opbake.model.text import suggest


@dataclass(frozen=True, order=True)
class Baseline:
    level: int
    name: str
    simd_macro: str
    """Selects DeepSpeed's kernels, so it must change together with `-march`."""
    cpu_flag: str
    """Tells, in /proc/cpuinfo, that a CPU has reached this level."""


BASELINES = (
    Baseline(1, "x86-64", "__SCALAR__", "sse2"),
    Baseline(2, "x86-64-v2", "__SCALAR__", "sse4_2"),
    Baseline(3, "x86-64-v3", "__AVX256__", "avx2"),
    Baseline(4, "x86-64-v4", "__AVX512__", "avx512vl"),
)
DEFAULT_BASELINE = BASELINES[2]


def find_baseline(typed: str) -> Baseline:
    spelling = typed.strip().lower().replace("_", "-")
    for baseline in BASELINES:
        if spelling in (baseline.name, f"v{baseline.level}", f"x86-64-v{baseline.level}"):
            return baseline
    raise InvalidValue(f"{typed!r} is not a CPU baseline.", suggest(typed, (b.name for b in BASELINES)))
