"""How matrix text enters a Containerfile and stays text."""

import re
import shlex
from collections.abc import Iterable, Mapping


def shell_words(words: Iterable[str]) -> str:
    return shlex.join(words)


def assignments(pairs: Mapping[str, str]) -> str:
    """The arguments of ENV or LABEL, inside whose double quotes only these three characters act."""
    escaped = {name: re.sub(r'([\\"$])', r"\\\1", value) for name, value in pairs.items()}
    return " \\\n    ".join(f'{name}="{value}"' for name, value in escaped.items())
