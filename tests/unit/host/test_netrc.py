"""Which of the user's logins a build gets, and how they are kept out of its log and its layers."""

import base64
import netrc

import pytest

from opbake.host.settings import Settings
from opbake.host.settings.passwords import passwords_in
from opbake.host.settings.secrets import mounted_secrets
from opbake.matrix import load_matrix
from opbake.pipeline.hosts import hosts_used_by
from tests.support.cli import write_matrix

NETRC = """# machine commented.example login no password no
machine Index.Example
    login me  # at work
    password "two words#\\"x"
    protocol https
macdef init
machine macro.example login no password no

machine git.example port 443 login machine password default
machin mistyped.example login other password other-h0st
machine api.wandb.ai login user password 0123456789abcdef0123
machine pypi.org login __token__ password pypi-AgEIcHlwaS5vcmc
machine old.example login test password test
default login anonymous password any-H0st-at-all
"""


@pytest.fixture
def settings(tmp_path):
    def with_variables(encoding="utf-8", newline="\n", **variables):
        (tmp_path / "netrc").write_text(NETRC, encoding=encoding, newline=newline)
        return Settings(variables, {"netrc": tmp_path / "netrc"}, ())

    return with_variables


def given(settings, *hosts):
    """The logins in the mounted file, as pip reads them."""
    with mounted_secrets(settings, hosts) as secrets:
        entries = netrc.netrc(secrets["netrc"]).hosts if "netrc" in secrets else {}
    return {host: (login, password) for host, (login, _, password) in entries.items()}


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_a_build_gets_the_entries_of_its_own_hosts(settings, encoding, newline):
    machine = settings(encoding, newline, PIP_INDEX_URL="https://index.example:8443/simple")
    assert given(machine, "git.example") == {
        "Index.Example": ("me", 'two words#"x'),
        "git.example": ("machine", "default"),
    }


def test_a_build_that_needs_no_login_gets_no_file(settings):
    assert given(settings(PIP_INDEX_URL="https://pypi.org/simple", https_proxy="proxy.example:3128")) == {}


def test_the_default_entry_goes_only_to_download_hosts_without_another_login(settings):
    machine = settings(PIP_INDEX_URL="https://a:b@own.example/", OPBAKE_TORCH_MIRROR="https://macro.example/whl")
    assert given(machine) == {"macro.example": ("anonymous", "any-H0st-at-all")}


def test_a_host_that_only_a_redirect_names_can_be_added(settings, monkeypatch):
    monkeypatch.setenv("OPBAKE_NETRC_HOSTS", "OLD.example, git.example")
    assert set(given(settings())) == {"old.example", "git.example"}


def test_every_password_is_hidden_and_ordinary_words_stay(settings):
    header = base64.b64encode(b"user:0123456789abcdef0123").decode()
    line = f'Basic {header}, key=0123456789abcdef0123x, two words#"x, two%20words%23%22x, test, latest'
    assert settings().redact(line) == "Basic ***, key=***x, ***, ***, ***, latest"


@pytest.mark.parametrize(
    ("url", "text", "is_leak"),
    [
        ("https://me:Xk29-fmq1@index.example/simple", "key = Xk29-fmq1", True),
        ("https://me:admin@index.example/simple", "https://me:admin@index.example/six", True),
        ("https://me:admin@index.example/simple", "me:admin@example.com is the admin of index.example", False),
        ("https://me:Password123@index.example/simple", "such as Password123", False),
        ("https://ghp_abcdefghijklmnopqrstu:x-oauth-basic@index.example/", "ghp_abcdefghijklmnopqrstu", True),
        ("https://ghp_abcdefghijklmnopqrstu:x-oauth-basic@index.example/", "x-oauth-basic", False),
        ("https://oauth2accesstoken@index.example/", "https://oauth2accesstoken@index.example/", False),
        ("https://index.example/t/a8Fk20dLq7Xz91Bc/simple", "/t/a8Fk20dLq7Xz91Bc/six.whl", True),
        ("https://index.example/simple?token=Qz-81-kk", "Qz-81-kk", True),
        ("https://index.example/pypi-remote-virtual-2024/", "https://index.example/pypi-remote-virtual-2024/", False),
    ],
)
def test_a_leak_is_told_from_a_common_word(url, text, is_leak):
    telltales = [telltale for password in passwords_in({"PIP_INDEX_URL": url}, []) for telltale in password.telltales]
    assert any(telltale in text for telltale in telltales) == is_leak


def test_the_hosts_are_those_that_a_target_downloads_from(tmp_path):
    files = {
        "requirements.txt": "six @ https://files.example/six-1.0-py3-none-any.whl  # https://comment.example",
        "pyproject.toml": '[project]\nname = "ours"\nversion = "1"\nurls = {home = "https://home.example"}\n'
        '[build-system]\nrequires = ["backend @ git+https://backend.example/b"]',
        "image/fetch.sh": "# https://comment.example\ncurl -n https://script.example/data",
        "image/notes.md": "https://notes.example",
        "image/Containerfile": "ARG BASE_IMAGE\nARG HOST=Data.example\nFROM ${BASE_IMAGE}\nARG HOST\nCOPY . .\n"
        "LABEL source=https://label.example\nRUN sh ./fetch.sh && curl -n https://me@${HOST}:8443/x",
    }
    (tmp_path / "image").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    keys = {
        "torch": "2.13.0",
        "deepspeed": {"git": "https://fork.example/DeepSpeed", "ref": "a" * 40},
        "pip": ["-r requirements.txt", "./"],
        "labels": {"source": "https://label.example"},
        "containerfile": "image/Containerfile",
    }
    (target,) = load_matrix(write_matrix(tmp_path, cpu=keys)).targets
    assert hosts_used_by(target) == {f"{name}.example" for name in ("fork", "files", "backend", "script", "data")}
