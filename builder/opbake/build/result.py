"""What became of one target."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from opbake import __version__
from opbake.engines import Image
from opbake.errors import OpbakeError
from opbake.files import write_atomically
from opbake.report.json import dumps
from opbake.target import Target
from opbake.verify.verdict import Proof, Verdict


@dataclass(frozen=True)
class BuildResult:
    target: Target
    folder: Path
    engine: str
    engine_version: str
    bases: Mapping[str, str] = field(default_factory=dict)
    candidate: Image | None = None
    verdict: Verdict | None = None
    wheel: Path | None = None
    error: OpbakeError | None = None
    seconds: float = 0
    notes: tuple[str, ...] = ()
    compiled: Mapping[str, float] | None = None
    """None if the engine had the compile step's layer."""
    fingerprint: str = ""
    reused: bool = False

    @property
    def ok(self) -> bool:
        return self.error is None

    @property
    def log_file(self) -> Path:
        return self.folder / "build.log"

    @property
    def report_file(self) -> Path:
        return self.folder / "report.json"

    @property
    def seccomp_file(self) -> Path | None:
        """Where the profile goes, if an op of the target may need one."""
        return self.folder / "seccomp.json" if any("aio" in op.libraries for op in self.target.ops) else None

    @property
    def proof(self) -> dict[str, Proof]:
        return self.verdict.proof if self.verdict else {op.name: Proof.NONE for op in self.target.ops}

    def as_json(self) -> dict[str, object]:
        return {
            **self.target.as_json(),
            **(self.verdict.as_json() if self.verdict else {"proof": self.proof, "checks": []}),
            "ok": self.ok,
            "image": self.target.image if self.ok else None,
            "digest": self.candidate and self.candidate.id,
            "size_bytes": self.candidate and self.candidate.size,
            "wheel": self.wheel and self.wheel.name,
            "bases": [{"asked": name, "used": used, "bootstrapped": name != used} for name, used in self.bases.items()],
            "engine": {"name": self.engine, "version": self.engine_version},
            "opbake": __version__,
            "notes": self.notes,
            "compile": self.compiled,
            "fingerprint": self.fingerprint,
            "reused": self.reused,
            "seconds": round(self.seconds, 1),
            **({"error": self.error.as_json()} if self.error else {}),
        }

    def save(self) -> None:
        write_atomically(self.report_file, f"{dumps(self.as_json())}\n".encode())
