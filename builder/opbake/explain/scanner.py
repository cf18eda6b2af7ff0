"""Find the signatures in a log in one pass, in constant memory.

Hundreds of expressions cannot each read a gigabyte. A window is split into words once, and a message is searched for
only where all its words occur. A signature that has matched `MAX_MATCHES` times has nothing more to tell, and retires.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from opbake.explain.messages import Message, compile_message, words_in
from opbake.explain.signature import Kind, Signature
from opbake.explain.window import MARGIN, Place, Window, shown, windows

MAX_MATCHES = 10_000
#: Messages further apart than this many bytes are not taken for parts of one failure.
REACH = 1 << 17

# A traceback quotes the statement that raised, message and all, before the error itself.
_QUOTED_SOURCE = re.compile(rb"""(?:raise [\w.]+\(\s*|assert [^\n]{1,120}, )f?["'][^"'\n]*\Z""")
_NEARBY = 300


@dataclass
class Finding:
    """The first occurrence of a signature, and a tally of the others."""

    signature: Signature
    place: Place
    evidence: str
    captured: dict[str, str]
    last_offset: int
    line: int = 0
    count: int = 0
    ranks: set[int] = field(default_factory=set)
    counted_all: bool = True


class _Search:
    """Looks for one signature."""

    def __init__(self, signature: Signature, earlier: Sequence[Message]) -> None:
        self.signature = signature
        self.messages = [compile_message(notation) for notation in signature.messages]
        self.matches_left = MAX_MATCHES
        self._rivals = list(earlier) if signature.catch_all else []
        self._line_end = -1

    def matches(self, window: Window, words: frozenset[bytes]) -> Iterator[re.Match[bytes]]:
        possible = [message.pattern for message in self.messages if message.words <= words]
        if not (possible and self.matches_left):
            return
        found = [match for each in possible for match in islice(each.finditer(window.text, window.start), MAX_MATCHES)]
        owned = sorted((match for match in found if match.start() < window.stop), key=re.Match.start)
        rivals = [rival.pattern for rival in self._rivals if rival.words <= words] if owned else []
        for match in owned[: self.matches_left]:
            self.matches_left -= 1
            is_new_line = window.origin.offset + match.start() > self._line_end
            if is_new_line and not self._is_harmless(match) and not any(_overlaps(rival, match) for rival in rivals):
                self._line_end = window.origin.offset + window.line_around(*match.span())[1]
                yield match

    def _is_harmless(self, match: re.Match[bytes]) -> bool:
        text, (start, end) = match.string, match.span()
        after, before = self.signature.unless_after.encode(), self.signature.unless_before.encode()
        return bool(
            _QUOTED_SOURCE.search(text, max(0, start - _NEARBY), start)
            or (after and re.search(rb"(?s:%b)\Z" % after, text[max(0, start - MARGIN) : start]))
            or (before and re.match(rb"(?s:%b)" % before, text[end : start + MARGIN]))
        )


def scan(blocks: Iterable[bytes], signatures: Sequence[Signature]) -> list[Finding]:
    searches: list[_Search] = []
    messages: list[Message] = []
    for signature in signatures:
        searches.append(_Search(signature, messages))
        messages += searches[-1].messages
    vocabulary = frozenset(word for message in messages for word in message.words)

    findings: dict[str, Finding] = {}
    for window in windows(blocks):
        words = vocabulary.intersection(words_in(window.text))
        found = [(match, search.signature) for search in searches for match in search.matches(window, words)]
        for match, signature in sorted(found, key=lambda pair: pair[0].start()):
            _record(findings, signature, window, match)

    has_line_feeds = window.place(len(window.text)).line_feeds > 0
    for search in searches:
        if finding := findings.get(search.signature.id):
            finding.line = 1 + (finding.place.line_feeds if has_line_feeds else finding.place.returns)
            finding.counted_all = search.matches_left > 0
    return list(findings.values())


def _record(findings: dict[str, Finding], signature: Signature, window: Window, match: re.Match[bytes]) -> None:
    offset, finding = window.origin.offset + match.start(), findings.get(signature.id)
    if not finding or (offset - finding.place.offset > REACH and was_survived(finding, findings.values())):
        captured = {name: shown(signature.decode(shown(raw)).encode()) for name, raw in match.groupdict(b"").items()}
        finding = Finding(signature, window.place(match.start()), window.evidence(*match.span()), captured, offset)
        findings[signature.id] = finding
    finding.count += 1
    finding.last_offset = offset
    if (rank := window.rank(*match.span())) is not None:
        finding.ranks.add(rank)


def was_survived(finding: Finding, findings: Iterable[Finding]) -> bool:
    """Whether this is a mere error, with no failure near it."""
    return finding.signature.kind is Kind.ERROR and not any(
        other.place.offset - REACH <= finding.place.offset <= other.last_offset + REACH
        for other in findings
        if other.signature.kind not in (Kind.ERROR, Kind.WARNING)
    )


def _overlaps(pattern: re.Pattern[bytes], match: re.Match[bytes]) -> bool:
    start, end = match.span()
    near = pattern.finditer(match.string, max(0, start - _NEARBY), end + _NEARBY)
    return any(other.start() < end and start < other.end() for other in near)
