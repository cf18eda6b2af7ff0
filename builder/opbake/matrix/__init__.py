"""From matrix.yaml to targets."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from opbake.host.files import read_text
from opbake.matrix.copy_sources import check_sources
from opbake.matrix.expand import expand
from opbake.matrix.sections import read_image_name, read_sections
from opbake.matrix.yaml_document import parse_yaml
from opbake.model.accelerators import Accelerator
from opbake.model.errors import BadInput
from opbake.model.platforms import Platform
from opbake.model.problems import Problems
from opbake.model.target import Target
from opbake.model.text import suggest

MATRIX_NAMES = ("matrix.yaml", "matrix.yml")
PACKAGED_MATRIX = Path(__file__).with_name("default.yaml")


@dataclass(frozen=True)
class Matrix:
    path: Path
    folder: Path
    """What `locks/`, `dist/` and `configs:` are relative to."""
    targets: tuple[Target, ...]

    @property
    def is_packaged(self) -> bool:
        return self.path == PACKAGED_MATRIX

    def refuse_if_packaged(self, action: str) -> None:
        """Stop an action that must not act on the packaged example, such as publishing."""
        if self.is_packaged:
            message = f"{action} needs a matrix of your own, and no matrix.yaml was found."
            raise BadInput("no-matrix", message, "Write one with `opbake init`, or name yours with --matrix.")

    def refuse_missing_sources(self) -> None:
        """Stop if a Containerfile copies what its context lacks.

        Loading does not check this, because an earlier commit lacks the files that git ignores.
        """
        problems = Problems(self.path, "invalid-matrix")
        for containerfile in {target.containerfile for target in self.targets if target.containerfile}:
            check_sources(containerfile, self.folder, problems)
        problems.raise_if_any()

    def select(self, accelerators: Sequence[Accelerator], globs: Sequence[str]) -> "Matrix":
        ids = [target.id for target in self.targets]
        for glob in globs:
            if not any(_matches(target, glob) for target in self.targets):
                raise BadInput("empty-selection", f"No target in {self.path} matches {glob!r}.", suggest(glob, ids))
        chosen = tuple(
            target
            for target in self.targets
            if (not accelerators or target.accelerator in accelerators)
            and (not globs or any(_matches(target, glob) for glob in globs))
        )
        if not chosen:
            wanted = " or ".join(accelerator.name for accelerator in accelerators)
            among = f" among {', '.join(globs)}" if globs else ""
            message = f"{self.path} has no {wanted} target{among}."
            raise BadInput("empty-selection", message, f"Add one, or choose from: {', '.join(ids)}.")
        return replace(self, targets=chosen)

    def on_platforms(self, platforms: Sequence[Platform], fix: str = "") -> "Matrix":
        """Keep the targets of these platforms, or all if none is given."""
        chosen = tuple(target for target in self.targets if not platforms or target.platform in platforms)
        if not chosen:
            ids = ", ".join(target.id for target in self.targets)
            message = f"No selected target is for {platforms[0]}, only for {self.targets[0].platform}: {ids}."
            raise BadInput("empty-selection", message, fix or "Add it under platform:, or give --platform another.")
        return replace(self, targets=chosen)


def _matches(target: Target, glob: str) -> bool:
    return any(fnmatchcase(name.lower(), glob.lower()) for name in (target.id, target.name))


def folders_up_to_root(folder: Path) -> list[Path]:
    """List a folder and those above it, as far as its repository's root. Outside a repository, list it alone."""
    folder = folder.resolve()
    upwards = [folder, *folder.parents]
    for depth, parent in enumerate(upwards, 1):
        if (parent / ".git").exists():
            return upwards[:depth]
    return [folder]


def matrix_in(folder: Path) -> Path | None:
    for name in MATRIX_NAMES:
        # A broken link is an error to report, and no reason to use another matrix.
        if os.path.lexists(folder / name):
            return folder / name
    return None


def find_matrix() -> Path | None:
    """Find the nearest matrix in the working directory or above it."""
    for folder in folders_up_to_root(Path()):
        path = matrix_in(folder)
        if path:
            return Path(os.path.relpath(path))
    return None


def load_matrix(path: Path | None = None, text: str | None = None) -> Matrix:
    """Read `path`, else the project's matrix, else the packaged one. `text` replaces what the file holds."""
    own = path or find_matrix()
    file = own or PACKAGED_MATRIX
    folder = own.parent if own else Path()
    problems = Problems(file, "invalid-matrix")
    document = parse_yaml(text or read_text(file), problems)
    defaults, entries = read_sections(document, problems)
    name = read_image_name(document, problems)
    targets = expand(defaults, entries, folder, problems)
    problems.raise_if_any()
    return Matrix(file, folder, tuple(replace(target, image_name=name) for target in targets))
