"""Reading reports back: a `report.json`, a folder with some, or the output of `--json`."""

import json
from pathlib import Path

from pydantic import BaseModel, ValidationError

from opbake.contents.model import Contents
from opbake.errors import BadInput
from opbake.registry.release import Release
from opbake.report.json import SCHEMA_VERSION
from opbake.text import read_typed_file

MAX_REPORT_BYTES = 64 << 20
_FIX = "Name a report.json that `opbake build` wrote, or a folder that holds some."


class SavedReport(BaseModel, frozen=True):
    id: str = "the image"
    ok: bool
    proof: dict[str, str]
    release: Release | None = None
    contents: Contents | None = None


def read_reports(path: Path) -> list[SavedReport]:
    files = sorted(path.rglob("report.json")) if path.is_dir() else [path]
    if not files:
        raise BadInput("invalid-report", f"{path} holds no report.json.", _FIX)
    return [report for file in files for report in _read(file)]


def _read(file: Path) -> list[SavedReport]:
    try:
        fields = json.loads(read_typed_file(file, MAX_REPORT_BYTES))
        if fields["schema"] > SCHEMA_VERSION:
            raise BadInput("invalid-report", f"{file} has the later format {fields['schema']}.", "Upgrade opbake.")
        return [SavedReport.model_validate(each) for each in fields.get("targets") or [fields]]
    except (ValidationError, ValueError, TypeError, KeyError, RecursionError):
        raise BadInput("invalid-report", f"{file} is not a report of opbake's, or is damaged.", _FIX) from None
