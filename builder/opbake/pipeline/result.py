"""What became of one target."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from opbake import __version__
from opbake.explain import Cause
from opbake.host.engines import Image
from opbake.model.contents import Contents
from opbake.model.errors import OpbakeError
from opbake.model.references import is_bootstrapped
from opbake.model.release import Release
from opbake.model.target import Target
from opbake.pipeline.evidence import LOG, REPORT
from opbake.pipeline.inputs import Inputs
from opbake.verify.verdict import Proof, Verdict


@dataclass(frozen=True)
class BuildResult:
    target: Target
    folder: Path
    engine: str
    engine_version: str = ""
    lock: str | None = None
    """`current`, `stale` or `none`."""
    bases: Mapping[str, str] = field(default_factory=dict)
    candidate: Image | None = None
    stages: Mapping[str, Image] = field(default_factory=dict)
    """What a release adds to the registry's layer cache."""
    verdict: Verdict | None = None
    contents: Contents | None = None
    previous: Contents | None = None
    """What the image held that had the tag before."""
    hashes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Those that the lock allows for each package."""
    release: Release | None = None
    wheel: Path | None = None
    error: OpbakeError | None = None
    causes: tuple[Cause, ...] = ()
    seconds: float = 0
    notes: tuple[str, ...] = ()
    compiled: Mapping[str, float] | None = None
    """None if the engine had the compile step's layer."""
    inputs: Inputs | None = None
    fingerprint: str = ""
    reused: bool = False

    @property
    def ok(self) -> bool:
        return self.error is None

    @property
    def log_file(self) -> Path:
        return self.folder / LOG

    @property
    def report_file(self) -> Path:
        return self.folder / REPORT

    @property
    def seccomp_file(self) -> Path | None:
        """Where the profile goes, if an op of the target may need one."""
        return self.folder / "seccomp.json" if any("aio" in op.libraries for op in self.target.ops) else None

    @property
    def published_as(self) -> str | None:
        if not (self.ok and self.release):
            return None
        return f"{self.release.repository}:{self.release.tag if self.release.promoted else self.release.fixed_tag}"

    @property
    def proof(self) -> dict[str, Proof]:
        return self.verdict.proof if self.verdict else {op.name: Proof.NONE for op in self.target.ops}

    def as_json(self) -> dict[str, object]:
        return {
            **self.target.as_json(),
            **(self.verdict.as_json() if self.verdict else {"proof": self.proof, "checks": []}),
            "ok": self.ok,
            "image": self.target.image if self.ok else None,
            "image_id": self.candidate and self.candidate.id,
            "digest": self.release.digest if self.release else self.candidate and self.candidate.id,
            "release": self.release and vars(self.release),
            "lock": self.lock,
            "size_bytes": self.candidate and self.candidate.size,
            "wheel": self.wheel and self.wheel.name,
            "bases": [
                {"asked": asked, "used": used, "bootstrapped": is_bootstrapped(asked, used)}
                for asked, used in self.bases.items()
            ],
            "engine": {"name": self.engine, "version": self.engine_version},
            "opbake": __version__,
            "notes": self.notes,
            "compile": self.compiled,
            "inputs": self.inputs and vars(self.inputs),
            "fingerprint": self.fingerprint,
            "reused": self.reused,
            "seconds": round(self.seconds, 1),
            "causes": [cause.as_json() for cause in self.causes],
            "contents": self.contents and self.contents.model_dump(),
            **({"error": self.error.as_json()} if self.error else {}),
        }
