"""The real resolver, on an index of stand-in packages."""

import hashlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

from opbake.lock import LockFolder
from opbake.matrix import load_matrix
from tests.support.cli import opbake, write_matrix
from tests.support.git import served_repository
from tests.support.index import standin_deepspeed, standin_source, standin_wheel
from tests.support.pinned import PINNED

CPU = {"torch": "2.12.0", "deepspeed": "0.20.2"}
LOCK = Path("locks/cpu")


def lock(*options, status=0, **keys):
    write_matrix(Path(), cpu=CPU | keys)
    ran = opbake("lock", "--json", *options)
    assert ran.status == status, ran.stderr
    return ran.json["targets"][0]["error"] if status else json.loads(LOCK.read_text())


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_a_lock_has_the_files_own_hashes_and_no_url(index):
    locked = lock()
    torch = {"version": "2.12.0+cpu", "sha256": [sha256(next(index.folder.glob("cpu/*")))], "layers": ["torch"]}
    assert locked["packages"]["torch"] == torch
    assert locked["packages"]["numpy"]["layers"] == ["requirements", "deepspeed"]
    assert locked["deepspeed"]["sha256"] == [sha256(index.folder / "deepspeed-0.20.2.tar.gz")]
    assert locked["tools"].keys() == {"uv", "unearth"}
    assert locked["bases"] == {"docker.io/library/debian:bookworm-slim": None}
    assert not any(text in LOCK.read_text() for text in ("://", "127.0.0.1", "t0ken"))


def test_an_index_that_gives_no_hashes_as_amds_does_can_be_locked(index):
    index.gives_hashes = False
    assert lock()["packages"]["torch"]["sha256"] == [sha256(next(index.folder.glob("cpu/*")))]


@pytest.mark.slow
def test_a_deepspeed_bump_leaves_the_other_pins_and_layers_alone(index):
    before = lock()
    opbake("render", "-o", "before")
    for name in ("numpy", "sympy", "new-need"):
        standin_wheel(index.folder, name, "2.0")
    standin_deepspeed(index.folder, "0.20.3", "new-need")
    after = lock(deepspeed="0.20.3")
    assert after["packages"].pop("new-need")["layers"] == ["deepspeed"]
    assert (after["packages"], after["tools"]) == (before["packages"], before["tools"])

    opbake("render", "-o", "after")
    steps = [
        {path.name: path.read_text() for path in Path(side, "cpu/steps").iterdir()} for side in ("before", "after")
    ]
    assert {name for name in steps[0] if steps[0][name] != steps[1][name]} == {"source.json", "deepspeed.json"}
    assert lock("--upgrade", deepspeed="0.20.3")["packages"]["numpy"]["version"] == "2.0"


@pytest.mark.slow
def test_a_pin_moves_when_the_matrix_needs_it_to(index):
    lock()
    standin_wheel(index.folder, "numpy", "2.0")
    standin_wheel(index.folder, "trainer", "1.0", "numpy>=2", "deepspeed", "torch")
    packages = lock(pip=["trainer"])["packages"]
    assert (packages["numpy"]["version"], packages["trainer"]["layers"]) == ("2.0", ["extras"])
    assert "deepspeed" not in packages


@pytest.mark.slow
def test_what_moved_is_told_in_words(index):
    lock()
    standin_wheel(index.folder, "numpy", "2.0")
    standin_wheel(index.folder, "trainer", "1.0", "numpy>=2")
    for pip, told in ((["trainer"], "numpy 1.0 to 2.0, trainer 1.0 added"), ([], "trainer 1.0 removed")):
        write_matrix(Path(), cpu=CPU | {"pip": pip})
        ran = opbake("lock")
        assert (ran.status, told in ran.stdout) == (0, True), ran.stdout + ran.stderr


