"""All that one target installs: its lines, what its local projects require, and what its lock files hold."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement

from opbake.matrix.requirements.dependencies import DependencyReader
from opbake.matrix.requirements.extensions import extension_of, is_extension, is_wheel
from opbake.matrix.requirements.files import Lines
from opbake.matrix.requirements.formats import UV_LOCK
from opbake.matrix.requirements.lines import Item, Origin, Wanted
from opbake.matrix.requirements.matrix_versions import check_against_matrix, fitted_to_build
from opbake.matrix.requirements.team_lock import TeamLock
from opbake.matrix.requirements.uv_project import UvProject, reading_tool_uv
from opbake.matrix.sections import Section
from opbake.model.errors import InvalidValue
from opbake.model.packages import Extension, LocalPackage, applies, name_of
from opbake.model.problems import Problems
from opbake.model.target import Target

# These turn parts of the local projects' [tool.uv] off, and are not passed on.
_UV_SWITCHES = ("--no-sources", "--no-config")


class PackageReader:
    def __init__(self, section: Section, folder: Path, problems: Problems) -> None:
        self._lines = Lines(section, folder, problems)

    def add_to(self, target: Target) -> Target:
        """Give a target its packages. Markers, and the versions of torch and DeepSpeed, differ along the axes."""
        lines = self._lines
        items, pins = fitted_to_build(lines.items, target)
        needed = [item for item in items if not item.is_constraint and applies(item.wanted.requirement, target.markers)]
        placed = [item for item in needed if item.wanted.is_placed]
        chosen = {item.wanted.name for item in placed if not item.origin.file} - {"torch", "deepspeed"}
        lock = TeamLock(target, chosen, lines.options)
        locked = self._read_lock_files(lock, needed)
        places = {item.wanted.name: item.wanted for item in placed if item.wanted.name not in lock.pins}
        reader = DependencyReader(target.markers, places, lines.folder.resolve(), lines.options, lock)
        of_groups, indexes = self._read_groups(reader)
        items, more_indexes = self._with_dependencies([*items, *locked, *of_groups], reader)
        target = replace(
            self._sorted_into(target, [_yielding_to(chosen, item) for item in items], lock),
            folder=lines.folder,
            pinned=pins,
            build_constraints=tuple(dict.fromkeys(lines.build_constraints)),
            pip_options=tuple(option for option in dict.fromkeys(lines.options) if not option.startswith(_UV_SWITCHES)),
            reads_tool_uv="--no-config" not in lines.options,
            source_indexes=tuple(dict.fromkeys([*indexes, *more_indexes])),
        )
        return lock.add_to(target)

    def _read_lock_files(self, lock: TeamLock, needed: Sequence[Item]) -> list[Item]:
        """Fill the lock, and return the items that its files bring."""
        lines, found = self._lines, []
        selections: dict[Path, tuple[Origin, list[str]]] = {}
        for path, origin in lines.lock_files.items():
            if path.name == UV_LOCK:
                selections[path.parent.resolve()] = (origin, [])
                continue
            with lines.blaming(origin), reading_tool_uv():
                found += _dependencies(lock.add_pylock(path), origin)
        for item in needed:
            package = item.wanted.local
            if package and _is_project(item) and not item.extension:
                _, options = selections.setdefault(package.path.resolve(), (item.origin, []))
                options += [f"--extra={extra}" for extra in package.extras]
        whole = set(selections)
        for group, origin in lines.groups.items():
            _, options = selections.setdefault(group.folder, (origin, []))
            options.append(f"--group={group.name}" if group.folder in whole else f"--only-group={group.name}")
        # An outer project's uv.lock may cover an inner one, whose own is then not used.
        for folder, (origin, options) in sorted(selections.items(), key=lambda entry: len(entry[0].parts)):
            with lines.blaming(origin), reading_tool_uv():
                project = UvProject.at(folder)
                if project.has_lock:
                    found += _dependencies(lock.add_uv_lock(project, options), origin)
        exported = [item for item in needed if item.origin.file]
        if lines.has_uv_export and exported and not lock.pins:
            with lines.blaming(exported[0].origin), reading_tool_uv():
                lock.add_export(UvProject.at(lines.folder).root, [item.wanted for item in exported])
        return found

    def _read_groups(self, reader: DependencyReader) -> tuple[list[Item], list[str]]:
        items, indexes = [], []
        for group, origin in self._lines.groups.items():
            with self._lines.blaming(origin), reading_tool_uv():
                needs = reader.needs_of_group(group)
                items += _dependencies(needs, origin)
                indexes += [need for need in needs if isinstance(need, str)]
        return items, indexes

    def _with_dependencies(self, items: list[Item], reader: DependencyReader) -> tuple[list[Item], list[str]]:
        """Add all that the local packages require. Also return the indexes that their sources name."""
        opened, indexes = set(), []
        # The list grows on the way, as a project's sources may name further projects.
        for number, item in enumerate(items):
            package = item.wanted.local
            if not package or item.is_constraint or not applies(item.wanted.requirement, reader.markers):
                continue
            with self._lines.blaming(item.origin), reading_tool_uv():
                if reader.lock.file_covering(package.path) and UvProject.at(package.path).is_virtual:
                    items[number] = replace(item, is_installed=False)
                if package not in opened:
                    opened.add(package)
                    needs = reader.needs_of(package, is_dependency=item.is_dependency)
                    items += _dependencies(needs, item.origin)
                    indexes += [need for need in needs if isinstance(need, str)]
        return [item for item in items if item.is_installed], indexes

    def _sorted_into(self, target: Target, items: Sequence[Item], lock: TeamLock) -> Target:
        pip, constraints, hashes = [], [], {}
        local: dict[str, LocalPackage] = {}
        extensions: dict[str, Extension] = {}
        needed = {id(item) for item in items if applies(item.wanted.requirement, target.markers)}
        wheels = {item.wanted.name for item in items if is_wheel(item.wanted) and id(item) in needed}
        for item in items:
            wanted, is_needed = item.wanted, id(item) in needed
            with self._lines.blaming(item.origin):
                if wanted.name in ("torch", "deepspeed"):
                    check_against_matrix(item, target)
                elif item.is_constraint:
                    constraints.append(str(wanted.requirement))
                elif wanted.name in extensions or is_extension(item, wheels):
                    if is_needed:
                        extensions[wanted.name] = extension_of(item, target, extensions.get(wanted.name))
                elif wanted.local is None:
                    pip.append(str(wanted.requirement))
                elif is_needed:
                    local[wanted.name] = _merged(wanted.local, local.get(wanted.name))
                if is_needed:
                    lock.check(wanted)
            if wanted.hashes and is_needed:
                hashes[wanted.name] = wanted.hashes
        return replace(
            target,
            pip=tuple(text for text in dict.fromkeys(pip) if name_of(text) not in {*extensions, *local}),
            hashes=hashes,
            constraints=tuple(dict.fromkeys(constraints)),
            local_packages=tuple(local.values()),
            extensions=tuple(extensions.values()),
        )


def _is_project(item: Item) -> bool:
    return bool(item.wanted.local and item.wanted.local.path.is_dir())


def _dependencies(needs: Iterable[Wanted | str], origin: Origin) -> list[Item]:
    return [Item(need, origin, is_dependency=True) for need in needs if isinstance(need, Wanted)]


def _yielding_to(chosen: set[str], item: Item) -> Item:
    """Take the URL off a file's or a project's requirement, if the matrix itself gives that package a place."""
    is_matrix_line = not (item.origin.file or item.is_dependency)
    if is_matrix_line or item.wanted.name not in chosen or not item.wanted.requirement.url:
        return item
    requirement = Requirement(str(item.wanted.requirement))
    requirement.url = None
    return replace(item, wanted=Wanted(requirement))


def _merged(package: LocalPackage, earlier: LocalPackage | None) -> LocalPackage:
    """Join two mentions of one local package."""
    if not earlier:
        return package
    if earlier.path.resolve() != package.path.resolve():
        message = f"{package.name} is taken from both {earlier.path} and {package.path}."
        raise InvalidValue(message, "Name only the right one under pip:.")
    return replace(earlier, extras=tuple(sorted({*earlier.extras, *package.extras})))
