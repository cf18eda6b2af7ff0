"""Do the image's other packages have their requirements, import, and find their native libraries?"""

import re
import textwrap
from collections.abc import Iterable, Iterator

from opbake.model.checks import Finding, Status, failed, passed, skipped, warned
from opbake.model.extensions import KNOWN_EXTENSIONS
from opbake.model.packages import marker_environment
from opbake.model.platforms import Platform, platform_of_elf
from opbake.model.system_libraries import DRIVER_LIBRARY, packages_with
from opbake.verify.facts import Examined, NativeLibrary, Packages
from opbake.verify.observations import Evidence
from opbake.verify.rules.conflicts import THE_MATRIX, Conflict, conflicts, vendor_triton

_MOST_SHOWN = 5
_LONGEST_ERROR = 300
_PYTHON_TAG = re.compile(r"\.cpython-[\w-]+")
_UNOPENED = re.compile(r"([\w.+-]+): cannot open shared object")
_NEEDS_A_CARD = re.compile(
    r"no NVIDIA driver|No (CUDA|HIP) GPUs are available|0 active drivers|no (CUDA|ROCm)-capable device"
    r"|NVML Shared Library Not Found|libcuda\.so(\.1)? cannot found|CUDA driver version is insufficient"
    r"|Device acquire failed"
    # Each import runs in a fork. If the image's start-up code has looked for a card, torch says only this.
    r"|Cannot re-initialize CUDA in forked subprocess",
    re.IGNORECASE,
)
_BUILT_FOR_ANOTHER_NUMPY = re.compile(r"_ARRAY_API|numpy\.core\.multiarray failed|numpy\.dtype size|NumPy 1\.x")
_BUILT_FOR_ANOTHER_TORCH = re.compile(r"undefined symbol|operator \S+ does not exist|lib(c10|torch|cudart)\S*: cannot")
_NEWER_NVIDIA_SYMBOL = re.compile(r"undefined symbol: \w+, version (lib(?:cu|nv)\w+)")
_DOES_NOT_LINK = re.compile(r"cannot open shared object|undefined symbol|version `\w+_[\d.]+' not found")


def packages(evidence: Evidence) -> Finding:
    """Give one finding for all packages, as bad as the worst."""
    answer = evidence.facts.packages
    if answer.broke:
        return failed(f"They cannot be examined: {answer}", "Look for damaged metadata in site-packages.")
    if answer.value is None:
        return skipped("Not run: torch does not import.")
    findings = [*_of_requirements(answer.value, evidence), *_of_examined(answer.value, evidence)]
    if findings:
        return worst_of(findings)
    met = f"The requirements of all {len(answer.value.installed)} packages are met."
    names = list(answer.value.examined)
    imported = ", ".join(names) if len(names) <= 2 * _MOST_SHOWN else f"{len(names)} packages"
    left_out = f" Another {answer.value.left_out} were not imported." if answer.value.left_out else ""
    return passed(f"{met} These import and find their libraries: {imported}.{left_out}" if names else met)


def worst_of(findings: list[Finding]) -> Finding:
    """Join the findings that have the worst status."""
    status = min((finding.status for finding in findings), key=[Status.FAIL, Status.WARN, Status.SKIP].index)
    worst = [finding for finding in findings if finding.status is status]
    shown = worst[:_MOST_SHOWN]
    more = f" There are {len(worst) - _MOST_SHOWN} more." if len(worst) > _MOST_SHOWN else ""
    fixes = dict.fromkeys(finding.fix for finding in shown if finding.fix)
    return Finding(status, " ".join(finding.message for finding in shown) + more, " ".join(fixes))


def _of_requirements(found: Packages, evidence: Evidence) -> Iterator[Finding]:
    asked, machine = evidence.expected.packages, evidence.facts.machine
    markers = marker_environment(machine.python_full_version or machine.python_version, evidence.platform)
    for conflict in conflicts(found.installed, asked or (), markers):
        is_overridden = conflict.name in evidence.expected.overridden
        if is_overridden and conflict.requirer not in (THE_MATRIX, "torch", "deepspeed"):
            message = f"{conflict}, because the project's [tool.uv] overrides that."
            yield warned(message, "Remove the override when it is no longer needed.")
            continue
        requirer = found.installed.get(conflict.requirer)
        was_in_base = requirer and requirer.inherited and (conflict.found is None or conflict.found.inherited)
        matters = conflict.requirer in ("torch", "deepspeed") or not (asked is None or was_in_base)
        finding = failed if matters else warned
        yield finding(f"{conflict}.", _fix_for_conflict(conflict))
    vendors = vendor_triton(found.installed)
    if vendors and "triton" in found.installed:
        was_in_base = found.installed[vendors].inherited and found.installed["triton"].inherited
        finding = warned if asked is None or was_in_base else failed
        message = f"Both triton and {vendors} are installed. They share one folder, so one has overwritten the other."
        yield finding(message, f"Uninstall both, and install only {vendors}.")


