"""The lines of one entry's `pip:` and `extensions:`, with the requirements files that they include."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from opbake.host.files import logical_lines, read_text
from opbake.matrix.keys import ExtensionEntry
from opbake.matrix.requirements.formats import PYLOCK, UV_LOCK, refuse_other_format
from opbake.matrix.requirements.index_options import without_index_options
from opbake.matrix.requirements.lines import (
    MAX_LIST_BYTES,
    Group,
    Include,
    Item,
    Origin,
    Wanted,
    git_source,
    parse_line,
    parse_requirement,
)
from opbake.matrix.requirements.projects import local_package, read_toml
from opbake.matrix.requirements.uv_project import UvProject, reading_tool_uv
from opbake.matrix.sections import Section
from opbake.matrix.urls import without_secrets
from opbake.model.errors import BadInput, InvalidValue
from opbake.model.problems import Problems

MAX_FILES = 100


class Lines:
    def __init__(self, section: Section, folder: Path, problems: Problems) -> None:
        self.folder, self._problems = folder, problems
        self.items: list[Item] = []
        self.options: list[str] = []
        self.build_constraints: list[str] = []
        self.groups: dict[Group, Origin] = {}
        self.lock_files: dict[Path, Origin] = {}
        self._files_read: set[tuple[Path, str]] = set()
        self._names: dict[str, str] = {}
        for text in (*section.entry.pip, *(entry.requirement for entry in section.entry.extensions)):
            self._note_name(text)
        for typed, entry in zip(section.items("extensions"), section.entry.extensions, strict=True):
            self._read(Origin(typed.line, entry.requirement), folder, extension=entry)
        for typed, text in zip(section.items("pip"), section.entry.pip, strict=True):
            self._read(Origin(typed.line, text), folder)

    @contextlib.contextmanager
    def blaming(self, origin: Origin) -> Iterator[None]:
        """Report a refusal as a problem of this line, and go on."""
        shown = without_secrets(origin.text[:1000].partition(" --hash")[0].strip())[:200]
        try:
            yield
        except InvalidValue as invalid:
            self._problems.add(origin.line, f"{shown!r}: {invalid.message}", invalid.hint, origin.file)
        except BadInput as error:
            self._problems.add(origin.line, f"{shown!r}: {error.message}", error.fix, origin.file)

    def _note_name(self, text: str) -> None:
        """Remember which package the matrix takes from a URL. A file's line for that repository needs no name."""
        with contextlib.suppress(InvalidValue):
            requirement = parse_requirement(text)
            if requirement.url and requirement.name.lower() != "deepspeed":
                self._names[git_source(requirement.url)[0]] = requirement.name

    def _read(
        self, origin: Origin, beside: Path, kind: str = "requirement", extension: ExtensionEntry | None = None
    ) -> None:
        folders = (self.folder, beside)
        with self.blaming(origin):
            text = without_index_options(origin.text, folders)
            if not text and origin.text.strip():
                return
            parsed = parse_line(text, folders, self._names if origin.file else {})
            if isinstance(parsed, Wanted) and kind == "build-constraint":
                self._add_build_constraint(parsed)
            elif isinstance(parsed, Wanted):
                self.items.append(Item(parsed, origin, kind == "constraint", extension=extension))
            elif extension:
                raise InvalidValue("An extension is one requirement or one local project.", "Move this under pip:.")
            elif isinstance(parsed, Include):
                included = kind if kind == "build-constraint" else parsed.kind
                self._read_file(beside / parsed.path.replace("\\", "/"), included, origin)
            elif isinstance(parsed, Group):
                self.groups[replace(parsed, folder=parsed.folder.resolve())] = origin
            else:
                self.options += parsed

    def _add_build_constraint(self, wanted: Wanted) -> None:
        if wanted.local or wanted.requirement.url or wanted.hashes:
            fix = "Write only its name and versions, as in setuptools<82."
            raise InvalidValue("A build constraint cannot have a path, a URL or hashes.", fix)
        if wanted.name == "torch":
            raise InvalidValue("Every build gets the image's torch.", "Remove this line.")
        self.build_constraints.append(str(wanted.requirement))

    def _read_file(self, path: Path, kind: str, origin: Origin) -> None:
        # Files may include each other, or one file twice.
        key = (path.resolve(), kind)
        if key in self._files_read:
            return
        self._files_read.add(key)
        if len(self._files_read) > MAX_FILES:
            raise InvalidValue(f"More than {MAX_FILES} requirements files are included.", "Merge some of them.")
        if path.name == UV_LOCK or PYLOCK.fullmatch(path.name):
            if kind != "requirement":
                raise InvalidValue(f"{path.name} is a lock file, and holds no constraints.", "Name it with -r.")
            self._add_lock_file(path, origin)
            return
        text = read_text(path, MAX_LIST_BYTES)
        refuse_other_format(path, text)
        for number, line in logical_lines(text):
            self._read(Origin(number, line, str(path)), path.parent, kind)

    def _add_lock_file(self, path: Path, origin: Origin) -> None:
        if path.name == UV_LOCK and not (path.is_file() and path.with_name("pyproject.toml").is_file()):
            fix = "Check the path, and run `uv lock` in the project's folder."
            raise InvalidValue(f"{path.parent} lacks a {UV_LOCK} or its pyproject.toml.", fix)
        if path.name != UV_LOCK or "project" not in read_toml(path.with_name("pyproject.toml")):
            self.lock_files[path] = origin
            return
        package = local_package(path.parent, "", ())
        with reading_tool_uv():
            is_installed = UvProject.at(path.parent).is_packaged
        self.items.append(
            Item(Wanted(parse_requirement(package.name), local=package), origin, is_installed=is_installed)
        )
