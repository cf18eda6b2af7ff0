"""The dnf side of system.sh, on stand-ins for microdnf and rpm. The apt side runs in every real build."""

import shutil
import subprocess
from pathlib import Path

import pytest

from opbake import guest


@pytest.fixture
def install(tmp_path):
    (tmp_path / "tr").symlink_to(shutil.which("tr"))

    def run(*packages, programs):
        for name, script in programs.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)
        command = ["/bin/sh", Path(guest.__file__).parent / "steps/system.sh", "install", *packages]
        return subprocess.run(command, env={"PATH": str(tmp_path)}, capture_output=True, text=True)

    return run


@pytest.mark.parametrize("manager", ["dnf", "microdnf"])
def test_only_what_is_missing_and_meant_for_dnf_is_installed(install, manager):
    programs = {manager: 'echo "$@"', "rpm": '[ "$4" = present ]'}
    done = install("apt:libaio-dev", "dnf:libaio-devel", "present", "git", programs=programs)
    assert done.returncode == 0
    assert "-y --setopt=install_weak_deps=0 --nodocs install libaio-devel git\n-y clean all\n" in done.stdout


def test_a_base_with_no_package_manager_is_refused(install):
    done = install("git", programs={})
    assert (done.returncode, "no-package-manager" in done.stdout) == (1, True)
