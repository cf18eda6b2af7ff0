"""A proof that this machine cannot give is refused before anything is built."""

import os

from tests.support.cli import opbake, write_matrix


def test_computed_without_a_device_is_refused_before_the_build(tmp_path):
    write_matrix(tmp_path, gpu={"accelerator": "cuda", "torch": "2.14.1", "ops": ["fused_adam", "cpu_adam"]})
    # With no engine on the path, a build that did start would end at once, and with another status.
    ran = opbake("build", "--require", "computed", cwd=tmp_path, env=os.environ | {"PATH": str(tmp_path)})
    assert ran.status == 2
    assert "cannot reach `computed` without a device, because of fused_adam." in " ".join(ran.stderr.split())
    assert not (tmp_path / "dist").exists()
