"""The team's own last steps."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

BASE_IMAGE = "${BASE_IMAGE}"
FROM_FLAG = re.compile(r"(?<=^--from=).+|(?<=[=,]from=)[^,]+")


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

    def __str__(self) -> str:
        return " ".join([self.keyword, *self.flags, self.arguments]) + self.heredocs


@dataclass(frozen=True)
class Containerfile:
    path: Path
    instructions: tuple[Instruction, ...]
    images: tuple[str, ...]
    """The other images that its steps start from or copy from."""


@dataclass(frozen=True)
class Stage:
    name: str
    """In lower case, or its number if it has none."""
    is_on_base: bool
    instructions: list[Instruction]


def stages_of(instructions: Iterable[Instruction]) -> list[Stage]:
    stages: list[Stage] = []
    for each in instructions:
        if each.keyword == "FROM":
            parent, *rest = each.arguments.split() or [""]
            on_base = parent == BASE_IMAGE or any(s.is_on_base for s in stages if s.name == parent.lower())
            stages.append(Stage(rest[-1].lower() if rest else str(len(stages)), on_base, []))
        if stages:
            stages[-1].instructions.append(each)
    return stages
