"""A released report, and the keys of today's, with a real registry."""

import json

from tests.released.interface import key_paths
from tests.support.cli import opbake
from tests.support.pinned import PINNED, released_keys
from tests.support.releases import moving


def test_promote_reads_a_released_report(registry, built, push, tmp_path):
    """The report's own image is gone, so it is pointed at a small one."""
    one, _ = push(built())
    report = json.loads((PINNED / "report.json").read_text())
    report["release"] |= {"repository": one.release.repository, "digest": one.release.digest}
    (tmp_path / "report.json").write_text(json.dumps(report))

    ran = opbake("promote", tmp_path / "report.json", "--json")
    assert (ran.status, moving(registry)["team"]) == (0, one.release.digest)
    assert released_keys("promote") <= key_paths(ran.json)
    assert report.keys() <= json.loads(one.report_file.read_text()).keys()
