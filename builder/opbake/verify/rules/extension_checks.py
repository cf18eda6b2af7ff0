"""Does each extension load, and was it compiled for the cards and CPUs that the image is for?"""

from collections.abc import Sequence

from opbake.model.checks import Finding, failed, passed, skipped
from opbake.verify.binaries import Binary
from opbake.verify.expectation import ExpectedExtension
from opbake.verify.observations import Evidence
from opbake.verify.rules.machine_code import NO_LIBRARY, coverage
from opbake.verify.rules.other_packages import loading_fault


def _libraries(evidence: Evidence, extension: ExpectedExtension) -> list[Binary]:
    examined = evidence.facts.examined.get(extension.name)
    paths = [library.path for library in examined.libraries] if examined else []
    return [evidence.libraries[path] for path in paths if path in evidence.libraries]


def prebuilt(evidence: Evidence, extension: ExpectedExtension) -> Finding:
    examined = evidence.facts.examined.get(extension.name)
    if examined is None:
        return failed("It is not installed, or torch does not import.", "Look for a later step that removes it.")
    if not examined.libraries:
        fix = "Its setup.py may skip them when it sees no card. Set the variable that forces them, under its env:."
        return failed("It was built without any compiled module.", fix)
    if len(_libraries(evidence, extension)) < len(examined.libraries):
        return failed("Not all of its libraries can be read.", "Look for a later step that deletes *.so files.")
    fault = loading_fault(extension.name, examined, evidence.platform)
    return fault or passed(f"It imports: {', '.join(examined.imports)}.")


def device_code(evidence: Evidence, extension: ExpectedExtension) -> Finding | None:
    return _serves(evidence, extension, evidence.archs)


def card(evidence: Evidence, extension: ExpectedExtension) -> Finding | None:
    return _serves(evidence, extension, evidence.card_archs) if evidence.card_archs else None


def _serves(evidence: Evidence, extension: ExpectedExtension, archs: Sequence[str]) -> Finding | None:
    accelerator, libraries = evidence.accelerator, _libraries(evidence, extension)
    if not accelerator.torch_toolkit:
        return None
    if not libraries:
        return NO_LIBRARY
    for library in libraries:
        if library.device_damage:
            return failed(f"Its device code cannot be read: {library.device_damage}.", "Build it again.")
    sources = [code for library in libraries for code in library.sources[accelerator.torch_toolkit] if code]
    if sources:
        return coverage(evidence, archs, "It", sources, f"Have its setup.py use {accelerator.arch_variable}.")
    if not extension.device_code:
        return skipped("The matrix says that it has no device code.")
    fix = "Its setup.py may build for the CPU when it sees no card. Set the variable that prevents that under its env:"
    message = f"It holds no {accelerator.name} device code at all."
    return failed(message, f"{fix}, or device_code: false if it has none.")


def cpu_baseline(evidence: Evidence, extension: ExpectedExtension) -> Finding:
    baseline, libraries = evidence.baseline, _libraries(evidence, extension)
    if not libraries:
        return NO_LIBRARY
    for library in libraries:
        if library.why_not_disassembled:
            return skipped(f"Its libraries cannot be disassembled: {library.why_not_disassembled}.")
    # A library for another processor is `prebuilt`'s concern.
    libraries = [library for library in libraries if library.platform is evidence.platform]
    above = sorted({feature for library in libraries for feature in library.features_above(baseline.level)})
    if above:
        message = f"It uses {', '.join(above)}, above {baseline.name}, so it crashes on CPUs without them."
        return failed(message, "Remove the -march, -mcpu or -mavx flag from its build, or raise cpu_baseline:.")
    return passed(f"It uses no instruction above {baseline.name}.")
