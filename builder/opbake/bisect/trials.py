"""Building one trial, and keeping its result, so that an interrupted bisection goes on from there."""

import contextlib
import hashlib
import re
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from pydantic import BaseModel, ValidationError

from opbake.bisect.ends import End
from opbake.explain import Cause
from opbake.host.files import write_atomically
from opbake.model.checks import Check, Status, failed
from opbake.model.errors import Failed, OpbakeError, Unavailable
from opbake.pipeline.inputs import Inputs
from opbake.pipeline.result import BuildResult
from opbake.pipeline.runner import Pipeline

_RESULT = "trial.json"
# The codes of errors, and the ids of causes, that say nothing about a lock.
_OF_THE_NETWORK = {"index-unavailable", "index-unreachable", "download-failed"}
_EXCEPTION = re.compile(r"\w+(?:Error|Exception)\b")


class Outcome(StrEnum):
    PASSES = "passes"
    FAILS = "fails"
    FAILS_ELSEWHERE = "fails elsewhere"
    """It has another fault, and passed where the bad end fails."""
    UNCLEAR = "unclear"
    """Another fault kept it from showing whether it has the bad end's."""


class Result(BaseModel, frozen=True):
    checks: tuple[Check, ...]
    """If no image was built, there is only the failed check `build`."""
    causes: tuple[Cause, ...] = ()
    has_image: bool = True

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if check.status is Status.FAIL]

    def compared_with(self, bad: "Result") -> Outcome:
        """Tell whether this is the failure of the bad end."""
        if not self.failures:
            return Outcome.PASSES
        if self.shared_failures(bad):
            return Outcome.FAILS
        sound = {_identity(check) for check in self.checks if check.status in (Status.PASS, Status.WARN)}
        got_past = sound.issuperset(map(_identity, bad.failures)) if bad.has_image else self.has_image
        return Outcome.FAILS_ELSEWHERE if got_past else Outcome.UNCLEAR

    def shared_failures(self, bad: "Result") -> list[Check]:
        shared = [check for check in self.failures if _identity(check) in map(_identity, bad.failures)]
        # A build, or a command of the team's, can fail for any reason, so the reason must agree too.
        has_other_reason = self._reason and bad._reason and self._reason != bad._reason
        return [check for check in shared if not (has_other_reason and check.id in ("build", "user"))]

    @property
    def _reason(self) -> str:
        if not self.causes:
            return ""
        exception = _EXCEPTION.search(self.causes[0].evidence)
        return exception[0] if exception else self.causes[0].id


def _identity(check: Check) -> str:
    """Name a check. The message of a team's check starts with its name."""
    return re.split(r": (?:it|not run)\b", check.message)[0] if check.id == "user" else check.title


@dataclass(frozen=True)
class Trial:
    result: Result
    folder: Path
    is_from_before: bool = False

    def forget(self) -> None:
        """Have the next bisection build this again. Its log stays."""
        (self.folder / _RESULT).unlink(missing_ok=True)


def run_trial(pipeline: Pipeline, end: End, folder: Path, attempt: int) -> Trial:
    """Build and verify, unless this attempt has ended before. Raise if the machine or the network has failed."""
    options = pipeline.options
    inputs = (Inputs.of(end.target, end.lock).label, options.required, options.device_options)
    folder /= f"{hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]}-{attempt}"
    with contextlib.suppress(FileNotFoundError, ValidationError):
        return Trial(Result.model_validate_json((folder / _RESULT).read_bytes()), folder, is_from_before=True)
    result = _result_of(pipeline.trial(end.target, end.lock, folder))
    write_atomically(folder / _RESULT, result.model_dump_json().encode())
    return Trial(result, folder)


def _result_of(built: BuildResult) -> Result:
    error, causes = built.error, {cause.id for cause in built.causes}
    if error and "disk-full" in causes:
        raise _of_the_machine("disk-full", error)
    if not error or built.failed_a_check:
        return Result(checks=built.report.checks, causes=built.causes, has_image=built.image is not None)
    if not isinstance(error, Failed):
        raise error
    if error.code in _OF_THE_NETWORK or causes & _OF_THE_NETWORK:
        raise _of_the_machine("download-failed", error)
    check = Check.of("build", None if error.code == "build-failed" else error.code, failed(error.message, error.fix))
    return Result(checks=(check,), causes=built.causes, has_image=False)


def _of_the_machine(code: str, error: OpbakeError) -> Unavailable:
    return Unavailable(code, error.message, error.fix)
