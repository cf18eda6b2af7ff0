"""A virtualenv that stands in for an image, in which the guest's own steps install with the real uv."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

from opbake import guest
from opbake.host import wheelhouse
from opbake.host.settings import Settings
from opbake.lock.machine import local_files, obeying
from opbake.pipeline.render.requests import step_requests

# Without the parts that set file times and compilers outside the workspace.
_STEPS = """
import sys
from guest.protocol import BUILT, InstallRequest, WheelsRequest, run_step
from guest.steps import install, wheels
if sys.argv[2] == "wheels":
    BUILT.mkdir()
    run_step(wheels.build_missing, WheelsRequest)
elif sys.argv[2] == "torch":
    run_step(lambda request: install.install_torch(request, request.torch), InstallRequest)
else:
    run_step(install.install_packages, InstallRequest)
"""


class StandInImage:
    def __init__(self, folder, *base_wheels):
        """With `base_wheels`, it is a base that brings torch."""
        self.folder, self.venv = folder, folder / ("base" if base_wheels else "venv")
        uv = [find_uv_bin(), "--quiet", "--no-config"]
        subprocess.run([*uv, "venv", "--no-project", f"--python={sys.executable}", self.venv], check=True)
        if base_wheels:
            subprocess.run([*uv, "pip", "install", f"--python={self.venv}", "--no-deps", *base_wheels], check=True)
        self.packages = next(self.venv.glob("lib/*/site-packages"))
        # uv and unearth are the tests' own.
        (folder / "tools/bin").mkdir(parents=True)
        (folder / "tools/bin/uv").symlink_to(find_uv_bin())
        for library in Path(sys.modules["packaging"].__file__).parents[1].iterdir():
            (folder / "tools" / library.name).symlink_to(library)
        shutil.copytree(Path(guest.__file__).parent, folder / "guest")
        protocol = folder / "guest/protocol.py"
        moved = protocol.read_text().replace("/opt/opbake", str(folder))
        protocol.write_text(moved.replace("/run/find-links", str(folder / wheelhouse.PACKAGE_LINKS)))

    def build(self, target, lock=None):
        """Install torch and the team's packages, and return what the failing step printed, if one fails."""
        settings = Settings.of_machine(target)
        target = obeying(target, lock, settings)
        files = local_files(target, lock, settings)
        for place in (wheelhouse.PACKAGE_LINKS, wheelhouse.SOURCE_LINKS):
            (self.folder / place).mkdir(parents=True)
        wheelhouse.stage(files, self.folder)
        requests = step_requests(target, lock, files)
        steps = [(name, "torch") for name in requests if name.startswith("torch")]
        for name, kind in (*steps, ("extras", "wheels"), ("extras", "install")):
            (self.folder / "request.json").write_text(requests[name].to_json())
            command = [self.venv / "bin/python", "-c", _STEPS, "request.json", kind]
            env = {"PATH": os.environ["PATH"], **settings.variables}
            ran = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True)
            assert "Traceback" not in ran.stderr, ran.stderr
            if ran.returncode:
                return ran.stdout + ran.stderr
        return ""

    def versions(self):
        stems = (path.stem.split("-") for path in self.packages.glob("*.dist-info"))
        return {name.replace("_", "-"): version for name, version in stems}
