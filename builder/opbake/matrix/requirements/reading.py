"""All that one target's `pip:` and `extensions:` ask for, with requirements files read and local projects opened."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement

from opbake.host.files import logical_lines, read_text
from opbake.matrix.keys import ExtensionEntry
from opbake.matrix.requirements.dependencies import DependencyReader
from opbake.matrix.requirements.lines import Include, Wanted, parse_line
from opbake.matrix.sections import Section
from opbake.matrix.urls import without_secrets
from opbake.model.errors import BadInput, InvalidValue
from opbake.model.extensions import KNOWN_EXTENSIONS
from opbake.model.packages import Extension, LocalPackage, applies, name_of
from opbake.model.problems import Problems
from opbake.model.target import Target

MAX_FILES = 100
# These turn parts of the local projects' [tool.uv] off, and are not passed on.
_UV_SWITCHES = ("--no-sources", "--no-config")


class _Origin(NamedTuple):
    line: int
    text: str
    file: str = ""
    """Empty for the matrix itself."""


@dataclass(frozen=True)
class _Item:
    wanted: Wanted
    origin: _Origin
    is_constraint: bool = False
    is_dependency: bool = False
    """A local package asks for it."""
    extension: ExtensionEntry | None = None


class PackageReader:
    def __init__(self, section: Section, folder: Path, problems: Problems) -> None:
        self._folder, self._problems = folder, problems
        self._items: list[_Item] = []
        self._options: list[str] = []
        self._files_read: set[tuple[Path, bool]] = set()
        for typed, entry in zip(section.items("extensions"), section.entry.extensions, strict=True):
            self._read(_Origin(typed.line, entry.requirement), folder, extension=entry)
        for typed, text in zip(section.items("pip"), section.entry.pip, strict=True):
            self._read(_Origin(typed.line, text), folder)

    def add_to(self, target: Target) -> Target:
        """Give a target its packages. Markers, and the versions of torch and DeepSpeed, differ along the axes."""
        pip, constraints, hashes = [], [], {}
        local: dict[str, LocalPackage] = {}
        extensions: dict[str, Extension] = {}
        items = self._with_dependencies(target)
        wheels = {
            item.wanted.name
            for item in items
            if _is_wheel(item.wanted) and applies(item.wanted.requirement, target.python)
        }
        for item in items:
            wanted = item.wanted
            is_needed = applies(wanted.requirement, target.python)
            try:
                if wanted.name in ("torch", "deepspeed"):
                    _check_against_matrix(item, target)
                elif item.is_constraint:
                    constraints.append(str(wanted.requirement))
                elif wanted.name in extensions or _is_extension(item, wheels):
                    if is_needed:
                        extensions[wanted.name] = _extension(item, target, extensions.get(wanted.name))
                elif wanted.local is None:
                    pip.append(str(wanted.requirement))
                elif is_needed:
                    local[wanted.name] = _merged(wanted.local, local.get(wanted.name))
            except InvalidValue as invalid:
                self._report(item.origin, invalid)
            if wanted.hashes and is_needed:
                hashes[wanted.name] = wanted.hashes
        return replace(
            target,
            folder=self._folder,
            pip=tuple(text for text in dict.fromkeys(pip) if name_of(text) not in {*extensions, *local}),
            hashes=hashes,
            constraints=tuple(dict.fromkeys(constraints)),
            pip_options=tuple(option for option in dict.fromkeys(self._options) if not option.startswith(_UV_SWITCHES)),
            local_packages=tuple(local.values()),
            extensions=tuple(extensions.values()),
        )

    def _with_dependencies(self, target: Target) -> list[_Item]:
        """Return the items, followed by all that the local packages require."""
        items = list(self._items)
        needed = [
            item.wanted for item in items if not item.is_constraint and applies(item.wanted.requirement, target.python)
        ]
        placed = {wanted.name: wanted for wanted in needed if wanted.local or wanted.requirement.url}
        reader = DependencyReader(target.python, placed, self._folder.resolve(), self._options)
        opened = set()
        # The list grows on the way, as a project's sources may name further projects.
        for number, item in enumerate(items):
            package = item.wanted.local
            if not package or package in opened or not (item.is_dependency or item.wanted in needed):
                continue
            opened.add(package)
            try:
                needs = reader.needs_of(package, is_dependency=item.is_dependency)
            except InvalidValue as invalid:
                self._report(item.origin, invalid)
                continue
            package = replace(package, indexes=tuple(need for need in needs if isinstance(need, str)))
            items[number] = replace(item, wanted=replace(item.wanted, local=package))
            items += [_Item(need, item.origin, is_dependency=True) for need in needs if isinstance(need, Wanted)]
        return items

    def _read(
        self, origin: _Origin, beside: Path, *, is_constraint: bool = False, extension: ExtensionEntry | None = None
    ) -> None:
        try:
            parsed = parse_line(origin.text, (self._folder, beside))
            if isinstance(parsed, Wanted):
                self._items.append(_Item(parsed, origin, is_constraint, extension=extension))
            elif extension:
                raise InvalidValue("An extension is one requirement or one local project.", "Move this under pip:.")
            elif isinstance(parsed, Include):
                self._read_file(beside / parsed.path.replace("\\", "/"), parsed.is_constraints)
            else:
                self._options += parsed
        except InvalidValue as invalid:
            self._report(origin, invalid)
        except BadInput as error:
            self._report(origin, InvalidValue(error.message, error.fix))

    def _read_file(self, path: Path, is_constraints: bool) -> None:
        # Files may include each other, or one file twice.
        key = (path.resolve(), is_constraints)
        if key in self._files_read:
            return
        self._files_read.add(key)
        if len(self._files_read) > MAX_FILES:
            raise InvalidValue(f"More than {MAX_FILES} requirements files are included.", "Merge some of them.")
        for number, text in logical_lines(read_text(path)):
            self._read(_Origin(number, text, str(path)), path.parent, is_constraint=is_constraints)

    def _report(self, origin: _Origin, invalid: InvalidValue) -> None:
        shown = without_secrets(origin.text[:1000].partition(" --hash")[0].strip())[:200]
        self._problems.add(origin.line, f"{shown!r}: {invalid.message}", invalid.hint, origin.file)


def _merged(package: LocalPackage, earlier: LocalPackage | None) -> LocalPackage:
    """Join two mentions of one local package."""
    if not earlier:
        return package
    if earlier.path.resolve() != package.path.resolve():
        message = f"{package.name} is taken from both {earlier.path} and {package.path}."
        raise InvalidValue(message, "Name only the right one under pip:.")
    extras = tuple(sorted({*earlier.extras, *package.extras}))
    return replace(earlier, extras=extras, indexes=(*earlier.indexes, *package.indexes))


def _check_against_matrix(item: _Item, target: Target) -> None:
    """Check that torch or DeepSpeed, where a team's file names it, allows the matrix's version."""
    name, requirement = item.wanted.name, item.wanted.requirement
    if not (item.origin.file or item.is_dependency) or requirement.url or item.wanted.local:
        raise InvalidValue(f"A pip: entry cannot replace {name}.", f"Choose its version with the {name}: key.")
    version = target.torch_build if name == "torch" else target.deepspeed.version
    if version and applies(requirement, target.python) and not requirement.specifier.contains(version, True):
        message = f"It needs {name}{requirement.specifier}, and target {target.id} has {version}."
        raise InvalidValue(message, f"Change that requirement, or the {name}: key.")


def _is_wheel(wanted: Wanted) -> bool:
    place = str(wanted.local.path) if wanted.local else wanted.requirement.url or ""
    return re.split("[#?]", place)[0].endswith(".whl")


def _is_extension(item: _Item, wheels: set[str]) -> bool:
    """Tell whether to compile an item against torch. `wheels` are the packages that the team has given a wheel of."""
    wanted, known = item.wanted, KNOWN_EXTENSIONS.get(item.wanted.name)
    is_namesake = known and known.repository and not (wanted.requirement.url or wanted.local)
    return bool(item.extension or (known and not is_namesake and wanted.name not in wheels))


def _extension(item: _Item, target: Target, earlier: Extension | None) -> Extension:
    wanted, known = item.wanted, KNOWN_EXTENSIONS.get(item.wanted.name)
    if _is_wheel(wanted):
        raise InvalidValue("A wheel is compiled already.", "List it only under pip:, or name its source.")
    if earlier:
        # It is named twice, as under extensions: and in a requirements file. Both ranges hold, and a source wins.
        merged = Requirement(earlier.requirement)
        if merged.url or earlier.local:
            return earlier
        if wanted.requirement.url or wanted.local:
            return replace(earlier, requirement=str(wanted.requirement), local=wanted.local)
        merged.specifier &= wanted.requirement.specifier
        return replace(earlier, requirement=str(merged))
    if known and known.repository and not (wanted.requirement.url or wanted.local):
        hint = f"Write `{known.name} @ git+{known.repository}@COMMIT`."
        raise InvalidValue(f"The {known.name} on PyPI is another project.", hint)
    if known and target.accelerator.name not in known.accelerators:
        message = f"{known.name} cannot be built for {target.accelerator.name}."
        raise InvalidValue(message, f"List it only in targets for {' or '.join(known.accelerators)}.")
    old = target.accelerator.archs_below(target, known.min_capability) if known else ()
    if known and old:
        raise InvalidValue(f"{known.name} needs {known.min_capability}.0 or later, not {old[0]}.", "Remove that arch.")
    entry = item.extension or ExtensionEntry(requirement=wanted.name)
    imports = tuple(entry.imports) or (known.imports if known else ())
    return Extension(wanted.name, str(wanted.requirement), wanted.local, imports, entry.env, entry.device_code)
