"""From evidence to a verdict."""

from collections.abc import Iterator

from opbake.model.checks import Check, Status, failed
from opbake.model.choices import Required
from opbake.model.ops import Op
from opbake.verify.evidence import Evidence
from opbake.verify.rules import binaries, device, loading, request, running, soak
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
    if finding := soak.soak(evidence):
        checks.append(Check.of("soak", None, finding))
    return Verdict(proof, (*checks, *_shortfalls(proof, evidence.expected.required)))


def _level(evidence: Evidence, op: Op, checks: list[Check]) -> Proof:
    statuses = {check.id: check.status for check in checks}
    numerics = statuses.pop("numerics")
    if Status.FAIL in statuses.values():
        return Proof.NONE
    if statuses.get("soak") is Status.PASS and numerics is not Status.FAIL:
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
