"""Reading what `podman pull` and `podman push` draw on a terminal, the only place where they count bytes."""

import re

from opbake.host.engines.transfers import LayerProgress, OnProgress
from opbake.host.logs import logger
from opbake.model.text import printable

_SIZE = r"([\d.]+) ?(b|[KMGT]iB)"
_BAR = re.compile(rf"Copying blob (\w+) .*?{_SIZE} / {_SIZE}")
_FINISHED = re.compile(r"Copying blob (\w+) done")
_UNITS = {"b": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "TiB": 1 << 40}


class TransferOutput:
    def __init__(self, on_progress: OnProgress | None) -> None:
        self._layers = LayerProgress(on_progress)
        self._shown: set[str] = set()
        self.messages: list[str] = []
        """Every line that is not about one blob. After a failure, the last is the reason."""

    def read(self, drawn: str) -> None:
        line = " ".join(printable(drawn).split())
        if bar := _BAR.match(line):
            self._layers.update(bar[1], _bytes(bar[2], bar[3]), _bytes(bar[4], bar[5]))
        elif finished := _FINISHED.match(line):
            self._layers.finish(finished[1])
        if line.startswith("Copying "):
            # Podman draws each of these several times a second.
            line = re.split(r" [\[|.]", line)[0]
        else:
            self.messages.append(line)
        if line and line not in self._shown:
            self._shown.add(line)
            logger.debug("| %s", line)


def _bytes(number: str, unit: str) -> int:
    return int(float(number) * _UNITS[unit])
