"""Judging an image or a Python environment."""

from pathlib import Path

from opbake.host.engines import Engine, Image, Sandbox
from opbake.model.checks import Check, failed
from opbake.model.errors import Failed
from opbake.verify.device_checks import conclude
from opbake.verify.device_options import DeviceRun
from opbake.verify.evidence import Evidence
from opbake.verify.expectation import Expectation
from opbake.verify.probing import find_python, probe_image, probe_python, read_extension_libraries
from opbake.verify.runners import ImageRunner, LocalRunner
from opbake.verify.user_checks import run_user_checks
from opbake.verify.verdict import Proof, Verdict


def verify_image(
    engine: Engine, image: Image, python: str | None, expected: Expectation, device_run: DeviceRun | None = None
) -> Verdict:
    try:
        python = python or find_python(engine, image)
    except Failed as error:
        check = Check.of("import", None, failed(error.message, error.fix))
        return Verdict({op.name: Proof.NONE for op in expected.ops}, (check,))
    facts = strict = probe_image(engine, image, python, expected, Sandbox.STRICT)
    if strict.failures():
        # A second run tells what is broken from what only lacks privileges.
        facts = probe_image(engine, image, python, expected, Sandbox.AS_ROOT)
    sandbox = Sandbox.AS_ROOT if strict.failures().keys() - facts.failures().keys() else Sandbox.STRICT
    runner = ImageRunner(engine, image, python, sandbox)
    libraries, results = read_extension_libraries(runner, facts, expected), run_user_checks(runner, expected.checks)
    return conclude(runner, Evidence(facts, expected, strict, libraries=libraries, user_checks=results), device_run)


def verify_python(python: Path, expected: Expectation, device_run: DeviceRun | None = None) -> Verdict:
    return conclude(LocalRunner(python), Evidence(probe_python(python, expected), expected), device_run)
