"""What the team's own lock files, uv.lock and pylock.toml, say about one target."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from opbake.host.settings.addresses import address_of, is_public
from opbake.matrix.requirements.formats import UV_LOCK
from opbake.matrix.requirements.lines import Wanted, parse_requirement
from opbake.matrix.requirements.projects import local_package
from opbake.matrix.requirements.pylock import as_taken, read_pylock
from opbake.matrix.requirements.uv_export import read_uv_lock
from opbake.matrix.requirements.uv_project import UvProject
from opbake.model.errors import InvalidValue
from opbake.model.extensions import KNOWN_EXTENSIONS
from opbake.model.packages import Pinned, applies, exact_version, name_of
from opbake.model.target import Target
from opbake.model.torch_family import is_chosen_by_matrix, is_part_of_torch
from opbake.model.versions import full_version

_NEVER = 'sys_platform == "never"'


class TeamLock:
    def __init__(self, target: Target, released: Collection[str], switches: Collection[str]) -> None:
        """Ignore what the files say about the packages in `released`. `switches` are the options under `pip:`."""
        self._target, self._released, self._switches = target, released, switches
        self._entries: dict[str, Pinned | Path] = {}
        self._folders: list[Path] = []
        self._constraints: list[str] = []
        self._build_constraints: list[str] = []
        self._covered: dict[Path, Path] = {}
        self._overrides: dict[str, list[Requirement]] = {}

    @property
    def pins(self) -> dict[str, Pinned]:
        return {name: entry for name, entry in self._entries.items() if isinstance(entry, Pinned)}

    def file_covering(self, folder: Path) -> Path | None:
        """Return the lock file that holds the dependencies of the project in this folder."""
        return self._covered.get(folder.resolve())

    def add_uv_lock(self, project: UvProject, selection: Sequence[str]) -> list[Wanted]:
        """Add a project's uv.lock, and return the packages in it that are more than a version on an index."""
        file, earlier = project.root / UV_LOCK, self.file_covering(project.folder)
        if earlier and (earlier != file or not selection):
            return []
        entries = read_uv_lock(project, selection, self._target)
        self._covered[project.folder] = file
        return self._add(file, entries)

    def add_pylock(self, file: Path) -> list[Wanted]:
        return self._add(file.resolve(), read_pylock(file, self._target))

    def add_export(self, root: Path, lines: Iterable[Wanted]) -> None:
        """Add the settings of a project whose `uv export` wrote these lines. Without its overrides they conflict."""
        overridden = UvProject(root, root).overrides()
        entries = {
            line.name: Pinned("the output of `uv export`", exact_version(line.requirement), line.requirement.url or "")
            for line in lines
            if line.name in overridden and not line.local
        }
        if overridden:
            self._add(root / UV_LOCK, as_taken(entries))

    def _add(self, file: Path, entries: Mapping[str, Pinned | Path]) -> list[Wanted]:
        root = UvProject(file.parent, file.parent)
        self._folders.append(file.parent)
        self._overrides |= root.overrides()
        self._constraints += root.listed("constraint-dependencies")
        self._build_constraints += root.listed("build-constraint-dependencies")
        explicit = root.explicit_indexes()
        for name, entry in entries.items():
            if isinstance(entry, Path):
                self._covered.setdefault(entry, file)
            elif address_of(entry.index) in explicit:
                entry = replace(entry, is_tied=True)
            if not self._is_released(name, entry):
                self._entries[name] = _agreed(name, entry, self._entries.get(name))
        if "--no-config" not in self._switches:
            root.refuse_build_settings([name for name, entry in entries.items() if _builds_as_usual(name, entry)])
        return [self._wanted(Requirement(name)) for name in entries if self._needs_a_line(name)]

    def _is_released(self, name: str, entry: Pinned | Path) -> bool:
        has_source = isinstance(entry, Path) or entry.url
        is_turned_off = "--no-sources" in self._switches or f"--no-sources-package={name}" in self._switches
        return name in self._released or bool(has_source and is_turned_off)

    def _needs_a_line(self, name: str) -> bool:
        entry = self._entries.get(name)
        if isinstance(entry, Pinned):
            return entry.is_wanted and bool(entry.url or name in KNOWN_EXTENSIONS)
        return entry is not None

    def meeting(self, requirement: Requirement, project: UvProject) -> Wanted | None:
        """Return a covered project's dependency as the lock has it, or nothing if uv installs no such package."""
        name = canonicalize_name(requirement.name)
        entry, file = self._entries.get(name), self._covered[project.folder]
        if entry is None:
            if is_chosen_by_matrix(name) or self._is_released(name, Path()):
                return Wanted(requirement)
            if self._is_excluded(name) or project.is_virtual_dependency(name):
                return None
        elif self._is_overridden(name) or isinstance(entry, Path) or _allows(requirement, entry):
            return self._wanted(requirement)
        fix = f"Run `uv lock` in {file.parent}." if file.name == UV_LOCK else "Make that file again."
        raise InvalidValue(f"{file.name} is out of date: nothing in it meets the requirement {requirement}.", fix)

    def _wanted(self, requirement: Requirement) -> Wanted:
        name, extras = canonicalize_name(requirement.name), tuple(sorted(requirement.extras))
        entry = self._entries[name]
        if isinstance(entry, Path):
            if not entry.exists():
                fix = "Check that place out, as with `git submodule update --init`, or run `uv lock`."
                raise InvalidValue(f"The lock file takes {name} from {entry}, which does not exist.", fix)
            local = local_package(entry, name, extras)
            return Wanted(parse_requirement(local.requirement), local=local)
        wanted = Requirement(str(requirement))
        wanted.url = entry.url or None
        if entry.url or self._is_overridden(name):
            wanted.specifier = SpecifierSet()
        return Wanted(wanted)

    def _is_overridden(self, name: str) -> bool:
        pin = self.pins.get(name)
        if name == "torch" and pin:
            # An override says that this one torch will do. It says nothing about another.
            return name in self._overrides and pin.version.partition("+")[0] == full_version(self._target.torch)
        return name in self._overrides and name in self._entries and not is_part_of_torch(name)

    def _is_excluded(self, name: str) -> bool:
        if name not in self._overrides or name in self._entries or is_part_of_torch(name):
            return False
        return not any(applies(override, self._target.markers) for override in self._overrides[name])

    def check(self, wanted: Wanted) -> None:
        """Refuse a line that rules out a pinned version."""
        pin = self.pins.get(wanted.name)
        if pin and not is_chosen_by_matrix(wanted.name) and not _allows(wanted.requirement, pin):
            fix = f"Remove this line, or put its range in the project and make {pin.source} again, as with `uv lock`."
            raise InvalidValue(f"{pin.source} has {wanted.name} {pin.version}.", fix)

    def add_to(self, target: Target) -> Target:
        """Give a target the pins, and the settings with which uv chose them."""
        constraints = (line for line in self._constraints if not is_chosen_by_matrix(name_of(line)))
        for_builds = (line for line in self._build_constraints if not is_chosen_by_matrix(name_of(line)))
        # Hashes tell a private package from a public namesake. Where there are none, only its own index will do.
        indexes = (pin.index for pin in self.pins.values() if pin.is_tied or not pin.hashes)
        private = (index for index in indexes if index and not is_public(index))
        return replace(
            target,
            source_indexes=tuple(dict.fromkeys([*target.source_indexes, *private])),
            pinned={**target.pinned, **self.pins},
            overrides=tuple(self._override_lines(set(map(name_of, target.requested_packages)))),
            constraints=tuple(dict.fromkeys([*target.constraints, *constraints])),
            build_constraints=tuple(dict.fromkeys([*target.build_constraints, *for_builds])),
            locked_folders=tuple(dict.fromkeys(self._folders)),
        )

    def _override_lines(self, asked: Collection[str]) -> Iterator[str]:
        """Yield the overrides for uv. The pins give their versions."""
        for name in self._overrides:
            if self._is_overridden(name) and name == "torch":
                yield f"torch=={full_version(self._target.torch)}"
            elif self._is_overridden(name):
                yield str(self._wanted(Requirement(name)).requirement)
            elif self._is_excluded(name) and name not in asked:
                yield f"{name}; {_NEVER}"


