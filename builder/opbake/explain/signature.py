"""What one entry in the table of known failures says."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum


class Kind(Enum):
    """How much a message proves, which decides what is the root and what is folded under it."""

    #: It names what is wrong.
    CAUSE = "cause"
    #: Healthy logs have it too. It is a cause only in a log that has something it `explains`.
    WARNING = "warning"
    #: A first-hand report from where things broke, which does not say why.
    FAULT = "fault"
    #: A failure that any cause or fault in the log accounts for.
    SYMPTOM = "symptom"
    #: An error that programs often survive. It is a symptom only if a failure comes soon after it.
    ERROR = "error"
    #: What a bystander says when something else has failed.
    ECHO = "echo"
    #: Only that a process ended badly.
    EXIT = "exit"


@dataclass(frozen=True)
class Signature:
    id: str
    kind: Kind
    #: The tools' own words, in the notation of `opbake.explain.messages`.
    messages: tuple[str, ...]
    #: This and `fix` may use each `{name}` that all the messages capture.
    cause: str
    fix: str
    #: Ids that follow from this one, wherever in the log they stand.
    explains: tuple[str, ...] = ()
    #: A catch-all leaves alone the text that an earlier entry of the table matches.
    catch_all: bool = False
    #: The messages end in `\Z`, so the rest of the log need not be searched.
    only_at_end: bool = False
    #: Regular expressions for the text that ends where a match starts, or starts where it ends.
    only_after: str = ""
    unless_after: str = ""
    unless_before: str = ""
    #: Applied to what the messages capture.
    decode: Callable[[str], str] = str
