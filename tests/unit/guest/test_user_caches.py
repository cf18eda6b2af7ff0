"""Where each user's caches go. Real UIDs run the real hook, with one /tmp between them."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from opbake.guest import opbake_user

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="Running as other users needs root.")
ALICE, BOB = 61001, 61002
SHOW = """
import getpass, json, os, opbake_user
opbake_user.set_up({"LOGS": "logs"})
print(json.dumps(dict(os.environ, name=getpass.getuser())))
"""


@pytest.fixture
def node():
    """pytest's own folders are closed to other users."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o1777)
        shutil.copy(opbake_user.__file__, folder)
        yield Path(folder)


def environment_of(uid, node, **variables):
    env = {"TMPDIR": node, "PYTHONPATH": node, **variables}
    python = shutil.which("python3", path=os.defpath)
    return json.loads(subprocess.check_output([python, "-B", "-c", SHOW], user=uid, group=uid, env=env, cwd="/"))


def home_of(uid, node, mode=0o700):
    home = node / f"home-{uid}"
    (home / ".cache/huggingface/hub").mkdir(parents=True)
    (home / ".cache/huggingface/token").touch()
    for path in (home, *home.rglob("*")):
        os.chown(path, uid, uid)
        path.chmod(mode)
    return home


def test_a_writable_home_is_used(node):
    home = home_of(ALICE, node)
    found = environment_of(ALICE, node, HOME=home, USER="alice")
    assert (found["TRITON_CACHE_DIR"], found["LOGS"]) == (f"{home}/.cache/triton", f"{home}/.cache/logs")
    assert (found["name"], "XDG_CACHE_HOME" in found, found["HOME"]) == ("alice", False, str(home))


@pytest.mark.parametrize("home", ["/", "/absent", "the shared folder"])
def test_users_with_no_home_get_a_folder_each_that_no_other_can_open(node, home):
    home = node if home == "the shared folder" else home
    for uid in (ALICE, BOB):
        found = environment_of(uid, node, HOME=home)
        folder = Path(found["TORCHINDUCTOR_CACHE_DIR"]).parents[1]
        assert (folder.stat().st_uid, folder.stat().st_mode & 0o777, found["name"]) == (uid, 0o700, f"uid{uid}")
        assert environment_of(uid, node, HOME=home)["XDG_CACHE_HOME"] == f"{folder}/.cache"


@pytest.mark.parametrize("is_link", [False, True])
def test_a_folder_that_someone_else_prepared_is_not_used(node, is_link):
    taken = node / f"opbake-user-{ALICE}"
    if is_link:
        taken.symlink_to(home_of(ALICE, node))
    else:
        taken.mkdir()
        taken.chmod(0o777)
    folder = Path(environment_of(ALICE, node, HOME="/")["XDG_CACHE_HOME"]).parent
    assert (folder != taken, folder.lstat().st_uid) == (True, ALICE)


def test_a_home_that_cannot_be_written_still_gives_its_login_and_models(node):
    home = home_of(ALICE, node, mode=0o500)
    found = environment_of(ALICE, node, HOME=home)
    assert found["TRITON_CACHE_DIR"].startswith(f"{node}/opbake-user-{ALICE}/")
    assert (found["HF_TOKEN_PATH"], found["HF_HUB_CACHE"]) == tuple(
        f"{home}/.cache/huggingface/{name}" for name in ("token", "hub")
    )
    assert "HF_TOKEN_PATH" not in environment_of(BOB, node, HOME=home)


def test_the_users_own_settings_win(node):
    found = environment_of(ALICE, node, XDG_CACHE_HOME="/scratch", TRITON_CACHE_DIR="/fast")
    assert (found["TRITON_CACHE_DIR"], found["TORCHINDUCTOR_CACHE_DIR"]) == ("/fast", "/scratch/inductor")
