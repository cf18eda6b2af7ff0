from collections.abc import Iterable

from opbake.cli.output.markdown import table
from opbake.release.diff import Difference


def difference_rows(found: Iterable[Difference]) -> list[tuple[str, str, str, str]]:
    return [(each.kind, each.name, each.before or "-", each.after or "-") for each in found]


def differences_markdown(found: Iterable[Difference]) -> str:
    return table(("kind", "name", "before", "after"), difference_rows(found))
