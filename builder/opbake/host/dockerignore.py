"""The ignore file of a folder, and the paths that the team names in it or in a COPY."""

import posixpath
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from opbake.host.files import read_text
from opbake.model.errors import BadInput


class IgnoreFile:
    """The rules of .dockerignore: patterns start at the root, and the last one that matches decides."""

    def __init__(self, root: Path, containerfile: Path | None) -> None:
        from docker.utils.fnmatch import translate

        stems = [f"{containerfile}.", f"{root}/."] if containerfile else [f"{root}/."]
        candidates = [Path(stem + kind) for stem in stems for kind in ("containerignore", "dockerignore")]
        self.path = next((path for path in candidates if path.is_file()), root / ".dockerignore")
        self.exceptions: list[str] = []
        self._rules: list[tuple[bool, re.Pattern[str]]] = []
        text = read_text(self.path) if self.path.is_file() else ""
        for line in map(str.strip, text.split("\n")):
            if not line or line.startswith("#"):
                continue
            keeps, pattern = line.startswith("!"), from_root(line.removeprefix("!").strip())
            if keeps:
                self.exceptions.append(pattern)
            try:
                self._rules.append((keeps, re.compile(translate(pattern))))
            except re.error as error:
                message = f"{self.path}: {line!r} is not a valid pattern: {error.msg}."
                raise BadInput("invalid-ignore-file", message, "Correct that line.") from None

    def ignores(self, place: PurePosixPath) -> bool:
        names = [str(path) for path in (place, *place.parents[:-1])]
        for keeps, rule in reversed(self._rules):
            if any(rule.match(name) for name in names):
                return not keeps
        return False


def from_root(pattern: str) -> str:
    """Normalize a path of a build context, which cannot lead out of it. The root itself is empty."""
    return posixpath.normpath("/" + pattern.lstrip("/")).lstrip("/")


def places_named(root: Path, patterns: Iterable[str]) -> set[PurePosixPath]:
    """Return what the patterns match. Bare wildcards name nothing: `data/*` names `data`, and `.` or `*` the root."""
    places = set()
    for pattern in patterns:
        parts = from_root(pattern).replace("[^", "[!").split("/")
        while parts and not parts[-1].strip("*?."):
            parts.pop()
        if not parts:
            places.add(PurePosixPath())
            continue
        # pathlib takes `**` only as a whole part.
        glob = "/".join(part if part == "**" else re.sub(r"\*+", "*", part) for part in parts)
        found = [*root.glob(glob), root.joinpath(*parts)]
        places.update(PurePosixPath(path.relative_to(root)) for path in found)
    return places
