"""Work that runs side by side. Ctrl-C, or an error in one part, ends the others and their child processes."""

import contextlib
import contextvars
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import TypeVar

T = TypeVar("T")


class Cancelled(BaseException):
    """Like KeyboardInterrupt, it passes through `except Exception`."""


class _Group:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.is_cancelled = False
        self.stops: set[Callable[[], None]] = set()

    def cancel(self) -> None:
        with self.lock:
            self.is_cancelled = True
            for stop in self.stops:
                stop()


_groups: contextvars.ContextVar[tuple[_Group, ...]] = contextvars.ContextVar("groups", default=())


def check_cancelled() -> None:
    if any(group.is_cancelled for group in _groups.get()):
        raise Cancelled


@contextlib.contextmanager
def cancellable(stop: Callable[[], None]) -> Iterator[None]:
    """Run a block that can be cancelled. `stop` is then called from another thread, and must end it soon."""
    groups = _groups.get()
    try:
        for group in groups:
            with group.lock:
                group.stops.add(stop)
        check_cancelled()
        yield
        check_cancelled()
    finally:
        for group in groups:
            with group.lock:
                group.stops.discard(stop)


def uncancellable(work: Callable[[], T]) -> T:
    """Run work that must go on after a cancellation, such as cleaning up."""
    return contextvars.Context().run(work)


def side_by_side(jobs: Sequence[Callable[[], T]], limit: int | None = None) -> list[T]:
    """Run up to `limit` jobs at once. They start in order, and their results come in order."""
    if limit == 1 or len(jobs) < 2:
        return [job() for job in jobs]
    group = _Group()
    groups = (*_groups.get(), group)

    def in_group(job: Callable[[], T]) -> T:
        _groups.set(groups)
        check_cancelled()
        return job()

    with ThreadPoolExecutor(limit or len(jobs)) as pool:
        try:
            futures = [pool.submit(in_group, job) for job in jobs]
            for finished in wait(futures, return_when=FIRST_EXCEPTION).done:
                finished.result()
        finally:
            group.cancel()
    return [future.result() for future in futures]
