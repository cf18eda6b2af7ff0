"""Does the image import, compute and run unprivileged?"""

from opbake.model.checks import Finding, failed, passed, skipped, warned
from opbake.model.ops import Op
from opbake.verify.observations import Evidence

# Rounding gives about 1e-6. A wrong update rule gives about the learning rate, which is 0.1.
TOLERANCE = 2e-5


def imports(evidence: Evidence) -> Finding:
    facts = evidence.facts
    if facts.import_failure:
        fix = f"Run `{facts.machine.python or 'python3'} -c 'import deepspeed'` there for the whole traceback."
        return failed(f"DeepSpeed does not import: {facts.import_failure}", fix)
    if facts.deviceless_import_error:
        message = f"With no GPU, DeepSpeed imports only if Triton is hidden: {facts.deviceless_import_error}"
        return warned(message, "Import it only where there is a GPU, or use DeepSpeed 0.19.9 or later.")
    stuck = [op.name for op in evidence.ops if evidence.of(op).cpuinfo_fails]
    if stuck:
        is_needed = any(name in config.needs.certain for config in evidence.expected.configs for name in stuck)
        message = f"Python prints something by itself here, so py-cpuinfo fails when {stuck[0]}'s optimizer starts."
        fix = "Make sitecustomize.py and .pth files print to stderr, or not at all."
        return (failed if is_needed else warned)(message, fix)
    return passed(f"DeepSpeed {evidence.record.version} imports in {facts.machine.python}.")


def import_with_device(evidence: Evidence) -> Finding | None:
    if not evidence.accelerator.torch_toolkit:
        return None
    outcome, triton_can_compile = evidence.facts.imported_with_device, evidence.facts.triton_can_compile
    if evidence.facts.import_failure or outcome.status == "skip":
        return skipped("Not run: DeepSpeed does not import, or is not set up for a GPU.")
    if not outcome.ok:
        needs_nvcc = "nvcc" in outcome.detail or "CUDA_HOME" in outcome.detail
        fix = "Put an nvcc that answers -V in $CUDA_HOME/bin" if needs_nvcc else "Supply what the error names"
        message = f"Once a GPU is visible, importing DeepSpeed fails: {outcome}"
        return failed(message, f"{fix}, or use DeepSpeed 0.19.9 or later.")
    if triton_can_compile is False:
        message = "Once a GPU is visible, importing DeepSpeed starts Triton's driver, which has no compiler here."
        return failed(message, "Add gcc and Python's headers under system:, or use DeepSpeed 0.19.9 or later.")
    if triton_can_compile:
        return skipped("The import starts Triton's driver, which cannot be simulated. The rest of it works.")
    return passed("DeepSpeed imports when it sees a simulated GPU.")


def numerics(evidence: Evidence, op: Op) -> Finding:
    facts, baseline = evidence.of(op), evidence.baseline
    if not facts.loaded.ok:
        return skipped("It did not load.")
    if facts.computed.status == "skip":
        return skipped(f"Not run: {facts.computed}.")
    if facts.computed.detail == "SIGILL" and baseline.cpu_flag not in evidence.facts.machine.cpu_flags:
        return skipped(f"Not run: this machine's CPU is below {baseline.name}.")
    fix = "Rebuild it from unmodified source, with no extra compiler flags."
    difference = facts.computed.value
    if difference is None:
        return failed(f"It loads, but running it fails: {facts.computed}", fix)
    # Written this way round so that NaN fails.
    if not difference <= TOLERANCE:
        return failed(f"Its results differ from torch's by {difference:.2g}; the limit is {TOLERANCE:g}.", fix)
    return passed(f"Its results match torch's to {difference:.2g}.")


def seccomp(evidence: Evidence, op: Op) -> Finding | None:
    if op.name not in evidence.hanging_ops:
        return None
    message = "It waits for I/O with io_pgetevents, which the default seccomp profile here denies, so it hangs."
    if evidence.expected.exact:
        return failed(message, "Look for a later step that replaces the DeepSpeed that opbake compiled.")
    return warned(message, "Build it with this opbake, or run it under a seccomp profile that allows that call.")


def unprivileged(evidence: Evidence) -> Finding:
    if evidence.strict is None:
        return skipped("Only a container can be run under another UID.")
    as_root = evidence.facts.failures()
    for subject, error in evidence.strict.failures().items():
        if subject not in as_root:
            message = f"As root it works, but under another UID on a read-only root, {subject} fails: {error}"
            return failed(message, "Make the files readable by all, and point HOME's caches at /tmp.")
    if evidence.facts.import_failure:
        return skipped("DeepSpeed does not import, even as root.")
    return passed("It runs under an arbitrary UID, on a read-only root, with no network.")
