"""DeepSpeed's source, fetched by the build's own step and read without running any of it."""

import json
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from opbake.guest.protocol import ERROR_MARK
from opbake.guest.steps.fetch import FETCHED_MARK
from opbake.host.process import capture
from opbake.host.settings import Settings
from opbake.lock.format import Pin
from opbake.lock.layers import source_request
from opbake.model.errors import BadInput, Unavailable
from opbake.model.target import DeepSpeed


@dataclass(frozen=True)
class Source:
    pin: Pin
    requires: tuple[str, ...]


def read_source(deepspeed: DeepSpeed, earlier: Pin | None, settings: Settings) -> Source:
    """With an `earlier` pin of the same source, other contents are refused."""
    with tempfile.TemporaryDirectory(prefix="opbake-") as scratch:
        request, source = Path(scratch, "request.json"), Path(scratch, "source")
        request.write_text(json.dumps(source_request(deepspeed, earlier) | {"into": str(source)}), encoding="utf-8")
        command = [sys.executable, "-m", "opbake.guest.steps.fetch", str(request)]
        finished = capture(command, env=settings.host_environment(), timeout=3600)
        for line in finished.stdout.decode(errors="replace").splitlines():
            if line.startswith(ERROR_MARK):
                refusal = json.loads(settings.redact(line.removeprefix(ERROR_MARK)))
                raise (Unavailable if refusal["code"] in ("index-unavailable", "download-failed") else BadInput)(
                    **refusal
                )
            if line.startswith(FETCHED_MARK):
                return Source(Pin.model_validate_json(line.removeprefix(FETCHED_MARK)), _requirements(source))
    message = f"DeepSpeed {deepspeed} cannot be fetched: {settings.redact(finished.error_line)}"
    raise Unavailable("index-unavailable", message, "Check the network and the index's settings.")


def _requirements(source: Path) -> tuple[str, ...]:
    lines = (source / "requirements/requirements.txt").read_text(encoding="utf-8").splitlines()
    return tuple(filter(None, (line.partition("#")[0].strip() for line in lines)))
