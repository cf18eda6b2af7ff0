"""Reading a source file together with the project's own headers that it includes."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Sequence

_INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^>"]+)', re.MULTILINE)


def included_names(text: str) -> list[str]:
    return _INCLUDE.findall(text)


def includes_torch(text: str) -> bool:
    return any(name.startswith(("torch/", "ATen/")) for name in included_names(text))


def text_with_headers(source: Path, include_folders: Sequence[Path]) -> str:
    """Conditions are not evaluated, so this may hold more than the compiler reads."""
    texts: dict[Path, str] = {}
    pending = [source]
    while pending:
        file = pending.pop().resolve()
        if file not in texts:
            texts[file] = file.read_text(encoding="utf-8", errors="replace")
            for name in included_names(texts[file]):
                candidates = (folder / name for folder in (file.parent, *include_folders))
                pending += [path for path in candidates if path.is_file()][:1]
    return "\n".join(texts.values())
