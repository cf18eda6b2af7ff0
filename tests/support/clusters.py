"""A real Apptainer, a real Slurm with two nodes on this machine, and a real Kubernetes API server."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.installing import from_conda_forge, installed_once
from tests.support.ports import free_port

NODES = ("node1", "node2")
_SLURM_PACKAGES = """
slurmctld slurmd slurm-client slurm-wlm-basic-plugins munge libmunge2 libhwloc15 libjson-c5 liblua5.1-0 libnuma1
libyaml-0-2 libdbus-1-3 iproute2 libbpf1 libmnl0 libelf1
"""
_SLURM_CONF = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
MpiDefault=none
KillWait=5
StateSaveLocation=/run/slurm/state
SlurmdSpoolDir=/run/slurm/%n
SlurmdPidFile=/run/slurm/%n.pid
SlurmctldPidFile=/run/slurm/slurmctld.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/%n.log
NodeName=node1 NodeHostname={host} NodeAddr=127.0.0.1 Port=17001 CPUs=4
NodeName=node2 NodeHostname={host} NodeAddr=127.0.0.1 Port=17002 CPUs=4
PartitionName=all Nodes=ALL Default=YES State=UP
"""
# It runs in namespaces of its own, so the machine sees none of it, and every daemon ends with it.
_START_SLURM = """
mount -t overlay -o "lowerdir=$1/usr:/usr" slurm /usr
mount -t tmpfs -o mode=755 run /run
mkdir -p /run/munge /run/slurm/state
echo "127.0.0.1 localhost $(uname -n) node1 node2" >/run/hosts
mount --bind /run/hosts /etc/hosts
"$1/bin/ip" link set lo up
# With only 127.0.0.1, getaddrinfo finds no address at all.
"$1/bin/ip" address add 127.0.0.2/8 dev lo
(umask 077 && head -c 64 /dev/urandom >/run/munge/key)
munged --force --key-file=/run/munge/key --log-file=/run/munge/log --seed-file=/run/munge/seed
slurmctld
for node in node1 node2; do slurmd -N $node; done
until [ "$(sinfo --noheader --states=idle --format=%D)" = 2 ]; do sleep 0.2; done
echo ready
exec sleep infinity
"""


def apptainer_path():
    """Return a PATH that has Apptainer."""
    return f"{os.environ['PATH']}:{from_conda_forge('apptainer', 'apptainer')}/bin"


@dataclass
class Slurm:
    prefix: list
    """Runs a command on the login node."""
    env: dict
    folder: Path
    """It has the daemons' logs."""

    def start(self, *command, cwd=None, env=None, **options):
        enter = [*self.prefix, f"--wd={cwd or self.folder}", *map(str, command)]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL} | options
        return subprocess.Popen(enter, env=os.environ | self.env | (env or {}), text=True, **options)

    def run(self, *command, timeout=900, **options):
        with self.start(*command, **options) as process:
            try:
                stdout, stderr = process.communicate(timeout=timeout)
            finally:
                process.kill()
        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)

    def jobs(self):
        return self.run("squeue", "--noheader", "--format=%i").stdout.split()


def _unpack_slurm(folder):
    with tempfile.TemporaryDirectory() as scratch:
        download = ["apt-get", "-qq", "download", *_SLURM_PACKAGES.split()]
        if subprocess.run(download, cwd=scratch).returncode:
            subprocess.run(["apt-get", "-qq", "update"], check=True)
            subprocess.run(download, cwd=scratch, check=True)
        for package in Path(scratch).glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", package, folder], check=True)
    shutil.copytree(folder / "lib", folder / "usr/lib", symlinks=True, dirs_exist_ok=True)
    for program in folder.glob("usr/sbin/*-wlm"):
        program.with_name(program.name.removesuffix("-wlm")).symlink_to(program.name)


@contextlib.contextmanager
def slurm_cluster(folder):
    if os.geteuid() or not shutil.which("apt-get"):
        pytest.skip("The Slurm cluster needs root, and Debian's packages.")
    programs = installed_once("slurm", _unpack_slurm)
    (folder / "slurm.conf").write_text(_SLURM_CONF.format(host=os.uname().nodename.partition(".")[0], folder=folder))
    # The nodes share one loopback interface. Root without CAP_SYS_RESOURCE needs Apptainer's user namespace.
    env = {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": f"{apptainer_path()}:/usr/sbin"}
    env |= {"GLOO_SOCKET_IFNAME": "lo", "APPTAINER_USERNS": "1"}
    unshare = ["unshare", "--mount", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    command = [*unshare, "timeout", "6h", "sh", "-ec", _START_SLURM, "sh", programs]
    with subprocess.Popen(command, env=os.environ | env, stdout=subprocess.PIPE, text=True) as daemons:
        try:
            assert daemons.stdout.readline() == "ready\n"
            first = Path(f"/proc/{daemons.pid}/task/{daemons.pid}/children").read_text().strip()
            yield Slurm(["nsenter", f"--target={first}", "--mount", "--net", "--pid"], env, folder)
        finally:
            # unshare ignores SIGTERM.
            daemons.kill()


@contextlib.contextmanager
def kubernetes_api(folder):
    """Yield the start of a kubectl command. No pod can run."""
    programs = from_conda_forge("kubernetes", "kubernetes-server", "kubernetes-client", "etcd") / "bin"
    etcd, peers, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    key, tokens = folder / "key.pem", folder / "tokens.csv"
    subprocess.run(["openssl", "genrsa", "-out", key], check=True, capture_output=True)
    tokens.write_text("test-token,admin,1,system:masters\n")
    store = [programs / "etcd", f"--data-dir={folder}/etcd", f"--listen-peer-urls={peers}"]
    store += [f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}"]
    server = [programs / "kube-apiserver", f"--etcd-servers={etcd}", f"--cert-dir={folder}", f"--secure-port={port}"]
    server += ["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"]
    server += [f"--token-auth-file={tokens}", "--service-account-issuer=test", f"--service-account-key-file={key}"]
    server += [f"--service-account-signing-key-file={key}", "--service-cluster-ip-range=192.0.2.0/24"]
    kubectl = [programs / "kubectl", f"--server=https://127.0.0.1:{port}", "--token=test-token"]
    kubectl += ["--insecure-skip-tls-verify", f"--cache-dir={folder}/cache"]
    with contextlib.ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("w"))
        for command in (store, server):
            stack.callback(stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log)).kill)
        deadline = time.monotonic() + 120
        while subprocess.run([*kubectl, "get", "namespace", "default"], capture_output=True).returncode:
            assert time.monotonic() < deadline, (folder / "log").read_text()[-2000:]
            time.sleep(0.5)
        yield kubectl
