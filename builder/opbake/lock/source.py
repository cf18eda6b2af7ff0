"""The sources of DeepSpeed and of extensions, fetched by the build's own steps and read without running them."""

import contextlib
import json
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement

from opbake.guest.protocol import ERROR_MARK, FETCHED_MARK, DownloadRequest, SourceRequest, StepError, name_in
from opbake.guest.steps.sources import project_folder
from opbake.host.process import capture
from opbake.host.settings import Settings
from opbake.lock.extensions import for_toolkit
from opbake.lock.format import Pin
from opbake.lock.layers import source_request
from opbake.lock.uv_resolver import as_host_errors
from opbake.matrix.requirements.projects import declared_by, read_toml, requirements_of
from opbake.model.errors import Unavailable
from opbake.model.packages import Extension
from opbake.model.target import DeepSpeed, Target


@dataclass(frozen=True)
class Source:
    pin: Pin
    requires: tuple[str, ...]


def read_source(deepspeed: DeepSpeed, earlier: Pin | None, settings: Settings) -> Source:
    """Fetch DeepSpeed's source. With an `earlier` pin of the same source, other contents are refused."""
    with _fetched("fetch", source_request(deepspeed, earlier), f"DeepSpeed {deepspeed}", settings) as (pin, folder):
        return Source(pin, _requirements(folder))


def read_extension(extension: Extension, line: str, target: Target, settings: Settings) -> Source:
    """Fetch an extension's source, and read the requirements that it declares. Its setup.py would import torch."""
    with _fetched("sources", DownloadRequest(line, target.python, into=""), extension.name, settings) as (pin, folder):
        declared, extras = declared_by(project_folder(line, folder)), tuple(Requirement(extension.requirement).extras)
        requires = requirements_of(extension.name, declared.requires or (), extras, target.markers)
        return Source(pin, tuple(for_toolkit(required, extension, target) for required in requires))


def read_build_requirements(line: str, python: str, settings: Settings) -> list[str]:
    """Fetch the source that a requirement names, and return the requirements that build it."""
    with _fetched("sources", DownloadRequest(line, python, into=""), name_in(line), settings) as (_, folder):
        return build_requirements(project_folder(line, folder))


def build_requirements(project: Path) -> list[str]:
    build_system = read_toml(project / "pyproject.toml").get("build-system", {})
    return list(build_system.get("requires", ["setuptools"]))


@contextlib.contextmanager
def _fetched(
    step: str, request: SourceRequest | DownloadRequest, title: str, settings: Settings
) -> Iterator[tuple[Pin, Path]]:
    with tempfile.TemporaryDirectory(prefix="opbake-") as scratch:
        file, folder = Path(scratch, "request.json"), Path(scratch, "source")
        file.write_text(replace(request, into=str(folder)).to_json(), encoding="utf-8")
        command = [sys.executable, "-P", "-m", f"opbake.guest.steps.{step}", str(file)]
        finished = capture(command, env=settings.host_environment(), timeout=3600)
        for line in finished.stdout.decode(errors="replace").splitlines():
            if line.startswith(ERROR_MARK):
                with as_host_errors(settings):
                    raise StepError(**json.loads(line.removeprefix(ERROR_MARK)))
            if line.startswith(FETCHED_MARK):
                yield Pin.model_validate_json(line.removeprefix(FETCHED_MARK)), folder
                return
    message = f"{title} cannot be fetched: {settings.redact(finished.error_line)}"
    raise Unavailable("index-unavailable", message, "Check the network and the index's settings.")


def _requirements(source: Path) -> tuple[str, ...]:
    lines = (source / "requirements/requirements.txt").read_text(encoding="utf-8").splitlines()
    return tuple(filter(None, (line.partition("#")[0].strip() for line in lines)))
