"""A team's uv project, made by the real uv on the stand-in index."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from opbake.host.settings import Settings
from opbake.lock.resolver import Resolver
from opbake.matrix import load_matrix
from opbake.model.choices import Pull
from tests.support.cli import write_matrix
from tests.support.git import write_files
from tests.support.index import standin_torch, standin_wheel

PYTHON = "{}.{}".format(*sys.version_info)
CPU = {"accelerator": "cpu", "torch": "2.12.0", "deepspeed": "0.20.2", "python": PYTHON}
BUILD_SYSTEM = "[build-system]\nrequires = ['setuptools']\n"


def project(name, *dependencies, more=BUILD_SYSTEM):
    fields = f"name = '{name}'\nversion = '1'\nrequires-python = '>=3.10'\ndependencies = {list(dependencies)}"
    return f"[project]\n{fields}\n{more}"


def target_with(*pip, **keys):
    return load_matrix(write_matrix(Path(), train=CPU | {"pip": list(pip)} | keys)).targets[0]


def lock_of(target, earlier=None, **options):
    return Resolver(Settings.of_machine(target), Pull.NEVER, print).lock(target, earlier, **options)


def versions(lock, *names):
    return [lock.versions().get(name) for name in names]


@pytest.fixture
def uv(index, monkeypatch):
    """Run uv in the project. The default index has the builds of torch for CUDA, as PyPI has."""
    monkeypatch.delenv("UV_NO_CONFIG")
    for variable in ("XDG_CONFIG_HOME", "XDG_CONFIG_DIRS"):
        monkeypatch.setenv(variable, str(index.folder / "no-settings"))
    standin_torch(index.folder, "2.12.0", "sympy", "nvidia-nccl-cu13==2.30", "triton==3.7")
    for name, version in (("nvidia-nccl-cu13", "2.30"), ("triton", "3.7"), ("tabulate", "0.8.10")):
        standin_wheel(index.folder, name, version)

    def run(*arguments):
        env = os.environ | {"UV_DEFAULT_INDEX": index.url, "UV_PYTHON": sys.executable}
        done = subprocess.run([find_uv_bin(), *arguments], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture
def team(index, uv):
    """Write a project and lock it. Afterwards the index has a newer tabulate."""

    def locked(*dependencies, more=BUILD_SYSTEM, files=None):
        write_files(Path(), {"pyproject.toml": project("team", *dependencies, more=more), **(files or {})})
        uv("lock")
        standin_wheel(index.folder, "tabulate", "0.10.0")

    return locked
