"""What one entry in the table of known failures says."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, StrEnum
from functools import partial


class Kind(Enum):
    """How much a message proves, which decides what is the root and what is folded under it."""

    #: It names what is wrong.
    CAUSE = "cause"
    #: The same, but programs can catch it and carry on. It counts only if a failure or the end of the log follows.
    CATCHABLE = "catchable"
    #: Healthy logs have it too. It is a cause only in a log that has something it `explains`.
    WARNING = "warning"
    #: A first-hand report from where things broke, which does not say why.
    FAULT = "fault"
    #: A failure that any cause or fault in the log accounts for.
    SYMPTOM = "symptom"
    #: A symptom that programs often survive. It counts only if a failure or the end of the log follows.
    ERROR = "error"
    #: What a bystander says when something else has failed.
    ECHO = "echo"
    #: An error line that sound runs print too. It counts only beside a failure, or as the log's last words.
    ERROR_LINE = "error line"
    #: Only that a process ended badly.
    EXIT = "exit"
    #: No failure, but a fact about the run that makes the advice more exact.
    CLUE = "clue"

    @property
    def is_survivable(self) -> bool:
        return self in (Kind.CATCHABLE, Kind.ERROR, Kind.ERROR_LINE)

    @property
    def names_the_failure(self) -> bool:
        """An exception that holds such a message needs no other reading."""
        return self not in (Kind.WARNING, Kind.ERROR_LINE, Kind.CLUE)


class Where(StrEnum):
    """What has to change."""

    #: The image or virtualenv: its packages, compilers and ops.
    IMAGE = "image"
    #: The machine: its driver, cards, disks and network.
    HOST = "host"
    #: How the job is started: the container's options, the launcher, its arguments and variables.
    LAUNCH = "launch"
    #: How training is set up: the DeepSpeed or Accelerate config, and the script's own settings.
    CONFIG = "config"


@dataclass(frozen=True)
class Signature:
    id: str
    #: The tools' own words, in the notation of `opbake.explain.messages`.
    messages: tuple[str, ...]
    #: This and `fix` may use each `{name}` that all the messages capture, and `{package}`.
    cause: str
    fix: str
    kind: Kind = Kind.CAUSE
    #: None if the message does not tell.
    where: Where | None = None
    #: Ids that follow from this one, wherever in the log they are.
    explains: tuple[str, ...] = ()
    #: A catch-all leaves alone the text that an earlier entry of the table matches.
    catch_all: bool = False
    #: A warning that so many sound runs print that it is never shown by itself.
    routine: bool = False
    #: A clue that shows that this warning harmed the run, even if the run went on.
    confirmed_by: str = ""
    #: Regular expressions for the text that ends where a match starts, or starts where it ends.
    only_after: str = ""
    unless_after: str = ""
    unless_before: str = ""
    #: Applied to what the messages capture.
    decode: Callable[[str], str] = str


# A signature whose message tells what has to change is made by one of these.
in_image = partial(Signature, where=Where.IMAGE)
on_host = partial(Signature, where=Where.HOST)
at_launch = partial(Signature, where=Where.LAUNCH)
in_config = partial(Signature, where=Where.CONFIG)
