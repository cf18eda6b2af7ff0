"""Where a matrix's versions are typed, and how one is changed with every other byte left alone."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from opbake.host.files import LINE_BREAK, decode_text, encoding_of
from opbake.matrix.sections import Section, read_sections
from opbake.matrix.yaml_document import Located, parse_yaml
from opbake.model.problems import Problems
from opbake.model.versions import full_version

_HOLD = re.compile(r"#.*\bopbake: *hold\b", re.IGNORECASE)

Place = tuple[int, int]


@dataclass(frozen=True)
class TypedPin:
    key: str
    typed: str
    place: Place
    entries: tuple[str, ...]
    """The entries that use it, which are several for a default or an anchor."""
    echoes: tuple[Place, ...]
    """The exclusions that name it, and must move with it."""
    siblings: tuple[Version, ...]
    """The other values on its axis."""
    held: bool

    @property
    def version(self) -> Version:
        return Version(self.typed)

    def may_become(self, version: Version) -> bool:
        """Allow only the newest value of an axis to leave its series, so that the axis keeps its spread."""
        newer = [sibling for sibling in self.siblings if sibling > self.version]
        series = self.version.release[:2]
        in_reach = version.release[:2] == series and all(sibling.release[:2] != series for sibling in newer)
        return version > self.version and (in_reach or not newer)


def find_pins(path: Path, content: bytes, key: str) -> list[TypedPin]:
    text, problems = decode_text(content), Problems(path, "invalid-matrix")
    defaults, entries = read_sections(parse_yaml(text, problems), problems)
    lines = text.split("\n")
    users: dict[Place, list[tuple[Located, Section]]] = {}
    for section in (entry.over(defaults) for entry in entries):
        for item in _releases(section, key):
            users.setdefault(item.place, []).append((item, section))

    def pin(place: Place, uses: list[tuple[Located, Section]]) -> TypedPin:
        typed, sections = _text(uses[0][0]), [section for _, section in uses]
        echoes = {echo for section in sections for echo in _exclusions(section, key, typed)}
        siblings = {Version(_text(item)) for section in sections for item in _releases(section, key)}
        marked = {place[0], *(section.line_of(key) for section in sections)}
        return TypedPin(
            key=key,
            typed=typed,
            place=place,
            entries=tuple(section.name for section in sections),
            echoes=tuple(echoes - {place}),
            siblings=tuple(siblings - {Version(typed)}),
            held=any(_HOLD.search(lines[line - 1]) for line in marked),
        )

    return [pin(place, uses) for place, uses in sorted(users.items())]


def _text(item: Located) -> str:
    return str(item.value).strip().lstrip("vV")


def _releases(section: Section, key: str) -> list[Located]:
    """List the typed releases. A commit in git has no newer version."""
    return [item for item in section.items(key) if isinstance(item.value, str)]


def _exclusions(section: Section, key: str, version: str) -> Iterator[Place]:
    for exclusion in section.items("exclude"):
        named = exclusion.value.get(key) if isinstance(exclusion.value, dict) else None
        if not named:
            continue
        items = named.value if isinstance(named.value, list) else [named]
        for item in items:
            if full_version(_text(item)) == full_version(version):
                yield item.place


def with_version(content: bytes, pin: TypedPin, version: Version) -> bytes:
    encoding = encoding_of(content)
    text = content.decode(encoding, "surrogateescape")
    starts = [0, *(line_break.end() for line_break in LINE_BREAK.finditer(text))]
    old = re.compile(
        rf"(?:(?<![\w.&])|(?<=[vV])){re.escape(full_version(pin.typed).removesuffix('.0'))}(\.0)?(?![\w.])"
    )
    for line, column in sorted([pin.place, *pin.echoes], reverse=True):
        # The parser saw the text without stray blanks, so its column is this one or an earlier one.
        if match := old.search(text, starts[line - 1] + column):
            text = text[: match.start()] + str(version) + text[match.end() :]
    return text.encode(encoding, "surrogateescape")
