"""The errors in one file, collected so that they are all shown at once."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NoReturn

from opbake.model.errors import BadInput


@dataclass(frozen=True, order=True)
class Problem:
    file: str
    line: int
    message: str
    hint: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}"


class InvalidFile(BadInput):
    def __init__(self, code: str, problems: list[Problem]) -> None:
        super().__init__(code, "\n".join(map(str, problems)), "\n".join(problem.hint for problem in problems))
        self.problems = problems

    def as_json(self) -> dict[str, object]:
        return super().as_json() | {"problems": [asdict(problem) for problem in self.problems]}


class Problems:
    def __init__(self, file: Path, code: str) -> None:
        self._file = str(file)
        self._code = code
        # A set, as a mistake in a default is found again by each target that inherits it.
        self._found: set[Problem] = set()

    def add(self, line: int, message: str, hint: str, file: str = "") -> None:
        """Record a problem in this file or, with `file`, in one that it includes."""
        self._found.add(Problem(file or self._file, line, message, hint))

    def stop(self, line: int, message: str, hint: str) -> NoReturn:
        """Add a problem past which reading cannot go on."""
        self.add(line, message, hint)
        raise InvalidFile(self._code, sorted(self._found))

    def raise_if_any(self) -> None:
        if self._found:
            raise InvalidFile(self._code, sorted(self._found))
