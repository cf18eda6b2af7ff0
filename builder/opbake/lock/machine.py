"""What the machine's settings add to a target: constraints, uv's options, and files that only its disk has."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from packaging.utils import canonicalize_name, canonicalize_version

from opbake.guest.indexes.choosing import Indexes
from opbake.guest.indexes.pages import PackageFile, package_file
from opbake.guest.indexes.refusals import unbuilt_package
from opbake.guest.indexes.serving import serving
from opbake.guest.protocol import StepError, name_in
from opbake.guest.steps.sources import must_be_built
from opbake.host import wheelhouse
from opbake.host.settings import Settings
from opbake.lock.extensions import extension_requirement
from opbake.lock.format import Lock
from opbake.lock.indexes import indexes_for
from opbake.lock.layers import BUILD_TOOLS, PER_PACKAGE_OPTIONS, urls
from opbake.lock.local_projects import require_indexes
from opbake.lock.resolution import resolution_of
from opbake.lock.source import build_requirements, read_build_requirements, read_source
from opbake.lock.uv_resolver import Uv
from opbake.model.errors import BadInput, Unavailable
from opbake.model.packages import applies
from opbake.model.stack import FROM_BASE
from opbake.model.target import Target
from opbake.model.torch_family import VENDOR_ONLY, is_chosen_by_matrix


def obeying(target: Target, lock: Lock | None, settings: Settings) -> Target:
    """Return the target with the machine's constraints and options. Stop if the matrix or the lock breaks one."""
    require_indexes(target, [*settings.indexes, *settings.find_links, *settings.explicit_indexes])
    fixed = {"torch": target.torch_build, "deepspeed": target.deepspeed.version}
    pinned = {name: pin.version for name, pin in lock.packages.items()} if lock else {}
    added = []
    for requirement, source in settings.constraints:
        name = canonicalize_name(requirement.name)
        version = fixed.get(name) or pinned.get(name)
        if not applies(requirement, target.markers):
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
        uv = Uv(settings, server, target.python, target.platform)
        for wanted in _tool_lists(target, lock):
            needed += uv.resolve(wanted, without=["torch"], prefer={})
        # The list grows on the way, as a package's build tools may have to be built too.
        for line in needed:
            files += _only_on_disk(indexes, line, target)
            source = _source_to_build(indexes, line, target)
            if source:
                # Its build may need a private tool that has a public namesake.
                wanted = read_build_requirements(source, target.python, settings)
                needed += [tool for tool in uv.resolve(wanted, without=["torch"], prefer={}) if tool not in needed]
    return wheelhouse.placed(files) | linked


def private_files(target: Target, lock: Lock | None, settings: Settings) -> dict[str, Path]:
    """Return those of the local files that are the team's own. A build without them could take a public namesake."""
    indexes = indexes_for(target, settings)

    def is_private(path: Path) -> bool:
        file = package_file(path.absolute().as_uri())
        if not file or re.fullmatch(VENDOR_ONLY, file.project):
            return False
        try:
            return bool(indexes.teams_own(file.project))
        except StepError:
            return True

    if target.pip or target.extensions or target.local_packages:
        files = local_files(target, lock, settings)
    else:
        # Finding every file takes a resolution, which is too slow for a matrix of many plain targets.
        files = wheelhouse.placed(_only_on_disk(indexes, "deepspeed", target))
    return {place: path for place, path in files.items() if is_private(path)}


def _fitting(files: Iterable[PackageFile], line: str, target: Target) -> list[PackageFile]:
    """Keep the files that the target could install for a requirement, which has one version or none."""
    version = canonicalize_version(line.partition("==")[2])
    of_version = (file for file in files if not version or canonicalize_version(file.version) == version)
    return [file for file in of_version if wheelhouse.suits(file, target)]


def _only_on_disk(indexes: Indexes, line: str, target: Target) -> list[PackageFile]:
    on_disk = _fitting(indexes.local_files(name_in(line)), line, target)
    try:
        return on_disk and [file for file in _fitting(indexes.files(name_in(line)), line, target) if file.is_local]
    except StepError:
        # The build may not reach that index either.
        return on_disk


def _source_to_build(indexes: Indexes, line: str, target: Target) -> str:
    """Return the requirement for a package's source, if the image will fetch and build it."""
    name = name_in(line)
    if is_chosen_by_matrix(name) or name in (project.name for project in target.local_sources):
        return ""
    url = urls(target).get(name)
    if url:
        return "" if urlsplit(url).path.endswith(".whl") else f"{name} @ {url}"
    for extension in target.extensions:
        if extension.name == name:
            return line if "==" in line else extension_requirement(extension, target)
    try:
        files = _fitting(indexes.files(name), line, target)
    except StepError:
        files = _fitting(indexes.local_files(name), line, target)
    wheels = [file for file in files if file.is_wheel]
    takes_wheel = wheels and not must_be_built(name, target.pip_options)
    return line if len(wheels) < len(files) and not takes_wheel else ""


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
