"""Reading reports back: a `report.json`, a folder with some, or the output of `--json`."""

import json
from pathlib import Path

from pydantic import BaseModel, ValidationError

from opbake.host.files import read_text
from opbake.model.contents import Contents
from opbake.model.errors import BadInput
from opbake.model.release import SCHEMA_VERSION, Release
from opbake.pipeline.evidence import REPORT, TAGGED

MAX_REPORT_BYTES = 64 << 20
_FIX = "Name a report.json that `opbake build` wrote, or a folder that holds some."


class SavedReport(BaseModel, frozen=True):
    id: str = "the image"
    ok: bool
    proof: dict[str, str]
    release: Release | None = None
    contents: Contents | None = None


def read_reports(path: Path) -> list[SavedReport]:
    files = _reports_under(path) if path.is_dir() else [path]
    if not files:
        raise BadInput("invalid-report", f"{path} holds no report.json.", _FIX)
    return [report for file in files for report in _read(file)]


def _reports_under(folder: Path) -> list[Path]:
    """Beside a failed build's report, `tagged/` holds that of an earlier release."""
    files = sorted(folder.rglob(REPORT))
    return [file for file in files if not (file.parent.name == TAGGED and file.parents[1] / REPORT in files)]


def _read(file: Path) -> list[SavedReport]:
    try:
        fields = json.loads(read_text(file, MAX_REPORT_BYTES))
        if fields["schema"] > SCHEMA_VERSION:
            raise BadInput(
                "invalid-report", f"{file} has format version {fields['schema']}, which is too new.", "Upgrade opbake."
            )
        return [SavedReport.model_validate(each) for each in fields.get("targets") or [fields]]
    except (ValidationError, ValueError, TypeError, KeyError, RecursionError):
        raise BadInput("invalid-report", f"{file} is not an opbake report, or is damaged.", _FIX) from None
