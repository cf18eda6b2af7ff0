"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import contextlib
import errno
import gc
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

from opbake import __version__
from opbake.cli import (
    bisect,
    build,
    bump,
    cache,
    diff,
    doctor,
    explain,
    init,
    list_targets,
    lock,
    ops,
    promote,
    render,
    schema,
    verify,
    wheel,
)
from opbake.cli.options import print_json
from opbake.model.errors import BadInput, OpbakeError, Unavailable, as_opbake_error

_VERBOSE = ("--verbose", "-v")

app = typer.Typer(
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("init")(init.run)
app.command("list")(list_targets.run)
app.command("render")(render.run)
app.command("lock")(lock.run)
app.command("bump")(bump.run)
app.command("build")(build.run)
app.command("bisect")(bisect.run)
app.command("wheel")(wheel.run)
app.command("promote")(promote.run)
app.command("verify")(verify.run)
app.command("ops")(ops.run)
app.command("doctor")(doctor.run)
app.command("explain")(explain.run)
app.command("diff")(diff.run)
app.command("cache")(cache.run)
app.command("schema")(schema.run)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"opbake {__version__}")
        raise typer.Exit


@app.callback()
def _opbake(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show the traceback of an error.")] = False,
    verbose: Annotated[
        bool, typer.Option(*_VERBOSE, help="Show each outside command, its output and its time.")
    ] = False,
) -> None:
    """Build training images with DeepSpeed's ops precompiled, and check that training can start in them."""


def _explained(caught: Exception) -> OpbakeError:
    if isinstance(caught, typer.TyperException):
        return BadInput("bad-option", caught.format_message(), "See `opbake COMMAND --help`.")
    if isinstance(caught, OSError) and caught.errno == errno.ENOSPC and not caught.filename:
        fix = "Free some space where the output and the reports go."
        return Unavailable("os-error", f"The output cannot be written: {caught.strerror}.", fix)
    return as_opbake_error(caught)


def run(arguments: Sequence[str]) -> int:
    # People put these anywhere on the line.
    others = [word for word in arguments if word not in ("--debug", *_VERBOSE)]
    try:
        if any(flag in arguments for flag in _VERBOSE):
            from opbake.cli.output.verbose import show_log

            show_log()
        status = int(app(others or ["--help"], prog_name="opbake", standalone_mode=False) or 0)
        # Output that cannot be written must fail here, and not while Python exits.
        print(end="", flush=True)
        return status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        return 1
    except Exception as caught:
        if "--debug" in arguments:
            traceback.print_exc()
        error = _explained(caught)
    from opbake.cli.output.terminal import print_error

    # The error may be that one of these streams cannot be written to.
    with contextlib.suppress(OSError):
        print_error(error)
    if "--json" in arguments:
        with contextlib.suppress(OSError):
            print_json({"ok": False, "error": error.as_json()})
    return error.exit_code


def _drop_unwritable_output() -> None:
    """Discard output that cannot be written. Python would try again as it exits, and change the exit code."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def main() -> NoReturn:
    # Like Ctrl-C, these unwind the stack, which ends builds and removes containers.
    for number in (signal.SIGTERM, signal.SIGHUP):
        # Under nohup, SIGHUP must stay ignored.
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    status = run(sys.argv[1:])
    _drop_unwritable_output()
    # Otherwise Python searches every loaded module for garbage as it exits, which takes tenths of a second.
    gc.freeze()
    sys.exit(status)
