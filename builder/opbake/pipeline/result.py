"""What became of one target."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from opbake.explain import Cause
from opbake.host.engines import Image
from opbake.model.checks import Check, Status, failed
from opbake.model.errors import OpbakeError
from opbake.model.target import Target
from opbake.pipeline.evidence.folder import JUNIT, PUSHED, REPORT, SUMMARY, EvidenceFolder
from opbake.pipeline.evidence.report import Report
from opbake.pipeline.evidence.summary import grid_markdown, target_markdown
from opbake.verify.junit import junit_xml


@dataclass(frozen=True)
class BuildResult:
    target: Target
    evidence: EvidenceFolder
    report: Report
    image: Image | None = None
    stages: Mapping[str, Image] = field(default_factory=dict)
    """What a release adds to the registry's layer cache, by key."""
    causes: tuple[Cause, ...] = ()
    error: OpbakeError | None = None

    @property
    def ok(self) -> bool:
        return self.error is None

    @property
    def failed_a_check(self) -> bool:
        return any(check.status is Status.FAIL for check in self.report.checks)

    def failed_with(self, error: OpbakeError) -> "BuildResult":
        return replace(self, error=error, report=self.report.failed_with(error))

    def details_markdown(self) -> str:
        return target_markdown(self.target, self.report, self.causes, self.evidence.previous_contents())

    def save(self) -> None:
        """Write the report in each of its formats, and seal the evidence."""
        checks, release = list(self.report.checks), self.report.release
        if self.error and not self.failed_a_check:
            checks.append(Check.of("build", None, failed(self.error.message, self.error.fix)))
        self.evidence.write(JUNIT, junit_xml(self.target.id, checks).decode())
        self.evidence.write(SUMMARY, f"{grid_markdown([self.report])}\n{self.details_markdown()}")
        self.evidence.write(PUSHED, f"{release.image}\n" if release else None)
        self.evidence.write(REPORT, self.report.text())
        self.evidence.seal()
