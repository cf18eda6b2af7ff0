"""From what a log contains to what it means: which finding is the root, and which only follow from it."""

from collections.abc import Sequence
from dataclasses import dataclass

from opbake.explain.scanner import REACH, Occurrence, was_survived
from opbake.explain.signature import Kind

# Ranks write to one file in no fixed order, so what a message proves counts for more than where it stands.
_PRECEDENCE = {Kind.CAUSE: 0, Kind.FAULT: 0, Kind.SYMPTOM: 1, Kind.ERROR: 1, Kind.ECHO: 2, Kind.EXIT: 3}


@dataclass(frozen=True)
class Cause:
    id: str
    line: int
    evidence: str
    cause: str
    fix: str
    #: The log shows that this happened, and not why. `fix` is then the next step.
    symptom: bool = False
    count: int = 1
    #: False if counting stopped before the end of the log.
    counted_all: bool = True
    ranks: tuple[int, ...] = ()
    follow_ons: tuple["Cause", ...] = ()

    def as_json(self) -> dict[str, object]:
        follow_ons = [
            {key: value for key, value in each.as_json().items() if key in ("id", "line", "evidence", "count", "ranks")}
            for each in self.follow_ons
        ]
        return {**vars(self), "ranks": list(self.ranks), "follow_ons": follow_ons}


@dataclass
class _Failure:
    head: Occurrence
    followers: list[Occurrence]

    @property
    def proof(self) -> list[Occurrence]:
        """A warning proves nothing: it takes the standing of what it explains."""
        return [each for each in (self.head, *self.followers) if each.signature.kind is not Kind.WARNING]

    @property
    def strongest(self) -> Occurrence:
        return min(self.proof, key=_standing)

    @property
    def start(self) -> int:
        return min(each.place.offset for each in self.proof)

    @property
    def end(self) -> int:
        return max(each.last_offset for each in self.proof)


def diagnose(findings: Sequence[Occurrence]) -> list[Cause]:
    telling = [finding for finding in findings if not was_survived(finding, findings)]
    separate: list[_Failure] = []
    for failure in sorted(_group_by_explanation(telling), key=lambda failure: _standing(failure.strongest)):
        if leader := _leader_of(failure, separate):
            leader.followers += failure.proof
        else:
            separate.append(failure)
    return [_as_cause(failure.head, failure.followers) for failure in separate]


def _standing(finding: Occurrence) -> tuple[int, int]:
    return _PRECEDENCE[finding.signature.kind], finding.place.offset


def _group_by_explanation(findings: Sequence[Occurrence]) -> list[_Failure]:
    in_order = sorted(findings, key=lambda finding: finding.place.offset)
    failures = {finding.signature.id: _Failure(finding, []) for finding in in_order}
    owners = dict(failures)
    for finding in in_order:
        owner = owners[finding.signature.id]
        for explained in finding.signature.explains:
            if explained in failures and failures[explained] is not owner:
                taken = failures.pop(explained)
                for member in (taken.head, *taken.followers):
                    owner.followers.append(member)
                    owners[member.signature.id] = owner
    return [failure for failure in failures.values() if failure.proof]


def _leader_of(failure: _Failure, leaders: Sequence[_Failure]) -> _Failure | None:
    """The failure that this one follows from, if it is not one in its own right."""
    kind = failure.strongest.signature.kind
    if not leaders or kind is Kind.CAUSE:
        return None
    earlier = [leader for leader in leaders if leader.start <= failure.start]
    nearest = max(earlier, key=lambda leader: leader.start, default=leaders[0])
    is_far = failure.start > nearest.end + REACH or failure.end < nearest.start - REACH
    return None if is_far and kind in (Kind.FAULT, Kind.SYMPTOM) else nearest


def _as_cause(finding: Occurrence, followers: Sequence[Occurrence] = ()) -> Cause:
    signature = finding.signature
    symptom = signature.kind not in (Kind.CAUSE, Kind.WARNING)
    meaning = signature.cause.format_map(finding.captured)
    return Cause(
        id=signature.id,
        line=finding.line,
        evidence=finding.evidence,
        cause=f"{meaning} This is a symptom: the log does not show its cause." if symptom else meaning,
        fix=signature.fix.format_map(finding.captured),
        symptom=symptom,
        count=finding.count,
        counted_all=finding.counted_all,
        ranks=tuple(sorted(finding.ranks)),
        follow_ons=tuple(_as_cause(each) for each in sorted(followers, key=lambda each: each.place.offset)),
    )
