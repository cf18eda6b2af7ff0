"""From evidence to a verdict."""

from opbake.ops import Op
from opbake.verify.evidence import Evidence
from opbake.verify.rules import binaries, loading, request, running
from opbake.verify.verdict import Check, Proof, Status, Verdict, failed

# Causes come before their effects, as the first failure is the one that a summary shows.
_IMAGE_RULES = (
    ("accelerator", loading.accelerator),
    ("import", running.imports),
    ("abi", loading.abi),
    ("versions", request.versions),
    ("unprivileged", running.unprivileged),
    ("import-with-device", running.import_with_device),
    ("device-code", binaries.torch_device_code),
)
_OP_RULES = (
    ("prebuilt", loading.prebuilt),
    ("vendor", loading.vendor),
    ("device-code", binaries.device_code),
    ("cpu-baseline", binaries.cpu_baseline),
    ("numerics", running.numerics),
)
# An op that loads into the wrong torch, or for the wrong accelerator, has proved nothing.
_BINDS_EVERY_OP = ("accelerator", "abi")


def judge(evidence: Evidence) -> Verdict:
    checks = [Check.of(id, None, finding) for id, rule in _IMAGE_RULES if (finding := rule(evidence))]
    binding = [check for check in checks if check.id in _BINDS_EVERY_OP]
    proof = {}
    for op in evidence.expected.ops_on(evidence.accelerator):
        own = [Check.of(id, op.name, finding) for id, rule in _OP_RULES if (finding := rule(evidence, op))]
        proof[op.name] = _level(evidence, op, binding + own)
        checks += own
        if proof[op.name] is not Proof.NONE and not proof[op.name].meets(evidence.expected.required):
            message = f"It is proved only as far as `{proof[op.name]}`, and `{evidence.expected.required}` is required."
            checks.append(Check.of("require", op.name, failed(message, "See its numerics check for the reason.")))
    return Verdict(proof, tuple(checks))


def _level(evidence: Evidence, op: Op, checks: list[Check]) -> Proof:
    statuses = {check.id: check.status for check in checks}
    computed = statuses.pop("numerics") is Status.PASS
    if Status.FAIL in statuses.values():
        return Proof.NONE
    if evidence.is_vendors(op):
        return Proof.VENDOR
    return Proof.COMPUTED if computed else Proof.LOADED
