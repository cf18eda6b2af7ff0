"""Does each op load, and was it built for this accelerator and this torch?"""

import re

from opbake.model.checks import Finding, failed, passed, skipped, warned
from opbake.model.ops import Op
from opbake.model.versions import major_minor
from opbake.verify.observations import Evidence

_REBUILD = "Rebuild DeepSpeed against the torch that the image ends up with."


def prebuilt(evidence: Evidence, op: Op) -> Finding | None:
    if evidence.uses_vendor_kernel(op):
        return None
    facts, accelerator = evidence.of(op), evidence.accelerator
    if evidence.facts.import_failure:
        return failed("It cannot be loaded, as DeepSpeed does not import.", "Fix the import first.")
    if facts.loaded.status == "skip":
        message = f"DeepSpeed {evidence.record.version} has no such op for the accelerator that it selects."
        return failed(message, f"Check that the op exists for {accelerator.name}, and DS_ACCELERATOR.")
    if facts.loaded.tried_jit:
        return _left_to_jit(evidence, op)
    library = facts.library.value
    if library and library.parts is None:
        message = f"It is recorded as installed, but {library.path} is missing."
        return failed(message, "Reinstall the DeepSpeed wheel, and look for a step that deletes *.so files.")
    if library is None:
        return failed(f"Its library cannot be read: {facts.library}", "Check the file's permissions.")
    if library.binary.damage:
        return failed(f"{library.path} is damaged: {library.binary.damage}.", "Reinstall the DeepSpeed wheel.")
    if library.binary.platform is not evidence.platform:
        built_for = library.binary.platform.title if library.binary.platform else "another processor"
        message = f"{library.path} is for {built_for}, and the image is for {evidence.platform.title}."
        return failed(message, f"Install a DeepSpeed wheel that was built for {evidence.platform}.")
    if facts.loaded.value is None:
        return failed(f"It does not load: {facts.loaded}", _fix_for(str(facts.loaded)))
    if facts.loaded.value.path != library.path:
        message = f"load() returned {facts.loaded.value.path or 'something'} instead of {library.path}."
        return failed(message, "Remove whatever shadows the installed op.")
    return passed(f"DeepSpeed's load() returned {library.path}.")


def _fix_for(error: str) -> str:
    missing = re.search(r"(\S+): cannot open shared object", error)
    if missing:
        return f"Install the package that has {missing[1]} in the final image."
    if "SIGILL" in error:
        return "Verify on a CPU that meets the image's baseline, or build for a lower one."
    if "GLIBC" in error or "CXXABI" in error:
        return "Build on a base that is no newer than the one that the image runs on."
    return _REBUILD


def _left_to_jit(evidence: Evidence, op: Op) -> Finding:
    device = evidence.accelerator.deepspeed_name
    if evidence.is_recorded(op) and op.companion and not evidence.record.installed_ops.get(op.companion, True):
        return failed(f"It loads {op.companion}, which is left to JIT.", "Rebuild DeepSpeed with both ops.")
    if evidence.is_recorded(op):
        message = f"It was built for {evidence.record.accelerator_name}, so DeepSpeed ignores it and uses JIT."
        return failed(message, f"Build and run with DS_ACCELERATOR={device}.")
    match evidence.of(op).jit_lacks.value:
        case None:
            outlook = "Whether JIT could work is unknown."
        case []:
            outlook = "JIT has its tools here, and would compile it on each new machine."
        case lacks:
            outlook = f"JIT cannot work either, because the image lacks {'; '.join(lacks)}."
    fix = f"Add it to ops: in opbake's matrix, or install DeepSpeed with {op.variable}=1 DS_ACCELERATOR={device}."
    return failed(f"It is not precompiled. {outlook}", fix)


def vendor(evidence: Evidence, op: Op) -> Finding | None:
    if not evidence.uses_vendor_kernel(op):
        return None
    kernel, answers = op.vendor_kernels[evidence.accelerator.name], evidence.of(op).vendor
    fix = "Use the vendor's PyTorch image as base, and leave its torch alone."
    if not answers:
        return failed("The vendor's bridge to torch is not installed.", fix)
    if not evidence.of(op).loaded.ok:
        return failed(f"It does not load: {evidence.of(op).loaded}", fix)
    lacking = {mode: answer for mode, answer in answers.items() if not answer.value}
    if not lacking:
        unrun = "" if evidence.device and op.name in evidence.device.computed else " The kernel was not run."
        return passed(f"The vendor's bridge imports and registers {kernel}.{unrun}")
    mode, answer = next(iter(lacking.items()))
    message = f"With {mode}, " + (f"{kernel} has no kernel." if answer.ok else f"the bridge fails: {answer}")
    chosen = {f"{name}={value}" for name, value in evidence.facts.machine.settings.items()}
    if len(lacking) == len(answers) or chosen & lacking.keys():
        return failed(message, fix)
    return warned(message, "Run the image in the other mode only.")


def accelerator(evidence: Evidence) -> Finding:
    wanted, of_torch = evidence.accelerator, evidence.accelerator_of_torch
    device, built_for = wanted.deepspeed_name, evidence.record.accelerator_name
    setting = evidence.facts.machine.settings.get("DS_ACCELERATOR")
    if not evidence.facts.torch:
        return skipped("torch was not found.")
    # Any torch can serve the CPU accelerator.
    if of_torch is not wanted and not wanted.matches_torch(()):
        message = f"torch {evidence.facts.torch.version} is for {of_torch.name}, not {wanted.name}."
        return failed(message, f"Install the {wanted.name} build of torch.")
    has_ops = any(evidence.record.installed_ops.values())
    if has_ops and built_for != device:
        message = f"The ops were built for {built_for}, and this is a {wanted.name} image."
        return failed(message, f"Build with DS_ACCELERATOR={device}: with no card, DeepSpeed picks the CPU's ops.")
    if setting not in (None, device):
        return failed(f"DS_ACCELERATOR is {setting!r} in a {wanted.name} image.", f"Set DS_ACCELERATOR={device}.")
    if setting is None and wanted.torch_toolkit:
        message = "DS_ACCELERATOR is not set, so a process that sees no card falls back to the CPU's ops and JIT."
        return warned(message, f"Set DS_ACCELERATOR={device}.")
    return passed(f"DeepSpeed is {'built and ' if has_ops else ''}set up for {wanted.name}.")


def abi(evidence: Evidence) -> Finding:
    torch, built_with = evidence.facts.torch, evidence.record.torch_info
    if not torch or not any(evidence.record.installed_ops.values()):
        return skipped("No op is precompiled.")
    if built_with.get("version") != major_minor(torch.version):
        message = f"The ops were built for torch {built_with.get('version')}, and the image has {torch.version}."
        return failed(message, _REBUILD)
    # DeepSpeed compares these only once it sees a device.
    for kind in ("cuda", "hip"):
        built, present = built_with.get(f"{kind}_version", "0.0"), torch.toolkits.get(kind, "0.0")
        if built != present:
            message = f"The ops were built with a torch for {kind} {built}, and the image's is for {kind} {present}."
            return failed(message.replace(f"for {kind} 0.0", f"without {kind}"), _REBUILD)
    return passed(f"The ops were built for the installed torch {torch.version}.")
