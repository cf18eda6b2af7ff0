"""The team's own last steps."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

BASE_IMAGE = "${BASE_IMAGE}"
FROM_FLAG = re.compile(r"(?<=^--from=).+|(?<=[=,]from=)[^,]+")
REMOTE_SOURCE = re.compile(r"\w+://|git@|<<")
UNKNOWN = "\0"
"""Stands in a path for a variable whose value only the engine knows."""

_VARIABLE = re.compile(r"\$\{(\w+)(?::?-([^}]*))?\}|\$(\w+)")
_ASSIGNMENT = re.compile(r"""(\w+)=((?:"[^"]*"|'[^']*'|\S)*)""")
_WORD = re.compile(r""""[^"]*"(?!\S)|'[^']*'(?!\S)|\S+""")
# An escaped character, a pair of quotes, or a quote that nothing closes.
_QUOTING = re.compile(r"""\\(.)|"([^"]*)"|'([^']*)'|(["'])""")


@dataclass(frozen=True)
class Instruction:
    keyword: str
    flags: tuple[str, ...]
    arguments: str
    """With continued lines joined."""
    heredocs: str = ""
    """The lines that follow it, exactly as they were typed."""
    line: int = 0

    @property
    def origins(self) -> list[str]:
        """The images or stages that it starts from, copies from or mounts."""
        named = self.arguments.split()[:1] if self.keyword == "FROM" else []
        return [*named, *(name for flag in self.flags for name in FROM_FLAG.findall(flag))]

    @property
    def json_words(self) -> list[str]:
        """Its arguments, if they are written as a JSON list."""
        try:
            words = json.loads(self.arguments)
        except ValueError:
            return []
        is_list = isinstance(words, list) and all(isinstance(word, str) for word in words)
        return words if is_list else []

    @property
    def copy_words(self) -> list[str]:
        """The sources and the destination of a COPY or ADD, with the quotes that the engine will remove."""
        return self.json_words or _WORD.findall(self.arguments)

    @property
    def copies_from_context(self) -> bool:
        return self.keyword in ("COPY", "ADD") and not self.origins

    def with_defaults(self, values: Mapping[str, str], unknown: str = "") -> dict[str, str]:
        """Return the variables after this ARG or ENV."""
        values = dict(values)
        for name, value in _ASSIGNMENT.findall(self.arguments):
            values[name] = expand(unquote(value), values, unknown)
        return values

    def __str__(self) -> str:
        return " ".join([self.keyword, *self.flags, self.arguments]) + self.heredocs


def expand(text: str, values: Mapping[str, str], unknown: str = "") -> str:
    """Replace each `$NAME`, `${NAME}` and `${NAME:-default}`."""
    return _VARIABLE.sub(lambda match: values.get(match[1] or match[3]) or match[2] or unknown, text)


def escape_open_quotes(word: str) -> str:
    """Escape a quote that nothing closes, as in `bob's.txt`. An engine would refuse it, or drop it."""
    return _QUOTING.sub(lambda match: f"\\{match[4]}" if match[4] else match[0], word)


def unquote(word: str) -> str:
    return _QUOTING.sub(lambda match: "".join(filter(None, match.groups())), word)


def mounted_source(flag: str) -> str:
    """Return the path in the context that a flag of RUN mounts, or an empty text."""
    if not flag.startswith("--mount="):
        return ""
    options = dict(option.partition("=")[::2] for option in unquote(flag).removeprefix("--mount=").split(","))
    if options.get("type", "bind") != "bind" or "from" in options:
        return ""
    return options.get("source") or options.get("src") or "."


@dataclass(frozen=True)
class Containerfile:
    path: Path
    context: Path
    instructions: tuple[Instruction, ...]
    images: tuple[str, ...]
    """The other images that its steps start from or copy from."""

    @property
    def sources(self) -> list[str]:
        """The paths and patterns in its context that its steps copy or mount."""
        return [source.replace(UNKNOWN, "*") for _, sources in self.sources_by_step() for source in sources]

    def sources_by_step(self) -> Iterator[tuple[Instruction, list[str]]]:
        values: dict[str, str] = {}
        for step in self.instructions:
            words = [mounted_source(flag) for flag in step.flags]
            if step.keyword in ("ARG", "ENV"):
                values = step.with_defaults(values, UNKNOWN)
            elif step.copies_from_context:
                words += [unquote(word) for word in step.copy_words[:-1]]
            paths = [re.sub(r"\$\{.*?\}", UNKNOWN, expand(word, values, UNKNOWN)) for word in words]
            yield step, [path for path in paths if path and not REMOTE_SOURCE.match(path)]


@dataclass(frozen=True)
class Stage:
    name: str
    """In lower case, or its number if it has none."""
    is_on_base: bool
    instructions: list[Instruction]


def stages_of(instructions: Iterable[Instruction]) -> list[Stage]:
    stages: list[Stage] = []
    for instruction in instructions:
        if instruction.keyword == "FROM":
            parent, *rest = instruction.arguments.split() or [""]
            on_base = parent == BASE_IMAGE or any(stage.is_on_base for stage in stages if stage.name == parent.lower())
            stages.append(Stage(rest[-1].lower() if rest else str(len(stages)), on_base, []))
        if stages:
            stages[-1].instructions.append(instruction)
    return stages


def used_steps(instructions: Iterable[Instruction]) -> list[Instruction]:
    """List the steps of the last stage, and of those that it needs. An engine skips the others."""
    steps: list[Instruction] = []
    for number, stage in reversed(list(enumerate(stages_of(instructions)))):
        needed = {origin.lower() for step in steps for origin in step.origins}
        if not steps or not needed.isdisjoint((stage.name, str(number))):
            steps += stage.instructions
    return steps
