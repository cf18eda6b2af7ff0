"""Checking that what the team's Containerfile copies or mounts is in its context."""

import glob
import os
import re
from pathlib import Path, PurePosixPath

from opbake.host.dockerignore import IgnoreFile, from_root
from opbake.model.containerfile import UNKNOWN, Containerfile, used_steps
from opbake.model.problems import Problems

_WILDCARD = re.compile(r"[*?[]")
# `pip.conf*` and `pip.con[f]` are the usual ways to copy a file only if it exists.
_OPTIONAL = re.compile(r"[^*?[]*[^*?[/](\*|\[.\][^*?[]*)")


def check_sources(containerfile: Containerfile, home: Path, problems: Problems) -> None:
    """Add a problem for each source that an engine would not find. `home` is the matrix's folder."""
    context = _Context(containerfile, home)
    used = used_steps(containerfile.instructions)
    for step, sources in containerfile.sources_by_step():
        if step not in used:
            continue
        missing = [source for source in sources if UNKNOWN not in source and not context.holds(source)]
        for source in missing:
            may_match_nothing = _OPTIONAL.fullmatch(source) or (_WILDCARD.search(source) and missing != sources)
            if not may_match_nothing:
                reason, hint = context.why_missing(source)
                message = f"{step.keyword} needs {source}, which {reason}."
                problems.add(step.line, message, hint, str(containerfile.path))


def _matches(folder: Path, source: str) -> list[Path]:
    pattern = from_root(source)
    shell_pattern = pattern.replace("[^", "[!")
    names = glob.glob(shell_pattern, root_dir=folder, recursive=True, include_hidden=True)  # noqa: PTH207
    return [folder / name for name in (pattern, *names) if os.path.lexists(folder / name)]


class _Context:
    def __init__(self, containerfile: Containerfile, home: Path) -> None:
        self._containerfile, self._home = containerfile, home
        self._root = containerfile.context.resolve()
        self._ignore_file = IgnoreFile(self._root, containerfile.path)

    def holds(self, source: str) -> bool:
        return any(self._is_inside(path) and self._is_copied(path) for path in _matches(self._root, source))

    def _is_inside(self, path: Path) -> bool:
        return path.exists() and path.resolve().is_relative_to(self._root)

    def _is_copied(self, path: Path) -> bool:
        place = PurePosixPath(path.relative_to(self._root))
        if ".git" in place.parts:
            return False
        if path == self._root or not self._ignore_file.ignores(place):
            return True
        may_hold_exceptions = self._ignore_file.exceptions and path.is_dir() and not path.is_symlink()
        return bool(may_hold_exceptions) and any(map(self._is_copied, path.iterdir()))

    def why_missing(self, source: str) -> tuple[str, str]:
        """Return the reason, and the fix."""
        found = _matches(self._root, source)
        if ".git" in PurePosixPath(source).parts:
            return "is never copied", "Remove it. A project under pip: still gets its version from git."
        if any(map(self._is_inside, found)):
            ignore_file = os.path.relpath(self._ignore_file.path)
            return f"{ignore_file} leaves out", f"Add the line `!{from_root(source)}` at the end of {ignore_file}."
        if found:
            return (
                "is a link that leads out of the context",
                "Put the file itself there, or name it in a wider context.",
            )
        reason = f"is not in the context, {os.path.relpath(self._root)}/"
        for folder in (self._home, self._containerfile.path.parent, self._root.parent):
            if _matches(folder, source):
                file, context = (os.path.relpath(path, self._home) for path in (self._containerfile.path, folder))
                return reason, f"In the matrix, write containerfile: {{file: {file}, context: {context}}}."
        return reason, "Correct the path. If a step of yours makes that file, run it before opbake."
