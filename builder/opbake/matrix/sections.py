"""The file's layout: its version, its defaults and its targets, each checked on its own."""

from dataclasses import dataclass

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from opbake.matrix.keys import NESTED_KEYS, Entry
from opbake.matrix.values import image_name, target_name
from opbake.matrix.yaml_document import Located
from opbake.model.errors import InvalidValue
from opbake.model.problems import Problems
from opbake.model.target import DEFAULT_IMAGE_NAME
from opbake.model.text import suggest

FORMAT_VERSION = 1
_TOP_KEYS = ("version", "name", "defaults", "targets")
_MERGED_KEYS = ("env", "labels")


@dataclass(frozen=True)
class Section:
    name: str
    line: int
    typed: dict[str, Located]
    entry: Entry
    broken: frozenset[str] = frozenset()
    """Keys whose values were refused. `entry` goes without them."""

    def over(self, defaults: "Section") -> "Section":
        own = {key: getattr(self.entry, key) for key in self.typed if key in Entry.model_fields}
        merged = {key: getattr(defaults.entry, key) | getattr(self.entry, key) for key in _MERGED_KEYS}
        entry = defaults.entry.model_copy(update=own | merged)
        broken = self.broken | (defaults.broken - self.typed.keys())
        return Section(self.name, self.line, defaults.typed | self.typed, entry, broken)

    def line_of(self, key: str) -> int:
        return self.typed[key].line if key in self.typed else self.line

    def items(self, key: str) -> list[Located]:
        """List what was typed under a key, even if it was one value."""
        typed = self.typed.get(key)
        if typed is None or typed.value is None or key in self.broken:
            return []
        return typed.value if isinstance(typed.value, list) else [typed]


def read_sections(document: Located, problems: Problems) -> tuple[Section, list[Section]]:
    if not isinstance(document.value, dict):
        problems.stop(document.line, "The file holds no matrix.", "`opbake init` writes one to start from.")
    top = document.value
    _check_version(top.get("version"), problems)
    for key, child in top.items():
        if key in Entry.model_fields:
            problems.add(child.line, f"{key!r} is a key of a target.", "Indent it under defaults: or a target.")
        elif key not in _TOP_KEYS and not key.startswith(("x-", ".")):
            problems.add(child.line, f"Unknown key {key!r}.", suggest(key, _TOP_KEYS))
    defaults = _read_section("defaults", top.get("defaults", Located(1, None)), problems)
    targets = top.get("targets", Located(document.line, None))
    if not (targets.value and isinstance(targets.value, dict)):
        hint = "Under targets:, write each one as `name:` with its keys indented below."
        problems.stop(targets.line, "The matrix has no targets.", hint)
    for name, child in targets.value.items():
        try:
            target_name(name)
        except InvalidValue as invalid:
            problems.add(child.line, invalid.message, invalid.hint)
    return defaults, [_read_section(name.strip(), child, problems) for name, child in targets.value.items()]


def read_image_name(document: Located, problems: Problems) -> str:
    typed = document.value.get("name") if isinstance(document.value, dict) else None
    if typed is None or typed.value is None:
        return DEFAULT_IMAGE_NAME
    try:
        return image_name(typed.plain())
    except InvalidValue as invalid:
        problems.add(typed.line, invalid.message, invalid.hint)
        return DEFAULT_IMAGE_NAME


def _check_version(version: Located | None, problems: Problems) -> None:
    if version is None:
        problems.add(1, "The format version is missing.", f"Start the file with `version: {FORMAT_VERSION}`.")
    elif version.value not in (f"{FORMAT_VERSION}", f"{FORMAT_VERSION}.0"):
        hint = f"This opbake reads version {FORMAT_VERSION}. Upgrade it if the file is newer."
        problems.stop(version.line, f"Unknown format version {version.plain()!r}.", hint)


def _read_section(name: str, node: Located, problems: Problems) -> Section:
    typed = {} if node.value is None else node.value
    if not isinstance(typed, dict):
        problems.add(node.line, f"{name} must be a mapping.", "Indent its keys below it.")
        return Section(name, node.line, {}, Entry(), frozenset(Entry.model_fields))
    given = {key: child.plain() for key, child in typed.items() if child.value is not None}
    given |= {key: None for key in typed if key not in Entry.model_fields}
    try:
        return Section(name, node.line, typed, Entry.model_validate(given))
    except ValidationError as errors:
        for error in errors.errors():
            invalid = _as_invalid_value(error)
            problems.add(node.line_of([*error["loc"], invalid.value]), invalid.message, invalid.hint)
        broken = frozenset(str(error["loc"][0]) for error in errors.errors())
    sound = {key: value for key, value in given.items() if key not in broken}
    return Section(name, node.line, typed, Entry.model_validate(sound), broken)


def _as_invalid_value(error: ErrorDetails) -> InvalidValue:
    key, *inner = map(str, error["loc"])
    invalid = error.get("ctx", {}).get("error")
    if isinstance(invalid, InvalidValue):
        return invalid
    if error["type"] == "missing":
        holder = f"{key}:" if len(inner) == 1 else f"An item under {key}:"
        return InvalidValue(f"{holder} has no {inner[-1]}.", f"Add {inner[-1]}: to it.")
    if error["type"] != "extra_forbidden":
        keys = f", with the keys {', '.join(NESTED_KEYS[key].model_fields)}" if key in NESTED_KEYS else ""
        return InvalidValue(f"{key}: must hold `name: value` pairs.", f"Write them indented below it{keys}.")
    if inner:
        message = f"{key}: cannot select by {inner[-1]!r}." if key == "exclude" else f"Unknown key {inner[-1]!r}."
        return InvalidValue(message, suggest(inner[-1], NESTED_KEYS[key].model_fields))
    if key == "context":
        return InvalidValue(
            "'context' is a key of containerfile:.", "Write containerfile: {file: PATH, context: FOLDER}."
        )
    if key in _TOP_KEYS:
        return InvalidValue(f"{key!r} is a key of the whole matrix.", "Move it to the top, with no indentation.")
    return InvalidValue(f"Unknown key {key!r}.", suggest(key, Entry.model_fields))
