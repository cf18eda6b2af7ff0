"""The login in a netrc file reaches the index while locking, however the file was typed or saved."""

import pytest

from opbake.model.errors import Unavailable
from tests.support.uv_projects import lock_of, target_with

ENTRY = "machine 127.0.0.1\n  login builder\n  password t0ken-of-the-index\n"


@pytest.fixture
def netrc(index, monkeypatch, tmp_path):
    for variable in ("PIP_INDEX_URL", "OPBAKE_TORCH_MIRROR"):
        monkeypatch.setenv(variable, f"http://127.0.0.1:{index.server_port}")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    return tmp_path / "netrc"


@pytest.mark.parametrize(
    "content",
    [
        f"machine mail.example.com port 587 login me password other\n{ENTRY}".encode(),
        ENTRY.replace("\n", "\r\n").encode("utf-16"),
        ENTRY.replace("machine 127.0.0.1", "default").encode("utf-8-sig"),
    ],
    ids=["port", "utf-16", "default"],
)
def test_it_locks(netrc, content):
    netrc.write_bytes(content)
    assert lock_of(target_with()).packages["sympy"].version == "1.0"


def test_another_hosts_login_is_not_used(netrc):
    netrc.write_text(ENTRY.replace("127.0.0.1", "example.com"))
    with pytest.raises(Unavailable):
        lock_of(target_with())