@pytest.mark.slow
def test_swapped_files_are_not_locked_again(index):
    before = lock()
    standin_wheel(index.folder, "numpy", "1.0", "tqdm")
    assert lock()["packages"]["numpy"] == before["packages"]["numpy"]
    standin_deepspeed(index.folder, "0.20.2", "tqdm")
    assert lock(status=2)["code"] == "hash-mismatch"


@pytest.mark.slow
def test_a_failure_names_its_cause_and_keeps_the_lock(index):
    before = lock()
    standin_wheel(index.folder, "old-trainer", "1.0", "torch==2.5.1")
    assert "torch==2.5.1" in lock(pip=["old-trainer"], status=2)["message"]
    assert lock(deepspeed="0.99.0", status=2)["code"] == "deepspeed-unavailable"
    assert json.loads(LOCK.read_text()) == before


def test_an_index_that_refuses_is_the_machines_lack_and_its_token_stays_hidden(index):
    index.authorization = "another"
    error = lock(status=3)
    assert "t0ken" not in json.dumps(error)
    assert not LOCK.exists()


@pytest.mark.slow
def test_an_extra_from_a_url_is_hashed_and_its_url_stays_in_the_matrix(index):
    wheel = standin_wheel(index.folder / "elsewhere", "plugin", "3.0")
    index.authorization, url = "", f"http://127.0.0.1:{index.server_port}/elsewhere/{wheel.name}"
    assert lock(pip=[f"plugin @ {url}"])["packages"]["plugin"]["sha256"] == [sha256(wheel)]
    assert "://" not in LOCK.read_text()
    opbake("render", "-o", "out", "--locked")
    pins = json.loads(Path("out/cpu/steps/extras.json").read_text())["pins"]
    assert pins == {"plugin": f"plugin @ {url} --hash=sha256:{sha256(wheel)}"}


@pytest.mark.slow
def test_locked_names_what_is_missing_or_has_drifted(index):
    lock()
    write_matrix(Path(), cpu=CPU | {"deepspeed": "0.20.3", "pip": ["six"]}, other=CPU | {"accelerator": "cpu"})
    ran = opbake("build", "--locked")
    assert ran.status == 2
    assert "locks/other is missing" in ran.stderr
    assert "deepspeed is 0.20.3 in the matrix and 0.20.2 in the lock; pip is six in the matrix" in ran.stderr


@pytest.mark.slow
def test_what_needs_no_other_package_leaves_a_lock_current(index):
    lock()
    LOCK.write_bytes(b"\xef\xbb\xbf" + LOCK.read_bytes().replace(b"\n", b"\r\n"))
    write_matrix(Path(), cpu=CPU | {"torch": "2.12", "ops": ["cpu_lion"], "env": {"A": "b"}})
    assert opbake("render", "-o", "out", "--locked").status == 0


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        ('"version": 1', '"version": 2', "Upgrade opbake"),
        (' "asked"', '<<<<<<< HEAD\n "asked"', "is damaged"),
        ('"2.12.0+cpu",\n   "sha', '"1\\n--index-url=x",\n   "sha', "packages.torch.version"),
        ('bookworm-slim": null', 'bookworm-slim": "x\\nRUN id"', "is damaged"),
    ],
)
def test_a_damaged_lock_is_refused(old, new, told, tmp_path):
    (tmp_path / "locks").mkdir()
    text = (PINNED / LOCK).read_text().replace("2.13.0", "2.12.0")
    (tmp_path / LOCK).write_text(text.replace(old, new, 1))
    ran = opbake("render", "-o", "out", cwd=tmp_path)
    assert (ran.status, told in ran.stderr) == (2, True)


def test_the_committed_locks_are_current():
    matrix = load_matrix(Path(__file__).parents[3] / "matrix.yaml")
    locks = {target.id: (target, lock) for target in matrix.targets if (lock := LockFolder.of(matrix).read(target))}
    assert locks.keys() >= {"cpu", "cuda"}
    assert not any(lock.drift(target) for target, lock in locks.values())


