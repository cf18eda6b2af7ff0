"""One error class for each exit code. The command line catches them, once."""

from __future__ import annotations


class OpbakeError(Exception):
    exit_code = 1

    def __init__(self, code: str, message: str, fix: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.fix = fix

    def as_json(self) -> dict[str, object]:
        return {"code": self.code, "message": self.message, "fix": self.fix}


class Failed(OpbakeError):
    """A build or a check failed."""


class BadInput(OpbakeError):
    """A file or an option is wrong."""

    exit_code = 2


class Unavailable(OpbakeError):
    """The request is sound, but this machine cannot serve it."""

    exit_code = 3


class InvalidValue(ValueError):
    """One wrong value. Whoever knows where it was typed turns it into a `BadInput`."""

    def __init__(self, message: str, hint: str, *, key: str = "", value: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.key = key
        self.value = value


def as_opbake_error(caught: Exception) -> OpbakeError:
    if isinstance(caught, OpbakeError):
        return caught
    if isinstance(caught, InvalidValue):
        return BadInput("bad-option", caught.message, caught.hint)
    if isinstance(caught, OSError):
        return Unavailable("os-error", str(caught), "Check the path, its permissions and the free disk space.")
    message = f"opbake has a bug: {type(caught).__name__}: {caught}"
    return OpbakeError("internal-error", message, "Run it again with --debug, and report what that prints.")