def _allows(requirement: Requirement, pin: Pinned) -> bool:
    try:
        return requirement.specifier.contains(Version(pin.version), prereleases=True)
    except InvalidVersion:
        # A package from a URL may have no version here, or its commit.
        return True


def _builds_as_usual(name: str, entry: Pinned | Path) -> bool:
    """Tell whether an isolated build may make this package's wheel. opbake sets up the other builds by itself."""
    place = entry.url if isinstance(entry, Pinned) else entry.name
    return name not in KNOWN_EXTENSIONS and not is_chosen_by_matrix(name) and not place.endswith(".whl")


def _agreed(name: str, entry: Pinned | Path, earlier: Pinned | Path | None) -> Pinned | Path:
    """Join what two lock files, or two selections from one, say about a package."""
    if earlier is None or earlier == entry:
        return entry
    if isinstance(entry, Pinned) and isinstance(earlier, Pinned):
        is_same = (entry.version, entry.url) == (earlier.version, earlier.url)
        if is_same or not entry.is_wanted or is_chosen_by_matrix(name):
            return replace(earlier, is_wanted=earlier.is_wanted or entry.is_wanted)
        if not earlier.is_wanted:
            return entry
    fix = "Let one lock file cover both: make one project depend on the other, as with `uv add PATH`, or list only one."
    raise InvalidValue(f"Its lock file and that of another entry disagree about {name}.", fix)
