"""What the local packages and dependency groups ask for, and where a lock file or [tool.uv.sources] takes it from.

That becomes the target's own list, so an edit to their code installs none of it again.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from opbake.matrix.requirements.lines import Group, Wanted
from opbake.matrix.requirements.projects import implied_extras, local_package, read_toml, requirements_of
from opbake.matrix.requirements.team_lock import TeamLock
from opbake.matrix.requirements.uv_project import UvProject
from opbake.matrix.urls import check_url
from opbake.model.packages import LocalPackage, Markers, applies


@dataclass(frozen=True)
class DependencyReader:
    markers: Markers
    placed: Mapping[str, Wanted]
    """The packages that the matrix names with a path or a URL. That wins over a project's source for them."""
    home: Path
    """The matrix's folder."""
    switches: Collection[str]
    """The options under `pip:`. Some turn parts of [tool.uv] off."""
    lock: TeamLock

    def needs_of(self, package: LocalPackage, *, is_dependency: bool) -> list[Wanted | str]:
        """Return a package's dependencies, and the URLs of the indexes that it ties some of them to."""
        project = UvProject.at(package.path) if package.path.is_dir() else None
        if project and not is_dependency:
            self._refuse_unread_settings(project)
        extras = implied_extras(package.name, package.requires or (), package.extras, self.markers)
        if package.requires is not None:
            requirements = requirements_of(package.name, package.requires, package.extras, self.markers)
            return list(self._needs(requirements, project, extras))
        if not project or self.lock.file_covering(project.folder):
            return []
        # Only its backend knows what it requires, so every package that has a source is taken from there.
        sources = (self._source_of(Requirement(name), project, extras) for name in project.names_with_sources())
        return list(filter(None, sources))

    def needs_of_group(self, group: Group) -> list[Wanted | str]:
        """Return a dependency group's packages, and the URLs of the indexes that some of them are tied to."""
        project = UvProject.at(group.folder)
        self._refuse_unread_settings(project)
        own_name = read_toml(group.folder / "pyproject.toml").get("project", {}).get("name", "")
        needs: list[Wanted | str] = []
        for requirement in project.group(group.name):
            if not applies(requirement, self.markers):
                continue
            requirement.marker = None
            if canonicalize_name(requirement.name) == canonicalize_name(own_name):
                needs.append(Wanted(requirement, local=local_package(group.folder, "", tuple(requirement.extras))))
            else:
                needs += self._needs([requirement], project, frozenset(), group.name)
        return needs

    def _refuse_unread_settings(self, project: UvProject) -> None:
        if "--no-config" not in self.switches:
            project.refuse_unread_settings(self.home, is_locked=bool(self.lock.file_covering(project.folder)))

    def _needs(
        self, requirements: Iterable[Requirement], project: UvProject | None, extras: frozenset[str], group: str = ""
    ) -> Iterator[Wanted | str]:
        for requirement in requirements:
            is_placed = canonicalize_name(requirement.name) in self.placed
            if project and self.lock.file_covering(project.folder) and not is_placed:
                yield from filter(None, [self.lock.meeting(requirement, project)])
                continue
            source = self._source_of(requirement, project, extras, group)
            if source:
                yield source
            if not isinstance(source, Wanted):
                yield Wanted(requirement)

    def _source_of(
        self, requirement: Requirement, project: UvProject | None, extras: frozenset[str], group: str = ""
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
        return project.source_of(requirement, extras, self.markers, group)