def _fix_for_conflict(conflict: Conflict) -> str:
    if conflict.name in KNOWN_EXTENSIONS and not conflict.found:
        return f"Add {conflict.name} under extensions:."
    if conflict.name in ("torch", "deepspeed"):
        return f"Choose a release of {conflict.requirer} that fits the image's {conflict.name}."
    return f"Install {conflict.name}{conflict.requirement.specifier}, and look for a later step that replaces it."


def _of_examined(found: Packages, evidence: Evidence) -> Iterator[Finding]:
    for name, examined in found.examined.items():
        finding = loading_fault(name, examined, evidence.platform)
        # Nobody has said that an unknown image needs this package.
        if finding and finding.status is Status.FAIL and evidence.expected.packages is None:
            yield warned(finding.message, finding.fix or "")
        elif finding:
            yield finding


def is_loaded(evidence: Evidence, name: str) -> bool:
    examined = evidence.facts.examined.get(name)
    return examined is not None and loading_fault(name, examined, evidence.platform) is None


def loading_fault(name: str, examined: Examined, platform: Platform) -> Finding | None:
    """Say what keeps a package from loading, if anything does."""
    for file, built_for in _foreign_libraries(examined, platform):
        message = f"{name}: {file.path} is for {built_for.title}, and the image is for {platform.title}."
        return failed(message, f"Install a build of {name} for {platform}, or let the image build it from source.")
    errors = {module: str(answer) for module, answer in examined.imports.items() if not answer.ok}
    # Many compiled modules are not meant to be imported by themselves, so only a fault in linking counts.
    for module, error in examined.compiled_errors.items():
        if _DOES_NOT_LINK.search(error) or _BUILT_FOR_ANOTHER_NUMPY.search(error):
            errors[module] = error
    # One module may come in several builds, as mpi4py's does for each MPI. One that links is enough.
    linked = {file.module for file in examined.libraries if file.module and not beyond_the_driver(file.missing)}
    lacking = [file for file in examined.libraries if beyond_the_driver(file.missing) and file.module not in linked]
    modules = [file for file in examined.libraries if file.module] or examined.libraries
    # A package may ship plugins, or one library for each of several CUDA releases, and load only what it can.
    needed = lacking if all(file in lacking for file in modules) else []
    missing = beyond_the_driver(library for file in lacking if file.module or needed for library in file.missing)
    for module, error in errors.items():
        unopened = _UNOPENED.findall(error)
        needs_device = _NEEDS_A_CARD.search(error) or (unopened and not beyond_the_driver(unopened))
        if not needs_device:
            absent = beyond_the_driver([*unopened, *missing]) if unopened else []
            return failed(f"{name}: `import {module}` fails: {_brief(error)}.", _fix_for(name, error, absent))
    if needed:
        return failed(f"{name}: {needed[0].path} needs {', '.join(missing)}.", _fix_for(name, "", missing))
    for module, error in errors.items():
        return skipped(f"{name}: `import {module}` needs the GPU's driver or a card: {_brief(error)}.")
    if missing:
        message = f"{name}: some of its modules need {', '.join(missing)}, which the image lacks."
        return warned(message, f"Ignore this if they are plugins that you do not use. {_fix_for(name, '', missing)}")
    return None


def _foreign_libraries(examined: Examined, platform: Platform) -> Iterator[tuple[NativeLibrary, Platform]]:
    """Find the libraries for another platform that stand where one for the image's should be."""
    own = {_stem(file) for file in examined.libraries if file.processor == platform.elf_machine}
    for file in examined.libraries:
        built_for = platform_of_elf(file.processor)
        if built_for is None or built_for is platform or _stem(file) in own:
            continue
        # A package may ship a library for each processor, and tell them apart by a folder or a name.
        place = _PYTHON_TAG.sub("", file.path.rpartition("-packages/")[2]).lower()
        if not any(name in place for name in built_for.spellings):
            yield file, built_for


def _stem(file: NativeLibrary) -> str:
    return file.path.rpartition("/")[2].partition(".")[0]


def _brief(error: str) -> str:
    return textwrap.shorten(error, _LONGEST_ERROR, placeholder=" [...]").rstrip(".")


def beyond_the_driver(libraries: Iterable[str]) -> list[str]:
    return [name for name in dict.fromkeys(libraries) if not DRIVER_LIBRARY.fullmatch(name)]


def _fix_for(name: str, error: str, missing: list[str]) -> str:
    if _BUILT_FOR_ANOTHER_NUMPY.search(error):
        return f"Something was built for NumPy 1. Upgrade {name}, or add numpy<2 under pip:."
    too_old = _NEWER_NVIDIA_SYMBOL.search(error)
    if too_old:
        return f"{name} needs a newer {too_old[1]} than this torch brings. Choose an older release, or a newer torch."
    if _BUILT_FOR_ANOTHER_TORCH.search(error):
        return f"{name} was built for another torch. Choose its release for this one, or build it under extensions:."
    known = list(dict.fromkeys(filter(None, map(packages_with, missing))))
    if known:
        apt, dnf = (", ".join(names) for names in zip(*known, strict=True))
        return f"Add {apt} under system: (with dnf: {dnf})."
    if missing:
        return f"Add the system package that has {missing[0]} under system:."
    return f"Choose a release of {name} that fits the other packages, or install what the error names."
