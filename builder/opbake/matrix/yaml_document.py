"""YAML read as it was typed: every scalar stays text, and everything remembers its line."""

import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, SequenceNode
from ruamel.yaml.error import ReusedAnchorWarning, YAMLError

from opbake.model.problems import Problems

MAX_DEPTH = 20
MAX_VALUES = 200_000

_CURLY_QUOTED = re.compile("[\u201c\u2018](.*)[\u201d\u2019]")
# PyYAML, which the training tools use, follows YAML 1.1 and has all of these.
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


@dataclass(frozen=True)
class Located:
    line: int
    value: "str | list[Located] | dict[str, Located] | None"
    place: tuple[int, int] = (0, 0)
    """A scalar's own line and column. For an alias, that is where the anchor is."""
    quoted: bool = field(default=False, compare=False)

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: child.plain() for key, child in self.value.items()}
        return [child.plain() for child in self.value] if isinstance(self.value, list) else self.value

    def typed(self) -> Any:
        """Convert as `plain` does, but give its type to a number or a boolean that has no quotes."""
        if isinstance(self.value, dict):
            return {key: child.typed() for key, child in self.value.items()}
        if isinstance(self.value, list):
            return [child.typed() for child in self.value]
        if self.value is None or self.quoted:
            return self.value
        if re.match(r"[-+.\d]", self.value):
            for number in (int, float):
                with suppress(ValueError):
                    return number(self.value)
        return _BOOLEANS.get(self.value.lower(), self.value)

    def line_of(self, path: Sequence[str | int]) -> int:
        """Find the line of the deepest part of `path` that exists."""
        step = path[0] if path else None
        if isinstance(self.value, dict) and isinstance(step, str) and step in self.value:
            return self.value[step].line_of(path[1:])
        if isinstance(self.value, list) and isinstance(step, int) and step < len(self.value):
            return self.value[step].line_of(path[1:])
        return self.line


def parse_yaml(text: str, problems: Problems, on_repeated_key: Callable[[str], None] | None = None) -> Located:
    """Parse one document. A repeated key is a problem, unless `on_repeated_key` is given: then the last wins."""
    # YAML forbids a tab in most places where an editor leaves one unseen.
    text = re.sub(r"(?<=[:-])\t+|(?<!\s)[ \t]+(?=#|$)|^[ \t]+$", " ", text, flags=re.MULTILINE)
    try:
        with warnings.catch_warnings(action="ignore", category=ReusedAnchorWarning):
            documents = [node for node in YAML(typ="safe", pure=True).compose_all(text) if node.value]
    except YAMLError as error:
        problems.stop(*_explain(error, text))
    except RecursionError:
        problems.stop(1, f"The file is nested past the limit of {MAX_DEPTH} levels.", "Flatten it.")
    if len(documents) > 1:
        problems.stop(_line(documents[1]), "The file holds a second YAML document.", "Remove the `---` above.")
    converter = _Converter(problems, on_repeated_key)
    return converter.convert(documents[0], _line(documents[0]), 0) if documents else Located(1, None)


def _explain(error: YAMLError, text: str) -> tuple[int, str, str]:
    mark = getattr(error, "problem_mark", None)
    line = mark.line + 1 if mark else text.count("\n", 0, getattr(error, "position", 0)) + 1
    reason = getattr(error, "problem", None) or getattr(error, "reason", "")
    if "\\t" in reason:
        return line, "This line is indented with a tab.", "YAML allows only spaces."
    opened = getattr(error, "context_mark", None)
    since = f" from line {opened.line + 1} on" if opened and opened.line + 1 < line else ""
    return line, f"This is not valid YAML: {reason}.", f"Check the indentation, quotes and brackets{since}."


def _line(node: Node) -> int:
    return int(node.start_mark.line) + 1


class _Converter:
    def __init__(self, problems: Problems, on_repeated_key: Callable[[str], None] | None) -> None:
        self._problems = problems
        self._on_repeated_key = on_repeated_key
        self._count = 0

    def convert(self, node: Node, line: int, depth: int) -> Located:
        self._count += 1
        if depth > MAX_DEPTH:
            hint = "Flatten it, and check for an alias inside its own anchor."
            self._problems.stop(line, f"The file is nested past the limit of {MAX_DEPTH} levels.", hint)
        if self._count > MAX_VALUES:
            message = f"With its aliases expanded, the file is over the limit of {MAX_VALUES:,} values."
            self._problems.stop(line, message, "Use fewer aliases, or split the file.")
        if isinstance(node, MappingNode):
            return Located(line, self._mapping(node, depth + 1))
        if isinstance(node, SequenceNode):
            return Located(line, [self.convert(item, _line(item), depth + 1) for item in node.value])
        if str(node.tag).endswith(":null"):
            return Located(line, None)
        quoted = bool(getattr(node, "style", None))
        curly = None if quoted else _CURLY_QUOTED.fullmatch(node.value)
        return Located(line, curly[1] if curly else node.value, (_line(node), node.start_mark.column), quoted)

    def _mapping(self, node: MappingNode, depth: int) -> dict[str, Located]:
        own: dict[str, Located] = {}
        inherited: dict[str, Located] = {}
        for key, value in node.value:
            child = self.convert(value, _line(key), depth)
            if str(key.tag).endswith(":merge"):
                sources = child.value if isinstance(child.value, list) else [child]
                for source in sources:
                    if isinstance(source.value, dict):
                        inherited = source.value | inherited
                    else:
                        self._problems.add(child.line, "`<<` can merge only mappings.", "Write `<<: *anchor`.")
            elif not isinstance(key.value, str):
                self._problems.add(child.line, "A key must be plain text.", "Put quotes around it.")
            elif key.value in own and self._on_repeated_key:
                self._on_repeated_key(key.value)
                own[key.value] = child
            elif key.value in own:
                hint = f"Keep either this one or the one on line {own[key.value].line}."
                self._problems.add(child.line, f"Duplicate key {key.value!r}.", hint)
            else:
                own[key.value] = child
        return inherited | own
