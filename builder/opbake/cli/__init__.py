"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import signal
import sys
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

from opbake import __version__
from opbake.cli import build, cache, doctor, explain, init, list_targets, ops, render, verify
from opbake.cli.options import print_json
from opbake.errors import BadInput, MachineLacks, Mistake, OpbakeError

app = typer.Typer(
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("init")(init.run)
app.command("list")(list_targets.run)
app.command("render")(render.run)
app.command("build")(build.run)
app.command("verify")(verify.run)
app.command("ops")(ops.run)
app.command("doctor")(doctor.run)
app.command("explain")(explain.run)
app.command("cache")(cache.run)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"opbake {__version__}")
        raise typer.Exit


@app.callback()
def _opbake(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Build container images with DeepSpeed's ops precompiled, and prove that they load."""


def run(arguments: Sequence[str]) -> int:
    try:
        return int(app(list(arguments) or ["--help"], prog_name="opbake", standalone_mode=False) or 0)
    except OpbakeError as caught:
        error = caught
    except Mistake as mistake:
        error = BadInput("bad-option", mistake.message, mistake.hint)
    except typer.TyperException as usage:
        error = BadInput("bad-option", usage.format_message(), "See `opbake COMMAND --help`.")
    except OSError as fault:
        error = MachineLacks("os-error", str(fault), "Check the path, its permissions and the free disk space.")
    from opbake.report.terminal import print_error

    print_error(error)
    if "--json" in arguments:
        print_json({"ok": False, "error": error.as_json()})
    return error.exit_code


def main() -> NoReturn:
    # Like Ctrl-C, this unwinds the stack, which ends builds and removes containers; Typer then returns 130.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(run(sys.argv[1:]))
