"""What differs between two images or two locks, with what most often breaks a run first."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from opbake.lock import Lock
from opbake.model.contents import Contents
from opbake.model.labels import REVISION_LABEL, recorded_in
from opbake.model.markdown import table
from opbake.pipeline.inputs import Inputs

# In the order of suspicion. A name falls under the first pattern that it matches.
_PACKAGE_KINDS = {
    "torch": r"torch|habana-torch.*|(pytorch-)?triton.*",
    "collectives": r".*([nrh]ccl|nvshmem).*|lib(ibverbs|fabric|rdmacm|ucx|openmpi).*|ibverbs.*|rdma-core",
    "toolkit": r"(lib)?(nvidia|cuda|hsa|miopen|habana|amdgpu|hip|roc[abfmprst]|cu(blas|dnn|fft|solver|sparse)).*",
    "deepspeed": "deepspeed",
}
_DEVICE_VARIABLE = re.compile(r"(NCCL|RCCL|HCCL|CUDA|NVIDIA|HSA|HIP|ROC\w*|MIOPEN|PT|HABANA|(PY)?TORCH|DS|LD|FI|UCX)_")
_KINDS = (
    "platform",
    *_PACKAGE_KINDS,
    *("ops", "archs", "device-environment", "system", "python-package", "os-package", "environment"),
    *("input", "revision", "size"),
)


@dataclass(frozen=True)
class Difference:
    kind: str
    name: str
    before: str | None
    after: str | None

    @property
    def row(self) -> tuple[str, str, str, str]:
        return self.kind, self.name, self.before or "-", self.after or "-"


def differences(before: Contents | Lock, after: Contents | Lock) -> list[Difference]:
    old, new = _values(before), _values(after)
    changed = [Difference(*key, old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)]
    return sorted(changed, key=lambda change: (_KINDS.index(change.kind), change.name != change.kind, change.name))


def differences_markdown(found: Iterable[Difference]) -> str:
    return table(("kind", "name", "before", "after"), [difference.row for difference in found])


def _values(side: Contents | Lock) -> dict[tuple[str, str], str]:
    """Return everything that is compared, by kind and name."""
    return dict(_pins(side) if isinstance(side, Lock) else _facts(side))


def _pins(lock: Lock) -> Iterator[tuple[tuple[str, str], str]]:
    for name, version in lock.versions().items():
        kind = "system" if name in lock.bases else _kind_of(name, "python-package")
        yield (kind, name), version
    yield ("system", "python"), lock.asked.python
    yield ("platform", "platform"), lock.asked.platform


def _facts(contents: Contents) -> Iterator[tuple[tuple[str, str], str]]:
    for name, version in contents.python_packages.items():
        yield (_kind_of(name, "python-package"), name), version
    for package in contents.os_packages:
        name = package.name if package.arch not in ("i386", "i686") else f"{package.name}:{package.arch}"
        yield (_kind_of(name, "os-package"), name), package.version
    for name, size in contents.bundled.items():
        yield ("collectives", name), size
    for name, version in contents.toolkits.items():
        yield ("toolkit", f"torch's {name}"), version
    if re.fullmatch(r"[0-9a-f]{7,40}", contents.commit):
        yield ("deepspeed", "commit"), contents.commit
    for op, archs in contents.ops.items():
        yield ("ops", op), "precompiled"
        if archs:
            yield ("archs", op), " ".join(archs)
    if baseline := recorded_in(contents.labels).get("cpu-baseline"):
        yield ("archs", "cpu_baseline"), baseline
    for name, value in contents.env.items():
        yield ("device-environment" if _DEVICE_VARIABLE.match(name) else "environment", name), value
    for name, digest in vars(Inputs.of_labels(contents.labels)).items():
        if digest:
            yield ("input", name), digest
    if revision := contents.labels.get(REVISION_LABEL):
        yield ("revision", "commit"), revision
    yield ("platform", "platform"), f"linux/{contents.architecture}"
    yield ("system", "os"), contents.os
    yield ("system", "python"), contents.python
    yield ("size", "image"), f"{contents.size_bytes / 1e6:,.0f} MB"


def _kind_of(package: str, otherwise: str) -> str:
    return next((kind for kind, pattern in _PACKAGE_KINDS.items() if re.fullmatch(pattern, package)), otherwise)
