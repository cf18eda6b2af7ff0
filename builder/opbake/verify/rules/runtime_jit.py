"""Can what torch and Triton compile during training be compiled in this image?"""

from opbake.model.checks import Finding, failed, passed, skipped, warned
from opbake.verify.observations import Evidence


def runtime_jit(evidence: Evidence) -> Finding:
    # A compiler or a cache that only root can use would fail on a cluster, so the locked-down run decides.
    facts = evidence.strict or evidence.facts
    if facts.triton is None:
        if facts.session.ok:
            return passed("The image has no Triton, so torch compiles nothing unless torch.compile is called.")
        return skipped("Not run: torch does not import.")
    built = facts.triton.built
    # torch overrides only its GPU ops.
    routed = ", ".join(facts.triton.routed.value or ()) if evidence.accelerator.torch_toolkit else ""
    if built.ok:
        return passed("Triton builds and loads a module" + (f", which torch needs for {routed}." if routed else "."))
    if not built.broke:
        return skipped(f"Not run: {built}.")
    needs = "Triton needs gcc, the headers of libc and Python, and a writable TRITON_CACHE_DIR"
    if routed:
        fix = f"{needs}. In opbake's matrix, set compiler: true. Or set TORCH_DISABLE_NATIVE_JIT=1."
        return failed(f"torch runs {routed} through Triton, which cannot compile here: {built}", fix)
    message = f"torch's own ops compile nothing, but torch.compile and Triton kernels would fail: {built}"
    return warned(message, f"Ignore this if you use neither. {needs}: set compiler: true.")
