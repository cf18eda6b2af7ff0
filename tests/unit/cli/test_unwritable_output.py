import os
import subprocess
from pathlib import Path

import pytest

from tests.support.cli import COMMAND


def list_into(stdout, *options):
    return subprocess.run([*COMMAND, "list", *options], stdout=stdout, stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize("options", [["--json"], []])
def test_a_full_disk_is_one_clear_error(options):
    with Path("/dev/full").open("w") as full:
        done = list_into(full, *options)
    assert (done.returncode, len(done.stderr.splitlines())) == (3, 2)
    assert done.stderr.startswith("error: The output cannot be written: No space left on device.")


@pytest.mark.parametrize("options", [["--json"], []])
def test_a_closed_pipe_ends_quietly(options):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        done = list_into(pipe, *options)
    assert (done.returncode, done.stderr) == (1, "")
