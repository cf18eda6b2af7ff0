"""Find the failures in a log in one pass, in constant memory.

Hundreds of expressions cannot each read a gigabyte. A window is digested once, and a message is searched for only
where all its literal text occurs. A signature that has matched `MAX_MATCHES` times is no longer looked for.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from opbake.explain.messages import Digest, Message
from opbake.explain.recovery import last_recovery
from opbake.explain.searches import ExceptionSearch, Hit, MessageSearch
from opbake.explain.signature import Kind, Signature
from opbake.explain.surroundings import package_behind
from opbake.explain.window import MARGIN, MAX_EVIDENCE, Place, Window, shown, windows

#: Messages further apart than this many bytes are not taken for parts of one failure.
REACH = 1 << 17

#: An `ERROR_LINE` belongs with the end of the log, or with the one before it, only within this many bytes.
_FEW_LINES = 300


@dataclass
class Occurrence:
    """The first occurrence of a signature, and a tally of the others."""

    signature: Signature
    place: Place
    evidence: str
    captured: dict[str, str]
    last_offset: int
    last_line_end: int = -1
    line: int = 0
    count: int = 0
    ranks: set[int] = field(default_factory=set)
    counted_all: bool = True
    #: The log ends soon after it, with no sign that the program carried on.
    ends_the_log: bool = False

    @property
    def is_fatal(self) -> bool:
        kind = self.signature.kind
        return kind not in (Kind.WARNING, Kind.CLUE) and (self.ends_the_log or not kind.is_survivable)


def scan(blocks: Iterable[bytes], signatures: Sequence[Signature]) -> list[Occurrence]:
    searches: dict[str, MessageSearch] = {}
    messages: list[Message] = []
    for signature in (signature for signature in signatures if signature.messages):
        searches[signature.id] = MessageSearch(signature, messages)
        messages += searches[signature.id].messages
    exceptions = ExceptionSearch(signatures)

    findings: dict[str, Occurrence] = {}
    for window in windows(blocks):
        digest = Digest(window.text)
        hits = [hit for search in searches.values() for hit in search.hits(window, digest)]
        hits += list(exceptions.hits(window, hits))
        for hit in sorted(_without_known_lines(hits, window), key=lambda hit: hit.start):
            _record(findings, window, hit)

    end, tail = window.place(len(window.text)), window.text[-MARGIN:]
    quiet_from = end.offset - len(tail) + last_recovery(tail)
    for name, finding in findings.items():
        finding.line = 1 + (finding.place.line_feeds if end.line_feeds else finding.place.returns)
        finding.counted_all = searches.get(name, exceptions).matches_left > 0
        last = finding.last_line_end if end.line_feeds else finding.last_offset
        is_near = finding.signature.kind is not Kind.ERROR_LINE or last >= end.offset - _FEW_LINES
        finding.ends_the_log = is_near and last > quiet_from
    return list(findings.values())


def _without_known_lines(hits: list[Hit], window: Window) -> list[Hit]:
    """Drop the hits for the mere word "error" on the lines that a signature knows."""
    specific = [hit for hit in hits if hit.signature.id != "error-line"]
    failures = [hit for hit in specific if hit.signature.kind not in (Kind.WARNING, Kind.CLUE)]
    known = {window.line_around(hit.start, hit.start) for hit in failures}
    general = [hit for hit in hits if hit.signature.id == "error-line"]
    return specific + [hit for hit in general if window.line_around(hit.start, hit.start) not in known]


def _is_superseded(finding: Occurrence, offset: int, findings: Iterable[Occurrence]) -> bool:
    """Tell whether the run got past the first occurrence, so that this later one is the one to report."""
    if finding.signature.kind is Kind.ERROR_LINE:
        return offset - finding.last_line_end > _FEW_LINES
    return offset - finding.place.offset > REACH and was_survived(finding, findings)


def _record(findings: dict[str, Occurrence], window: Window, hit: Hit) -> None:
    signature, offset = hit.signature, window.origin.offset + hit.start
    finding = findings.get(signature.id)
    if not finding or _is_superseded(finding, offset, findings.values()):
        captured = {"package": package_behind(window.text, hit.start, hit.end)} | _captured(hit)
        finding = Occurrence(signature, window.place(hit.start), _evidence(window, hit), captured, offset)
        findings[signature.id] = finding
    elif signature.kind is Kind.CLUE:
        finding.captured |= _captured(hit)
    rank = window.rank(hit.start, hit.end)
    # A line counts once, however many of the messages it has, unless several ranks wrote into it.
    if offset > finding.last_line_end or (rank is not None and rank not in finding.ranks):
        finding.count += 1
    if rank is not None:
        finding.ranks.add(rank)
    finding.last_offset = offset
    finding.last_line_end = window.origin.offset + window.line_around(hit.start, hit.end)[1]


def _captured(hit: Hit) -> dict[str, str]:
    return {name: shown(hit.signature.decode(shown(raw)).encode()) for name, raw in hit.captured.items()}


def _evidence(window: Window, hit: Hit) -> str:
    """Quote the line of the message. For an exception, the rest of its message follows."""
    if not hit.exception:
        return window.evidence(hit.start, hit.end)
    first = window.evidence(hit.exception.start, hit.exception.start + 1)
    rest = (shown(line.encode()) for line in hit.exception.lines[1:])
    return " ".join((first, *rest))[:MAX_EVIDENCE]


def was_survived(finding: Occurrence, findings: Iterable[Occurrence]) -> bool:
    """Tell whether this is an error that programs can survive, with no failure near it."""
    reach = MARGIN if finding.signature.kind is Kind.ERROR_LINE else REACH
    return finding.signature.kind.is_survivable and not any(
        other.place.offset - reach <= finding.place.offset <= other.last_offset + reach
        for other in findings
        if other.is_fatal
    )
