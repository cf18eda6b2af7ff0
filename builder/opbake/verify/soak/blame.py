"""Which rank failed first. Its peers fail or stall because of it, and often make more noise."""

import signal
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from opbake.verify.soak.measurements import RankState, RunEnd

_SEE_STACKS = "See where each rank stood in its stack, and the cards' state beside them."
_TRY_ANOTHER = "If it recurs with an image that used to pass, suspect the machine; if not, compare the two images."


class Blame(NamedTuple):
    ranks: tuple[int, ...]
    """Empty if nothing sets one rank apart."""
    message: str
    fix: str


def blame(outcome: RunEnd, stall_seconds: int) -> Blame:
    ranks = outcome.ranks
    lost = [number for number, rank in enumerate(ranks) if rank.lost]
    if lost:
        return _of_lost_nodes(lost, ranks)
    dead = [number for number, rank in enumerate(ranks) if rank.status is not None and not rank.error]
    if dead:
        return _blame(dead, ranks, _ending(ranks[dead[0]].status or 0), _after_death(ranks[dead[0]].status or 0))
    # The peers of a stopped rank may time out before the watchdog does.
    stopped = [number for number, rank in enumerate(ranks) if rank.stopped]
    if stopped:
        fix = "Look for what sent it SIGSTOP: a debugger, a job scheduler or a person."
        return _blame(stopped, ranks, "was stopped by a signal, and the run stalled", fix)
    if any(rank.error for rank in ranks):
        return _of_errors(ranks)
    return _of_stall(ranks, stall_seconds)


def name_ranks(numbers: Sequence[int], ranks: Sequence[RankState]) -> str:
    """Name ranks with their nodes, as in `rank 1 on node1 and ranks 2, 3 on node2`."""
    groups = []
    for node, own in groupby(numbers, lambda number: ranks[number].node):
        listed = list(map(str, own))
        noun = "ranks" if len(listed) > 1 else "rank"
        groups.append(f"{noun} {', '.join(listed)}" + (f" on {node}" if node else ""))
    return " and ".join(groups)


def _of_lost_nodes(lost: Sequence[int], ranks: Sequence[RankState]) -> Blame:
    first = ranks[lost[0]]
    if len(lost) == len(ranks) and first.node != ranks[-1].node:
        fix = "Look for what the nodes share: the network, the file system, or a job that Slurm has suspended."
        return Blame((), f"every node was lost at once, {_where(first)}: {first.node} {first.lost}", fix)
    message = f"{name_ranks(lost, ranks)} failed first, {_where(first)}: {first.node} {first.lost}"
    return Blame(tuple(lost), message, f"Look at {first.node} with `scontrol show node`, and at its kernel's log.")


def _where(rank: RankState) -> str:
    return f"in step {rank.step} ({rank.phase})" if rank.step else f"while {rank.phase}"


def _blame(first: Sequence[int], ranks: Sequence[RankState], what: str, fix: str) -> Blame:
    subject = "it" if len(first) == 1 else f"rank {first[0]}"
    message = f"{name_ranks(first, ranks)} failed first, {_where(ranks[first[0]])}: {subject} {what}"
    return Blame(tuple(first), message, fix)


def _ending(status: int) -> str:
    names = {number.value: number.name for number in signal.Signals}
    if status >= 0:
        return f"exited with status {status}"
    verb = {signal.SIGABRT.value: "aborted with", signal.SIGKILL.value: "was killed by"}.get(-status, "died of")
    return f"{verb} {names.get(-status, f'signal {-status}')}"


def _after_death(status: int) -> str:
    if status == -signal.SIGKILL:
        return "Look in the kernel's log for the out-of-memory killer, and for a job scheduler's limits."
    return f"Read its last lines in the log, and its stack. {_TRY_ANOTHER}"


def _least(numbers: Sequence[int], key: Callable[[int], Any]) -> list[int]:
    least = min(map(key, numbers))
    return [number for number in numbers if key(number) == least]


def _of_errors(ranks: Sequence[RankState]) -> Blame:
    failing = [number for number, rank in enumerate(ranks) if rank.error]
    first = min(failing, key=lambda number: ranks[number].failed_at)
    if not ranks[first].not_finite:
        return _blame([first], ranks, f"raised {ranks[first].error}", f"Its traceback is in the log. {_TRY_ANOTHER}")
    fix = f"The soak's model is stable, so suspect that rank's card or the optimizer's op. {_TRY_ANOTHER}"
    spoilt = _least([n for n in failing if ranks[n].not_finite], lambda n: (ranks[n].progress, not ranks[n].own_fault))
    if len(spoilt) == len(ranks) > 1:
        return Blame((), f"every rank yielded NaN or infinity at once, {_where(ranks[0])}: {ranks[0].error}", fix)
    return _blame(spoilt, ranks, f"yielded NaN or infinity, as {ranks[spoilt[0]].error}", fix)


def _of_stall(ranks: Sequence[RankState], seconds: int) -> Blame:
    behind = _least(range(len(ranks)), lambda number: ranks[number].progress)
    if all(ranks[number].collectives is not None for number in behind):
        behind = _least(behind, lambda number: ranks[number].collectives)
    behind = _least(behind, lambda number: not ranks[number].in_kernel)
    stalled, fix = f"stalled for {seconds} s", f"{_SEE_STACKS} If it is only slow, raise --stall."
    if len(behind) == len(ranks) > 1:
        return Blame((), f"every rank {stalled} {_where(ranks[0])}, and none is behind the others", fix)
    return _blame(behind, ranks, stalled + (" inside the kernel" if ranks[behind[0]].in_kernel else ""), fix)
