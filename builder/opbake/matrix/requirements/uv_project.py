"""What a local project's [tool.uv] says about the packages to install. Each such setting is obeyed or refused."""

import contextlib
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from opbake.matrix.requirements.lines import Wanted, parse_requirement
from opbake.matrix.requirements.projects import declared_by, local_package, read_toml
from opbake.matrix.urls import check_url
from opbake.model.errors import InvalidValue
from opbake.model.packages import ProjectIndex, applies, name_of

_REFUSED = (
    "override-dependencies exclude-dependencies build-constraint-dependencies dependency-metadata exclude-newer "
    "exclude-newer-package resolution no-index config-settings config-settings-package extra-build-variables "
    "extra-build-dependencies no-build-isolation no-build-isolation-package"
)
_DEFAULTS = {"resolution": "highest"}
_INDEX_KEYS = {"index-url": "PIP_INDEX_URL", "extra-index-url": "PIP_EXTRA_INDEX_URL", "find-links": "PIP_FIND_LINKS"}
_FORMAT_KEYS = {"no-binary": "--no-binary", "no-build": "--only-binary", "only-binary": "--only-binary"}
# The matrix chooses the index of these.
_TORCH_AND_COMPANIONS = re.compile(r"torch(vision|audio)?|(pytorch-)?triton(-\w+)?")
_PYPI = re.compile(r"https://pypi\.(python\.)?org/simple/?")

Table = Mapping[str, Any]


@dataclass(frozen=True)
class UvProject:
    folder: Path
    root: Path
    """The root of its workspace, or else the project itself."""
    settings: Table
    """As uv does, these come from the root."""

    @classmethod
    def at(cls, folder: Path) -> "UvProject":
        folder = folder.resolve()
        root = next((parent for parent in folder.parents if folder in _members(parent)), folder)
        settings = {**_tool_uv(root), **read_toml(root / "uv.toml")}
        return cls(folder, root, {**settings, **settings.get("pip", {})})

    def refuse_other_settings(self, extensions: Collection[str]) -> None:
        for key in _REFUSED.split():
            value = self.settings.get(key)
            # An extension is built without isolation, and beside torch, which is all that these two ask for.
            is_met = key in ("no-build-isolation-package", "extra-build-dependencies") and all(
                canonicalize_name(name) in extensions for name in value or ()
            )
            if value and value != _DEFAULTS.get(key) and not is_met:
                fix = "Say the same under pip: or extensions:, and add `--no-config` under pip: to leave [tool.uv] out."
                raise InvalidValue(f"opbake cannot obey `{key}` of [tool.uv] in {self.root}.", fix)

    def constraints(self) -> list[Requirement]:
        return [parse_requirement(text) for text in self.settings.get("constraint-dependencies", ())]

    def options(self) -> list[str]:
        """Return the settings that uv also takes as options."""
        options = [f"--prerelease={self.settings['prerelease']}"] if "prerelease" in self.settings else []
        for key, option in _FORMAT_KEYS.items():
            value = self.settings.get(key) or []
            names = [":all:"] if value is True else value
            options += [f"{option}={name}" for name in (*names, *self.settings.get(f"{key}-package", ()))]
        return options

    def general_indexes(self) -> list[ProjectIndex]:
        """Return the indexes that are searched for every package."""
        indexes = [self._index(table) for table in self._index_tables() if not table.get("explicit")]
        for key, variable in _INDEX_KEYS.items():
            value = self.settings.get(key, [])
            urls = [value] if isinstance(value, str) else value
            indexes += [ProjectIndex(self._absolute(url), variable) for url in urls]
        return [index for index in indexes if not (_PYPI.fullmatch(index.url) or "download.pytorch.org" in index.url)]

    def names_with_sources(self) -> list[str]:
        """Return the packages that have a source, less those that only its developers install."""
        groups = [*read_toml(self.folder / "pyproject.toml").get("dependency-groups", {}).values()]
        groups.append(self.settings.get("dev-dependencies", ()))
        for_developers = {name_of(text) for group in groups for text in group if isinstance(text, str)}
        return [name for name in _sources(self.folder) if name not in for_developers]

    def source_of(self, requirement: Requirement, extras: frozenset[str], python: str) -> Wanted | ProjectIndex | None:
        """Return where [tool.uv.sources] takes a dependency from, in an image with this Python."""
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

    def _named_index(self, package: str, name: str) -> ProjectIndex | None:
        if _TORCH_AND_COMPANIONS.fullmatch(package):
            return None
        tables = [table for table in self._index_tables() if table.get("name") == name]
        if not tables:
            raise InvalidValue(
                f"{package} comes from the index {name!r}, which is not defined.", "Add it to [[tool.uv.index]]."
            )
        index = self._index(tables[0])
        return None if _PYPI.fullmatch(index.url) else index

    def _index_tables(self) -> list[Table]:
        return [*_tool_uv(self.folder).get("index", ()), *self.settings.get("index", ())]

    def _index(self, table: Table) -> ProjectIndex:
        variable = "PIP_INDEX_URL" if table.get("default") else "PIP_EXTRA_INDEX_URL"
        return ProjectIndex(
            self._absolute(table["url"]), "PIP_FIND_LINKS" if table.get("format") == "flat" else variable
        )

    def _absolute(self, url: str) -> str:
        """Return a URL without its login, or a folder's full path."""
        if "://" in url:
            return re.sub(r"//[^/]*@", "//", url)
        return str((self.root / url).resolve())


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
