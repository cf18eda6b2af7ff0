"""Will each op's machine code run on the cards and CPUs that it is meant for?"""

from collections.abc import Collection, Sequence

from opbake.model.accelerators import Fit
from opbake.model.checks import Finding, failed, passed, skipped, warned
from opbake.model.ops import Op
from opbake.model.platforms import AMD64
from opbake.verify.observations import Evidence

NO_LIBRARY = skipped("It has no library to inspect.")


def device_code(evidence: Evidence, op: Op) -> Finding | None:
    return serves(evidence, op, evidence.archs, exactly=evidence.expected.exact)


def torch_device_code(evidence: Evidence) -> Finding | None:
    return torch_serves(evidence, evidence.archs)


def serves(evidence: Evidence, op: Op, archs: Sequence[str], *, exactly: bool = False) -> Finding | None:
    accelerator = evidence.accelerator
    if not (op.kernels and accelerator.torch_toolkit):
        return None
    library = evidence.library(op)
    if not library:
        return NO_LIBRARY
    fix = "List the arch under archs:, or in TORCH_CUDA_ARCH_LIST or PYTORCH_ROCM_ARCH, and rebuild."
    damage, sources = library.binary.device_damage, library.binary.sources[accelerator.torch_toolkit]
    if damage:
        return failed(f"Its device code cannot be read: {damage}.", "Reinstall the DeepSpeed wheel.")
    if not any(sources):
        message = f"Its library holds no {accelerator.name} device code at all."
        return failed(message, f"Rebuild with DS_ACCELERATOR={accelerator.deepspeed_name}.")
    if exactly:
        absent = [arch for arch in archs if any(accelerator.lacks_exactly(arch, c) for c in sources)]
        if absent:
            return failed(f"It was not compiled for {', '.join(absent)}; it holds {_held(sources)}.", fix)
        unasked = accelerator.unasked_code(archs, frozenset().union(*sources))
        if unasked:
            message = f"It holds code for {', '.join(unasked)}, which was not asked for."
            return failed(message, "Rebuild, and look for a setting that adds archs, such as NVCC_APPEND_FLAGS.")
    return coverage(evidence, archs, "It", sources, fix)


def torch_serves(evidence: Evidence, archs: Sequence[str]) -> Finding | None:
    if not evidence.accelerator.torch_toolkit:
        return None
    code = evidence.accelerator.known_code(evidence.facts.torch_archs)
    if not code:
        return skipped(f"torch lists no {evidence.accelerator.name} archs of its own.")
    return coverage(evidence, archs, "torch", [code], "Choose a build of torch that has the arch.")


def _held(sources: Sequence[Collection[str]]) -> str:
    common = set(sources[0]).intersection(*sources)
    return ", ".join(sorted(common, key=lambda name: (len(name), name))) or "no arch in all of its files"


def coverage(
    evidence: Evidence, archs: Sequence[str], subject: str, sources: Sequence[Collection[str]], fix: str
) -> Finding:
    fits = {arch: min(evidence.accelerator.fit(arch, code) for code in sources) for arch in archs}
    holds = f"{subject} holds {_held(sources)}"
    unserved = [arch for arch, fit in fits.items() if fit is Fit.NONE]
    late = [arch for arch, fit in fits.items() if fit is Fit.COMPILED_BY_DRIVER]
    if unserved:
        return failed(f"{holds}, and none of that runs on {', '.join(unserved)}.", fix)
    if late:
        return warned(f"{holds}. For {', '.join(late)} the driver must compile its PTX on first use.", fix)
    return passed(f"{holds}, which runs on {', '.join(fits)}." if fits else f"{holds}. No arch was asked for.")


def cpu_baseline(evidence: Evidence, op: Op) -> Finding | None:
    if evidence.uses_vendor_kernel(op):
        return None
    library = evidence.library(op)
    if not library:
        return NO_LIBRARY
    if library.binary.why_not_disassembled:
        return skipped(f"Its library cannot be disassembled: {library.binary.why_not_disassembled}.")
    if library.binary.platform is not evidence.platform:
        return skipped("Its library is for another processor.")
    baseline = evidence.baseline
    above = library.binary.features_above(baseline.level)
    if not above:
        return passed(f"It uses no instruction above {baseline.name}.")
    uses = f"It uses {', '.join(above)}, above {baseline.name}"
    if op.own_avx512 and evidence.platform is AMD64 and max(above.values()) <= len(evidence.platform.baselines):
        module = evidence.of(op).loaded.value
        if module and "vector_kernel_level" in module.names:
            return skipped(f"{uses}, but DeepSpeed asks the CPU first, which disassembly cannot follow.")
        message = f"{uses}, in its all-reduce for inference. Training does not call that."
        return warned(message, "For tensor-parallel inference on CPUs without AVX-512, use DeepSpeed 0.20.3.")
    fix = f"Rebuild with cpu_baseline: {baseline.name}. DeepSpeed's own default is -march=native."
    if evidence.expected.cpu_baseline is None:
        return warned(f"{uses}, so it crashes on CPUs without them.", f"{fix} To require it: --cpu-baseline.")
    return failed(f"{uses}, so it crashes on CPUs without them.", fix)
