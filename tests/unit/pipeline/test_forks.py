"""`opbake wheel` never puts upstream's DeepSpeed in the place of a fork. The packages here are small stand-ins."""

import json
import shutil
from importlib.metadata import Distribution

import pytest

from opbake.model.errors import BadInput
from opbake.model.target import DeepSpeed
from opbake.pipeline.venv.forks import installed_commit, refuse_other_code

UPSTREAM = {"__init__.py": "", "ops/csrc/adam.cu": "kernel", "git_version_info_installed.py": "version = 1"}


def install(folder, files, origin=None):
    for name, text in files.items():
        (folder / "deepspeed" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "deepspeed" / name).write_text(text)
    info = folder / "deepspeed-0.20.3.dist-info"
    shutil.rmtree(info, ignore_errors=True)
    info.mkdir()
    (info / "METADATA").write_text("Name: deepspeed\nVersion: 0.20.3\n")
    (info / "RECORD").write_text("".join(f"deepspeed/{name},,\n" for name in files))
    if origin:
        (info / "direct_url.json").write_text(json.dumps(origin))
    return Distribution.at(info)


def judge(tmp_path, changes, origin=None):
    install(tmp_path / "source", UPSTREAM)
    refuse_other_code(install(tmp_path / "site", UPSTREAM | changes, origin), tmp_path / "source", DeepSpeed("0.20.3"))


@pytest.mark.parametrize(
    ("changes", "origin", "reason"),
    [
        ({"__init__.py": "patched = True"}, None, "__init__.py differs"),
        ({"ops/csrc/adam.cu": "another kernel"}, None, "adam.cu differs"),
        ({"ours.py": ""}, None, "it has deepspeed/ours.py"),
        ({}, {"url": "file:///src/DeepSpeed", "dir_info": {"editable": True}}, "editable"),
    ],
)
def test_a_fork_is_refused_even_under_upstreams_version(tmp_path, changes, origin, reason):
    with pytest.raises(BadInput, match=reason):
        judge(tmp_path, changes, origin)


def test_what_a_build_adds_is_no_fork(tmp_path):
    built = {"git_version_info_installed.py": "ops = 2", "ops/adam_op.so": "ELF", "ops/csrc/adam_hip.h": "hipified"}
    judge(tmp_path, built, {"url": "file:///dist/deepspeed.whl", "archive_info": {}})


def test_a_fork_from_git_is_built_at_its_commit(tmp_path):
    origin = {"url": "https://git.example.com/DeepSpeed", "vcs_info": {"vcs": "git", "commit_id": "a" * 40}}
    assert installed_commit(install(tmp_path, UPSTREAM, origin)) == DeepSpeed(git=origin["url"], ref="a" * 40)
    assert installed_commit(install(tmp_path, UPSTREAM)) is None
