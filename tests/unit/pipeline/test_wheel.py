"""What `opbake wheel` decides before it compiles, and how it installs. The stand-in torch is its version file alone."""

import subprocess
import sys
import zipfile

import pytest

from opbake.host.settings import Settings
from opbake.model.errors import Unavailable
from opbake.pipeline.venv.environment import Environment
from opbake.pipeline.venv.installing import install_additions
from opbake.pipeline.venv.overlay import Installer, Overlay
from opbake.pipeline.venv.request import WheelRequest
from tests.support.cli import opbake
from tests.support.environments import packages, snapshot, uv, virtualenv

CUDA, ROCM = "cuda = '13.0'", "hip = '7.15.1'\nrocm = '10.0.0'"


@pytest.fixture
def venv(tmp_path):
    def make(toolkit=""):
        folder = virtualenv(tmp_path / "venv")
        (packages(folder) / "torch").mkdir()
        (packages(folder) / "torch/__init__.py").touch()
        (packages(folder) / "torch/version.py").write_text(f"__version__ = '2.14.1+local'\n{toolkit}\n")
        return folder

    return make


def described(folder):
    return Environment.of(folder / "bin/python")


def stand_in_wheel(folder, name, version, *requires):
    info, path = f"{name}-{version}.dist-info", folder / f"{name}-{version}-py3-none-any.whl"
    needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
    files = {
        f"{name}/__init__.py": f"VERSION = '{version}'\n",
        f"{name}/only_in_{version.replace('.', '_')}/data.txt": "",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
    }
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for member, text in files.items():
            archive.writestr(member, text)
        archive.writestr(f"{info}/RECORD", "".join(f"{member},,\n" for member in (*files, f"{info}/RECORD")))
    return path


@pytest.mark.parametrize(
    ("toolkit", "asked", "ops"),
    [
        ("", {}, ["fused_adam", "cpu_adam", "deepspeed_shm_comm"]),
        (CUDA, {"archs": ("sm_90",)}, ["fused_adam", "cpu_adam"]),
        (CUDA, {"archs": ("9.0",), "ops": ("AsyncIO",)}, ["async_io", "pin_memory"]),
    ],
)
def test_the_ops(venv, toolkit, asked, ops):
    assert [op.name for op in WheelRequest(**asked).target(described(venv(toolkit))).ops] == ops


def test_all_leaves_out_what_the_arch_cannot_have(venv):
    ops = {op.name for op in WheelRequest(ops=("all",), archs=("7.5",)).target(described(venv(CUDA))).ops}
    assert ({"quantizer", "evoformer_attn"} <= ops, {"fp_quantizer", "fused_glu"} & ops) == (True, set())


def test_a_config_replaces_the_default_ops(venv, tmp_path):
    config = tmp_path / "zero2.json"
    config.write_text('{"optimizer": {"type": "Adam"}, "zero_optimization": {"stage": 2, "cpu_offload": true}}')
    target = WheelRequest(configs=(config,), archs=("gfx942",)).target(described(venv(ROCM)))
    assert ([op.name for op in target.ops], target.accelerator.name, target.toolkit) == (["cpu_adam"], "rocm", "10.0")


def test_the_installed_release_is_the_default(venv, tmp_path):
    folder = venv()
    uv("pip", "install", f"--python={folder}", stand_in_wheel(tmp_path, "deepspeed", "0.17.6+abc"))
    assert str(WheelRequest().target(described(folder)).deepspeed) == "0.17.6"
    assert str(WheelRequest(deepspeed="0.19.9").target(described(folder)).deepspeed) == "0.19.9"


@pytest.mark.parametrize(
    ("toolkit", "options", "status", "said"),
    [
        (CUDA, "", 2, "--arch 8.0,9.0+PTX"),
        (CUDA, "--arch 7.5 --op fused_glu", 2, "fused_glu needs 8.0"),
        (CUDA, "--arch 8.0 --op evoformer_attn --deepspeed 0.17.6", 2, "Use DeepSpeed 0.19.9"),
        ("", "--op fused_lamb", 2, "cannot be precompiled for cpu"),
        ("", "--deepspeed latest", 2, "not a DeepSpeed release"),
        ("", "--deepspeed 0.14.4", 2, "from 0.15.2 on"),
        ("cuda = '11.8'", "--arch 8.0", 3, "torch needs CUDA 11.8, and this machine has"),
    ],
)
@pytest.mark.slow
def test_refusals_name_the_cause_or_the_fix(venv, tmp_path, toolkit, options, status, said):
    ran = opbake("wheel", "--python", venv(toolkit), *options.split(), cwd=tmp_path)
    assert (ran.status, said in ran.stderr) == (status, True), ran.stderr


def test_an_environment_without_torch_is_refused(tmp_path):
    ran = opbake("wheel", "--python", sys.prefix, "--json", cwd=tmp_path)
    assert (ran.status, ran.json["error"]["code"], list(tmp_path.iterdir())) == (2, "torch-missing", [])


def test_the_doctor_points_to_it_even_if_python_prints_at_exit(venv):
    folder = venv(CUDA)
    (packages(folder) / "noise.pth").write_text("import atexit; atexit.register(print, 'bye')\n")
    command = opbake("doctor", "--python", folder, "--json").json["wheel_command"]
    assert command == f"opbake wheel --python {folder}/bin/python3 --install"


@pytest.fixture
def checked(venv, tmp_path):
    """An overlay with a new stand-in DeepSpeed, over an environment with an old one, and the new one's wheel."""
    folder, links = venv(), tmp_path / "links"
    old = [stand_in_wheel(links, name, "1.0") for name in ("deepspeed", "outdated", "enough")]
    uv("pip", "install", f"--python={folder}", *old)
    (folder / ".lock").unlink()
    for name in ("outdated", "enough", "absent", "torch"):
        stand_in_wheel(links, name, "2.0")
    wheel = stand_in_wheel(tmp_path, "deepspeed", "2.0", "outdated>=2", "enough", "absent", "torch==2.0")
    before = snapshot(folder)
    overlay = Overlay.create(described(folder), tmp_path / "overlay", Installer(Settings({}, {}, (links,))))
    overlay.add("The wheel", str(wheel))
    assert snapshot(folder) == before
    return overlay, wheel


def test_only_what_is_missing_is_installed_and_never_torch(checked, tmp_path):
    overlay, wheel = checked
    assert install_additions(overlay, wheel, tmp_path / "backup").keys() == {"deepspeed", "outdated", "absent"}
    script = "import deepspeed, outdated, enough; print(deepspeed.VERSION, outdated.VERSION, enough.VERSION)"
    assert subprocess.check_output([overlay.environment.python, "-c", script], text=True) == "2.0 2.0 1.0\n"


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), Unavailable("install-failed", "The disk is full.", "")])
def test_an_install_that_does_not_finish_is_undone(checked, tmp_path, monkeypatch, fault):
    overlay, wheel = checked
    before, install = snapshot(overlay.environment.prefix), Installer.install

    def fail_at_the_end(*arguments):
        install(*arguments)
        assert snapshot(overlay.environment.prefix) != before
        raise fault

    monkeypatch.setattr(Installer, "install", fail_at_the_end)
    with pytest.raises(type(fault)):
        install_additions(overlay, wheel, tmp_path / "backup")
    assert snapshot(overlay.environment.prefix) == before
