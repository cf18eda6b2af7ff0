"""Faults in a real, locked build whose packages all come from an index that wants a token."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import pytest
from unearth import PackageFinder

from tests.support.cli import COMMAND, opbake, write_matrix
from tests.support.images import build_image, debian, leftovers
from tests.support.index import package_index, use_only

TOKEN = f"token{uuid.uuid4().hex}"
IMAGE = "localhost/opbake:full-faults"
STAGES = [
    "installing Python",
    "installing torch",
    "installing DeepSpeed's requirements",
    "installing compilers",
    "installing the toolchain",
    "preflight",
    "compiling",
    "installing extras",
    "installing DeepSpeed\n",
    "verifying",
]


def fill_index(lock, folder):
    pins = [f"{name}=={pin['version']}" for part in ("tools", "packages") for name, pin in lock[part].items()]
    for group in ({*pins[: len(lock["tools"])]}, {*pins[len(lock["tools"]) :]}):
        download = ["download", "--quiet", "--no-deps", "--only-binary=:all:", "--python-version=3.11", "-d", folder]
        subprocess.run([sys.executable, "-m", "pip", *download, *group], check=True)
    (folder / "cpu").mkdir()
    shutil.move(next(folder.glob("torch-*")), folder / "cpu")
    finder = PackageFinder(no_binary=[":all:"])
    finder.download_and_unpack(finder.find_best_match("deepspeed==0.20.3").best.link, folder / "unpacked", folder)


@pytest.fixture(scope="module")
def project(builder, tmp_path_factory):
    """The base is new, so that no layer is cached."""
    folder, packages = tmp_path_factory.mktemp("faults"), tmp_path_factory.mktemp("index")
    base = "localhost/opbake-test-base:faults"
    build_image(builder, f"FROM {debian(builder, 'bookworm')}\nLABEL new={uuid.uuid4()}", tag=base)
    write_matrix(folder, **{"full-faults": {"accelerator": "cpu", "torch": "2.13.0", "base": base, "pip": ["six"]}})
    assert opbake("lock", cwd=folder).status == 0
    fill_index(json.loads((folder / "locks/full-faults").read_text()), packages)
    with package_index(packages, TOKEN) as index, pytest.MonkeyPatch.context() as patch:
        use_only(index, patch)
        patch.setenv("OPBAKE_ENGINE", builder.name)
        patch.chdir(folder)
        builder.tag(base, IMAGE)
        yield index


def build_processes():
    def command(process):
        try:
            return process.read_bytes().replace(b"\0", b" ")
        except OSError:
            return b""

    def is_ours(process):
        return TOKEN.encode() in command(process / "environ")

    found = [each for each in Path("/proc").glob("[0-9]*") if each.name != str(os.getpid()) and is_ours(each)]
    return [command(each / "cmdline") for each in found]


def wait_until_nothing_runs():
    deadline = time.monotonic() + 60
    while running := build_processes():
        assert time.monotonic() < deadline, running
        time.sleep(0.5)


def state(builder):
    return builder.inspect(IMAGE).id, Path("locks/full-faults").read_bytes(), leftovers(builder)


def test_a_signal_in_each_stage_leaves_all_as_it_was_and_the_next_run_works(builder, project):
    before, pending = state(builder), set(STAGES)
    for sent in itertools.islice(itertools.cycle([signal.SIGINT, signal.SIGKILL, signal.SIGTERM]), len(STAGES)):
        # A shell starts background jobs with SIGINT ignored.
        command = ["env", "--default-signal=INT", *COMMAND, "build", "--locked"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as build:
            # The engine chooses the order of independent stages.
            stage = next((stage for line in build.stderr for stage in pending if stage in line), None)
            assert stage, f"The build ended without {pending}."
            pending.remove(stage)
            build.send_signal(sent)
            assert "Traceback" not in build.stderr.read()
        assert build.returncode == (-sent if sent == signal.SIGKILL else 130)
        wait_until_nothing_runs()
        assert state(builder) == before, stage
    assert opbake("build", "--locked").status == 0
    assert not list(Path("dist/full-faults").glob("context-*"))
    scratch = [path for path in Path(tempfile.gettempdir()).glob("opbake-*") if path.is_file()]
    assert not any(TOKEN.encode() in path.read_bytes() for path in scratch)


def test_the_token_is_nowhere(builder, project):
    ran = opbake("build", "--locked", "--json")
    assert ran.status == 0
    assert any(name.startswith("torch-") for name in project.asked)
    assert opbake("lock").status == opbake("render", "-o", "out").status == 0
    secrets = [TOKEN.encode(), project.authorization.split()[1].encode()]
    texts = [path.read_bytes() for path in Path().rglob("*") if path.is_file()] + [(ran.stdout + ran.stderr).encode()]
    texts += [subprocess.check_output([builder.name, *ask, IMAGE]) for ask in (["inspect"], ["history", "--no-trunc"])]
    assert not any(secret in text for secret in secrets for text in texts)

    search = "{0} save {1} | grep --count --text --fixed-strings -e {2}"
    wanted = ["CPUAdamBuilder", *(secret.decode() for secret in secrets)]
    counts = [subprocess.getoutput(search.format(builder.name, IMAGE, text)).splitlines()[-1] for text in wanted]
    assert (counts[0] != "0", counts[1:]) == (True, ["0", "0"])


@pytest.mark.parametrize("name", ["six", "deepspeed"])
@pytest.mark.parametrize("fault", ["cut off", "wrong hash"])
def test_a_bad_download_gets_no_tag(builder, project, name, fault):
    path = Path("locks/full-faults")
    sound, lock = path.read_text(), json.loads(path.read_text())
    pin = lock["packages"].get(name, lock["deepspeed"])
    # One more hash makes the step run again.
    pin["sha256"] = [uuid.uuid4().hex * 2, *(pin["sha256"] if fault == "cut off" else [])]
    if fault == "cut off":
        project.cut_off.update(file.name for file in project.folder.glob(f"{name}-*"))
    path.write_text(json.dumps(lock))
    try:
        before = state(builder)
        ran = opbake("build", "--locked", "--json")
        assert (ran.status, state(builder)) == (1, before)
        message = ran.json["targets"][0]["error"]["message"]
        assert name in message.lower() and (fault == "cut off" or "hash" in message.lower())
        assert TOKEN not in ran.stdout + ran.stderr + Path("dist/full-faults/build.log").read_text()
    finally:
        path.write_text(sound)
        project.cut_off.clear()


def test_of_two_builds_at_once_the_second_waits_and_takes_the_proof_over(builder, project):
    Path("dist/full-faults/report.json").unlink(missing_ok=True)
    builds = [subprocess.Popen([*COMMAND, "build", "--json"], stdout=subprocess.PIPE) for _ in range(2)]
    reports = [json.loads(each.communicate()[0])["targets"][0] for each in builds]
    assert sorted((each["ok"], each["reused"]) for each in reports) == [(True, False), (True, True)]


def test_a_stale_lock_keeps_its_other_pins_and_is_not_rewritten(builder, project):
    matrix, lock = Path("matrix.yaml"), Path("locks/full-faults").read_bytes()
    sound = matrix.read_text()
    matrix.write_text(sound.replace('"six"', '"six>=1.16"'))
    try:
        (report,) = opbake("build", "--json").json["targets"]
    finally:
        matrix.write_text(sound)
    assert (report["ok"], report["lock"], Path("locks/full-faults").read_bytes()) == (True, "stale", lock)
    assert "pip is six>=1.16 in the matrix and six in the lock" in report["notes"][0]


def test_a_full_disk_is_foreseen_and_named(podman, tmp_path, monkeypatch):
    archive, store = tmp_path / "base.tar", tmp_path / "store"
    subprocess.run(["podman", "save", "--quiet", "--output", archive, debian(podman, "bookworm")], check=True)
    store.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=450m", "tmpfs", store]).returncode:
        pytest.skip("A small file system cannot be mounted.")
    try:
        (tmp_path / "storage.conf").write_text(f'[storage]\ndriver="vfs"\ngraphroot="{store}/g"\nrunroot="{store}/r"')
        monkeypatch.setenv("CONTAINERS_STORAGE_CONF", str(tmp_path / "storage.conf"))
        subprocess.run(["podman", "load", "--quiet", "--input", archive], check=True)
        write_matrix(tmp_path, cramped={"accelerator": "cpu", "torch": "2.13.0"})
        ran = opbake("build", "--engine", "podman", "--json", cwd=tmp_path)
        assert (ran.status, ran.json["targets"][0]["error"]["code"]) == (3, "disk-full")
        assert "GB free, and a first build needs" in ran.stderr
        assert podman.inspect("localhost/opbake:cramped") is None
    finally:
        subprocess.run(["umount", "--lazy", store], check=True)
