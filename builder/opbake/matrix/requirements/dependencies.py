"""What the local packages ask for, and where their [tool.uv.sources] take it from.

That becomes the target's own list, so an edit to their code installs none of it again.
"""

import contextlib
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from opbake.matrix.requirements.lines import Wanted, parse_requirement
from opbake.matrix.requirements.projects import declared_by, implied_extras, local_package, read_toml, requirements_of
from opbake.matrix.urls import check_url
from opbake.model.errors import InvalidValue
from opbake.model.packages import LocalPackage, applies, name_of

# The settings that change what is installed, whole or with `-package` at the end.
_SELECTING = re.compile(
    r"(\w+-)?(constraint|override|exclude)-dependencies|dependency-metadata|exclude-newer|resolution|prerelease|index"
    r"|(extra-)?index-url|find-links|no-(index|binary|build)|only-binary|config-settings|extra-build-variables"
)
# The matrix chooses the index of these.
_TORCH_AND_COMPANIONS = re.compile(r"torch(vision|audio)?|(pytorch-)?triton(-\w+)?")
_PYPI = re.compile(r"https://pypi\.(python\.)?org/simple/?")

Table = Mapping[str, Any]


@dataclass(frozen=True)
class UvProject:
    folder: Path
    root: Path
    """The root of its workspace, or else the project itself."""

    @classmethod
    def at(cls, folder: Path) -> "UvProject":
        folder = folder.resolve()
        return cls(folder, next((parent for parent in folder.parents if folder in _members(parent)), folder))

    def refuse_unread_settings(self, home: Path) -> None:
        """Stop at settings that nothing obeys. As in uv, only those nearest to the matrix's folder, `home`, count."""
        if self.root == next(filter(_settings, (home, *home.parents)), None):
            return
        settings = _settings(self.root)
        settings["index"] = [index for index in settings.get("index", ()) if not index.get("explicit")]
        for key, value in settings.items():
            if value and _SELECTING.fullmatch(key.removesuffix("-package")):
                message = f"uv's `{key}` in {self.root} would be dropped, as only the settings beside the matrix count."
                raise InvalidValue(
                    message, "Copy it to a uv.toml there if you need it, and add `--no-config` under pip:."
                )

    def names_with_sources(self) -> list[str]:
        """Return the packages that have a source, less those that only its developers install."""
        groups = [*read_toml(self.folder / "pyproject.toml").get("dependency-groups", {}).values()]
        groups.append(_tool_uv(self.folder).get("dev-dependencies", ()))
        for_developers = {name_of(text) for group in groups for text in group if isinstance(text, str)}
        return [name for name in _sources(self.folder) if name not in for_developers]

    def source_of(self, requirement: Requirement, extras: frozenset[str], python: str) -> Wanted | str | None:
        """Return where [tool.uv.sources] takes a dependency from. A text is the URL of an index."""
        name = canonicalize_name(requirement.name)
        folder = self.folder if name in _sources(self.folder) else self.root
        for source in _sources(folder).get(name, ()):
            marked = parse_requirement(f"{name} ; {source['marker']}" if "marker" in source else name)
            is_chosen = "extra" not in source or canonicalize_name(source["extra"]) in extras
            if "group" in source or not is_chosen or not applies(marked, python, extras):
                continue
            if "index" in source:
                return self._named_index(name, source["index"])
            if name in ("torch", "deepspeed"):
                fix = f"Choose it with the matrix's {name}: key, and add `--no-sources-package {name}` under pip:."
                raise InvalidValue(f"[tool.uv.sources] in {folder} cannot replace {name}.", fix)
            return self._wanted(name, tuple(sorted(requirement.extras)), source, folder)
        return None

    def _wanted(self, name: str, extras: tuple[str, ...], source: Table, folder: Path) -> Wanted:
        if "git" in source or "url" in source:
            with_extras = f"{name}[{','.join(extras)}]"
            return Wanted(parse_requirement(f"{with_extras} @ {_url_of(source)}"))
        path = folder / source["path"] if "path" in source else self._member(name)
        if not (path and path.exists()):
            fix = f"Correct it, or name {name}'s own path or URL under pip:."
            raise InvalidValue(f"[tool.uv.sources] in {folder} takes {name} from a place that does not exist.", fix)
        local = local_package(path.resolve(), name, extras)
        return Wanted(parse_requirement(local.requirement), local=local)

    def _member(self, name: str) -> Path | None:
        for member in (self.root, *_members(self.root)):
            with contextlib.suppress(InvalidValue):
                if canonicalize_name(declared_by(member).name) == name:
                    return member
        return None

    def _named_index(self, package: str, name: str) -> str | None:
        tables = [*_settings(self.folder).get("index", ()), *_settings(self.root).get("index", ())]
        urls = [str(table["url"]) for table in tables if table.get("name") == name]
        if not urls:
            raise InvalidValue(f"{package}'s index, {name!r}, is not defined.", "Add it to [[tool.uv.index]].")
        if _TORCH_AND_COMPANIONS.fullmatch(package) or _PYPI.fullmatch(urls[0]):
            return None
        if "://" not in urls[0]:
            return (self.root / urls[0]).resolve().as_uri()
        return re.sub(r"//[^/]*@", "//", urls[0])


