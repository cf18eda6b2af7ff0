"""Markdown for job summaries and pull requests. Text from files and images stays text."""

import re
from collections.abc import Iterable, Sequence

from opbake.model.text import printable


def escaped(text: str) -> str:
    one_line = " ".join(printable(text).split())
    # An underscore inside a word has no effect, and op names are easier to read without backslashes.
    marked = re.sub(r"[\\`*\[\]<>|&~$!#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", one_line)
    # GitHub makes mentions and links of these even when they are escaped.
    return re.sub(r"@|:(?=//)|(?<=www)\.", "\\g<0>\u200b", marked)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [map(escaped, header), ("---" for _ in header), *(map(escaped, row) for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)
