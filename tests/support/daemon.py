"""A Docker daemon of the tests' own, on its own socket and data root."""

import contextlib
import resource
import shutil
import subprocess
import tempfile
import time
from pathlib import Path


@contextlib.contextmanager
def private_dockerd():
    root = Path(tempfile.mkdtemp(prefix="opbake-docker-", dir="/var/tmp"))
    host, files = f"unix://{root}/socket", resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    (root / "daemon.json").write_text("{}")
    command = [
        "dockerd",
        *("--bridge=none", "--iptables=false", "--ip-forward=false", "--ip-masq=false"),
        f"--default-ulimit=nofile={files}:{files}",
        f"--config-file={root}/daemon.json",
        f"--data-root={root}/data",
        f"--exec-root={root}/exec",
        f"--pidfile={root}/pid",
        f"--host={host}",
    ]
    with (root / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as daemon:
        try:
            deadline = time.monotonic() + 60
            while subprocess.run(["docker", f"--host={host}", "version"], capture_output=True).returncode:
                assert daemon.poll() is None and time.monotonic() < deadline, (root / "log").read_text()
                time.sleep(0.3)
            yield host
        finally:
            daemon.terminate()
            daemon.wait(60)
            # The daemon leaves its network namespace mounted.
            subprocess.run(["umount", "--quiet", f"{root}/exec/netns/default"], capture_output=True)
            shutil.rmtree(root, ignore_errors=True)
