"""Small images on their way to a registry."""

import json
import uuid

import pytest

from opbake.cli.output.progress import Progress
from opbake.host.registry import Manifest
from opbake.matrix import load_matrix
from opbake.model.choices import Promote
from opbake.model.references import Reference
from opbake.pipeline.evidence.folder import EvidenceFolder
from opbake.pipeline.evidence.report import Report
from opbake.pipeline.result import BuildResult
from opbake.release.publishing import publish
from tests.support.cli import NATIVE, write_matrix
from tests.support.images import build_image

CPU = {"accelerator": "cpu", "torch": "2.13.0", "platform": str(NATIVE)}
# For a test of what happens after the upload, in which the engine has no part.
on_one_engine = pytest.mark.parametrize("engine", ["podman"], indirect=True)


@pytest.fixture
def built(engine, tmp_path):
    """Stands in for two targets that have passed their checks."""

    def results(folder="dist", payload=b"", **targets):
        made = []
        for target in load_matrix(write_matrix(tmp_path, **(targets or {"one": CPU, "two": CPU}))).targets:
            files = {"data": uuid.uuid4().bytes + payload}
            image = build_image(engine, "FROM scratch\nCOPY data /", files, platform=target.platform)
            (tmp_path / folder / target.id).mkdir(parents=True)
            report = Report(
                ok=True, proof={}, **target.as_json(), image=target.image, image_id=image.id, digest=image.id
            )
            made.append(BuildResult(target, EvidenceFolder(tmp_path / folder / target.id), report, image))
            made[-1].evidence.write("sbom.cdx.json", json.dumps({"bomFormat": "CycloneDX", "serialNumber": image.id}))
            made[-1].save()
        return made

    return results


@pytest.fixture
def push(engine, registry):
    registry.log_in(engine)

    def published(results, when=Promote.ALL, signer=None):
        return publish(results, engine, Reference(registry.host, "team"), when, Progress, signer)

    return published


def index_of(annotations=None, **by_architecture):
    kind = "application/vnd.oci.image.index.v1+json"
    listed = [
        {"mediaType": each.media_type, "digest": each.digest, "size": len(each.content)}
        | {"platform": {"os": "linux", "architecture": architecture}}
        for architecture, each in by_architecture.items()
    ]
    index = {"schemaVersion": 2, "mediaType": kind, "manifests": listed, "annotations": annotations or {}}
    return Manifest(kind, json.dumps(index).encode())


def moving(registry):
    return {tag: digest for tag, digest in registry.tags("team").items() if "-" not in tag}


def digests(results):
    return {result.target.id: json.loads(report_file(result).read_text())["digest"] for result in results}


def report_file(result):
    return result.evidence.path / "report.json"
