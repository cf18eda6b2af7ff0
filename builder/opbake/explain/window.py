"""Overlapping views of a log, so that no message is lost at the edge of a block, however long its line."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from opbake.explain.masking import MASK, masked
from opbake.model.text import printable

#: No message is longer than this, and no look at its surroundings goes further.
MARGIN = 4096
MAX_EVIDENCE = 500

_LEAD_IN = 160
_RANK = re.compile(rb"(?:\[rank|\bRank |\[default|local_rank[:=] ?|\[1,(?=\d+\]<std))(\d{1,6})")
_SLURM_LABEL = re.compile(rb" {0,5}(\d{1,6}): ")


@dataclass(frozen=True)
class Place:
    offset: int = 0
    line_feeds: int = 0
    returns: int = 0

    def after(self, text: bytes, length: int) -> "Place":
        line_feeds = self.line_feeds + text.count(b"\n", 0, length)
        # A carriage return redraws a progress bar. It ends a line only in a log that has no line feed at all.
        returns = 0 if line_feeds else self.returns + text.count(b"\r", 0, length)
        return Place(self.offset + length, line_feeds, returns)


@dataclass(frozen=True)
class Window:
    text: bytes
    #: Where in the log `text` begins.
    origin: Place
    #: Matches that start in this range belong to this window. The text around it is context.
    start: int
    stop: int

    @property
    def is_last(self) -> bool:
        return self.stop == len(self.text)

    def place(self, index: int) -> Place:
        return self.origin.after(self.text, index)

    def line_around(self, start: int, end: int) -> tuple[int, int]:
        """Find the bounds of the line, or of the part of a long line that is near the match."""
        left, right = max(0, start - MAX_EVIDENCE), min(len(self.text), end + MAX_EVIDENCE)
        for ending in b"\n\r":
            left = self.text.rfind(ending, left, start) + 1 or left
            found = self.text.find(ending, end, right)
            right = right if found < 0 else found
        return left, right

    def evidence(self, start: int, end: int) -> str:
        left, right = self.line_around(start, end)
        # A secret is known by its name or its start, which may lie outside the part that is quoted.
        origin = max(0, left - MARGIN)
        text = masked(self.text[origin : right + MARGIN])
        before = shown(text[left - origin : start - origin]).lstrip()
        rest = shown(text[start - origin : right - origin]).rstrip()
        room = max(MAX_EVIDENCE - len(rest), min(_LEAD_IN, MAX_EVIDENCE - (end - start)), 0)
        return (before[max(0, len(before) - room) :] + rest)[:MAX_EVIDENCE]

    def rank(self, start: int, end: int) -> int | None:
        left, right = self.line_around(start, end)
        if earlier := _RANK.findall(self.text, left, end):
            return int(earlier[-1])
        found = _SLURM_LABEL.match(self.text, left) or _RANK.search(self.text, end, min(right, end + 40))
        return int(found[1]) if found else None


def windows(blocks: Iterable[bytes]) -> Iterator[Window]:
    text, origin, start = b"", Place(), 0
    for block in blocks:
        text += block
        if len(text) > 4 * MARGIN:
            yield Window(text, origin, start, len(text) - MARGIN)
            done = len(text) - 2 * MARGIN
            text, origin, start = text[done:], origin.after(text, done), MARGIN
    yield Window(text, origin, start, len(text))


def shown(raw: bytes) -> str:
    """Make one line with no secret in it, and nothing that a terminal obeys or that reorders text."""
    text = re.sub(MASK + b"+", b"***", masked(raw)).decode("utf-8", "replace")
    return "".join(filter(str.isprintable, printable(re.sub(r"\s", " ", text))))
