"""Work that runs side by side. Ctrl-C, or an error in one part, ends the others and their child processes."""

import contextvars
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import TypeVar

T = TypeVar("T")


class Cancelled(BaseException):
    """Like KeyboardInterrupt, it passes through `except Exception`."""


# One for each `side_by_side` that this thread is inside of.
_cancellations: contextvars.ContextVar[tuple[threading.Event, ...]] = contextvars.ContextVar(
    "cancellations", default=()
)


def check_cancelled() -> None:
    """Raise if this thread's work should end. Whatever takes long must call it often."""
    if any(cancellation.is_set() for cancellation in _cancellations.get()):
        raise Cancelled


def uncancellable(work: Callable[[], T]) -> T:
    """Run work that must go on after a cancellation, such as cleaning up."""
    return contextvars.Context().run(work)


def side_by_side(jobs: Sequence[Callable[[], T]], limit: int | None = None) -> list[T]:
    """Run up to `limit` jobs at once. They start in order, and their results come in order."""
    if limit == 1 or len(jobs) < 2:
        return [job() for job in jobs]
    cancellation = threading.Event()
    cancellations = (*_cancellations.get(), cancellation)

    def in_group(job: Callable[[], T]) -> T:
        _cancellations.set(cancellations)
        check_cancelled()
        return job()

    with ThreadPoolExecutor(limit or len(jobs)) as pool:
        try:
            futures = [pool.submit(in_group, job) for job in jobs]
            for finished in wait(futures, return_when=FIRST_EXCEPTION).done:
                finished.result()
        finally:
            cancellation.set()
    return [future.result() for future in futures]
