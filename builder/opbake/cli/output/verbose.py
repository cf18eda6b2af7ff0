"""What `-v` adds: opbake's log on stderr, with the machine's secrets removed."""

import logging

from opbake.host.logs import logger
from opbake.host.settings import Settings
from opbake.model.text import printable


class _RedactingFormatter(logging.Formatter):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings = settings

    def format(self, record: logging.LogRecord) -> str:
        return self._settings.redact(printable(super().format(record)))


def show_log() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_RedactingFormatter(Settings.of_machine()))
    logger.handlers = [handler]
    logger.setLevel(logging.DEBUG)
