"""Gives each user of the image caches of their own. A .pth file runs it whenever the image's Python starts.

The image's ENV cannot do this, because Apptainer and enroot show one /tmp to all users of a node.
"""

from __future__ import annotations

import os
import pwd
import stat

# Left alone, Triton writes to the home folder even if it cannot, and Inductor to a name in /tmp that anyone can take.
_FOLDERS = {"TRITON_CACHE_DIR": "triton", "TORCHINDUCTOR_CACHE_DIR": "inductor"}
_NAME_VARIABLES = ("LOGNAME", "USER", "LNAME", "USERNAME")


def set_up(vendor_folders: dict[str, str]) -> None:
    """Point each cache variable that is not set at a folder of this user's."""
    _name_user()
    cache = os.environ.get("XDG_CACHE_HOME") or _cache_in_home() or _cache_without_home()
    if not cache:
        return
    for variable, folder in {**_FOLDERS, **vendor_folders}.items():
        if not os.environ.get(variable):
            os.environ[variable] = os.path.join(cache, folder)


def _name_user() -> None:
    """Give a name to a UID that has no account, because torch asks for one."""
    try:
        pwd.getpwuid(os.geteuid())
    except KeyError:
        if not any(map(os.environ.get, _NAME_VARIABLES)):
            os.environ["USER"] = f"uid{os.geteuid()}"


def _own_home() -> str:
    """Return the home folder, unless it is one such as /tmp, in which anyone may have put anything."""
    home = os.path.expanduser("~")
    if home in ("~", "/") or not os.path.isdir(home):
        return ""
    status = os.stat(home)
    is_shared = status.st_mode & stat.S_IWOTH and (status.st_uid != os.geteuid() or status.st_mode & stat.S_ISVTX)
    return "" if is_shared else home


def _cache_in_home() -> str:
    home = _own_home()
    cache = os.path.join(home, ".cache")
    is_writable = os.access(cache if os.path.exists(cache) else home, os.W_OK | os.X_OK)
    return cache if home and is_writable else ""


def _cache_without_home() -> str:
    folder = _private_folder()
    if not folder:
        return ""
    home = _own_home()
    if not home:
        os.environ["HOME"] = folder
    elif "HF_HOME" not in os.environ:
        # A home that cannot be written, as on many compute nodes, may still hold a login and models.
        for variable, name in (("HF_TOKEN_PATH", "token"), ("HF_HUB_CACHE", "hub")):
            path = os.path.join(home, ".cache/huggingface", name)
            if os.access(path, os.R_OK):
                os.environ.setdefault(variable, path)
    os.environ["XDG_CACHE_HOME"] = os.path.join(folder, ".cache")
    return os.environ["XDG_CACHE_HOME"]


def _private_folder() -> str:
    """Return a folder that only this user can open, or an empty string if nothing can be written."""
    import tempfile

    uid = os.geteuid()
    try:
        folder = os.path.join(tempfile.gettempdir(), f"opbake-user-{uid}")
        if not os.path.lexists(folder):
            os.makedirs(folder, mode=0o700, exist_ok=True)
        status = os.lstat(folder)
        if stat.S_ISDIR(status.st_mode) and status.st_uid == uid and not status.st_mode & 0o077:
            return folder
        # Someone else has taken that name.
        return tempfile.mkdtemp(prefix=f"opbake-user-{uid}-")
    except OSError:
        return ""
