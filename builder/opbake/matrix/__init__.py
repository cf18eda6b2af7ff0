"""From matrix.yaml to targets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from opbake.host.files import read_text
from opbake.matrix.expand import expand
from opbake.matrix.sections import read_sections
from opbake.matrix.yaml_document import parse_yaml
from opbake.model.accelerators import Accelerator
from opbake.model.errors import BadInput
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


def _matches(target: Target, glob: str) -> bool:
    return any(fnmatchcase(name.lower(), glob.lower()) for name in (target.id, target.name))


def own_matrix() -> Path | None:
    return next((path for path in map(Path, MATRIX_NAMES) if path.exists()), None)


def load_matrix(path: Path | None = None, text: str | None = None) -> Matrix:
    """Read `path`, else the working directory's matrix, else the packaged one. `text` replaces what it holds."""
    own = path or own_matrix()
    file, folder = (own, own.parent) if own else (PACKAGED_MATRIX, Path())
    problems = Problems(file, "invalid-matrix")
    defaults, entries = read_sections(parse_yaml(text or read_text(file), problems), problems)
    targets = expand(defaults, entries, folder, problems)
    problems.raise_if_any()
    return Matrix(file, folder, targets)
