"""All that one target's `pip:` and `extensions:` ask for, with requirements files read and local projects opened."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement

from opbake.host.files import read_text
from opbake.matrix.keys import ExtensionEntry
from opbake.matrix.requirements.lines import Include, Wanted, parse_line
from opbake.matrix.requirements.projects import requirements_of
from opbake.matrix.sections import Section
from opbake.matrix.urls import check_url, without_secrets
from opbake.model.errors import BadInput, InvalidValue
from opbake.model.extensions import KNOWN_EXTENSIONS
from opbake.model.packages import Extension, applies, name_of
from opbake.model.problems import Problems
from opbake.model.target import Target

MAX_FILES = 100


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
        """Markers and the versions of torch and DeepSpeed differ along the axes, so this is done for each target."""
        pip, constraints, local, hashes = [], [], [], {}
        extensions: dict[str, Extension] = {}
        for item in self._with_dependencies(target):
            wanted = item.wanted
            try:
                if wanted.name in ("torch", "deepspeed"):
                    _check_against_matrix(item, target)
                elif item.is_constraint:
                    constraints.append(str(wanted.requirement))
                elif _is_extension(item):
                    if applies(wanted.requirement, target.python):
                        extensions[wanted.name] = _extension(item, target, extensions.get(wanted.name))
                elif wanted.local is None:
                    pip.append(str(wanted.requirement))
                elif applies(wanted.requirement, target.python):
                    local.append(wanted.local)
            except InvalidValue as invalid:
                self._report(item.origin, invalid)
            if wanted.hashes and applies(wanted.requirement, target.python):
                hashes[wanted.name] = wanted.hashes
        provided = {*extensions, *(each.name for each in local)}
        return replace(
            target,
            pip=tuple(each for each in dict.fromkeys(pip) if name_of(each) not in provided),
            hashes=hashes,
            constraints=tuple(dict.fromkeys(constraints)),
            pip_options=tuple(dict.fromkeys(self._options)),
            local_packages=tuple({each.name: each for each in local}.values()),
            extensions=tuple(extensions.values()),
        )

    def _with_dependencies(self, target: Target) -> Iterator[_Item]:
        """A local package's requirements become the target's own, so that an edit to its code installs none again."""
        yield from self._items
        for item in self._items:
            local = item.wanted.local
            if local and local.requires and applies(item.wanted.requirement, target.python):
                for requirement in requirements_of(local.name, local.requires, local.extras, target.python):
                    try:
                        if requirement.url:
                            check_url(requirement.url)
                        yield _Item(Wanted(requirement), item.origin, is_dependency=True)
                    except InvalidValue as invalid:
                        self._report(item.origin, invalid)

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
        if (key := (path.resolve(), is_constraints)) in self._files_read:
            return
        self._files_read.add(key)
        if len(self._files_read) > MAX_FILES:
            raise InvalidValue(f"More than {MAX_FILES} requirements files are included.", "Merge some of them.")
        for number, text in _logical_lines(read_text(path)):
            self._read(_Origin(number, text, str(path)), path.parent, is_constraint=is_constraints)

    def _report(self, origin: _Origin, invalid: InvalidValue) -> None:
        shown = without_secrets(origin.text[:1000].partition(" --hash")[0].strip())[:200]
        self._problems.add(origin.line, f"{shown!r}: {invalid.message}", invalid.hint, origin.file)


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Without comments, and with continued lines joined. Each has the number of its first line."""
    parts: list[str] = []
    for number, line in enumerate([*text.split("\n"), ""], start=1):
        parts.append(re.split(r"(?<!\S)#", line, maxsplit=1)[0].rstrip())
        if not parts[-1].endswith("\\"):
            if joined := "".join(part.removesuffix("\\") for part in parts).strip():
                yield number - len(parts) + 1, joined
            parts = []


def _check_against_matrix(item: _Item, target: Target) -> None:
    """A team's files name torch and DeepSpeed too. They are not installed from there, but must agree."""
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


def _is_extension(item: _Item) -> bool:
    wanted, known = item.wanted, KNOWN_EXTENSIONS.get(item.wanted.name)
    is_namesake = known and known.repository and not (wanted.requirement.url or wanted.local)
    return bool(item.extension or (known and not is_namesake and not _is_wheel(wanted)))


def _extension(item: _Item, target: Target, earlier: Extension | None) -> Extension:
    wanted, known = item.wanted, KNOWN_EXTENSIONS.get(item.wanted.name)
    if earlier:
        # It is named twice, as under extensions: and in a requirements file. Both ranges hold.
        merged = Requirement(earlier.requirement)
        merged.specifier &= "" if merged.url or earlier.local else wanted.requirement.specifier
        return replace(earlier, requirement=str(merged))
    if _is_wheel(wanted):
        raise InvalidValue("A wheel is compiled already.", "Move it under pip:, or name its source.")
    if known and known.repository and not (wanted.requirement.url or wanted.local):
        hint = f"Write `{known.name} @ git+{known.repository}@COMMIT`."
        raise InvalidValue(f"The {known.name} on PyPI is another project.", hint)
    if known and target.accelerator.name not in known.accelerators:
        message = f"{known.name} cannot be built for {target.accelerator.name}."
        raise InvalidValue(message, f"List it only in targets for {' or '.join(known.accelerators)}.")
    if known and (old := target.accelerator.archs_below(target, known.min_capability)):
        raise InvalidValue(f"{known.name} needs {known.min_capability}.0 or later, not {old[0]}.", "Remove that arch.")
    entry = item.extension or ExtensionEntry(requirement=wanted.name)
    imports = tuple(entry.imports) or (known.imports if known else ())
    return Extension(wanted.name, str(wanted.requirement), wanted.local, imports, entry.env, entry.device_code)
