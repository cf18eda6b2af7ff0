"""Errors, checks and tables for people. Text from files and images is shown, never interpreted."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.text import Text

from opbake.model.checks import Check
from opbake.model.errors import OpbakeError
from opbake.model.problems import InvalidFile
from opbake.model.text import printable

_STYLES = {
    **dict.fromkeys(("pass", "loaded", "computed", "soaked", "vendor"), "green"),
    **dict.fromkeys(("fail", "none", "failed"), "bold red"),
    "warn": "yellow",
    "skip": "dim",
}


def plain_console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def print_error(error: OpbakeError, subject: str = "error") -> None:
    console = plain_console(stderr=True)
    several = [(str(problem), problem.hint) for problem in error.problems] if isinstance(error, InvalidFile) else []
    for message, fix in several or [(error.message, error.fix)]:
        console.print(Text.assemble((f"{subject}: ", "bold red"), printable(message)))
        console.print(Text.assemble(("  fix: ", "bold"), printable(fix)))


def print_note(text: str) -> None:
    plain_console(stderr=True).print(printable(text))


def print_table(console: Console, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Never wrapped or cut, so that it can be piped and pasted."""
    lines = [header, *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    table = Text()
    for line in lines:
        for cell, width in zip(line, widths, strict=True):
            table.append(cell.ljust(width + 2), "bold" if line is header else _STYLES.get(cell))
        table.rstrip()
        table.append("\n")
    console.print(table, end="")


def print_checks(console: Console, checks: Sequence[Check]) -> None:
    width = max((len(check.title) for check in checks), default=0)
    for check in checks:
        status = Text(check.status, _STYLES[check.status])
        console.print(Text.assemble(status, "  ", (check.title.ljust(width), "bold"), "  ", check.message))
        if check.fix:
            console.print(Text.assemble(" " * (width + 8), ("fix: ", "bold"), check.fix))
