"""A released report, with a real registry."""

import json

from tests.released.interface import key_paths
from tests.support.cli import opbake
from tests.support.pinned import PINNED, released_keys
from tests.support.releases import moving


def test_promote_reads_a_released_report(registry, built, push, tmp_path):
    """The report's own image is gone, so it is pointed at a small one."""
    one, _ = push(built())
    report = json.loads((PINNED / "report.json").read_text())
    report["release"] |= {"repository": one.report.release.repository, "digest": one.report.release.digest}
    (tmp_path / "report.json").write_text(json.dumps(report))

    ran = opbake("promote", tmp_path / "report.json", "--json")
    assert (ran.status, moving(registry)["team"]) == (0, one.report.release.digest)
    assert released_keys("promote") <= key_paths(ran.json)
