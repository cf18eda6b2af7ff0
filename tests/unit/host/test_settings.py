import os
import string
import subprocess
import traceback
from unittest import mock
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opbake.host.settings import Settings
from opbake.host.settings.secrets import mounted_secrets
from opbake.model.errors import BadInput
from tests.support.certificates import standin_bundle
from tests.support.cli import opbake, write_matrix

ADDRESSES = st.sampled_from(
    [
        *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX_URL"),
        *("OPBAKE_TORCH_MIRROR", "https_proxy", "ALL_PROXY", "CCACHE_REMOTE_STORAGE"),
    ]
)
# No message holds these by chance.
HALVES = st.text("QXZqxz", min_size=4, max_size=12) | st.text("789", min_size=4, max_size=5)
PUNCTUATION = st.text(string.punctuation + " \t\u00e9\u2100", min_size=1, max_size=3)


def settings_with(**variables):
    with mock.patch.dict(os.environ, {"PIP_CONFIG_FILE": os.devnull, **variables}, clear=True):
        return Settings.of_machine()


def shown(error):
    """With its traceback, as `--debug` prints it."""
    return "".join(traceback.format_exception(error)) + error.fix


@pytest.fixture
def settings(tmp_path):
    (tmp_path / "pip.conf").write_text("[global]\nindex-url = https://me:s3%24cret@index.example/t/t0ken/simple\n")
    return settings_with(
        PIP_CONFIG_FILE=str(tmp_path / "pip.conf"),
        PIP_EXTRA_INDEX_URL="file:///on/this/disk",
        PIP_FIND_LINKS=f"{tmp_path} https://links.example/",
        https_proxy="http://it's$(id)@proxy.example:3128",
    )


def test_settings_reach_a_shell_as_typed(settings, tmp_path):
    with mounted_secrets(settings) as secrets:
        script = f'. {secrets["settings"]}; echo "$UV_DEFAULT_INDEX|$https_proxy|$UV_EXTRA_INDEX_URL"'
        printed = subprocess.check_output(["/bin/sh", "-c", script], text=True, env={})
    assert printed == "https://me:s3%24cret@index.example/t/t0ken/simple|http://it's$(id)@proxy.example:3128|\n"
    assert not secrets["settings"].exists()
    assert settings.wheel_folders == (tmp_path,)


def test_settings_stay_out_of_logs(settings):
    line = "GET https://me:****@index.example/t/t0ken/simple/six/ with s3$cret through proxy.example:3128"
    assert settings.redact(line) == "GET https://***/six/ with *** through ***"


@given(ADDRESSES, HALVES, PUNCTUATION, HALVES, st.sampled_from(["me:", ""]))
def test_a_raw_password_is_refused_unseen_or_hidden(name, start, middle, end, user):
    url = f"https://{user}{start}{middle}{end}@index.example/simple"
    try:
        printed = settings_with(**{name: url}).redact(f"Failed to fetch {url}, with {start}{middle}{end}")
    except BadInput as refusal:
        assert name in refusal.message
        printed = refusal.message + refusal.fix
        assert refusal.__context__ is None or refusal.__suppress_context__
    assert start not in printed and end not in printed


@given(ADDRESSES, HALVES, PUNCTUATION, HALVES)
def test_an_encoded_password_is_accepted_and_hidden(name, start, middle, end):
    password = start + middle + end
    url = f"https://me:{quote(password, safe='')}@index.example/simple"
    assert settings_with(**{name: url}).redact(f"{url} refused {password}") == "https://*** refused ***"


@given(ADDRESSES, HALVES, st.sampled_from(["/{}/simple", "/t/{}/pypi/simple/", "/{}", "/simple?token={}"]))
def test_a_token_is_hidden_in_the_urls_of_files_too(name, token, path):
    settings = settings_with(**{name: "https://index.example" + path.format(token)})
    for line in (
        f"cannot download `https://index.example/{token}/files/six.whl`",
        f"redirected to https://cdn.example/t/{token}/six.whl?token={token}&x=1",
        f"Max retries exceeded with url: /{token}/six.whl",
    ):
        assert token not in settings.redact(line) and "six.whl" in settings.redact(line)


