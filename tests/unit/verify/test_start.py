"""The probe for `start`, on real programs and on wheels that the real uv has installed."""

import base64
import hashlib
import os
import subprocess
import sys
import zipfile

import pytest
from uv import find_uv_bin

from opbake.guest.probe.probe_requests import StartRequest
from opbake.verify.expectation import Expectation
from opbake.verify.facts import Facts
from opbake.verify.observations import Evidence
from opbake.verify.rules.start_check import start
from opbake.verify.runners import LocalRunner
from opbake.verify.start_facts import StartFacts

PROBED = Facts(loaded_modules={"random"}, launchers={"status": "ok", "value": {}})
RAN = "#!/bin/sh\ntouch ran\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(0o644 if name.endswith((".py", ".txt")) else 0o755)


class Machine:
    """A virtualenv and a working folder, which stand in for an image."""

    def __init__(self, folder):
        self.folder, self.workdir, self.python = folder, folder / "work", folder / "venv/bin/python"
        self.workdir.mkdir()
        self.uv("venv", "--no-project", f"--python={sys.executable}", folder / "venv")
        self.packages = next(folder.glob("venv/lib/*/site-packages"))

    def uv(self, *arguments):
        subprocess.run([find_uv_bin(), "--quiet", "--no-config", "--no-cache", *arguments], check=True)

    def install(self, name, files, *requires, hashes=True):
        stem = f"{name.replace('-', '_')}-1.0"
        fields = ["Metadata-Version: 2.1", f"Name: {name}", "Version: 1.0", *(f"Requires-Dist: {r}" for r in requires)]
        files = files | {
            f"{stem}.dist-info/METADATA": "\n".join(fields),
            f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        record = f"{stem}.dist-info/RECORD,,\n"
        with zipfile.ZipFile(self.folder / f"{stem}-py3-none-any.whl", "w") as wheel:
            for path, text in files.items():
                wheel.writestr(path, text)
                digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")
                record += f"{path},sha256={digest},{len(text)}\n" if hashes else f"{path},,\n"
            wheel.writestr(f"{stem}.dist-info/RECORD", record)
        self.uv("pip", "install", f"--python={self.python}", "--no-deps", "--no-index", wheel.filename)

    def judge(self, entrypoint=(), command=(), named=()):
        request = StartRequest(60, "", str(self.workdir), tuple(entrypoint), tuple(command), named)
        finished = LocalRunner(self.python).run("probe.starting:main", request, 120)
        found = StartFacts.parse(finished.stdout, finished.error_line).model_copy(update={"has_own_user": False})
        assert not (self.workdir / "ran").exists()
        return start(Evidence(PROBED, Expectation(), start=found))


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    machine = Machine(tmp_path_factory.mktemp("programs"))
    scripts = {
        "sound": RAN,
        "sub/inner": RAN,
        "with space": RAN,
        "split": "#!/usr/bin/env -S sh -e\ntouch ran\n",
        "plain.txt": RAN,
        "job.py": "open('ran', 'w')",
        "dos": "#!/bin/sh\r\n",
        "dos-env": "#!/usr/bin/env sh\r\n",
        "orphan": "#!/opt/conda/absent/python\n",
        "orphan-env": "#!/usr/bin/env absent\n",
        "unsplit": "#!/usr/bin/env sh -e\n",
        "bare": "touch ran\n",
        "marked": "\ufeff#!/bin/sh\n",
    }
    write(machine.workdir, scripts)
    (machine.workdir / "dangling").symlink_to("absent")

    def compile_to(name, *flags):
        command = ["cc", "-x", "c", "-", "-x", "none", "-o", name, *flags]
        subprocess.run(command, input=b"int main(void) { return 0; }", cwd=machine.workdir, check=True)

    compile_to("libgone.so", "-shared")
    compile_to("unlinked", "-Wl,--no-as-needed", "-L.", "-lgone")
    compile_to("for-musl", "-Wl,--dynamic-linker=/lib/ld-absent.so.1")
    compile_to("foreign")
    with (machine.workdir / "foreign").open("r+b") as program:
        program.seek(18)
        program.write(b"\x15\0")
    return machine


def shell(line):
    return ["/bin/sh", "-c", line]


@pytest.mark.parametrize(
    ("entrypoint", "told"),
    [
        (["/absent"], "/absent does not exist"),
        (["sound"], "`sound` is not on the PATH"),
        (["python job.py"], "`python job.py` is not on the PATH"),
        (["./dangling"], "does not exist"),
        (["./sub"], "is not a file"),
        (["./plain.txt"], "may not execute"),
        (["./dos"], "carriage return"),
        (["./dos-env"], "carriage return"),
        (["./orphan"], "interpreter `/opt/conda/absent/python`"),
        (["./orphan-env"], "interpreter `absent`"),
        (["./unsplit"], "interpreter `sh -e`"),
        (["./bare"], "does not start with `#!`"),
        (["./marked"], "does not start with `#!`"),
        (["./unlinked"], "needs libgone.so"),
        (["./for-musl"], "needs /lib/ld-absent.so.1"),
        (["./foreign"], "another processor"),
        (["env", "A=b", "./plain.txt"], "may not execute"),
        (["python", "-u", "absent.py"], "absent.py is missing"),
        (["python", "-m", "absent.train"], "the module absent is missing"),
        (["bash", "-eo", "pipefail", "absent.sh"], "absent.sh is missing"),
        (["bash", "-lc", "/absent"], "/absent does not exist"),
        (shell('A=b exec absent "$@"'), "`absent` is not on the PATH"),
        (shell("absent > log 2>&1"), "`absent` is not on the PATH"),
        (shell("set -e; cd sub && ./sound"), "./sound does not exist"),
        (shell("['python', 'job.py']"), "`[python,` is not on the PATH"),
        (shell("./dos --steps $STEPS"), "carriage return"),
    ],
)
def test_an_entrypoint_that_cannot_start(programs, entrypoint, told):
    finding = programs.judge(entrypoint)
    assert (finding.status, bool(finding.fix)) == ("fail", True)
    assert told in finding.message


@pytest.mark.parametrize(
    "entrypoint",
    [
        [],
        ["./sound", "absent"],
        ["./with space"],
        ["./split"],
        ["sh", "plain.txt"],
        ["python", "job.py"],
        ["python", "-m", "job"],
        ["python", "-X", "dev", "-c", "import absent"],
        ["env", "-u", "A", "./sound"],
        ["env", "PATH=.", "sound"],
        ["bash", "-lc", "from-the-profile"],
        ["bash", "-c", "source plain.txt && absent"],
        shell("./bare"),
        shell("python 2>&1"),
        shell("exec 2>&1; ./sound"),
        shell("cd sub && exec ./inner"),
        shell("'./with space' | cat"),
        shell("PATH=. sound"),
        shell("echo true > made && sh made"),
        shell("chmod +x plain.txt && ./plain.txt"),
        shell("absent || ./sound"),
        shell("if true; then ./sound; fi"),
        shell("f() { ./sound; }; f"),
        shell('exec "$@"'),
        shell("${JOB:-./sound}"),
    ],
    ids=" ".join,
)
def test_an_odd_entrypoint_that_starts(programs, entrypoint):
    assert programs.judge(entrypoint).status == "pass"


def test_the_default_command_counts_where_it_is_the_program(programs):
    assert programs.judge(command=["absent"]).status == "fail"
    assert programs.judge(["env"], ["absent"]).status == "fail"
    assert programs.judge(["./sound"], ["absent"]).status == "pass"
    assert programs.judge(["python"], ["mounted.py"]).status == "warn"


OWN, OTHER = "def load(): ...", "def save(): ..."
LAZY = "def run():\n    from utils import load"


@pytest.mark.parametrize(
    ("first", "second", "status"),
    [
        ({"alpha.py": LAZY, "utils/__init__.py": OWN}, {"utils/__init__.py": OTHER}, "fail"),
        ({"alpha.py": LAZY, "utils/__init__.py": OWN}, {"utils/__init__.py": ""}, "fail"),
        ({"alpha.py": "import os, utils", "utils.py": OWN}, {"utils.py": OWN + "\nX = 1"}, "fail"),
        ({"alpha.py": LAZY, "utils.py": OWN}, {"utils/__init__.py": OTHER}, "fail"),
        ({"utils/__init__.py": OWN}, {"utils/__init__.py": OTHER}, "fail"),
        ({"alpha/__init__.py": OWN, "alpha/a.py": ""}, {"alpha/__init__.py": ""}, "fail"),
        (
            {"alpha.py": "import utils", "utils/__init__.py": "from . import io", "utils/io.py": OWN},
            {"utils/io.py": OTHER},
            "fail",
        ),
        ({"alpha.py": LAZY, "utils/__init__.py": OWN}, {"utils/__init__.py": OWN}, "pass"),
        ({"alpha.py": "from . import utils", "utils/__init__.py": OWN}, {"utils/__init__.py": OTHER}, "pass"),
        ({"alpha.py": "import utils.a", "utils/__init__.py": "", "utils/a.py": ""}, {"utils/__init__.py": OWN}, "pass"),
        ({"alpha.py": "import utils.a", "utils/a.py": "", "utils/b.py": OWN}, {"utils/b.py": OTHER}, "pass"),
        (
            {"alpha.py": "", "tests/__init__.py": OWN, "tests/test_a.py": "from tests import load"},
            {"tests/__init__.py": OTHER},
            "pass",
        ),
        (
            {"space/__init__.py": "# A namespace.", "space/alpha.py": ""},
            {"space/__init__.py": "import pkgutil\n__path__ = pkgutil.extend_path(__path__, __name__)"},
            "pass",
        ),
    ],
)
def test_two_wheels_with_one_file(machine, first, second, status):
    machine.install("alpha", first)
    machine.install("beta", {"beta.py": ""} | second)
    finding = machine.judge(named=("alpha", "beta"))
    assert finding.status == status
    assert ("beta has replaced" in finding.message) == (status == "fail")


@pytest.mark.parametrize("hashes", [True, False])
def test_a_file_that_the_team_has_merged_is_no_fault(machine, hashes):
    machine.install("alpha", {"alpha.py": LAZY, "utils.py": OWN}, hashes=hashes)
    machine.install("beta", {"beta.py": "", "utils.py": OTHER}, hashes=hashes)
    assert machine.judge(named=("alpha",)).status == "fail"
    write(machine.packages, {"utils.py": f"{OWN}\n{OTHER}"})
    assert machine.judge(named=("alpha",)).status == "pass"


def test_a_loss_fails_only_if_a_named_package_meets_it(machine):
    machine.install("alpha", {"alpha.py": LAZY, "utils.py": OWN})
    machine.install("beta", {"beta.py": "", "utils.py": OTHER})
    machine.install("user", {"user.py": "import alpha"}, "alpha")
    machine.install("bystander", {"bystander.py": ""}, "alpha")
    assert machine.judge(named=("beta", "bystander")).status == "warn"
    assert "user uses alpha" in machine.judge(named=("user",)).message


def test_a_library_that_torch_requires_counts_as_its_code(machine):
    machine.install("torch", {"torch/version.txt": ""}, "nvidia-nccl-cu13")
    machine.install("nvidia-nccl-cu13", {"nvidia/nccl/lib/libnccl.so.2": "for 13"})
    machine.install("xgboost", {"xgboost.py": ""}, "nvidia-nccl-cu12")
    machine.install("nvidia-nccl-cu12", {"nvidia/nccl/lib/libnccl.so.2": "for 12"})
    finding = machine.judge(named=("xgboost",))
    assert (finding.status, "comes with xgboost" in finding.fix) == ("fail", True)


@pytest.mark.parametrize("on_pythonpath", [False, True])
@pytest.mark.parametrize(
    ("files", "status"),
    [
        ({"triton.py": "open('ran', 'w')"}, "fail"),
        ({"triton/__init__.py": OWN}, "fail"),
        ({"alpha.py": "open('ran', 'w')"}, "fail"),
        ({"needed.py": ""}, "fail"),
        ({"triton/notes.py": "", "alpha/data.txt": ""}, "pass"),
        ({"alpha/__init__.py": f"import needed\n{OWN}\n{OTHER}", "alpha/train.py": ""}, "pass"),
        ({"utils.py": "", "tests/__init__.py": "", "this.py": "", "sitecustomize.py": ""}, "pass"),
    ],
)
def test_a_module_that_comes_before_an_installed_one(machine, monkeypatch, on_pythonpath, files, status):
    machine.install("triton", {"triton/__init__.py": OWN})
    machine.install("needed", {"needed.py": OWN})
    own = {"alpha/__init__.py": f"import needed\n{OWN}", "alpha/train.py": ""}
    machine.install("alpha", own | {"utils.py": OWN, "tests/__init__.py": OWN}, "needed")
    monkeypatch.setenv("PYTHONPATH", f"/absent{os.pathsep}{machine.folder / 'code'}")
    write(machine.folder / "code" if on_pythonpath else machine.workdir, files)
    assert machine.judge(named=("alpha",)).status == status


def test_a_part_of_python_that_torch_imports_must_not_be_hidden(machine):
    write(machine.workdir, {"random.py": ""})
    assert "from `import random`" in machine.judge().message


def test_a_package_that_is_only_on_pythonpath_hides_nothing(machine, monkeypatch):
    write(machine.workdir, {"triton/__init__.py": ""})
    monkeypatch.setenv("PYTHONPATH", str(machine.workdir))
    assert machine.judge().status == "pass"
