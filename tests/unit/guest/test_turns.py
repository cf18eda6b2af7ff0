import os
import subprocess
import sys

import pytest

from opbake.guest.steps.jobs import own_turn

OTHER_COMPILE = """
import pathlib, sys
from opbake.guest.steps.jobs import own_turn
print("ready", flush=True)
with own_turn(pathlib.Path(sys.argv[1])):
    pass
"""


def test_a_compile_waits_for_those_of_its_own_build_and_for_no_other(tmp_path, monkeypatch):
    def start(process):
        command = [sys.executable, "-c", OTHER_COMPILE, tmp_path]
        return subprocess.Popen(command, env=os.environ | {"OPBAKE_PROCESS": process}, stdout=subprocess.PIPE)

    monkeypatch.setenv("OPBAKE_PROCESS", "1")
    with own_turn(tmp_path):
        with start("2") as stranger:
            assert stranger.wait(60) == 0
        own = start("1")
        own.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            own.wait(0.5)
    with own:
        assert own.wait(60) == 0