def _settings(folder: Path) -> dict[str, Any]:
    settings = {**_tool_uv(folder), **read_toml(folder / "uv.toml")}
    return {**settings, **settings.get("pip", {})}


def _tool_uv(folder: Path) -> Table:
    table: Table = read_toml(folder / "pyproject.toml").get("tool", {}).get("uv", {})
    return table


def _sources(folder: Path) -> dict[str, list[Table]]:
    sources = _tool_uv(folder).get("sources", {})
    return {canonicalize_name(name): value if isinstance(value, list) else [value] for name, value in sources.items()}


def _members(root: Path) -> list[Path]:
    workspace = _tool_uv(root).get("workspace", {})

    def matching(key: str) -> set[Path]:
        patterns = [pattern for pattern in workspace.get(key, ()) if Path(pattern).parts]
        return {path.resolve() for pattern in patterns for path in root.glob(pattern)}

    return sorted(matching("members") - matching("exclude"))


def _url_of(source: Table) -> str:
    url = str(source["url"]) if "url" in source else f"git+{source['git'].removeprefix('git+')}"
    ref = source.get("rev") or source.get("tag") or source.get("branch")
    if ref:
        url += f"@{ref}"
    if "subdirectory" in source:
        url += f"#subdirectory={source['subdirectory']}"
    check_url(url)
    return url


@dataclass(frozen=True)
class DependencyReader:
    python: str
    placed: Mapping[str, Wanted]
    """The packages that the matrix names with a path or a URL. That wins over a project's source for them."""
    home: Path
    """The matrix's folder."""
    switches: Collection[str]
    """The options under `pip:`. Some turn parts of [tool.uv] off."""

    def needs_of(self, package: LocalPackage, *, is_dependency: bool) -> list[Wanted | str]:
        """Return a package's dependencies, and the URLs of the indexes that it ties some of them to."""
        try:
            project = UvProject.at(package.path) if package.path.is_dir() else None
            if project and not is_dependency and "--no-config" not in self.switches:
                project.refuse_unread_settings(self.home)
            return list(self._needs(package, project))
        except (TypeError, AttributeError, KeyError, NotImplementedError) as error:
            message = f"Its [tool.uv] has a value of the wrong kind ({error})."
            raise InvalidValue(message, "Correct it: `uv lock` says where it is.") from None

    def _needs(self, package: LocalPackage, project: UvProject | None) -> Iterator[Wanted | str]:
        extras = implied_extras(package.name, package.requires or (), package.extras, self.python)
        requirements = requirements_of(package.name, package.requires or (), package.extras, self.python)
        if package.requires is None and project:
            # Only its backend knows what it requires, so every package that has a source is taken from there.
            requirements = [Requirement(name) for name in project.names_with_sources()]
        for requirement in requirements:
            source = self._source_of(requirement, project, extras)
            if source:
                yield source
            if package.requires is not None and not isinstance(source, Wanted):
                yield Wanted(requirement)

    def _source_of(
        self, requirement: Requirement, project: UvProject | None, extras: frozenset[str]
    ) -> Wanted | str | None:
        name = canonicalize_name(requirement.name)
        if requirement.url:
            check_url(requirement.url)
        if name in self.placed:
            local = self.placed[name].local
            if local and requirement.extras:
                return Wanted(requirement, local=local_package(local.path, name, tuple(sorted(requirement.extras))))
            return None
        is_turned_off = "--no-sources" in self.switches or f"--no-sources-package={name}" in self.switches
        if not project or is_turned_off:
            return None
        return project.source_of(requirement, extras, self.python)
