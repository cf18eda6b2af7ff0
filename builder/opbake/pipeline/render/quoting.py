"""How matrix text enters a Containerfile and stays text."""

import re
from collections.abc import Mapping


def assignments(pairs: Mapping[str, str]) -> str:
    """Quote the arguments of ENV or LABEL. Inside double quotes, only these three characters act."""
    escaped = {name: re.sub(r'([\\"$])', r"\\\1", value) for name, value in pairs.items()}
    return " \\\n    ".join(f'{name}="{value}"' for name, value in escaped.items())
