"""The two ways to find a failure in a window: by a signature's messages, and by reading Python's exceptions."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from opbake.explain.messages import Digest, Message
from opbake.explain.python.exceptions import HEADING, PythonException, exception_starts, read_exception
from opbake.explain.python.meaning import meaning_of
from opbake.explain.recovery import carries_on
from opbake.explain.signature import Kind, Signature
from opbake.explain.signatures.phrases import IGNORED
from opbake.explain.window import MARGIN, Window

MAX_MATCHES = 2_000

# A traceback quotes the statement that raised, message and all, before the error itself.
_QUOTED_SOURCE = re.compile(rb"""(?:raise [\w.]+\(\s*|assert [^\n]{1,120}, )f?["'][^"'\n]*\Z""")
_CHAINED = re.compile(rb".{0,300}?(?:During handling of the above|The above exception was the direct)", re.DOTALL)
_HARMLESS_HEADING = re.compile(rb"(?i)warn[^\n]{0,300}(?:fall\w* back|ignor|continu|optional|retry)[^\n]*\n[^\n]*\Z")
_NEARBY = 300
_HARMLESS_ENOUGH = 100

_message = cache(Message)


@dataclass(frozen=True)
class Hit:
    signature: Signature
    start: int
    end: int
    captured: Mapping[str, bytes]
    exception: PythonException | None = None


class MessageSearch:
    """Looks for one signature."""

    def __init__(self, signature: Signature, earlier: Sequence[Message]) -> None:
        self.signature = signature
        self.messages = list(map(_message, signature.messages))
        self.matches_left = MAX_MATCHES
        self._rivals = list(earlier) if signature.catch_all else []
        self._harmless: Counter[int] = Counter()

    def hits(self, window: Window, digest: Digest) -> Iterator[Hit]:
        if not self.matches_left:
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
                yield Hit(self.signature, *match.span(), match.groupdict(b""))

    def _is_harmless(self, match: re.Match[bytes]) -> bool:
        signature, text, (start, end) = self.signature, match.string, match.span()
        before, after = text[max(0, start - MARGIN) : start], text[end : start + MARGIN]
        return bool(
            (signature.kind is not Kind.CLUE and _QUOTED_SOURCE.search(before[-_NEARBY:]))
            or (signature.only_after and not _ends_with(before, signature.only_after))
            or (signature.unless_after and _ends_with(before, signature.unless_after))
            or (signature.unless_before and re.match(signature.unless_before.encode(), after, re.DOTALL))
            or (signature.kind.is_survivable and carries_on(text, end))
        )


class ExceptionSearch:
    """Looks for the exceptions whose message no signature quotes."""

    def __init__(self, signatures: Sequence[Signature]) -> None:
        self._signatures = {signature.id: signature for signature in signatures}
        self.matches_left = MAX_MATCHES

    def hits(self, window: Window, known: Sequence[Hit]) -> Iterator[Hit]:
        if not self.matches_left and not window.is_last:
            return
        starts = exception_starts(window.text, window.start, window.stop)[: self.matches_left or None]
        self.matches_left = max(0, self.matches_left - max(len(starts), window.text.count(HEADING)))
        is_quoted = bytearray(len(window.text))
        for hit in (hit for hit in known if hit.signature.kind.names_the_failure):
            is_quoted[hit.start : hit.end] = b"\1" * (hit.end - hit.start)
        for exception in filter(None, (read_exception(window.text, start) for start in starts)):
            if 1 not in is_quoted[exception.start : exception.end] and not _was_handled(exception, window.text):
                name, values = meaning_of(exception)
                captured = {key: value.encode() for key, value in values.items()}
                yield Hit(self._signatures[name], exception.text_start, exception.end, captured, exception)


def _was_handled(exception: PythonException, text: bytes) -> bool:
    before = text[max(0, exception.start - MARGIN) : exception.start]
    # Libraries look something up, catch the miss, and raise an error that says more.
    is_lookup = exception.name in ("KeyError", "StopIteration", "Empty") and bool(exception.packages)
    return bool(
        _QUOTED_SOURCE.search(before[-_NEARBY:])
        or _ends_with(before, IGNORED)
        or (exception.frames and _HARMLESS_HEADING.search(before.rpartition(HEADING)[0][-2 * _NEARBY :]))
        or (is_lookup and not any(frame.is_users for frame in exception.frames) and _CHAINED.match(text, exception.end))
        or carries_on(text, exception.end)
    )


def _ends_with(text: bytes, expression: str) -> bool:
    return bool(re.search(rf"(?:{expression})\Z".encode(), text, re.DOTALL))


def _overlaps(pattern: re.Pattern[bytes], match: re.Match[bytes]) -> bool:
    start, end = match.span()
    near = pattern.finditer(match.string, max(0, start - _NEARBY), end + _NEARBY)
    return any(other.start() < end and start < other.end() for other in near)
