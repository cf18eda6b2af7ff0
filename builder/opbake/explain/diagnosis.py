"""From what a log contains to what it means: which finding is the root, and which only follow from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from opbake.explain.advice import refined
from opbake.explain.scanner import REACH, Occurrence, was_survived
from opbake.explain.signature import Kind, Where

# Ranks write to one file in no fixed order, so what a message proves counts for more than its position.
_PRECEDENCE = {
    **dict.fromkeys((Kind.CAUSE, Kind.FAULT), 0),
    **dict.fromkeys((Kind.CATCHABLE, Kind.SYMPTOM, Kind.ERROR), 1),
    Kind.ECHO: 2,
    Kind.ERROR_LINE: 3,
    Kind.EXIT: 4,
}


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
    #: None if the log does not tell.
    where: Where | None = None
    #: Only a warning matched, and nothing in the log confirms that it caused a failure.
    warning: bool = False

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
        """A warning proves nothing, so it ranks as high as what it explains."""
        return [each for each in (self.head, *self.followers) if each.signature.kind is not Kind.WARNING]

    @property
    def strongest(self) -> Occurrence:
        return min(self.proof, key=_rank_key)

    @property
    def start(self) -> int:
        return min(each.place.offset for each in self.proof)

    @property
    def end(self) -> int:
        return max(each.last_offset for each in self.proof)


def diagnose(findings: Sequence[Occurrence]) -> tuple[list[Cause], list[Cause]]:
    """The failures, root first, and if there are none, the warnings that the run got past."""
    clues = {each.signature.id: each for each in findings if each.signature.kind is Kind.CLUE}
    telling = [each for each in findings if each.signature.id not in clues and not was_survived(each, findings)]
    separate: list[_Failure] = []
    for failure in sorted(_group_by_explanation(telling), key=lambda failure: _rank_key(failure.strongest)):
        if leader := _leader_of(failure, separate):
            leader.followers += failure.proof
        else:
            separate.append(failure)
    causes = [_as_cause(refined(each.head, clues, is_alone=_is_alone(each)), each.followers) for each in separate]
    if any(each.head.signature.kind not in (Kind.ERROR_LINE, Kind.EXIT) for each in separate):
        return causes, []
    # Nothing says what went wrong, so a warning that came last is the best lead.
    warnings = [each for each in telling if each.signature.kind is Kind.WARNING and not each.signature.routine]
    causes = [_as_warning(each) for each in warnings if each.ends_the_log] + causes
    return causes, [] if causes else [_as_warning(each) for each in warnings]


def _is_alone(failure: _Failure) -> bool:
    return all(each.signature.kind.is_survivable for each in failure.followers)


def _as_warning(finding: Occurrence) -> Cause:
    cause = _as_cause(finding)
    return replace(cause, cause=f"{cause.cause} This is only a warning: sound runs can print it too.", warning=True)


def _rank_key(finding: Occurrence) -> tuple[int, int]:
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
    return None if is_far and kind in (Kind.FAULT, Kind.CATCHABLE, Kind.SYMPTOM) else nearest


def _as_cause(finding: Occurrence, followers: Sequence[Occurrence] = ()) -> Cause:
    signature = finding.signature
    symptom = signature.kind not in (Kind.CAUSE, Kind.CATCHABLE, Kind.WARNING)
    # Beside a known failure, an unknown program's error line is noise.
    followers = [each for each in followers if each.signature.kind is not Kind.ERROR_LINE]
    meaning = signature.cause.format_map(finding.captured)
    return Cause(
        id=signature.id,
        line=finding.line,
        evidence=finding.evidence,
        cause=f"{meaning} This is a symptom: the log does not show its cause." if symptom else meaning,
        fix=signature.fix.format_map(finding.captured),
        symptom=symptom,
        where=signature.where,
        count=finding.count,
        counted_all=finding.counted_all,
        ranks=tuple(sorted(finding.ranks)),
        follow_ons=tuple(_as_cause(each) for each in sorted(followers, key=lambda each: each.place.offset)),
    )
