"""From evidence to a verdict."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from opbake.guest.probe.numerics import COMPARISONS
from opbake.model.accelerators import Accelerator
from opbake.model.checks import Check, Finding, Status, failed
from opbake.model.choices import Required
from opbake.model.ops import Op
from opbake.verify.observations import Evidence
from opbake.verify.rules import (
    as_asked,
    config_checks,
    extension_checks,
    fabric,
    frameworks_check,
    layer_checks,
    machine_code,
    on_cards,
    op_loading,
    other_packages,
    package_code,
    rdma_check,
    running,
    runtime_jit,
    soak_checks,
    start_check,
    team_checks,
)
from opbake.verify.verdict import Proof, Verdict

_Rules = Sequence[tuple[str, Callable[..., Finding | None]]]

# Causes come before their effects, as the first failure is the one that a summary shows.
_IMAGE_RULES: _Rules = (
    ("labels", as_asked.labels),
    ("platform", as_asked.platform),
    ("start", start_check.start),
    ("accelerator", op_loading.accelerator),
    ("import", running.imports),
    ("abi", op_loading.abi),
    ("versions", as_asked.versions),
    ("unprivileged", running.unprivileged),
    ("import-with-device", running.import_with_device),
    ("device-code", machine_code.torch_device_code),
    ("driver", on_cards.driver),
    ("card", on_cards.torch_card),
)
_OP_RULES: _Rules = (
    ("prebuilt", op_loading.prebuilt),
    ("vendor", op_loading.vendor),
    ("device-code", machine_code.device_code),
    ("cpu-baseline", machine_code.cpu_baseline),
    ("card", on_cards.card),
    ("seccomp", running.seccomp),
    ("numerics", on_cards.numerics),
    ("soak", soak_checks.use),
)
_EXTENSION_RULES: _Rules = (
    ("prebuilt", extension_checks.prebuilt),
    ("device-code", extension_checks.device_code),
    ("cpu-baseline", extension_checks.cpu_baseline),
    ("card", extension_checks.card),
    ("numerics", lambda evidence, extension: layer_checks.numerics(evidence, extension.name)),
)
_PACKAGE_RULES: _Rules = (
    ("device-code", package_code.device_code),
    ("card", package_code.card),
    ("numerics", layer_checks.numerics),
)
_TRAINING_RULES: _Rules = (
    ("runtime-jit", runtime_jit.runtime_jit),
    ("packages", other_packages.packages),
    ("frameworks", frameworks_check.frameworks),
    ("rdma", rdma_check.rdma),
)
# An op that loads into the wrong torch, or for the wrong accelerator, has proved nothing.
_BINDS_EVERY_OP = ("accelerator", "abi")


def judge(evidence: Evidence) -> Verdict:
    """Apply every rule, and work out how far each op and extension is proved."""
    checks = _apply(_IMAGE_RULES, None, evidence)
    binding = [check for check in checks if check.id in _BINDS_EVERY_OP]
    proof = {}
    for op in evidence.ops:
        own = _apply(_OP_RULES, op.name, evidence, op)
        proof[op.name] = _level(binding + own, Proof.VENDOR if evidence.uses_vendor_kernel(op) else Proof.LOADED)
        checks += own
    shortfalls = list(_shortfalls(proof, evidence.expected.required))
    for extension in evidence.expected.extensions:
        own = _apply(_EXTENSION_RULES, extension.name, evidence, extension)
        proof[extension.name] = _level(own, Proof.NONE if own[0].status is Status.SKIP else Proof.LOADED)
        checks += own
    built = {extension.name for extension in evidence.expected.extensions}
    for name in sorted({*evidence.facts.examined, *layer_checks.to_compare(evidence)} - built):
        own = _apply(_PACKAGE_RULES, name, evidence, name)
        if any(check.id == "numerics" for check in own):
            proof[name] = _level(own, Proof.LOADED if other_packages.is_loaded(evidence, name) else Proof.NONE)
        checks += own
    checks += _apply(_TRAINING_RULES, None, evidence)
    checks += config_checks.configs(evidence)
    checks += [Check.of("user", None, team_checks.user_check(evidence, check)) for check in evidence.expected.checks]
    checks += _apply([("soak", soak_checks.soak), ("fabric", fabric.fabric)], None, evidence)
    return Verdict(proof, (*checks, *shortfalls))


def _apply(rules: _Rules, subject: str | None, *arguments: object) -> list[Check]:
    """Make a check of each rule's finding. A rule that does not apply returns None."""
    findings = {id: rule(*arguments) for id, rule in rules}
    return [Check.of(id, subject, finding) for id, finding in findings.items() if finding]


def _level(checks: list[Check], uncompared: Proof) -> Proof:
    """Work out how far its checks prove an op or a package. `uncompared` is its level if no results matched."""
    statuses = {check.id: check.status for check in checks}
    numerics = statuses.pop("numerics", None)
    if Status.FAIL in statuses.values():
        return Proof.NONE
    if numerics is not Status.PASS:
        return uncompared
    return Proof.SOAKED if statuses.get("soak") is Status.PASS else Proof.COMPUTED


def _shortfalls(proof: dict[str, Proof], required: Required) -> Iterator[Check]:
    fix = f"See its {'soak' if required is Required.SOAKED else 'numerics'} check for the reason."
    for op, level in proof.items():
        if level is not Proof.NONE and not level.meets(required):
            message = f"It is proved only as far as `{level}`, and `{required}` is required."
            yield Check.of("require", op, failed(message, fix))


def unreachable_without_device(ops: Iterable[Op], accelerator: Accelerator) -> list[str]:
    """List the ops that cannot be proved `computed` on a machine with no card."""
    return [op.name for op in ops if op.name not in COMPARISONS or (op.kernels and accelerator.device_nodes)]
