"""How outside commands are logged. Standard library only: `make` runs it before anything is installed."""

import contextlib
import logging
import shlex
import time
from collections.abc import Iterator, Sequence

logger = logging.getLogger("opbake")

_LONGEST_WORD = 200


@contextlib.contextmanager
def logged(command: Sequence[str]) -> Iterator[None]:
    # Whole programs and requests are passed as arguments. Part of one could show part of a secret, so none is shown.
    words = (f"<{len(word)} characters>" if "\n" in word or len(word) > _LONGEST_WORD else word for word in command)
    logger.info("$ %s", shlex.join(words))
    started = time.monotonic()
    try:
        yield
    finally:
        logger.info("%s took %.2f s", " ".join(command[:2]), time.monotonic() - started)
