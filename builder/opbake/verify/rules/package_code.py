"""Does any of a prebuilt package's GPU code run on each arch?

A package may have a library for each arch or each CUDA release, and kernels that only some cards use. So its
libraries count together, where each source file of what opbake compiles must serve every arch.
"""

import re
from collections.abc import Sequence

from opbake.model.checks import Finding, Status, failed, skipped, warned
from opbake.verify.facts import NativeLibrary
from opbake.verify.observations import Evidence
from opbake.verify.rules.machine_code import coverage
from opbake.verify.rules.other_packages import beyond_the_driver

_RUNTIME = re.compile(r"lib(?:cudart|cublas|amdhip64)\.so\.(\d+).*")


def device_code(evidence: Evidence, name: str) -> Finding | None:
    return _serves(evidence, name, evidence.archs)


def card(evidence: Evidence, name: str) -> Finding | None:
    return _serves(evidence, name, evidence.card_archs)


def _serves(evidence: Evidence, name: str, archs: Sequence[str]) -> Finding | None:
    examined = evidence.facts.examined.get(name)
    libraries = [library for library in examined.libraries if library.has_device_code] if examined else []
    if not (libraries and archs and evidence.accelerator.torch_toolkit):
        return None
    finding = _judge(evidence, name, libraries, archs)
    # Nobody has said that the image needs a package that the matrix does not name.
    if finding and finding.status is Status.FAIL and name not in evidence.expected.named_packages:
        return warned(finding.message, finding.fix or "")
    return finding


def _judge(evidence: Evidence, name: str, libraries: list[NativeLibrary], archs: Sequence[str]) -> Finding | None:
    accelerator = evidence.accelerator
    toolkit = f"{accelerator.name} {evidence.toolkit}".strip()
    fix = f"Choose a build of {name} for {toolkit} that has the arch, build it under extensions:, or drop the arch."
    # Where none links, the cause may be a system library, which the `packages` check reports.
    linked = [library for library in libraries if not beyond_the_driver(library.missing)]
    usable = linked or [library for library in libraries if not _other_runtimes(evidence, library)]
    if not usable:
        needed = sorted({runtime for library in libraries for runtime in _other_runtimes(evidence, library)})
        message = f"All of its GPU code is for another toolkit than {toolkit}, and needs {', '.join(needed)}."
        return failed(message, f"Choose a build of {name} for {toolkit}, or build it under extensions:.")
    targets: set[str] = set()
    unread = ""
    for library in usable:
        binary = evidence.libraries.get(library.path)
        targets |= binary.targets if binary else set()
        reason = binary.device_damage if binary else "the probe did not send it"
        if reason:
            unread = f"The device code of {library.path} cannot be read: {reason}."
    code = accelerator.known_code(targets)
    if not code:
        finding = failed(f"All of its GPU code is for another vendor: {', '.join(sorted(targets))}.", fix)
    else:
        finding = coverage(evidence, archs, "It", [code], fix)
    if unread and finding.status is not Status.PASS:
        return skipped(unread)
    return finding if targets else None


def _other_runtimes(evidence: Evidence, library: NativeLibrary) -> list[str]:
    """List the libraries of another release of the toolkit that a library needs and lacks."""
    runtimes = filter(None, map(_RUNTIME.fullmatch, library.missing))
    return [runtime[0] for runtime in runtimes if runtime[1] != evidence.toolkit.partition(".")[0]]
