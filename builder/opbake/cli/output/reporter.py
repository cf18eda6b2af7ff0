from opbake.cli.output.evidence import save_evidence
from opbake.cli.output.progress import Progress
from opbake.pipeline.result import BuildResult


class TerminalReporter:
    """Shows progress on stderr, and writes each result to `dist/<id>/`."""

    def __init__(self, *, may_be_live: bool = True) -> None:
        """A terminal has room for only one live line."""
        self._may_be_live = may_be_live

    def progress(self, subject: str) -> Progress:
        return Progress(subject, may_be_live=self._may_be_live)

    def save(self, result: BuildResult) -> None:
        save_evidence(result)
