"""A log's causes for a terminal. Text from the log is shown, never interpreted."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from opbake.explain import Cause
from opbake.explain.wording import advice_label, one_line, position_of, title_of


def print_causes(console: Console, causes: Sequence[Cause]) -> None:
    for index, cause in enumerate(causes):
        if index:
            console.print()
        title = f"{title_of(cause, is_first=not index)}: {cause.id}"
        style = "bold yellow" if cause.warning else "bold red"
        console.print(Text.assemble((title, style), f" ({position_of(cause)})"))
        console.print(Text(f"  > {one_line(cause.evidence)}", "cyan"))
        console.print(Text(f"  {one_line(cause.cause)}"))
        if cause.where:
            console.print(Text.assemble(("  where: ", "bold"), f"the {cause.where}"))
        console.print(Text.assemble((f"  {advice_label(cause)}: ", "bold"), one_line(cause.fix)))
        if cause.follow_ons:
            console.print(Text("  follow-on errors:", "bold"))
        for follow_on in cause.follow_ons:
            console.print(Text(f"    {follow_on.id} ({position_of(follow_on)})", "dim"))
