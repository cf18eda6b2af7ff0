"""Would the image's NCCL or RCCL find what it needs to use InfiniBand or RoCE?"""

from collections.abc import Iterator
from pathlib import PurePosixPath

from opbake.model.checks import Finding, failed, passed, skipped, warned
from opbake.verify.facts import Rdma
from opbake.verify.observations import Evidence

_PACKAGES = "libibverbs1, ibverbs-providers and librdmacm1 (with dnf: libibverbs and librdmacm)"
# RCCL needs it only for AMD's own adapters, and Debian 12's rdma-core does not have it.
_OPTIONAL_LIBRARIES = ("libionic",)


def rdma(evidence: Evidence) -> Finding | None:
    asked, answer = evidence.expected.rdma, evidence.facts.rdma
    applies = evidence.accelerator.collectives == "nccl" if asked is None else asked
    if not applies or answer is None:
        return None
    if answer.status == "skip":
        return skipped(f"Not run: {answer}.")
    faults = list(_faults(answer.value)) if answer.value else [f"Loading the RDMA libraries fails: {answer}."]
    if answer.value and not faults:
        return passed(_summary(answer.value))
    message = f"{' '.join(faults)} Between nodes, a job may fall back to TCP without a word."
    if asked:
        fix = f"Remove the step that deletes or replaces {_PACKAGES}. If no job needs RDMA, set rdma: false."
        return failed(message, fix)
    return warned(message, f"Install {_PACKAGES}. Ignore this if no job spans nodes.")


def _faults(found: Rdma) -> Iterator[str]:
    for name, library in found.libraries.items():
        if library.error and name not in _OPTIONAL_LIBRARIES:
            yield f"{name} does not load: {library.error}."
        elif library.missing:
            yield f"{name} lacks {', '.join(library.missing)}, which {PurePosixPath(found.collectives).name} requires."
    if "libibverbs" not in found.libraries or found.libraries["libibverbs"].error:
        return
    if all(found.providers.values()):
        yield "libibverbs has no provider that loads, so it would find no adapter."
    elif "libmlx5" in found.libraries and found.providers.get("mlx5") != "":
        yield f"libibverbs cannot load its provider mlx5: {found.providers.get('mlx5', 'no .driver file names it')}."


def _summary(found: Rdma) -> str:
    loaded = ", ".join(name for name, library in found.libraries.items() if not library.error)
    providers = ", ".join(name for name, error in found.providers.items() if not error)
    message = f"These load: {loaded}, and the providers {providers}."
    if not found.collectives:
        return f"{message} The image has no NCCL or RCCL to ask for symbols."
    required = sum(library.required for library in found.libraries.values())
    message += f" They have the {required} symbols that {PurePosixPath(found.collectives).name} requires."
    absent = [name for name, library in found.libraries.items() if library.error]
    absent += [symbol for library in found.libraries.values() for symbol in library.missing_optional]
    return f"{message} It can do without these, which are missing: {', '.join(absent)}." if absent else message
