"""The image for a node's several users, on Kubernetes, and with a driver that a cluster mounts."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from opbake.host.engines import Sandbox
from tests.support.cli import COMMAND, failing
from tests.support.clusters import apptainer_path, kubernetes_api
from tests.support.finetune import EXAMPLES, finetune_sif
from tests.support.newer_engines import CHECKOUT, mounts_that_expose

JOB = EXAMPLES / "clusters/kubernetes.yaml"
USE_CACHES = """
import deepspeed, getpass, huggingface_hub.constants as hub, os, pathlib, sys
token, code = pathlib.Path(hub.HF_TOKEN_PATH), pathlib.Path(os.environ["TRITON_CACHE_DIR"], "kernel")
for path in (token, code):
    assert not path.exists(), path
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("mine")
assert not any(os.access(path, os.R_OK) for path in sys.argv[1:])
print(getpass.getuser(), token, code)
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return finetune_sif(tmp_path_factory.mktemp("finetune"))


def test_two_users_run_the_image_with_one_tmp(builder, built, tmp_path):
    tmp_path.chmod(0o1777)
    names, paths = [], []
    for uid in (61001, 61002):
        flags = ["--rm", "--network=none", "--read-only", f"--user={uid}:{uid}", f"--volume={tmp_path}:/tmp"]
        command = [builder.name, "run", *builder.run_flags(), *flags, "--entrypoint=python3", built[0]["image"]]
        printed = subprocess.check_output([*command, "-c", USE_CACHES, *paths], text=True)
        name, *paths = printed.splitlines()[-1].split()
        names.append(name)
    assert len(set(names)) == 2


@pytest.mark.skipif(os.geteuid() != 0, reason="Becoming another user needs root.")
def test_an_ordinary_user_verifies_the_sif_with_no_engine(built):
    programs = Path(apptainer_path().rpartition(":")[2])
    with tempfile.TemporaryDirectory(dir="/var/tmp") as home:
        sif = shutil.copy(built[1], home)
        os.chown(home, 65534, 65534)
        needed = {Path(sys.base_prefix), CHECKOUT, Path(sys.prefix), programs.parent}
        lines = [" ".join(map(str, mount)) for mount in mounts_that_expose(needed, Path(home, "aside"))]
        lines.append('exec setpriv --reuid=65534 --regid=65534 --clear-groups "$@"')
        env = {"HOME": home, "TMPDIR": home, "PATH": f"{programs}:/usr/sbin:/usr/bin", "OPBAKE_ENGINE": "docker"}
        command = ["unshare", "--mount", "sh", "-ec", "\n".join(lines), "sh", *COMMAND, "verify", sif, "--json"]
        report = json.loads(subprocess.run(command, cwd=home, env=env, stdout=subprocess.PIPE).stdout)
    assert (report.get("error"), failing(report), report["proof"]) == (None, set(), built[0]["proof"])


def test_the_api_server_accepts_the_job_and_rejects_a_broken_one(tmp_path):
    with kubernetes_api(tmp_path) as kubectl:

        def apply(text):
            command = [*kubectl, "apply", "--dry-run=server", "--filename=-"]
            return subprocess.run(command, input=text, capture_output=True, text=True)

        accepted = apply(JOB.read_text())
        assert (accepted.returncode, "job.batch/finetune created" in accepted.stdout) == (0, True), accepted.stderr
        assert "Not found" in apply(JOB.read_text().replace("{name: shm,", "{name: absent,")).stderr


def test_the_jobs_command_trains_as_two_containers(builder, built, tmp_path):
    _, job = YAML(typ="safe").load_all(JOB)
    (container,) = job["spec"]["template"]["spec"]["containers"]
    first_node = next(variable["value"] for variable in container["env"] if variable["name"] == "FIRST_NODE")
    tmp_path.chmod(0o777)
    names = [f"pod-{uuid.uuid4().hex}" for _ in range(job["spec"]["completions"])]
    try:
        for index, name in enumerate(names):
            # With no card, `auto` would start a rank for each core.
            words = " ".join(container["command"]).replace("$(NODE_RANK)", str(index)).replace("=auto", "=1")
            program, *arguments = words.replace("$(FIRST_NODE)", first_node).split()
            network = [f"--network=container:{names[0]}"] if index else ["--network=none", "--hostname=localhost"]
            (tmp_path / "hosts").write_text(f"127.0.0.1 localhost {first_node}\n")
            flags = ["--detach", f"--name={name}", *network, "--env=GLOO_SOCKET_IFNAME=lo", f"--entrypoint={program}"]
            flags += [f"--volume={tmp_path}:/output", f"--volume={tmp_path}/hosts:/etc/hosts:ro"]
            run = [builder.name, "run", *builder.run_flags(), *flags, built[0]["image"], *arguments, "--steps=10"]
            subprocess.run(run, check=True)
        statuses = subprocess.check_output([builder.name, "wait", *names], text=True, timeout=900).split()
        logs = subprocess.run([builder.name, "logs", names[0]], capture_output=True, text=True)
        assert (statuses, "Trained on 2 rank(s)" in logs.stdout) == (["0", "0"], True), logs.stderr
    finally:
        for name in reversed(names):
            subprocess.run([builder.name, "rm", "--force", name], capture_output=True)


@pytest.mark.parametrize(
    ("folder", "setting"),
    [
        ("/usr/local/nvidia/lib64", ""),
        # Apptainer's --nv adds its folder to the image's own path.
        ("/.singularity.d/libs", "export LD_LIBRARY_PATH=$LD_LIBRARY_PATH:/.singularity.d/libs"),
        ("/elsewhere", ""),
    ],
)
def test_triton_finds_and_links_a_mounted_driver(builder, cuda, folder, setting):
    """The driver is an empty stand-in, under its one name that every cluster mounts."""
    script = f"""
    mkdir -p {folder} && gcc -shared -Wl,-soname,libcuda.so.1 -x c /dev/null -o {folder}/libcuda.so.1
    {setting}
    python3 -c 'from triton.backends.nvidia import driver; print(*driver.library_dirs(), *driver.libraries)'
    """
    found = builder.run(cuda["image"], ["sh", "-ec", script], Sandbox.AS_ROOT)
    assert ({folder, "libcuda.so.1"} <= set(found.stdout.decode().split())) == (folder != "/elsewhere"), found.stderr
