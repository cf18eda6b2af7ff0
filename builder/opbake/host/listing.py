"""Which of the team's files go into a build. The context, its hash, the resolver and `--changed-since` all ask here."""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path, PurePosixPath

from opbake.guest.checkout import CHECKOUT_FILE
from opbake.host.dockerignore import IgnoreFile, places_named
from opbake.host.git import GitView, ask_git, ask_git_inside, describe_checkout
from opbake.host.ignored_code import code_in, is_environment, is_harmless, is_project
from opbake.host.outputs import own_entries
from opbake.model.containerfile import Containerfile
from opbake.model.errors import BadInput
from opbake.model.packages import LocalPackage
from opbake.model.text import first_few

MAX_FILES = 100_000

_CACHES = ("__pycache__", ".tox", ".nox", ".mypy_cache", ".pytest_cache", ".ruff_cache")
_PLACEHOLDERS = (".gitkeep", ".keep", ".gitignore")
_ROOT = PurePosixPath()


@dataclass
class Listing:
    files: dict[str, Path] = field(default_factory=dict)
    """The files and folders to copy, keyed by their path from the root."""
    tracked: list[str] = field(default_factory=list)
    """The files among them that git tracks."""
    ignored: set[str] = field(default_factory=set)
    """Those among them that git ignores."""
    left_out: list[Path] = field(default_factory=list)
    """What a step would have copied, if git did not ignore it."""


def list_files(source: LocalPackage | Containerfile, home: Path) -> Listing:
    """List a local package, or the context of a Containerfile. `home` is the matrix's folder."""
    if isinstance(source, Containerfile):
        return _Walk(source.context.resolve(), home.resolve(), source).run()
    if source.path.is_dir():
        return _Walk(source.path.resolve(), home.resolve(), None).run()
    return Listing({source.path.name: source.path.resolve()})


def package_files(package: LocalPackage, home: Path) -> dict[str, str | Path]:
    """Return a local package's files, with the answers of git if its build backend asks for them."""
    listing = list_files(package, home)
    files: dict[str, str | Path] = dict(listing.files)
    if package.asks_git:
        checkout = describe_checkout(package.path, listing.tracked, with_branch=package.asks_branch)
        if checkout:
            files[CHECKOUT_FILE] = json.dumps(asdict(checkout))
    return files


