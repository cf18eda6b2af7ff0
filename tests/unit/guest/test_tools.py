import os
import subprocess
import sys

import pytest

from tests.support.index import package_index, standin_wheel

INSTALL = """
import sys
from opbake.guest.protocol import ToolsRequest
from opbake.guest.steps import tools
tools.TOOLS = sys.argv[1]
tools.install_tools(ToolsRequest(("uv",)))
"""


@pytest.mark.slow
def test_pip_takes_a_tool_from_the_first_index_that_has_it(index, tmp_path):
    standin_wheel(tmp_path / "private", "uv", "0.13.0", "tqdm")
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    with package_index(tmp_path / "private", token="an0ther-t0ken") as private:
        env = os.environ | {"PIP_EXTRA_INDEX_URL": private.url, "PYTHONPATH": os.pathsep.join(sys.path)}
        subprocess.run([tmp_path / "venv/bin/python", "-c", INSTALL, tmp_path / "tools"], env=env, check=True)
    assert {path.stem for path in tmp_path.glob("tools/*.dist-info")} == {"uv-0.13.0", "tqdm-1.0"}
