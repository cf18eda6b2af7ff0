"""A proof stands for as long as the image, what went into it and the checks are the same."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import opbake
from opbake.build.result import BuildResult
from opbake.choices import Required
from opbake.contents.model import Contents
from opbake.engines import Image
from opbake.verify.verdict import Verdict


def fingerprint(
    files: Mapping[str, str], wheels: Mapping[str, Path], bases: Sequence[Image | None], required: Required
) -> str:
    inputs = [
        files,
        {name: path.stat().st_size for name, path in wheels.items()},
        [base and base.id for base in bases],
        required,
    ]
    digest = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode())
    # The checks draw on most of opbake, so any change to it counts as a change to them.
    for module in sorted(Path(opbake.__file__).parent.rglob("*.py")):
        digest.update(module.read_bytes())
    return digest.hexdigest()


def earlier_proof(result: BuildResult, tagged: Image) -> BuildResult | None:
    try:
        report = json.loads(result.report_file.read_bytes())
        same = (report["fingerprint"], report["image_id"]) == (result.fingerprint, tagged.id)
        if same and report["ok"] and (wheel := result.folder / report["wheel"]).is_file():
            verdict, contents = Verdict.of_json(report), Contents.model_validate(report["contents"])
            return replace(result, candidate=tagged, verdict=verdict, contents=contents, wheel=wheel, reused=True)
    except (OSError, ValueError, KeyError, TypeError):
        pass
    return None
