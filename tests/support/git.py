import contextlib
import shutil
import subprocess

from tests.support.ports import free_port


def git(folder, *arguments):
    command = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit_all(folder):
    for arguments in (["init"], ["add", "--force", "."], ["commit", "--allow-empty", "--message=Change"]):
        git(folder, *arguments)
    return git(folder, "rev-parse", "HEAD")


def copy_tracked_files(checkout, folder):
    for name in git(checkout, "ls-files").splitlines():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(checkout / name, folder / name, follow_symlinks=False)


@contextlib.contextmanager
def served_repository(folder):
    """Commits the folder, and serves it with git's own daemon on loopback. Yields the URL and the commit."""
    commit, port = commit_all(folder), free_port()
    serve = ["--verbose", "--export-all", "--listen=127.0.0.1", f"--port={port}", f"--base-path={folder.parent}"]
    with subprocess.Popen(["git", "daemon", *serve], stderr=subprocess.PIPE) as daemon:
        try:
            assert b"Ready" in daemon.stderr.readline()
            yield f"git://127.0.0.1:{port}/{folder.name}", commit
        finally:
            daemon.terminate()


def write_files(folder, files):
    """Write texts, keyed by their paths. A list of paths gives each file its own path as its text."""
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(files[name] if isinstance(files, dict) else name)