@pytest.mark.slow
def test_a_short_commit_is_locked_in_full(index, tmp_path):
    subprocess.run(["tar", "xf", index.folder / "deepspeed-0.20.2.tar.gz", "-C", tmp_path], check=True)
    with served_repository(tmp_path / "deepspeed-0.20.2") as (url, commit):
        assert lock(deepspeed={"git": url, "ref": commit[:9]})["deepspeed"] == {"version": "0.20.2", "commit": commit}
    assert "://" not in LOCK.read_text()


@pytest.mark.slow
def test_files_projects_and_wheels_are_locked(index):
    for name, version in (("six", "1.0"), ("six", "2.0"), ("rich", "1.0"), ("idna", "1.0"), ("hashed", "1.0")):
        standin_wheel(index.folder, name, version)
    wheel, hashed = standin_wheel(Path("wheels"), "own", "3.0", "idna"), sha256(next(index.folder.glob("hashed-*")))
    Path("pyproject.toml").write_text("project = {name = 'team', version = '1.2', dependencies = ['rich', 'own']}")
    Path("requirements.txt").write_text(f"-c constraints.txt\nsix\nhashed==1.0 --hash=sha256:{hashed}\ntorch")
    Path("constraints.txt").write_text("six<2")
    pip = ["-r requirements.txt", "./", f"./{wheel}"]
    packages = lock(pip=pip)["packages"]
    assert [packages[name]["version"] for name in ("six", "rich", "idna", "team")] == ["1.0", "1.0", "1.0", "1.2"]
    assert (packages["own"]["sha256"], packages["hashed"]["sha256"]) == ([sha256(wheel)], [hashed])

    standin_wheel(Path("wheels"), "own", "3.0", "idna", "six")
    assert opbake("render", "-o", "out", "--locked").status == 2
    Path("requirements.txt").write_text(f"hashed==1.0 --hash=sha256:{'0' * 64}")
    assert lock(pip=pip, status=2)["code"] == "hash-mismatch"


@pytest.mark.slow
def test_an_extension_is_locked_by_its_source_without_running_it(index):
    standin_wheel(index.folder, "einx", "1.0")
    files = {"PKG-INFO": "Name: kernels\nVersion: 1.0\nRequires-Dist: torch\nRequires-Dist: einx", "setup.py": "1 / 0"}
    source = standin_source(index.folder, "kernels", "1.0", files)
    packages = lock(extensions=["kernels"])["packages"]
    assert packages["kernels"] == {"version": "1.0", "sha256": [sha256(source)], "layers": ["extensions"]}
    assert packages["einx"]["layers"] == ["extras"]
    standin_source(index.folder, "kernels", "2.0", files)
    assert lock(extensions=["kernels"])["packages"]["kernels"]["version"] == "1.0"


def test_a_base_with_no_digest_is_warned_of_and_a_torch_from_the_base_is_not_locked(index):
    write_matrix(Path(), cpu=CPU | {"torch_index": "base"})
    for command in (["lock"], ["render", "-o", "out", "--locked"]):
        assert "bookworm-slim is not pinned" in opbake(*command).stderr
    assert "torch" not in json.loads(LOCK.read_text())["packages"]


def test_diff_compares_two_locks_as_markdown():
    ran = opbake("diff", "locks/cpu", "locks/cuda", "--markdown", cwd=PINNED)
    assert ran.stdout.splitlines()[2] == "| torch | torch | 2.13.0+cpu | 2.14.1 |"
    assert opbake("diff", "locks/cpu", "report.json", cwd=PINNED).status == 2


def test_a_module_in_the_working_directory_does_not_replace_pythons_own(index):
    Path("secrets.py").write_text("raise SystemExit('the team has a file of this name')")
    write_matrix(Path(), cpu=CPU)
    # Like the installed command, -P leaves the working directory off the path.
    subprocess.run([sys.executable, "-P", "-m", "opbake", "lock"], check=True)
    assert json.loads(LOCK.read_text())["deepspeed"]["version"] == "0.20.2"
