"""Trying again while a registry is restarting or overloaded."""

import time
from collections.abc import Callable
from typing import TypeVar

from opbake.model.errors import Unavailable

ATTEMPTS = 5

T = TypeVar("T")


class TemporaryError(Unavailable):
    def __init__(self, message: str) -> None:
        super().__init__("registry-unavailable", message, "Check the registry and the network, and run this again.")


def retrying(action: Callable[[], T], attempts: int = ATTEMPTS) -> T:
    for attempt in range(attempts - 1):
        try:
            return action()
        except TemporaryError:
            time.sleep(2**attempt)
    return action()
