"""A Docker daemon of the tests' own, on its own socket and data root."""

import contextlib
import json
import os
import resource
import shutil
import subprocess
import tempfile
import time
from pathlib import Path


@contextlib.contextmanager
def private_dockerd(*flags, env=os.environ):
    """It has the containerd image store if OPBAKE_TEST_CONTAINERD_STORE is set, which needs Docker 24 or later."""
    root = Path(tempfile.mkdtemp(prefix="opbake-docker-", dir="/var/tmp"))
    host, files = f"unix://{root}/socket", resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    is_newer = "OPBAKE_TEST_CONTAINERD_STORE" in env
    config = {"features": {"containerd-snapshotter": True}, "ip6tables": False} if is_newer else {}
    (root / "daemon.json").write_text(json.dumps(config))
    command = [
        # With a /run of its own, it does not find another daemon's containerd.
        *(("unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmpfs /run && exec "$@"', "sh") if is_newer else ()),
        "dockerd",
        *("--bridge=none", "--iptables=false", "--ip-forward=false", "--ip-masq=false"),
        f"--default-ulimit=nofile={files}:{files}",
        f"--config-file={root}/daemon.json",
        f"--data-root={root}/data",
        f"--exec-root={root}/exec",
        f"--pidfile={root}/pid",
        f"--host={host}",
        *flags,
    ]
    with (root / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log, env=env) as daemon:
        try:
            deadline = time.monotonic() + 60
            while subprocess.run(["docker", f"--host={host}", "version"], capture_output=True, env=env).returncode:
                assert daemon.poll() is None and time.monotonic() < deadline, (root / "log").read_text()
                time.sleep(0.3)
            yield host
        finally:
            daemon.terminate()
            daemon.wait(60)
            # The daemon leaves its network namespace mounted.
            subprocess.run(["umount", "--quiet", f"{root}/exec/netns/default"], capture_output=True)
            shutil.rmtree(root, ignore_errors=True)
