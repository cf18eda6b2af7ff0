"""What the local packages ask for. That becomes the target's own list, so an edit to their code installs none again."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from opbake.matrix.requirements.lines import Wanted
from opbake.matrix.requirements.projects import implied_extras, local_package, requirements_of
from opbake.matrix.requirements.uv_project import UvProject
from opbake.matrix.urls import check_url
from opbake.model.errors import InvalidValue
from opbake.model.packages import LocalPackage


@dataclass(frozen=True)
class DependencyReader:
    python: str
    placed: Mapping[str, Wanted]
    """The packages that the matrix names with a path or a URL. That wins over a project's source for them."""
    home: Path
    """The matrix's folder."""
    switches: Collection[str]
    """The items of `pip:` that turn parts of [tool.uv] off."""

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
