"""A log's causes as Markdown. Text from the log is shown, never interpreted."""

import re
from collections.abc import Iterator, Sequence

from opbake.explain.diagnosis import Cause
from opbake.explain.wording import advice_label, one_line, position_of, title_of

_CODE_SPAN_OR_MARKUP = re.compile(r"(?<!`)(`[^`]+`)(?!`)|([\\`*_\[\]<>&~|#@$!]|:(?=//)|(?<=www)\.)")


def causes_markdown(causes: Sequence[Cause]) -> str:
    """Write the causes as Markdown, which is empty if there are none."""
    return "\n".join(f"{block}\n" for cause in causes for block in _blocks(cause, is_first=cause is causes[0]))


def _blocks(cause: Cause, *, is_first: bool) -> Iterator[str]:
    evidence = one_line(cause.evidence)
    fence = "```"
    while fence in evidence:
        fence += "`"
    yield f"**{title_of(cause, is_first=is_first).capitalize()}: `{cause.id}`** ({position_of(cause)})"
    yield f"{fence}text\n{evidence}\n{fence}"
    yield f"**Meaning:** {_escaped(cause.cause)}"
    if cause.where:
        yield f"**Where:** the {cause.where}"
    yield f"**{advice_label(cause).capitalize()}:** {_escaped(cause.fix)}"
    if cause.follow_ons:
        yield "Follow-on errors:"
        yield "\n".join(f"- `{follow_on.id}` ({position_of(follow_on)})" for follow_on in cause.follow_ons)


def _escaped(prose: str) -> str:
    """Escape all markup, except for commands in backticks, in which Markdown reads nothing."""
    return _CODE_SPAN_OR_MARKUP.sub(lambda found: found[1] or f"\\{found[2]}", one_line(prose))
