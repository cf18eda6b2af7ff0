"""Judging a SIF, and telling when this shell's settings would change it in a real job."""

import json
import os
import pkgutil
from dataclasses import replace

from opbake.host.apptainer import Apptainer
from opbake.host.engines import Image, Sandbox
from opbake.model.checks import Check, warned
from opbake.verify import verify_image
from opbake.verify.device_options import DeviceRun
from opbake.verify.expectation import Expectation
from opbake.verify.verdict import Verdict

_FIND_MODULES = """
import importlib.util, json, sys
print(json.dumps([name for name in json.load(sys.stdin) if importlib.util.find_spec(name)]))
"""
_FIX = "Unset it in your job script, or run the job with `apptainer exec --cleanenv`."


def verify_sif(
    apptainer: Apptainer, image: Image, python: str | None, expected: Expectation, device_run: DeviceRun | None = None
) -> Verdict:
    verdict = verify_image(apptainer, image, python, expected, device_run)
    warnings = []
    # The image's own value of a variable wins over the host's.
    inherited = {name: value for name, value in os.environ.items() if name not in image.env}
    if inherited.get("PYTHONHOME"):
        warnings.append("Your PYTHONHOME would reach the image in a job, and hide its Python's own library.")
    hidden = _shared_modules(apptainer, image, python or "python3", inherited.get("PYTHONPATH", ""))
    if hidden:
        warnings.append(f"Your PYTHONPATH would reach the image in a job, and hide its {', '.join(hidden)}.")
    checks = [Check.of("host", None, warned(message, _FIX)) for message in warnings]
    return replace(verdict, checks=(*verdict.checks, *checks))


def _shared_modules(apptainer: Apptainer, image: Image, python: str, search_path: str) -> list[str]:
    """List the modules that both the image and these folders of the host's have."""
    folders = [folder for folder in search_path.split(os.pathsep) if folder]
    names = sorted({module.name for module in pkgutil.iter_modules(folders)} - {"__main__"})
    if not names:
        return []
    found = apptainer.run(image.id, [python, "-c", _FIND_MODULES], Sandbox.STRICT, stdin=json.dumps(names).encode())
    return list(json.loads(found.stdout.splitlines()[-1])) if found.ok else []
