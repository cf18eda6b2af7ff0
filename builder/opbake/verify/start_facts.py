"""What the probe found in a container that starts as the image is configured."""

from opbake.verify.facts import Answer, Fact, parse_facts


class Fault(Fact):
    kind: str
    subject: str
    detail: str = ""


class Hidden(Fact):
    module: str
    path: str
    real: str
    needed_by: str
    """A package that must work, and that imports the real module. Empty if there is none."""


class Overwritten(Fact):
    path: str
    package: str
    """The one that has lost the file."""
    others: list[str]
    brought_by: list[str]
    """The packages that require those others."""
    needed_by: str


class Collisions(Fact):
    hidden: tuple[Hidden, ...] = ()
    overwritten: tuple[Overwritten, ...] = ()


class StartFacts(Fact):
    uid: int | None = None
    setup: Fault | None = None
    """What is wrong with the user or the working directory. Nothing else is examined then."""
    entrypoint: Answer[Fault] = Answer()
    command: Answer[Fault] = Answer()
    """The entrypoint together with the default command."""
    launchers: Answer[dict[str, Fault | None]] = Answer()
    collisions: Answer[Collisions] = Answer()
    ending: Answer[None] = Answer()
    has_own_user: bool = True
    """False for a SIF, which always runs as its caller."""

    @classmethod
    def parse(cls, output: bytes, ending: str) -> "StartFacts":
        return parse_facts(cls, output, "ending", ending)
