import textwrap

import pytest

from opbake.matrix import load_matrix
from opbake.model.problems import InvalidFile
from tests.support.index import package_index, standin_deepspeed, standin_wheel, use_only

STANDINS = "einops hjson msgpack ninja numpy packaging psutil py-cpuinfo setuptools sympy tqdm wheel"
HEADER = """\
version: 1
defaults: {base: "debian:12", deepspeed: 0.20.3, python: 3.11, torch: 2.14.1}
targets:
"""


@pytest.fixture
def load(tmp_path):
    """Takes the text under `targets:`, whose first line is then line 4, or a whole file as bytes."""

    def targets_of(text):
        if isinstance(text, str):
            text = (HEADER + textwrap.indent(textwrap.dedent(text).lstrip("\n"), "  ")).encode()
        (tmp_path / "matrix.yaml").write_bytes(text)
        return load_matrix(tmp_path / "matrix.yaml").targets

    return targets_of


@pytest.fixture
def refused(load):
    def problems_of(text):
        with pytest.raises(InvalidFile) as refusal:
            load(text)
        assert all(problem.hint for problem in refusal.value.problems)
        return refusal.value.problems

    return problems_of


@pytest.fixture
def index(tmp_path_factory, monkeypatch):
    """All that a CPU target asks for, as stand-ins. The working directory is an empty folder."""
    folder = tmp_path_factory.mktemp("index")
    for name in STANDINS.split():
        standin_wheel(folder, name, "1.0")
    for name, version in {"pydantic": "2.0", "uv": "0.13.1", "unearth": "0.17.0"}.items():
        standin_wheel(folder, name, version)
    standin_wheel(folder / "cpu", "torch", "2.12.0+cpu", "sympy")
    standin_deepspeed(folder, "0.20.2")
    monkeypatch.chdir(tmp_path_factory.mktemp("project"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path_factory.mktemp("uv")))
    with package_index(folder, token="t0ken-of-the-index") as server:
        use_only(server, monkeypatch)
        yield server
