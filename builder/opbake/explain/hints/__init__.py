"""A sentence of advice for a well-known message. It goes before the general fix, and leaves the diagnosis as it is.

Each table maps a regular expression to its sentence, and the first that matches is used.
"""

import re
from collections.abc import Mapping

from opbake.explain.hints import interfaces, special_cases, stock_phrases, training


def _first(table: Mapping[str, str], text: str) -> str:
    return next((hint for pattern, hint in table.items() if re.search(pattern, text)), "")


def hint_for(evidence: str) -> str:
    return _first(interfaces.HINTS | special_cases.HINTS | training.HINTS, evidence)


def next_step_for(evidence: str) -> str:
    """For a failure that nothing else is known about."""
    return _first(stock_phrases.HINTS, evidence.lower())
