"""Adding up the progress of a pull or a push, which the engines report layer by layer."""

from collections.abc import Callable

TRANSFER_SECONDS = 4 * 3600

OnProgress = Callable[[int, int], None]
"""Gets the bytes done and the total. The total grows as the engine starts on more layers."""


class LayerProgress:
    def __init__(self, on_progress: OnProgress | None) -> None:
        self._on_progress = on_progress
        self._done: dict[str, int] = {}
        self._sizes: dict[str, int] = {}

    def update(self, layer: str, done: int, size: int) -> None:
        self._done[layer], self._sizes[layer] = min(done, size), size
        if self._on_progress:
            self._on_progress(sum(self._done.values()), sum(self._sizes.values()))

    def finish(self, layer: str) -> None:
        if size := self._sizes.get(layer):
            self.update(layer, size, size)
