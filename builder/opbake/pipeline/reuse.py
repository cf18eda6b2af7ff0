"""A proof is reused for as long as the image, what went into it and the checks are the same."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import opbake
from opbake.host.engines import Image
from opbake.model.choices import Required
from opbake.model.contents import Contents
from opbake.pipeline.evidence import EvidenceFolder
from opbake.pipeline.inputs import Inputs
from opbake.pipeline.result import BuildResult
from opbake.verify.verdict import Verdict


def fingerprint(inputs: Inputs, bases: Sequence[Image | None], required: Required, *stamps: str) -> str:
    """The inputs, with what else a proof depends on. `stamps` are the labels that no input decides."""
    parts = [inputs.label, [base and base.id for base in bases], required, stamps]
    digest = hashlib.sha256(json.dumps(parts).encode())
    # The checks draw on most of opbake, so any change to it counts as a change to them.
    for module in sorted(Path(opbake.__file__).parent.rglob("*.py")):
        digest.update(module.read_bytes())
    return digest.hexdigest()


def earlier_proof(result: BuildResult, tagged: Image) -> BuildResult | None:
    if not EvidenceFolder(result.folder).is_whole():
        return None
    try:
        report = json.loads(result.report_file.read_bytes())
        same = (report["fingerprint"], report["image_id"]) == (result.fingerprint, tagged.id)
        if same and report["ok"] and (wheel := result.folder / report["wheel"]).is_file():
            verdict, contents = Verdict.of_json(report), Contents.model_validate(report["contents"])
            return replace(result, candidate=tagged, verdict=verdict, contents=contents, wheel=wheel, reused=True)
    except (OSError, ValueError, KeyError, TypeError):
        pass
    return None
