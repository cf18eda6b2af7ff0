"""What a build step tells the host beyond its stage and its refusal."""

from __future__ import annotations

import json

NOTE_MARK = "[opbake:note] "
COMPILED_MARK = "[opbake:compiled] "


def note(text: str) -> None:
    print(f"{NOTE_MARK}{text}\n", end="", flush=True)


def report_compile(files: int, cached: int, seconds: float) -> None:
    print(COMPILED_MARK + json.dumps({"files": files, "cached": cached, "seconds": round(seconds, 1)}), flush=True)
