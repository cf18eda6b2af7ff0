"""Judging an image or a Python environment."""

from dataclasses import replace
from pathlib import Path

from opbake.host.engines import Image, Runtime, Sandbox
from opbake.host.engines.emulation import is_emulated, refuse_crash
from opbake.model.checks import Check, Status, failed
from opbake.model.errors import Failed
from opbake.verify.device_checks import conclude
from opbake.verify.device_options import DeviceRun
from opbake.verify.expectation import Expectation
from opbake.verify.observations import Evidence
from opbake.verify.probing import find_python, probe, probe_start
from opbake.verify.runners import ImageRunner, LocalRunner
from opbake.verify.user_checks import run_user_checks
from opbake.verify.verdict import Proof, Verdict


def verify_image(
    engine: Runtime, image: Image, python: str | None, expected: Expectation, device_run: DeviceRun | None = None
) -> Verdict:
    """Check an image against an expectation. `python` replaces the interpreter that it names."""
    verdict = _examine_image(engine, image, python, expected, device_run)
    if not is_emulated(engine, image.architecture):
        return verdict
    for check in verdict.checks:
        if check.status is Status.FAIL:
            refuse_crash(check.message)
    return replace(verdict, emulated=True)


def _examine_image(
    engine: Runtime, image: Image, python: str | None, expected: Expectation, device_run: DeviceRun | None
) -> Verdict:
    try:
        python = python or expected.interpreter or find_python(engine, image)
    except Failed as error:
        check = Check.of("import", None, failed(error.message, error.fix))
        return Verdict({op.name: Proof.NONE for op in expected.ops_on()}, (check,))
    runner = ImageRunner(engine, image, python, Sandbox.STRICT)
    facts = strict = probe(runner, expected)
    if strict.failures():
        # A second run tells what is broken from what only lacks privileges.
        as_root = replace(runner, sandbox=Sandbox.AS_ROOT)
        facts = probe(as_root, expected)
        if strict.failures().keys() - facts.failures().keys():
            runner = as_root
    hanging_ops = facts.hanging_ops()
    if hanging_ops:
        # The `seccomp` check reports this. The other checks can still be made, with that one call allowed.
        runner = replace(runner, allow_pgetevents=True)
        facts = probe(runner, expected)
    start = probe_start(runner, expected)
    evidence = Evidence(
        facts,
        expected,
        strict,
        user_checks={} if start.setup else run_user_checks(runner, expected.checks),
        hanging_ops=hanging_ops,
        start=start,
        architecture=image.architecture,
        emulated=runner.is_emulated,
    )
    return conclude(runner, evidence, device_run)


def verify_python(python: Path, expected: Expectation, device_run: DeviceRun | None = None) -> Verdict:
    """Check a Python environment on this machine against an expectation."""
    runner = LocalRunner(python)
    facts = probe(runner, expected)
    return conclude(runner, Evidence(facts, expected, hanging_ops=facts.hanging_ops()), device_run)
