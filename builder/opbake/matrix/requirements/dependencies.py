"""What the local packages ask for. That becomes the target's own list, so an edit to their code installs none again."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from opbake.matrix.requirements.lines import Wanted
from opbake.matrix.requirements.projects import implied_extras, local_package, requirements_of
from opbake.matrix.requirements.uv_project import UvProject
from opbake.matrix.urls import check_url
from opbake.model.errors import InvalidValue
from opbake.model.extensions import KNOWN_EXTENSIONS
from opbake.model.packages import LocalPackage, ProjectIndex


@dataclass
class Needs:
    wanted: list[Wanted] = field(default_factory=list)
    constraints: list[Requirement] = field(default_factory=list)
    options: list[str] = field(default_factory=list)
    indexes: list[ProjectIndex] = field(default_factory=list)


@dataclass(frozen=True)
class DependencyReader:
    python: str
    placed: Mapping[str, Wanted]
    """The packages that the matrix names with a path or a URL. That wins over a project's source for them."""
    extensions: Collection[str]
    switches: Collection[str]
    """The items of `pip:` that turn parts of [tool.uv] off."""

    def needs_of(self, package: LocalPackage, *, is_dependency: bool) -> Needs:
        """Read a package's requirements. As in uv, the settings of a project that is only a dependency do not count."""
        try:
            project = UvProject.at(package.path) if package.path.is_dir() else None
            needs = self._requirements(package, project)
            if "--no-config" in self.switches:
                needs.indexes.clear()
            elif project and not is_dependency:
                project.refuse_other_settings({*self.extensions, *KNOWN_EXTENSIONS})
                needs.constraints, needs.options = project.constraints(), project.options()
                needs.indexes += project.general_indexes()
        except (TypeError, AttributeError, KeyError, NotImplementedError) as error:
            message = f"Its [tool.uv] has a value of the wrong kind ({error})."
            raise InvalidValue(message, "Correct it: `uv lock` says where it is.") from None
        return needs

    def _requirements(self, package: LocalPackage, project: UvProject | None) -> Needs:
        needs = Needs()
        extras = implied_extras(package.name, package.requires or (), package.extras, self.python)
        requirements = requirements_of(package.name, package.requires or (), package.extras, self.python)
        if package.requires is None and project:
            # Only its backend knows what it requires, so every package that has a source is taken from there.
            requirements = [Requirement(name) for name in project.names_with_sources()]
        for requirement in requirements:
            source = self._source_of(requirement, project, extras)
            if isinstance(source, ProjectIndex):
                needs.indexes.append(source)
            if isinstance(source, Wanted):
                needs.wanted.append(source)
            elif package.requires is not None:
                needs.wanted.append(Wanted(requirement))
        return needs

    def _source_of(
        self, requirement: Requirement, project: UvProject | None, extras: frozenset[str]
    ) -> Wanted | ProjectIndex | None:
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