@given(st.text(string.ascii_letters + string.digits + "-_", min_size=20, max_size=60))
def test_a_long_token_is_hidden_outside_urls_too(token):
    for name, value in {
        "PIP_INDEX_URL": f"https://index.example/{token}/simple",
        "PIP_FIND_LINKS": f"https://{token}:x-oauth-basic@index.example/",
        "http_proxy": f"me:{token}@proxy.example:3128",
        "CCACHE_REMOTE_STORAGE": f"http://cache.example|bearer-token={token}|read-only",
    }.items():
        assert settings_with(**{name: value}).redact(f"bad key {token}.") == "bad key ***."


def test_ordinary_words_in_an_address_stay_in_the_log():
    settings = settings_with(CCACHE_REMOTE_STORAGE="redis://cache", PIP_INDEX_URL="http://127.0.0.1:3141/torch/simple")
    line = '/site-packages/torch/lib: {"cached": 3} to 127.0.0.1:5000 from the cache at '
    assert settings.redact(line + "redis://cache") == line + "redis://***"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PIP_INDEX_URL", "https://me:p@ss@feeds.example/org/_packaging/feed@Release/pypi/simple/"),
        ("PIP_INDEX_URL", "http://[::1]:3141/root/pypi/+simple/"),
        ("https_proxy", "proxy.example:3128"),
        ("CCACHE_REMOTE_STORAGE", "file:///shared|read-only redis://:pw@cache-*.example:6379|shards=a(3),b"),
    ],
)
def test_unusual_addresses_are_accepted(name, value):
    assert settings_with(**{name: value}).variables[name] == value


def test_an_index_may_have_a_name_as_in_uv():
    named = settings_with(UV_DEFAULT_INDEX="ours=https://index.example/simple")
    assert named.variables["PIP_INDEX_URL"] == "https://index.example/simple"


@pytest.mark.parametrize("index", ["htps://index.example/simple", "index.example/simple", "https:/index.example"])
def test_a_mistyped_index_does_not_mean_the_public_one(index):
    with pytest.raises(BadInput, match="PIP_INDEX_URL is malformed"):
        settings_with(PIP_INDEX_URL=index)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("index-url = https://me:{}@index.example\n", "line 1 is not under a section"),
        ("[global]\ntimeout = 5\n{}\n", "line 3 is not of the form"),
        ("[global]\nindex-url https://me:{}@index.example\n", "has no `name =`"),
        ("[global]\nindex-url =\nhttps://me:{}@index.example\n", "has no `name =`"),
        ("[global]\ntimeout = 5\n  index-url = https://me:{}@index.example\n", "after timeout is indented"),
        ("[global]\nindex-url = https://me:{}#@index.example\n", "index-url in"),
    ],
)
def test_a_malformed_pip_conf_is_refused_without_quoting_it(tmp_path, text, reason):
    password = "QXZ" * 3
    (tmp_path / "pip.conf").write_text(text.format(password))
    with pytest.raises(BadInput, match=reason) as refusal:
        settings_with(PIP_CONFIG_FILE=str(tmp_path / "pip.conf"))
    assert str(tmp_path / "pip.conf") in refusal.value.message
    assert password not in shown(refusal.value)


def test_lock_refuses_a_malformed_address_before_any_work(index, tmp_path, monkeypatch):
    write_matrix(tmp_path, cpu={"accelerator": "cpu", "torch": "2.12.0"})
    monkeypatch.setenv("PIP_INDEX_URL", index.url.replace("t0ken-", "QXZQ[#"))
    ran = opbake("lock", "--json", cwd=tmp_path)
    assert (ran.status, ran.json["error"]["code"], index.asked) == (2, "invalid-settings", [])
    assert "QXZQ" not in ran.stdout + ran.stderr


def test_a_ca_bundle_too_large_for_any_build_is_refused(tmp_path):
    (tmp_path / "ca.pem").write_text(standin_bundle(1000))
    with (
        pytest.raises(BadInput, match="1000 certificates"),
        mounted_secrets(settings_with(PIP_CERT=f"{tmp_path}/ca.pem")),
    ):
        pass
