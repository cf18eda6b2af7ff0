"""A project's [tool.uv], its workspace and its dependency groups."""

import contextlib
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.dependency_groups import resolve_dependency_groups
from packaging.markers import InvalidMarker, Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from opbake.host.settings.addresses import address_of, is_public
from opbake.matrix.requirements.formats import UV_LOCK
from opbake.matrix.requirements.lines import Wanted, parse_requirement
from opbake.matrix.requirements.projects import declared_by, local_package, read_toml
from opbake.matrix.urls import check_url
from opbake.model.errors import InvalidValue
from opbake.model.packages import Markers, applies, name_of
from opbake.model.text import suggest

# The settings that change what is installed, whole or with `-package` at the end. A uv.lock settles the first kind.
_RESOLVING = (
    r"(\w+-)?(constraint|override|exclude)-dependencies|dependency-metadata|exclude-newer|resolution|prerelease"
    r"|config-settings|extra-build-variables"
)
_INSTALLING = r"index|(extra-)?index-url|find-links|no-(index|binary|build)|only-binary"
# The matrix chooses the index of these.
_TORCH_AND_COMPANIONS = re.compile(r"torch(vision|audio)?|(pytorch-)?triton(-\w+)?")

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

    @property
    def has_lock(self) -> bool:
        return (self.root / UV_LOCK).is_file()

    @property
    def is_virtual(self) -> bool:
        """Tell whether the project says that it is only a list of dependencies."""
        return _tool_uv(self.folder).get("package") is False

    @property
    def is_packaged(self) -> bool:
        """Tell whether `uv sync` installs the project itself."""
        return bool(_tool_uv(self.folder).get("package", "build-system" in read_toml(self.folder / "pyproject.toml")))

    def refuse_unread_settings(self, home: Path, *, is_locked: bool) -> None:
        """Stop at settings that nothing obeys. As in uv, only those nearest to the matrix's folder, `home`, count."""
        if self.root == next(filter(_settings, (home, *home.parents)), None):
            return
        settings = _settings(self.root)
        indexes = settings.get("index", ())
        settings["index"] = [index for index in indexes if not (index.get("explicit") or is_public(index["url"]))]
        unread = _INSTALLING if is_locked else f"{_INSTALLING}|{_RESOLVING}"
        for key, value in settings.items():
            if value and re.fullmatch(unread, key.removesuffix("-package")):
                message = f"uv's `{key}` in {self.root} would be dropped, as only the settings beside the matrix count."
                raise InvalidValue(
                    message, "Copy it to a uv.toml there if you need it, and add `--no-config` under pip:."
                )

    def refuse_build_settings(self, packages: Collection[str]) -> None:
        """Stop at a setting with which uv would build one of these packages."""
        settings = _settings(self.root)
        keys = ["config-settings"] if settings.get("config-settings") else []
        for key in ("config-settings-package", "extra-build-variables"):
            keys += [f"{key}.{name}" for name in settings.get(key, ()) if canonicalize_name(name) in packages]
        if keys:
            fix = "Add `--no-config` under pip:. If a build needs it, list that package under extensions: with env:."
            raise InvalidValue(f"uv's `{keys[0]}` in {self.root} would change a wheel, and opbake cannot obey it.", fix)

    def listed(self, key: str) -> list[str]:
        """Return the requirements in one of the lists of [tool.uv]."""
        entries = _tool_uv(self.root).get(key, ())
        return [str(parse_requirement(text if isinstance(text, str) else text["requirement"])) for text in entries]

    def environments(self) -> list[Marker]:
        """Return the markers to which the project limits its uv.lock."""
        typed = _tool_uv(self.root).get("environments", ())
        return list(map(Marker, [typed] if isinstance(typed, str) else typed))

    def overrides(self) -> dict[str, list[Requirement]]:
        """Return what replaces other packages' requirements for each name. An excluded name has an empty list."""
        table = _tool_uv(self.root)
        found: dict[str, list[Requirement]] = {name_of(text): [] for text in _texts(table, "exclude-dependencies")}
        for text in (*_texts(table, "override-dependencies"), *_texts(table, "dependency-metadata")):
            found.setdefault(name_of(text), []).append(Requirement(text))
        return found

    def explicit_indexes(self) -> set[str]:
        """Return the addresses of the private indexes that serve only the packages tied to them."""
        urls = (index["url"] for index in _settings(self.root).get("index", ()) if index.get("explicit"))
        return {address_of(url) for url in urls if not is_public(url)}

    def group(self, name: str) -> list[Requirement]:
        """Return the requirements of a dependency group."""
        groups = read_toml(self.folder / "pyproject.toml").get("dependency-groups", {})
        groups = {canonicalize_name(typed): entries for typed, entries in groups.items()}
        if "dev-dependencies" in _tool_uv(self.folder):
            groups["dev"] = [*groups.get("dev", ()), *_tool_uv(self.folder)["dev-dependencies"]]
        if name not in groups:
            fix = suggest(name, groups) if groups else "Add it under [dependency-groups] there."
            raise InvalidValue(f"{self.folder / 'pyproject.toml'} has no dependency group {name!r}.", fix)
        try:
            return list(map(Requirement, resolve_dependency_groups(groups, name)))
        except ExceptionGroup as errors:
            reason = str(errors.exceptions[0]).splitlines()[0]
            raise InvalidValue(f"The group cannot be read: {reason}", "Correct it in pyproject.toml.") from None

    def is_virtual_dependency(self, name: str) -> bool:
        """Tell whether uv installs only what this local dependency requires."""
        folder = self._folder_with_source(name)
        for source in _sources(folder).get(name, ()):
            path = folder / source["path"] if "path" in source else self._member(name)
            if source.get("package") is False or (path and UvProject(path, path).is_virtual):
                return True
        return False

    def _folder_with_source(self, name: str) -> Path:
        return self.folder if name in _sources(self.folder) else self.root

    def names_with_sources(self) -> list[str]:
        """Return the packages that have a source, less those that only its developers install."""
        groups = [*read_toml(self.folder / "pyproject.toml").get("dependency-groups", {}).values()]
        groups.append(_tool_uv(self.folder).get("dev-dependencies", ()))
        for_developers = {name_of(text) for group in groups for text in group if isinstance(text, str)}
        return [name for name in _sources(self.folder) if name not in for_developers]

    def source_of(
        self, requirement: Requirement, extras: frozenset[str], markers: Markers, group: str = ""
    ) -> Wanted | str | None:
        """Return where [tool.uv.sources] takes a dependency from. A text is the URL of an index."""
        name = canonicalize_name(requirement.name)
        folder = self._folder_with_source(name)
        for source in _sources(folder).get(name, ()):
            marked = parse_requirement(f"{name} ; {source['marker']}" if "marker" in source else name)
            is_chosen = "extra" not in source or canonicalize_name(source["extra"]) in extras
            if (
                canonicalize_name(source.get("group", group)) != group
                or not is_chosen
                or not applies(marked, markers, extras)
            ):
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
        if _TORCH_AND_COMPANIONS.fullmatch(package) or is_public(urls[0]):
            return None
        if "://" not in urls[0]:
            return (self.root / urls[0]).resolve().as_uri()
        return re.sub(r"//[^/]*@", "//", urls[0])


@contextlib.contextmanager
def reading_tool_uv() -> Iterator[None]:
    """Turn the faults that a malformed [tool.uv] causes into bad input."""
    try:
        yield
    except (TypeError, AttributeError, KeyError, NotImplementedError, InvalidMarker, InvalidRequirement) as error:
        message = f"Its [tool.uv] has a value of the wrong kind ({str(error).splitlines()[0]})."
        raise InvalidValue(message, "Correct it: `uv lock` says where it is.") from None


def _texts(table: Table, key: str) -> Iterator[str]:
    """Yield the requirements of a list whose entries may be tables about one package."""
    for entry in table.get(key, ()):
        if isinstance(entry, str):
            yield entry
        else:
            yield from entry.get("dependencies") or entry.get("requires-dist", ())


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