class _Walk:
    def __init__(self, root: Path, home: Path, containerfile: Containerfile | None) -> None:
        self._root, self._home, self._is_project = root, home, containerfile is None
        self._ignore_file = IgnoreFile(root, containerfile.path if containerfile else None)
        sources = containerfile.sources if containerfile else ["."]
        patterns = [*sources, *self._ignore_file.exceptions]
        self._copied = places_named(root, sources)
        self._named = places_named(root, patterns) - {_ROOT}
        self._on_the_way = {parent for place in self._named for parent in place.parents}
        # `!**/*.json` is not meant for a virtualenv's files, nor for our reports.
        direct = places_named(root, [pattern for pattern in patterns if "**/" not in pattern])
        self._named_directly = {path for place in direct for path in (place, *place.parents)}
        self._open_folders: list[Path] = []
        self._undecided: list[PurePosixPath] = []
        self._listing = Listing()

    def run(self) -> Listing:
        self._visit_entries(self._root, _ROOT, ask_git_inside(self._root, self._home), only_named=False)
        if self._undecided:
            raise self._undecided_error()
        return self._listing

    def _visit_entries(self, folder: Path, place: PurePosixPath, git: GitView, *, only_named: bool) -> None:
        own = own_entries(folder, self._home)
        self._open_folders.append(folder)
        for path in sorted(folder.iterdir()):
            child = place / path.name
            if path.name == ".git" or (only_named and child not in self._named and child not in self._on_the_way):
                continue
            is_cache = (path.name in _CACHES or is_environment(path)) and path not in git.tracked
            if (path in own or is_cache) and child not in self._named_directly:
                continue
            self._visit(path, child, git, in_ignored=only_named)
        self._open_folders.pop()

    def _visit(self, path: Path, place: PurePosixPath, git: GitView, *, in_ignored: bool) -> None:
        if self._ignore_file.ignores(place) and not (path.is_dir() and self._ignore_file.exceptions):
            return
        is_ignored = in_ignored or path in git.ignored
        if is_ignored and not in_ignored and place not in self._named:
            self._search_ignored(path, place)
        if self._should_follow(path, place, git):
            target = path.resolve()
            target_git = ask_git(target, self._home)
            self._visit(target, place, target_git, in_ignored=is_ignored)
            if target in target_git.ignored and not is_ignored and str(place) not in self._listing.files:
                # As in a fresh clone, the link stays and leads nowhere.
                self._add(path, place, git)
                self._listing.ignored.discard(str(place))
            return
        is_wanted = not is_ignored or place in self._named
        if path.is_symlink() or path.is_file():
            if is_wanted and not self._ignore_file.ignores(place):
                self._add(path, place, git)
        elif path.is_dir() and (is_wanted or place in self._on_the_way):
            self._visit_folder(path, place, git, is_wanted=is_wanted)
        if is_ignored:
            self._listing.ignored.add(str(place))

    def _visit_folder(self, folder: Path, place: PurePosixPath, git: GitView, *, is_wanted: bool) -> None:
        entries = list(folder.iterdir())
        has_own_rules = (folder / ".git").exists() or (not git.top and (folder / ".gitignore").exists())
        if has_own_rules and is_wanted:
            git = ask_git_inside(folder, self._home)
        if place in self._named and all(path in git.ignored or path.name in _PLACEHOLDERS for path in entries):
            # `COPY weights /opt/` can only mean the ignored files, if the folder holds no others.
            self._named.update(place / path.name for path in entries)
        count = len(self._listing.files)
        self._visit_entries(folder, place, git, only_named=not is_wanted)
        # A folder that holds only what is left out, as dist/ does, goes too, unless a step copies it.
        is_needed = is_wanted and (not entries or place in self._copied) and not self._ignore_file.ignores(place)
        if is_needed or len(self._listing.files) > count:
            self._add(folder, place, git)

    def _add(self, path: Path, place: PurePosixPath, git: GitView) -> None:
        self._listing.files[str(place)] = path
        if path in git.tracked and (path.is_symlink() or path.is_file()):
            self._listing.tracked.append(str(place))
        if len(self._listing.files) > MAX_FILES:
            message = f"{self._root} has more than {MAX_FILES:,} files to copy into the build."
            raise BadInput(
                "context-too-large", message, f"List what the image does not need in {self._ignore_file.path}."
            )

    def _should_follow(self, link: Path, place: PurePosixPath, git: GitView) -> bool:
        """Tell whether a project's link must be replaced with its target, as it would lead nowhere in the copy."""
        if not (self._is_project and link.is_symlink() and link.exists()):
            return False
        target = link.resolve()
        if target in self._open_folders or ".git" in target.parts:
            return False
        stays_inside = not os.path.normpath(place.parent / link.readlink()).startswith(("../", "/"))
        if stays_inside and link == self._root / place and target.is_relative_to(self._root):
            return False
        folders = [self._root / parent for parent in place.parents[:-1]]
        in_package = place.parts[0] == "src" or any((folder / "__init__.py").exists() for folder in folders)
        if in_package or (target / "__init__.py").exists() or target.is_relative_to(git.top or self._root):
            return True
        # Beside the packages, a link to a far place is a data set or a login, which no wheel holds.
        return not git.tracked and not link.readlink().is_absolute() and target.is_file()

    def _search_ignored(self, path: Path, place: PurePosixPath) -> None:
        """Note that a path is left out. Generated code in it is copied, and the team must decide on other code."""
        if self._copied.isdisjoint(place.parents) or self._ignore_file.ignores(place):
            return
        # An earlier `opbake init` wrote `dist/` to .gitignore, which hides every folder of that name.
        is_inner_dist = path.name == "dist" and path.parent != self._home and not is_project(path.parent)
        if is_inner_dist and path.is_dir() and place not in self._on_the_way and self._holds_teams_files(path):
            self._undecided.append(place)
            return
        for code in code_in(path):
            code_place = place / code.relative_to(path)
            if self._ignore_file.ignores(code_place) or self._is_named_within(place, code_place):
                continue
            if is_harmless(code):
                self._named.add(code_place)
                self._on_the_way.update(code_place.parents)
            elif place not in self._undecided:
                self._undecided.append(code_place if place in self._on_the_way else place)
        if place not in self._named and path != self._home / "dist":
            self._listing.left_out.append(self._root / place)

    def _is_named_within(self, top: PurePosixPath, place: PurePosixPath) -> bool:
        return any(path in self._named for path in (place, *place.parents) if path.is_relative_to(top))

    def _holds_teams_files(self, folder: Path) -> bool:
        entries = set(folder.iterdir()) - own_entries(folder, self._home)
        return any(not entry.is_dir() or self._holds_teams_files(entry) for entry in entries)

    def _undecided_error(self) -> BadInput:
        first = self._undecided[0]
        message = f"git ignores code in {self._root}, so the image would lack it: {first_few(self._undecided)}."
        fix = f"For each, add a line to {self._ignore_file.path}: `!{first}` copies it, and `{first}` leaves it out."
        if any(place.name == "dist" for place in self._undecided):
            fix += " Or, if .gitignore has the line `dist/`, change it to `/dist/`."
        return BadInput("ignored-code", message, fix)
