"""How an expectation is kept in an image's labels.

`opbake.expectation` gives the format, and the number and hash of the parts `opbake.expectation.N`, which together
are the record as JSON. Most of its values also have a label of their own, which is all that 0.1 and 0.2 wrote.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from opbake.model.accelerators import ACCELERATORS

FORMAT = 1
# containerd takes 4,096 bytes in a label. With every character escaped, that is still far below a line's 64 KiB.
_LONGEST_LABEL = 4000
# Podman reads an image's config up to 4 MiB, and its history repeats the labels in quoted form.
MOST_CHARACTERS = 400_000

_HEADER = "expectation"
_TEXTS = ("accelerator", "ops", "archs", "cpu-baseline", "deepspeed", "deepspeed-commit", "torch", "toolkit")
_LISTS = ("packages", "extensions", "checks")


class _Header(BaseModel):
    parts: int
    sha256: str


@dataclass(frozen=True)
class Found:
    values: dict[str, Any]
    missing: tuple[str, ...] = ()
    """The labels whose absence leaves `values` incomplete."""
    changed: tuple[str, ...] = ()
    """The labels that a later step has set to another value than the record's. They count instead of it."""


def write(values: Mapping[str, Any]) -> dict[str, str]:
    """Return the labels, without their prefix."""
    text = json.dumps(values)
    if len(text) > MOST_CHARACTERS:
        raise ValueError(f"they take {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}")
    parts = [text[start : start + _LONGEST_LABEL] for start in range(0, len(text), _LONGEST_LABEL)]
    labels = {name: values[name] for name in _TEXTS}
    for name in _LISTS:
        listed = json.dumps(values[name])
        labels[name] = listed if len(listed) <= _LONGEST_LABEL else ""
    labels[_HEADER] = json.dumps({"format": FORMAT, "parts": len(parts), "sha256": _hash(text)})
    return labels | {f"{_HEADER}.{number}": part for number, part in enumerate(parts, 1)}


def read(labels: Mapping[str, str]) -> Found:
    """Read labels that have no prefix. An empty one counts as absent, as a Containerfile cannot remove a label."""
    single: dict[str, Any] = {name: labels[name] for name in _TEXTS if labels.get(name)}
    single |= {name: _parse(labels, name) for name in _LISTS if labels.get(name)}
    if not labels.get(_HEADER):
        if labels.get(f"{_HEADER}.1"):
            return Found(single, (_HEADER,))
        return Found(single, _missing_from_old_image(labels) if single else ())
    header = _read_header(labels)
    text = ""
    for number in range(1, header.parts + 1):
        name = f"{_HEADER}.{number}"
        if not labels.get(name):
            return Found(single, (name,))
        text += labels[name]
    if _hash(text) != header.sha256:
        raise ValueError(f"the parts of opbake.{_HEADER} do not have the hash that it gives")
    values = dict(json.loads(text))
    return Found(values | single, changed=tuple(name for name in single if single[name] != values.get(name)))


def _parse(labels: Mapping[str, str], name: str) -> Any:
    try:
        return json.loads(labels[name])
    except (ValueError, RecursionError):
        raise ValueError(f"opbake.{name} is not JSON") from None


def _read_header(labels: Mapping[str, str]) -> _Header:
    fields = _parse(labels, _HEADER)
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        raise ValueError(f"opbake.{_HEADER} is not in format {FORMAT}")
    return _Header.model_validate(fields)


def _missing_from_old_image(labels: Mapping[str, str]) -> tuple[str, ...]:
    """List the labels that 0.1 or 0.2 wrote, and this image lacks. Only 0.2 wrote the lists and the inputs."""
    is_from_0_2 = any(name in labels for name in (*_LISTS, "inputs"))
    names = _TEXTS + _LISTS if is_from_0_2 else _TEXTS
    may_be_empty = {"deepspeed-commit", "toolkit"}
    if labels.get("deepspeed-commit"):
        may_be_empty.add("deepspeed")
    accelerator = ACCELERATORS.get(labels.get("accelerator", ""))
    if not (accelerator and accelerator.default_archs):
        may_be_empty.add("archs")
    return tuple(name for name in names if name not in labels or not (labels[name] or name in may_be_empty))


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
