"""Each of pip's and uv's settings that changes what is installed is obeyed or refused."""

import os
from unittest import mock

import pytest

from opbake.guest.indexes.choosing import PYPI, Indexes
from opbake.host.settings import Settings
from opbake.matrix import load_matrix
from opbake.model.errors import BadInput
from tests.support.cli import write_matrix

PRIVATE, OTHER = "https://private.example/simple", "https://other.example/simple"


@pytest.fixture
def settings_with(tmp_path):
    def settings(files=None, pip=(), **variables):
        for name, text in (files or {}).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        own = {"HOME": str(tmp_path), "XDG_CONFIG_HOME": str(tmp_path), "XDG_CONFIG_DIRS": str(tmp_path / "none")}
        with mock.patch.dict(os.environ, own | variables, clear=True):
            return Settings.of_machine(*load_matrix(write_matrix(tmp_path, cpu={"torch": "2.12", "pip": pip})).targets)

    return settings


@pytest.mark.parametrize(
    ("files", "variables", "order"),
    [
        ({}, {"UV_INDEX": f"ours={PRIVATE}", "PIP_EXTRA_INDEX_URL": OTHER}, [PRIVATE, OTHER, PYPI]),
        ({}, {"PIP_INDEX_URL": PRIVATE, "PIP_EXTRA_INDEX_URL": PYPI}, [PRIVATE, PYPI]),
        ({}, {"PIP_EXTRA_INDEX_URL": "https://download.pytorch.org/whl/cu126"}, [PYPI]),
        ({"pip/pip.conf": "[install]\nno-index = true"}, {"PIP_INDEX_URL": PRIVATE}, []),
        ({"pip/pip.conf": "[install]\nno-index = true"}, {"PIP_NO_INDEX": "0"}, [PYPI]),
        ({"uv/uv.toml": f"[pip]\nindex-url = '{PRIVATE}'"}, {}, [PRIVATE]),
        ({"uv.toml": f"[[index]]\nurl = '{PRIVATE}'"}, {}, [PRIVATE, PYPI]),
        ({"uv.toml": f"[[index]]\nurl = '{PRIVATE}'"}, {"UV_NO_CONFIG": "1"}, [PYPI]),
        ({"pyproject.toml": f"[[tool.uv.index]]\nurl = '{PRIVATE}'\ndefault = true"}, {}, [PRIVATE]),
        ({"pyproject.toml": f"[[tool.uv.index]]\nurl = '{PRIVATE}'\nexplicit = true"}, {}, [PYPI]),
    ],
)
def test_a_lock_and_a_build_ask_the_same_indexes_in_order(settings_with, files, variables, order):
    settings = settings_with(files, **variables)
    assert Indexes(settings.host_environment()).remote == Indexes(settings.variables).remote == order


def test_a_listed_project_may_turn_its_own_table_off(settings_with):
    files = {"pyproject.toml": "project = {name = 'team', version = '1'}\n[tool.uv]\noverride-dependencies = ['six']"}
    assert settings_with(files, pip=["--no-config", "./"]).indexes == (PYPI,)
    with pytest.raises(BadInput, match="override-dependencies in"):
        settings_with(files)


def test_the_login_of_a_named_index_is_used_and_hidden(settings_with):
    login = {"UV_INDEX_OUR_OWN_USERNAME": "me", "UV_INDEX_OUR_OWN_PASSWORD": "p@ss/w0rd"}
    settings = settings_with(UV_INDEX=f"our-own={PRIVATE}", **login)
    assert settings.indexes[0] == "https://me:p%40ss%2Fw0rd@private.example/simple"
    assert settings.redact("p@ss/w0rd") == "***"


def test_options_and_nested_constraints_are_taken_over(settings_with, tmp_path):
    files = {
        "pip/pip.conf": f"[global]\nconstraint = {tmp_path}/caps.txt\nno-binary = a,b",
        "caps.txt": "-c more/caps.txt\ntorch<3",
        "more/caps.txt": "six<2",
        "uv.toml": "exclude-newer = '2026-01-01'\nconstraint-dependencies = ['idna<4']\nno-build = true",
    }
    settings = settings_with(files, PIP_PRE="1")
    assert [str(constraint.requirement) for constraint in settings.constraints] == ["six<2", "torch<3", "idna<4"]
    taken = "--prerelease=allow --exclude-newer=2026-01-01 --no-binary=a --no-binary=b --only-binary=:all:"
    assert settings.resolver_options == tuple(taken.split())


@pytest.mark.parametrize(
    ("name", "value", "harmless"),
    [
        ("PIP_NO_DEPS", "1", "false"),
        ("PIP_REQUIREMENT", "more.txt", ""),
        ("PIP_CONSTRAINT", "/no/such/file", os.devnull),
        ("UV_OVERRIDE", "overrides.txt", ""),
        ("UV_INDEX_STRATEGY", "unsafe-best-match", "first-index"),
        ("UV_RESOLUTION", "lowest", "highest"),
        ("UV_TORCH_BACKEND", "auto", ""),
    ],
)
def test_what_cannot_be_obeyed_is_refused_by_name(settings_with, name, value, harmless):
    with pytest.raises(BadInput, match=name):
        settings_with(**{name: value})
    assert settings_with(**{name: harmless}).indexes == (PYPI,)


@pytest.mark.parametrize("text", ["index = 'QXZ'", "[[index]]\nname = 'QXZ'", "index-url = QXZ", "pip = 'QXZ'"])
def test_a_malformed_uv_file_is_refused_without_quoting_it(settings_with, text):
    with pytest.raises(BadInput, match=r"uv\.toml is malformed") as refusal:
        settings_with({"uv.toml": text})
    assert "QXZ" not in refusal.value.message


def test_another_tools_table_does_not_hide_uvs_file_above(tmp_path):
    (tmp_path / "uv.toml").write_text(f"[[index]]\nurl = '{PRIVATE}'")
    (tmp_path / "service").mkdir()
    (tmp_path / "service/pyproject.toml").write_text("[tool.uvicorn]\nport = 80")
    targets = load_matrix(write_matrix(tmp_path / "service", cpu={"torch": "2.12"})).targets
    with mock.patch.dict(os.environ, {"HOME": str(tmp_path), "PIP_CONFIG_FILE": os.devnull}, clear=True):
        assert Settings.of_machine(*targets).indexes[0] == PRIVATE


def test_a_bad_constraint_is_named_by_its_line_after_a_continued_one(settings_with, tmp_path):
    with pytest.raises(BadInput, match="line 3"):
        settings_with({"c.txt": "numpy \\\n  <2\n--pre\n"}, PIP_CONSTRAINT=str(tmp_path / "c.txt"))
