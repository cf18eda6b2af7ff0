"""A log's causes, for a terminal and as Markdown. Text from the log is shown, never interpreted."""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

from opbake.model.text import printable

if TYPE_CHECKING:
    from opbake.explain import Cause

NOTHING_FOUND = "No known failure in this log."

_MAX_RANK_RUNS = 8
_CODE_SPAN_OR_MARKUP = re.compile(r"(?<!`)(`[^`]+`)(?!`)|([\\`*_\[\]<>&~|#@$!]|:(?=//)|(?<=www)\.)")


def print_causes(console: Console, causes: Sequence["Cause"]) -> None:
    for index, cause in enumerate(causes):
        if index:
            console.print()
        title = (f"{_title(cause, index)}: {cause.id}", "bold yellow" if cause.warning else "bold red")
        console.print(Text.assemble(title, f" ({_position(cause)})"))
        console.print(Text(f"  > {_one_line(cause.evidence)}", "cyan"))
        console.print(Text(f"  {_one_line(cause.cause)}"))
        if cause.where:
            console.print(Text.assemble(("  where: ", "bold"), f"the {cause.where}"))
        console.print(Text.assemble((f"  {_advice(cause)}: ", "bold"), _one_line(cause.fix)))
        if cause.follow_ons:
            console.print(Text("  follow-on errors:", "bold"))
        for follow_on in cause.follow_ons:
            console.print(Text(f"    {follow_on.id} ({_position(follow_on)})", "dim"))


def causes_markdown(causes: Sequence["Cause"]) -> str:
    """Empty if there are none."""
    blocks = []
    for index, cause in enumerate(causes):
        evidence = _one_line(cause.evidence)
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", evidence))])
        blocks += [
            f"**{_title(cause, index).capitalize()}: `{cause.id}`** ({_position(cause)})",
            f"{fence}text\n{evidence}\n{fence}",
            f"**Meaning:** {_escaped(cause.cause)}",
            *([f"**Where:** the {cause.where}"] if cause.where else []),
            f"**{_advice(cause).capitalize()}:** {_escaped(cause.fix)}",
        ]
        if cause.follow_ons:
            blocks += [
                "Follow-on errors:",
                "\n".join(f"- `{each.id}` ({_position(each)})" for each in cause.follow_ons),
            ]
    return "\n\n".join(blocks) + "\n" if blocks else ""


def _title(cause: "Cause", index: int) -> str:
    if cause.warning:
        return "warning"
    if cause.symptom:
        return "another symptom" if index else "symptom"
    return "another cause" if index else "root cause"


def _advice(cause: "Cause") -> str:
    return "next step" if cause.symptom else "fix"


def _position(cause: "Cause") -> str:
    parts = [f"line {cause.line}"]
    if cause.count > 1:
        parts.append(f"{'' if cause.counted_all else 'at least '}{cause.count:,} times")
    if cause.ranks:
        parts.append(f"rank{'s' if len(cause.ranks) > 1 else ''} {_as_ranges(cause.ranks)}")
    return "; ".join(parts)


def _as_ranges(ranks: Sequence[int]) -> str:
    runs = [[rank for _, rank in run] for _, run in groupby(enumerate(ranks), lambda pair: pair[1] - pair[0])]
    listed = ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs[:_MAX_RANK_RUNS])
    unlisted = sum(map(len, runs[_MAX_RANK_RUNS:]))
    return f"{listed} and {unlisted} more" if unlisted else listed


def _one_line(text: str) -> str:
    return " ".join(printable(text).splitlines())


def _escaped(prose: str) -> str:
    """Commands in backticks stay code, in which Markdown reads nothing. All other markup is escaped."""
    return _CODE_SPAN_OR_MARKUP.sub(lambda found: found[1] or f"\\{found[2]}", _one_line(prose))
