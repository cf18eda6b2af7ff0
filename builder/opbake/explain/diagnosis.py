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
        brief = ("id", "line", "evidence", "count", "ranks")
        follow_ons = [{key: cause.as_json()[key] for key in brief} for cause in self.follow_ons]
        return {**vars(self), "ranks": list(self.ranks), "follow_ons": follow_ons}


@dataclass
class _Failure:
    head: Occurrence
    followers: list[Occurrence]

    @property
    def proof(self) -> list[Occurrence]:
        """The findings that are no warnings. A warning ranks only as high as what it explains."""
        return [finding for finding in (self.head, *self.followers) if finding.signature.kind is not Kind.WARNING]

    @property
    def strongest(self) -> Occurrence:
        return min(self.proof, key=_rank_key)

    @property
    def start(self) -> int:
        return min(finding.place.offset for finding in self.proof)

    @property
    def end(self) -> int:
        return max(finding.last_offset for finding in self.proof)


def diagnose(findings: Sequence[Occurrence]) -> tuple[list[Cause], list[Cause]]:
    """Return the failures, root first, and if there are none, the warnings that the run got past."""
    clues = {finding.signature.id: finding for finding in findings if finding.signature.kind is Kind.CLUE}
    telling = [found for found in findings if found.signature.id not in clues and not was_survived(found, findings)]
    separate: list[_Failure] = []
    for failure in sorted(_group_by_explanation(telling), key=lambda failure: _rank_key(failure.strongest)):
        leader = _leader_of(failure, separate)
        if leader:
            leader.followers += failure.proof
        else:
            separate.append(failure)
    causes = []
    for failure in separate:
        is_alone = all(follower.signature.kind.is_survivable for follower in failure.followers)
        causes.append(_as_cause(refined(failure.head, clues, is_alone=is_alone), failure.followers))
    if any(failure.head.signature.kind not in (Kind.ERROR_LINE, Kind.EXIT) for failure in separate):
        return causes, []
    # Nothing says what went wrong, so a warning that came last is the best lead.
    warnings = [found for found in telling if found.signature.kind is Kind.WARNING and not found.signature.routine]
    leads = [warning for warning in warnings if warning.ends_the_log or warning.signature.confirmed_by in clues]
    causes = [*map(_as_warning, leads), *causes]
    if causes:
        return causes, []
    return [], [_as_warning(warning) for warning in warnings]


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
    """Find the failure that this one follows from, unless it is one in its own right."""
    kind = failure.strongest.signature.kind
    if not leaders or kind is Kind.CAUSE:
        return None
    earlier = [leader for leader in leaders if leader.start <= failure.start]
    nearest = max(earlier, key=lambda leader: leader.start, default=leaders[0])
    is_far = failure.start > nearest.end + REACH or failure.end < nearest.start - REACH
    if is_far and kind in (Kind.FAULT, Kind.CATCHABLE, Kind.SYMPTOM):
        return None
    return nearest


def _as_cause(finding: Occurrence, followers: Sequence[Occurrence] = ()) -> Cause:
    signature = finding.signature
    symptom = signature.kind not in (Kind.CAUSE, Kind.CATCHABLE, Kind.WARNING)
    # Beside a known failure, an unknown program's error line is noise.
    followers = [follower for follower in followers if follower.signature.kind is not Kind.ERROR_LINE]
    followers.sort(key=lambda follower: follower.place.offset)
    meaning = signature.cause.format_map(finding.captured)
    if symptom:
        meaning += " This is a symptom: the log does not show its cause."
    return Cause(
        id=signature.id,
        line=finding.line,
        evidence=finding.evidence,
        cause=meaning,
        fix=signature.fix.format_map(finding.captured),
        symptom=symptom,
        where=signature.where,
        count=finding.count,
        counted_all=finding.counted_all,
        ranks=tuple(sorted(finding.ranks)),
        follow_ons=tuple(map(_as_cause, followers)),
    )
