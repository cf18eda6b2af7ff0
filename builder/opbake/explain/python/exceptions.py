"""Find the exceptions in a piece of log, each with its whole message and its traceback."""

import re
from dataclasses import dataclass

from opbake.explain.python.frames import Frame, frames_in
from opbake.explain.signatures.phrases import IN_LINE
from opbake.explain.window import MARGIN

HEADING = b"Traceback (most recent call last)"

_MAX_LINES = 12
_MAX_PREFIX = 120
_DEEPEST_TRACEBACK = 1 << 15
# Each starts with literal text, which makes the search fast. A name with no message counts only after a traceback.
_NAME_ENDINGS = (re.compile(rb"Error(?<=\wError):\s"), re.compile(rb"Exception:\s"))
_NAME_START = re.compile(rb"(?:[a-z_]\w*\.)*+[A-Za-z_]\w*\Z")
_NAME = re.compile(rb"(?P<module>(?:\w+\.)*)(?P<name>\w*?[A-Z]\w+)(?::|(?=[\r\n]|\Z))")
_REST_OF_LINE = re.compile(f"{IN_LINE}{{0,1000}}+".encode())
_LINE = re.compile(rb"[\r\n]{1,2}([^\r\n]{0,1000})")
_ENDS_A_MESSAGE = re.compile(
    rb'Traceback \(|File "|During handling|The above exception|^\[?\d{4}-\d\d|^[WEI]\d{4} |%\||^wandb:|^={9}'
)
_RANK_LABEL = re.compile(rb"\[(?:rank|default)\d+\]")
_AN_EXCEPTION = re.compile(rb"\w(?:Error|Exception):\s")
_LISTS_FIELDS = re.compile(rb"\d+ validation errors? for ")


@dataclass(frozen=True)
class PythonException:
    name: str
    module: str
    lines: tuple[str, ...]
    """The message, without the launcher's prefixes. The first line is empty if it starts below the name."""
    frames: tuple[Frame, ...]
    start: int
    end: int
    text_start: int
    """Where the first line that says what happened begins."""

    @property
    def message(self) -> str:
        return " ".join(filter(None, self.lines))

    @property
    def packages(self) -> list[str]:
        """Those in the traceback, each once, from the one that raised outwards."""
        return list(dict.fromkeys(frame.package for frame in reversed(self.frames) if frame.package))

    @property
    def origin(self) -> Frame | None:
        """The innermost frame outside the standard library."""
        return next((frame for frame in reversed(self.frames) if frame.package or frame.is_users), None)


def exception_starts(text: bytes, start: int, stop: int) -> list[int]:
    named = (found for pattern in _NAME_ENDINGS for found in pattern.finditer(text, start))
    starts = {_start_of_name(text, found.end() - 2) for found in named}
    for heading in re.compile(re.escape(HEADING)).finditer(text, max(0, start - MARGIN), stop):
        starts.add(_below_the_frames(text, heading.start()))
    return sorted(position for position in starts if start <= position < stop)


def read_exception(text: bytes, start: int) -> PythonException | None:
    head = _NAME.match(text, start)
    if not head:
        return None
    prefix = _prefix_at(text, start)
    first = _REST_OF_LINE.match(text, head.end())
    assert first, "it also matches empty text"
    lines, text_start, end = [first[0]], start, first.end()
    position, label = end, _prefix_pattern(prefix)
    while len(lines) < _MAX_LINES and (found := _LINE.match(text, position)):
        position = found.end()
        if _is_another_ranks(found[1], prefix):
            break
        line = label.sub(b"", found[1], count=1)
        starts_below = len(lines) == 1 and (not lines[0].strip() or lines[0].rstrip().endswith(b"traceback):"))
        if starts_below and not line.strip():
            continue
        if _ENDS_A_MESSAGE.search(line) or not (starts_below or _continues(lines, line)):
            break
        if starts_below:
            text_start = found.end() - len(line)
        lines.append(line)
        end = position
    module, name, *message = (part.decode(errors="replace").strip() for part in (head["module"], head["name"], *lines))
    return PythonException(name, module, tuple(message), frames_before(text, start), start, end, text_start)


def frames_before(text: bytes, start: int) -> tuple[Frame, ...]:
    """Read the traceback that leads up to this point, without the lines that other ranks wrote into it."""
    prefix = _prefix_at(text, start)
    lines = text[max(0, start - MARGIN) : start].split(b"\n")
    before = b"\n".join(line for line in lines if not _is_another_ranks(line, prefix)).rpartition(HEADING)[2]
    frames = frames_in(before.decode(errors="replace"))
    # An exception on an earlier line has already ended that traceback.
    if frames and _AN_EXCEPTION.search(frames[-1].source.rpartition("\n")[0].encode()):
        return ()
    return frames


def _start_of_name(text: bytes, end: int) -> int:
    found = _NAME_START.search(text, max(0, end - _MAX_PREFIX), end)
    return found.start() if found else -1


def _below_the_frames(text: bytes, heading: int) -> int:
    """Find the exception's line: the first that is not indented, whatever its class is called."""
    prefix = _prefix_at(text, heading)
    label = _prefix_pattern(prefix)
    for found in _LINE.finditer(text, heading, heading + _DEEPEST_TRACEBACK):
        line = label.sub(b"", found[1], count=1)
        if line[:1].strip() and not _is_another_ranks(found[1], prefix):
            return found.end() - len(line) if _NAME.match(line) else -1
    return -1


def _prefix_at(text: bytes, index: int) -> bytes:
    """Return what a launcher, a scheduler or CI put at the start of this line."""
    return re.split(rb"[\r\n]", text[max(0, index - _MAX_PREFIX) : index])[-1]


def _prefix_pattern(prefix: bytes) -> re.Pattern[bytes]:
    """Make a pattern for the same prefix on another line, where the time is later."""
    any_numbers = re.sub(rb"\d+", rb"\\d+", re.escape(prefix)).removesuffix(b"\\ ")
    return re.compile(b"^" + any_numbers + b" ?" if prefix else b"^")


def _is_another_ranks(line: bytes, prefix: bytes) -> bool:
    own = _RANK_LABEL.search(prefix)
    return own is not None and own[0] not in line


def _continues(lines: list[bytes], line: bytes) -> bool:
    """Tell from its layout whether a line belongs to the message, whose end nothing marks."""
    so_far = b" ".join(lines).rstrip()
    is_unfinished = so_far.endswith((b":", b",")) or so_far.count(b"(") > so_far.count(b")")
    is_listed = line.startswith((b" ", b"\t", b"- ")) or bool(_LISTS_FIELDS.search(so_far))
    return bool(line.strip()) and (is_unfinished or is_listed)
