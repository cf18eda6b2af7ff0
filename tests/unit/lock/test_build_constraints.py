from pathlib import Path

import pytest

from opbake.model.errors import BadInput
from tests.support.index import standin_source, standin_wheel
from tests.support.standin_image import StandInImage
from tests.support.uv_projects import lock_of, target_with


@pytest.mark.slow
@pytest.mark.parametrize("locked", [True, False])
def test_a_build_constraint_gives_an_old_package_its_pkg_resources(index, locked, tmp_path):
    wheel = standin_wheel(tmp_path, "old", "1.0")
    backend = (
        f"import pkg_resources, shutil\ndef build_wheel(to, *_): shutil.copy('{wheel}', to); return '{wheel.name}'"
    )
    system = "build-system = {requires = ['setuptools'], build-backend = 'backend', backend-path = ['.']}"
    standin_source(index.folder, "old", "1.0", {"pyproject.toml": system, "backend.py": backend})
    standin_wheel(index.folder, "setuptools", "81.0", files={"pkg_resources.py": ""})
    standin_wheel(index.folder, "setuptools", "82.0")

    def fault(target, folder):
        try:
            return StandInImage(folder).build(target, lock_of(target) if locked else None)
        except BadInput as error:
            return error.fix

    assert "Write `setuptools<82` in a file build.txt" in fault(target_with("old"), tmp_path / "first")
    Path("build.txt").write_text("setuptools<82")
    assert fault(target_with("old", "--build-constraint build.txt"), tmp_path / "second") == ""
