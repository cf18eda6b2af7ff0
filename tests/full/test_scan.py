"""The workflows' scan, with the real grype on a real image's SBOM. Its database is a stand-in with two advisories."""

import contextlib
import json
import sqlite3
import subprocess

from opbake.pipeline.evidence.sbom import sbom_json
from opbake.verify.inventory import read_contents
from tests.support.git import write_files
from tests.support.installing import from_conda_forge
from tests.support.pipelines import github_job

METADATA = """
create table db_metadata (build_timestamp datetime, model integer, revision integer, addition integer);
insert into db_metadata values (datetime('now'), 6, 1, 4);
"""
# As in Debian's tracker, the first is filed under the source package.
ADVISORIES = f"""
insert into providers (id) values ('test');
insert into operating_systems (id, name, release_id, major_version, minor_version, label_version, codename, channel)
    values (1, 'debian', 'debian', '12', '', '', 'bookworm', '');
insert into packages values (1, 'deb', 'glibc'), (2, 'python', 'torch');
insert into blobs values (1, '{{"id": "MADE-UP-1"}}'), (2, '{{"id": "MADE-UP-2"}}'),
    (3, '{json.dumps({"ranges": [{"version": {"constraint": "< 99"}}]})}');
insert into vulnerability_handles (id, name, status, provider_id, blob_id)
    values (1, 'MADE-UP-1', 'active', 'test', 1), (2, 'MADE-UP-2', 'active', 'test', 2);
insert into affected_package_handles values (1, 1, 1, 1, 3), (2, 2, null, 2, 3);
"""


def execute(database, script):
    with contextlib.closing(sqlite3.connect(database)) as connection:
        connection.executescript(script)


def test_the_summary_shows_advisories_for_os_and_python_packages(builder, cpu, tmp_path, monkeypatch):
    grype = from_conda_forge("grype", "grype=0.110") / "bin/grype"
    for setting in ("DB_AUTO_UPDATE", "CHECK_FOR_APP_UPDATE", "DB_VALIDATE_BY_HASH_ON_START"):
        monkeypatch.setenv(f"GRYPE_{setting}", "false")
    monkeypatch.setenv("GRYPE_DB_CACHE_DIR", str(tmp_path / "cache"))
    execute(tmp_path / "vulnerability.db", METADATA)
    subprocess.run([grype, "db", "import", tmp_path / "vulnerability.db"], check=True)
    execute(tmp_path / "cache/6/vulnerability.db", ADVISORIES)

    image = builder.inspect(cpu["image"])
    sbom = sbom_json("cpu", image.id, read_contents(builder, image, "python3"), {}, {})
    write_files(tmp_path / "run", {"evidence/sbom.cdx.json": sbom})
    assert github_job("actions/scan/action.yml", None, tmp_path / "run", GRYPE=grype).status == 0
    found = {line.split()[0] for line in (tmp_path / "summary").read_text().splitlines() if "MADE-UP" in line}
    assert {"libc6", "torch"} <= found
