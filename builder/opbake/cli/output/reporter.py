from opbake.cli.output.evidence import save_evidence
from opbake.cli.output.progress import Progress
from opbake.pipeline.result import BuildResult


class TerminalReporter:
    """Shows progress on stderr, and writes each result to `dist/<id>/`."""

    def progress(self, subject: str) -> Progress:
        return Progress(subject)

    def save(self, result: BuildResult) -> None:
        save_evidence(result)
