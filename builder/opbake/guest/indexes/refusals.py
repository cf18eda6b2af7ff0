"""What makes a resolution unfit, whether it is made for a lock or inside a build."""

from __future__ import annotations

import re
from typing import Collection, Iterable

from ..protocol import StepError, canonical_name, name_in

_UNKNOWN_EXTRA = re.compile(r"The package `([\w.-]+)[^`]*` does not have an extra named `([\w.-]+)`")
_UNBUILT = re.compile(r"Failed to (?:download and )?build\s+`([\w.-]+)")
# Either its setup.py imports torch without declaring it, or it declares a torch that is not the image's.
_LACKS_TORCH = re.compile(r"No module named 'torch'|Failed to resolve requirements from.*\btorch(?![\w-])")


def unbuilt_package(printed: str) -> str:
    """Return the package whose build failed in what uv printed, if any."""
    unbuilt = _UNBUILT.search(printed)
    return canonical_name(unbuilt[1]) if unbuilt else ""


def lacks_torch(printed: str) -> bool:
    """Tell whether an isolated build failed for want of torch."""
    return bool(_LACKS_TORCH.search(" ".join(printed.split())))


def refuse_lack_of_pkg_resources(name: str, printed: str) -> None:
    """Stop with the usual cure if a package's build failed because setuptools no longer has pkg_resources."""
    if name and "No module named 'pkg_resources'" in printed:
        message = f"{name} is built from source, and its build imports pkg_resources, which setuptools 82 removed."
        fix = "Write `setuptools<82` in a file build.txt, and add `--build-constraint build.txt` under pip:."
        raise StepError("unresolvable", message, fix)


def refuse_unknown_extras(printed: str, asked: Iterable[str]) -> None:
    """Turn uv's warning into an error, where it is about an extra that the team asked for."""
    unknown = {(canonical_name(name), canonical_name(extra)) for name, extra in _UNKNOWN_EXTRA.findall(printed)}
    for line in asked:
        extras = "".join(re.findall(r"^[\w.-]+ *\[(.*?)\]", line))
        for extra in extras.replace(" ", "").split(","):
            if (name_in(line), canonical_name(extra)) in unknown:
                fix = "Correct or remove the extra, or ask for a release that has it."
                raise StepError("unresolvable", f"{name_in(line)} has no extra named {extra}.", fix)


def refuse_foreign(foreign: Iterable[str], required: Collection[str]) -> None:
    """Stop at the requirements that belong to another torch, unless another package has `required` them."""
    unwanted = [line for line in foreign if name_in(line) not in required]
    if unwanted:
        message = f"These belong to another build of torch, and no package requires them: {', '.join(unwanted)}."
        fix = "Remove them from the requirements. torch brings the libraries that it needs."
        raise StepError("unresolvable", message, fix)
