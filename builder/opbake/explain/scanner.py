"""Find the signatures in a log in one pass, in constant memory.

Hundreds of expressions cannot each read a gigabyte. A window is digested once, and a message is searched for only
where all its literal text occurs. A signature that has matched `MAX_MATCHES` times is no longer looked for.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from opbake.explain.messages import Digest, Message
from opbake.explain.signature import Kind, Signature
from opbake.explain.window import MARGIN, Place, Window, shown, windows

MAX_MATCHES = 2_000
#: Messages further apart than this many bytes are not taken for parts of one failure.
REACH = 1 << 17

# A traceback quotes the statement that raised, message and all, before the error itself.
_QUOTED_SOURCE = re.compile(rb"""(?:raise [\w.]+\(\s*|assert [^\n]{1,120}, )f?["'][^"'\n]*\Z""")
_NEARBY = 300
_HARMLESS_ENOUGH = 100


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


class _Search:
    """Looks for one signature."""

    def __init__(self, signature: Signature, earlier: Sequence[Message]) -> None:
        self.signature = signature
        self.messages = [Message(notation) for notation in signature.messages]
        self.matches_left = MAX_MATCHES
        self._rivals = list(earlier) if signature.catch_all else []
        self._harmless: Counter[int] = Counter()

    def matches(self, window: Window, digest: Digest) -> Iterator[re.Match[bytes]]:
        if not self.matches_left or (self.signature.only_at_end and not window.is_last):
            return
        possible = [message.pattern for message in self.messages if message.may_be_in(digest)]
        found = [match for pattern in possible for match in pattern.finditer(window.text, window.start)]
        rivals = [rival.pattern for rival in self._rivals if rival.may_be_in(digest)] if found else []
        for match in sorted(found, key=re.Match.start):
            if match.start() >= window.stop or not self.matches_left:
                return
            # A harmless line that repeats must not use up the matches, or it would hide a later real one.
            line = window.text[max(0, match.start() - _NEARBY) : match.end()].rpartition(b"\n")[2]
            shape = hash(line.translate(None, b"0123456789"))
            if self._harmless[shape] >= _HARMLESS_ENOUGH:
                continue
            self.matches_left -= 1
            if self._is_harmless(match):
                self._harmless[shape] += 1
            elif not any(_overlaps(rival, match) for rival in rivals):
                yield match

    def _is_harmless(self, match: re.Match[bytes]) -> bool:
        signature, text, (start, end) = self.signature, match.string, match.span()
        before, after = text[max(0, start - MARGIN) : start], text[end : start + MARGIN]
        return bool(
            _QUOTED_SOURCE.search(before[-_NEARBY:])
            or (signature.only_after and not _ends_with(before, signature.only_after))
            or (signature.unless_after and _ends_with(before, signature.unless_after))
            or (signature.unless_before and re.match(signature.unless_before.encode(), after, re.DOTALL))
        )


def scan(blocks: Iterable[bytes], signatures: Sequence[Signature]) -> list[Occurrence]:
    searches: list[_Search] = []
    messages: list[Message] = []
    for signature in signatures:
        searches.append(_Search(signature, messages))
        messages += searches[-1].messages

    findings: dict[str, Occurrence] = {}
    for window in windows(blocks):
        digest = Digest(window.text)
        found = [(match, search.signature) for search in searches for match in search.matches(window, digest)]
        for match, signature in sorted(found, key=lambda pair: pair[0].start()):
            _record(findings, signature, window, match)

    has_line_feeds = window.place(len(window.text)).line_feeds > 0
    for search in searches:
        if finding := findings.get(search.signature.id):
            finding.line = 1 + (finding.place.line_feeds if has_line_feeds else finding.place.returns)
            finding.counted_all = search.matches_left > 0
    return list(findings.values())


def _record(findings: dict[str, Occurrence], signature: Signature, window: Window, match: re.Match[bytes]) -> None:
    offset, finding = window.origin.offset + match.start(), findings.get(signature.id)
    if not finding or (offset - finding.place.offset > REACH and was_survived(finding, findings.values())):
        captured = {name: shown(signature.decode(shown(raw)).encode()) for name, raw in match.groupdict(b"").items()}
        finding = Occurrence(signature, window.place(match.start()), window.evidence(*match.span()), captured, offset)
        findings[signature.id] = finding
    rank = window.rank(*match.span())
    # A line counts once, however many of the messages it has, unless several ranks wrote into it.
    if offset > finding.last_line_end or (rank is not None and rank not in finding.ranks):
        finding.count += 1
    if rank is not None:
        finding.ranks.add(rank)
    finding.last_offset = offset
    finding.last_line_end = window.origin.offset + window.line_around(*match.span())[1]


def was_survived(finding: Occurrence, findings: Iterable[Occurrence]) -> bool:
    """Whether this is a mere error, with no failure near it."""
    return finding.signature.kind is Kind.ERROR and not any(
        other.place.offset - REACH <= finding.place.offset <= other.last_offset + REACH
        for other in findings
        if other.signature.kind not in (Kind.ERROR, Kind.WARNING)
    )


def _ends_with(text: bytes, expression: str) -> bool:
    return bool(re.search(rf"(?:{expression})\Z".encode(), text, re.DOTALL))


def _overlaps(pattern: re.Pattern[bytes], match: re.Match[bytes]) -> bool:
    start, end = match.span()
    near = pattern.finditer(match.string, max(0, start - _NEARBY), end + _NEARBY)
    return any(other.start() < end and start < other.end() for other in near)
