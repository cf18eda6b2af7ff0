"""The package behind a message that does not name it. Any signature's text may use it as `{package}`."""

import re

from opbake.explain.python.exceptions import frames_before
from opbake.explain.python.frames import distribution_of, package_in

_OPERATOR_LIBRARY = re.compile(r"operator (\w+)::|_OpNamespace' '(\w+)'|/(\w+)\.(?:cpython[\w-]+|abi3)\.so")


def package_behind(text: bytes, start: int, end: int) -> str:
    """Name the package whose compiled code is being loaded. torch often does the loading for another."""
    before = text[max(0, start - 400) : start].decode(errors="replace")
    line = before.rpartition("\n")[2] + text[start:end].decode(errors="replace")
    library = _OPERATOR_LIBRARY.search(line)
    in_frames = [frame.package for frame in reversed(frames_before(text, start)) if frame.package]
    candidates = (
        package_in(line),
        library and (library[1] or library[2] or library[3]),
        *(package for package in in_frames if package != "torch"),
        *in_frames,
    )
    name = next(filter(None, candidates), "")
    return f"`{distribution_of(name)}`" if name else "the package"
