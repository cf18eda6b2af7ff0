"""What the machine's settings add to a target: constraints, uv's options, and files that only its disk has."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name, canonicalize_version

from opbake.guest.indexes.choosing import Indexes
from opbake.guest.indexes.pages import PackageFile
from opbake.guest.indexes.refusals import unbuilt_package
from opbake.guest.indexes.serving import serving
from opbake.guest.protocol import StepError, name_in
from opbake.host import wheelhouse
from opbake.host.settings import Settings
from opbake.lock.format import Lock
from opbake.lock.indexes import indexes_for
from opbake.lock.layers import BUILD_TOOLS, PER_PACKAGE_OPTIONS
from opbake.lock.local_projects import require_indexes
from opbake.lock.resolution import resolution_of
from opbake.lock.source import build_requirements, read_build_requirements, read_source
from opbake.lock.uv_resolver import Uv
from opbake.model.errors import BadInput, Unavailable
from opbake.model.packages import applies
from opbake.model.stack import FROM_BASE
from opbake.model.target import Target


def obeying(target: Target, lock: Lock | None, settings: Settings) -> Target:
    """Return the target with the machine's constraints and options. Stop if the matrix or the lock breaks one."""
    require_indexes(target, [*settings.indexes, *settings.find_links, *settings.explicit_indexes])
    fixed = {"torch": target.torch_build, "deepspeed": target.deepspeed.version}
    pinned = {name: pin.version for name, pin in lock.packages.items()} if lock else {}
    added = []
    for requirement, source in settings.constraints:
        name = canonicalize_name(requirement.name)
        version = fixed.get(name) or pinned.get(name)
        if not applies(requirement, target.python):
            continue
        if version and not requirement.specifier.contains(version, prereleases=True):
            remedy = f"Change the matrix's {name}: key" if name in fixed else "Run `opbake lock`"
            message = f"{source} allows only {name}{requirement.specifier}, and target {target.id} has {version}."
            raise BadInput("unresolvable", message, f"{remedy}, or change that constraint.")
        if not lock and name not in fixed:
            added.append(f"{name}{requirement.specifier}")
    # A lock has settled the versions, and leaves open only whether a wheel or the source is taken.
    options = [option for option in settings.resolver_options if not lock or option.startswith(PER_PACKAGE_OPTIONS)]
    if "--prerelease=allow" in target.pip_options:
        options = [option for option in options if not option.startswith("--prerelease")]
    return replace(target, constraints=(*target.constraints, *added), pip_options=(*options, *target.pip_options))


def local_files(target: Target, lock: Lock | None, settings: Settings) -> dict[str, Path]:
    """Return the files on this machine that the target's build needs, by their place in the context.

    Those are the usable files of the find-links folders, and of a `file:` index those that no remote index has.
    """
    linked = wheelhouse.usable_files(target, settings.wheel_folders)
    mirrors = [value for name, value in settings.variables.items() if name.endswith("_MIRROR")]
    has_disk_index = any(index.startswith(("file:", "/")) for index in (*settings.indexes, *mirrors))
    # A build that is not shown a private package, as its wheel is for another Python, would take a public namesake.
    left_out = {file.project for file in wheelhouse.linked_files(settings.wheel_folders)} - {"torch", "deepspeed"}
    left_out -= {name_in(path.name.split("-")[0]) for path in linked.values()}
    if not (has_disk_index or (left_out and not lock)):
        return linked
    indexes = indexes_for(target, settings)
    if lock:
        pins = {"deepspeed": lock.deepspeed, **lock.tools, **lock.packages}
        needed = [f"{name}=={pin.version}" for name, pin in pins.items()]
    else:
        needed = _resolve_as_the_build_will(target, settings)
    files: list[PackageFile] = []
    with serving(indexes) as server:
        uv = Uv(settings, server, target.python)
        for wanted in _tool_lists(target, lock):
            needed += uv.resolve(wanted, without=["torch"], prefer={})
        while needed:
            found = [file for file in _only_on_disk(indexes, needed.pop(0), target) if file not in files]
            files += found
            if found and found[0].project != "deepspeed" and not any(file.is_wheel for file in found):
                # The image builds this package, perhaps with a private tool that has a public namesake.
                wanted = read_build_requirements(found[0], target.python, settings)
                needed += uv.resolve(wanted, without=["torch"], prefer={})
    return wheelhouse.placed(files) | linked


def _only_on_disk(indexes: Indexes, line: str, target: Target) -> list[PackageFile]:
    name, version = name_in(line), line.partition("==")[2]

    def is_needed(file: PackageFile) -> bool:
        is_that_version = not version or canonicalize_version(version) == canonicalize_version(file.version)
        return file.is_local and is_that_version and wheelhouse.suits(file, target)

    on_disk = list(filter(is_needed, indexes.local_files(name)))
    try:
        return on_disk and list(filter(is_needed, indexes.files(name)))
    except StepError:
        # The build may not reach that index either.
        return on_disk


def _resolve_as_the_build_will(target: Target, settings: Settings) -> list[str]:
    """List the packages that a build with no lock will take. Pass over the sources that only the image can build."""
    requires = read_source(target.deepspeed, None, settings).requires
    unbuilt: list[str] = []
    while True:
        try:
            with resolution_of(target, requires, {}, settings) as whole:
                uv = replace(whole.uv, build_constraints=["torch<0", *target.build_constraints])
                versions = replace(whole, uv=uv, absent=[*whole.absent, *unbuilt]).versions({})
                return ["deepspeed", *versions, *unbuilt, *whole.extensions]
        except BadInput as error:
            name = unbuilt_package(error.message)
            if not name or name in unbuilt:
                raise
            unbuilt.append(name)
        except Unavailable:
            if target.base_brings_torch:
                raise
            # torch's channel is not needed if the base turns out to have torch.
            target = replace(target, torch_index=FROM_BASE)


def _tool_lists(target: Target, lock: Lock | None) -> Iterator[Sequence[str]]:
    """Yield the requirements that no lock covers: those that build each local project, and else the build's tools."""
    if not lock:
        yield BUILD_TOOLS
    for project in target.local_sources:
        if project.path.suffix != ".whl":
            yield build_requirements(project.path)
