"""The words around a cause that the terminal and Markdown share."""

from collections.abc import Sequence

from opbake.explain.diagnosis import Cause
from opbake.model.text import printable

_MAX_RANK_RUNS = 8


def title_of(cause: Cause, *, is_first: bool) -> str:
    if cause.warning:
        return "warning"
    if cause.symptom:
        return "symptom" if is_first else "another symptom"
    return "root cause" if is_first else "another cause"


def advice_label(cause: Cause) -> str:
    return "next step" if cause.symptom else "fix"


def position_of(cause: Cause) -> str:
    parts = [f"line {cause.line}"]
    if cause.count > 1:
        times = f"{cause.count:,} times"
        parts.append(times if cause.counted_all else f"at least {times}")
    if cause.ranks:
        noun = "ranks" if len(cause.ranks) > 1 else "rank"
        parts.append(f"{noun} {_as_ranges(cause.ranks)}")
    return "; ".join(parts)


def one_line(text: str) -> str:
    return " ".join(printable(text).splitlines())


def _as_ranges(ranks: Sequence[int]) -> str:
    """Write sorted ranks as in `0-3, 6`."""
    runs: list[list[int]] = []
    for rank in ranks:
        if runs and runs[-1][-1] == rank - 1:
            runs[-1].append(rank)
        else:
            runs.append([rank])
    listed = ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs[:_MAX_RANK_RUNS])
    unlisted = sum(map(len, runs[_MAX_RANK_RUNS:]))
    return f"{listed} and {unlisted} more" if unlisted else listed
