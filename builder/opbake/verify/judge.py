"""From evidence to a verdict."""

from collections.abc import Iterable, Iterator

from opbake.guest.probe.numerics import COMPARISONS
from opbake.model.accelerators import Accelerator
from opbake.model.checks import Check, Status, failed
from opbake.model.choices import Required
from opbake.model.ops import Op
from opbake.verify.evidence import Evidence
from opbake.verify.rules import (
    binaries,
    device,
    extensions,
    loading,
    packages,
    request,
    running,
    runtime_jit,
    soak,
    training,
)
from opbake.verify.verdict import Proof, Verdict

# Causes come before their effects, as the first failure is the one that a summary shows.
_IMAGE_RULES = (
    ("accelerator", loading.accelerator),
    ("import", running.imports),
    ("abi", loading.abi),
    ("versions", request.versions),
    ("unprivileged", running.unprivileged),
    ("import-with-device", running.import_with_device),
    ("device-code", binaries.torch_device_code),
    ("driver", device.driver),
    ("card", device.torch_card),
)
_OP_RULES = (
    ("prebuilt", loading.prebuilt),
    ("vendor", loading.vendor),
    ("device-code", binaries.device_code),
    ("cpu-baseline", binaries.cpu_baseline),
    ("card", device.card),
    ("numerics", device.numerics),
    ("soak", soak.use),
)
_EXTENSION_RULES = (
    ("prebuilt", extensions.prebuilt),
    ("device-code", extensions.device_code),
    ("cpu-baseline", extensions.cpu_baseline),
)
_TRAINING_RULES = (
    ("runtime-jit", runtime_jit.runtime_jit),
    ("packages", packages.packages),
    ("frameworks", training.frameworks),
)
# An op that loads into the wrong torch, or for the wrong accelerator, has proved nothing.
_BINDS_EVERY_OP = ("accelerator", "abi")


def judge(evidence: Evidence) -> Verdict:
    checks = [Check.of(id, None, finding) for id, rule in _IMAGE_RULES if (finding := rule(evidence))]
    binding = [check for check in checks if check.id in _BINDS_EVERY_OP]
    proof = {}
    for op in evidence.ops:
        own = [Check.of(id, op.name, finding) for id, rule in _OP_RULES if (finding := rule(evidence, op))]
        proof[op.name] = _level(evidence, op, binding + own)
        checks += own
    shortfalls = list(_shortfalls(proof, evidence.expected.required))
    for extension in evidence.expected.extensions:
        own = [
            Check.of(id, extension.name, found) for id, test in _EXTENSION_RULES if (found := test(evidence, extension))
        ]
        is_sound = own[0].status is not Status.SKIP and all(check.status is not Status.FAIL for check in own)
        proof[extension.name] = Proof.LOADED if is_sound else Proof.NONE
        checks += own
    checks += [Check.of(id, None, finding) for id, rule in _TRAINING_RULES if (finding := rule(evidence))]
    checks += [Check.of("config", None, finding) for finding in training.configs(evidence)]
    checks += [Check.of("user", None, finding) for finding in training.user_checks(evidence)]
    if finding := soak.soak(evidence):
        checks.append(Check.of("soak", None, finding))
    return Verdict(proof, (*checks, *shortfalls))


def _level(evidence: Evidence, op: Op, checks: list[Check]) -> Proof:
    statuses = {check.id: check.status for check in checks}
    numerics = statuses.pop("numerics")
    if Status.FAIL in statuses.values():
        return Proof.NONE
    if statuses.get("soak") is Status.PASS and numerics is Status.PASS:
        return Proof.SOAKED
    if numerics is Status.PASS:
        return Proof.COMPUTED
    return Proof.VENDOR if evidence.uses_vendor_kernel(op) else Proof.LOADED


def _shortfalls(proof: dict[str, Proof], required: Required) -> Iterator[Check]:
    fix = f"See its {'soak' if required is Required.SOAKED else 'numerics'} check for the reason."
    for op, level in proof.items():
        if level is not Proof.NONE and not level.meets(required):
            message = f"It is proved only as far as `{level}`, and `{required}` is required."
            yield Check.of("require", op, failed(message, fix))


def unreachable_without_device(ops: Iterable[Op], accelerator: Accelerator) -> list[str]:
    """The ops that cannot be proved `computed` on a machine with no card."""
    return [op.name for op in ops if op.name not in COMPARISONS or (op.kernels and accelerator.device_nodes)]
