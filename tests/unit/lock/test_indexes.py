"""Where packages come from: in a lock, in a build from that lock, and in a build with none.

uv and the guest's steps are real. The packages, and the virtualenv that takes the image's place, are stand-ins.
"""

import shutil
import sys
from pathlib import Path

import pytest

from opbake.host.settings import Settings
from opbake.lock.bump.planning import Releases
from opbake.lock.indexes import indexes_for
from opbake.lock.machine import local_files, obeying
from opbake.lock.resolver import Resolver
from opbake.matrix import load_matrix
from opbake.model.choices import Pull
from opbake.model.errors import BadInput, OpbakeError, Unavailable
from tests.support.cli import opbake, write_matrix
from tests.support.index import (
    disk_index,
    package_index,
    standin_built_against_torch,
    standin_deepspeed,
    standin_source,
    standin_torch,
    standin_wheel,
)
from tests.support.standin_image import StandInImage

pytestmark = pytest.mark.slow

PYTHON = "{}.{}".format(*sys.version_info)
CPU = {"accelerator": "cpu", "torch": "2.12.0", "deepspeed": "0.20.2", "python": PYTHON}
ROCM = {"accelerator": "rocm", "rocm": "7.2"}
CUDA = {"accelerator": "cuda", "toolchain": "base"}
FOR_ANOTHER_PYTHON = "cp39-cp39-manylinux_2_17_x86_64"


def target_with(*pip, **keys):
    return load_matrix(write_matrix(Path(), train=CPU | {"pip": list(pip)} | keys)).targets[0]


def lock_of(target):
    return Resolver(Settings.of_machine(), Pull.NEVER, print).lock(target, None)


@pytest.fixture(params=["locked", "unlocked"])
def build(request, tmp_path):
    """Return the image, with `fault` set to the reason why it could not be locked or built."""

    def built(target, *base_wheels):
        image = StandInImage(tmp_path / "image", *base_wheels)
        try:
            image.fault = image.build(target, lock_of(target) if request.param == "locked" else None)
        except OpbakeError as error:
            image.fault = f"{error.message} {error.fix}"
        return image

    return built


def installed(image, *names):
    assert not image.fault, image.fault
    return [image.versions().get(name) for name in names]


@pytest.fixture
def private(index, tmp_path_factory, monkeypatch):
    with package_index(tmp_path_factory.mktemp("private"), token="an0ther-t0ken") as server:
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", server.url)
        yield server


def test_a_private_package_wins_and_a_channels_old_copies_do_not(index, private, build, monkeypatch):
    standin_wheel(private.folder, "tabulate", "0.0.1")
    standin_wheel(index.folder, "tabulate", "0.10.0")
    for name in ("sympy", "six"):
        standin_wheel(index.folder / "cpu", name, "0.1")
    standin_wheel(index.folder, "six", "1.0")
    standin_wheel(index.folder, "trainer", "1.0", "tabulate", "six")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{index.url}/cpu {private.url}")
    image = build(target_with("trainer"))
    assert installed(image, "tabulate", "sympy", "six", "torch") == ["0.0.1", "1.0", "1.0", "2.12.0+cpu"]
    assert "tabulate" not in index.asked


def test_sources_tools_and_releases_come_from_the_private_index_too(index, private):
    metadata = {"PKG-INFO": "Name: kernels"}
    for folder, kernels, uv in ((private.folder, "0.1", "0.13.0"), (index.folder, "9.0", "0.13.9")):
        standin_source(folder, "kernels", kernels, metadata)
        standin_wheel(folder, "uv", uv)
    standin_deepspeed(private.folder, "0.20.2", "tqdm")
    standin_deepspeed(index.folder, "0.20.3")
    target = target_with(extensions=["kernels"])
    lock = lock_of(target)
    assert (lock.packages["kernels"].version, lock.tools["uv"].version) == ("0.1", "0.13.0")
    assert "deepspeed" in lock.packages["tqdm"].layers
    assert list(map(str, Releases(Settings.of_machine()).of("deepspeed", target))) == ["0.20.2"]


@pytest.mark.parametrize(("has_torch", "version"), [(False, "0.1"), (True, "1.0")])
def test_an_index_that_is_named_like_a_channel_is_one_only_if_it_has_torch(
    index, private, monkeypatch, has_torch, version
):
    standin_wheel(private.folder / "whl/cu126", "kernels", "0.1")
    standin_wheel(index.folder, "kernels", "1.0")
    if has_torch:
        standin_torch(private.folder / "whl/cu126", "2.12.0+cu126")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{private.url}/whl/cu126")
    assert [file.version for file in indexes_for(target_with(), Settings.of_machine()).files("kernels")] == [version]


def test_a_private_index_that_refuses_is_not_passed_over(private):
    private.authorization = "another"
    with pytest.raises(Unavailable, match="status 401"):
        lock_of(target_with())


@pytest.mark.parametrize("variable", ["PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS"])
def test_the_disk_supplies_private_packages_and_its_copies_hide_nothing(index, build, variable, tmp_path, monkeypatch):
    disk = tmp_path / "disk"
    standin_wheel(disk, "tabulate", "0.0.1")
    standin_wheel(disk, "only-here", "1.0")
    standin_wheel(disk, "compiled", "1.0", tag=FOR_ANOTHER_PYTHON)
    shutil.copy(standin_wheel(index.folder, "six", "1.0"), disk)
    for name, version in (("tabulate", "0.10.0"), ("six", "2.0"), ("compiled", "1.0")):
        standin_wheel(index.folder, name, version)
    standin_wheel(index.folder, "trainer", "1.0", "only-here", "tabulate")
    monkeypatch.setenv(variable, disk_index(tmp_path / "simple", *disk.iterdir()) if "INDEX" in variable else str(disk))
    image = build(target_with("trainer", "six", "compiled"))
    assert installed(image, "tabulate", "only-here", "six", "compiled") == ["0.0.1", "1.0", "2.0", "1.0"]


def test_only_what_no_remote_index_has_is_taken_from_a_disk_index(index, tmp_path, monkeypatch):
    own, unasked = (standin_wheel(tmp_path, name, "2026.01") for name in ("own", "unasked"))
    copies = [Path(shutil.copy(file, tmp_path)) for file in index.folder.glob("*.whl")]
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", disk_index(tmp_path / "simple", own, unasked, *copies))
    target = target_with("own")
    for lock in (None, lock_of(target)):
        assert list(local_files(target, lock, Settings.of_machine()).values()) == [own]


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_source_package_gets_its_private_build_tools_from_a_disk_index(
    index, build, is_remote, tmp_path, monkeypatch
):
    wheel = standin_wheel(tmp_path / "built", "ops", "1.0")
    backend = f"import shutil\ndef build_wheel(into, *_): shutil.copy('{wheel}', into); return '{wheel.name}'"
    private_tool = standin_wheel(tmp_path, "maker", "0.0.1", files={"maker.py": backend})
    standin_wheel(index.folder, "maker", "9.0", files={"maker.py": "raise SystemExit('a public namesake')"})
    system = "build-system = {requires = ['maker'], build-backend = 'maker'}"
    source = standin_source(index.folder if is_remote else tmp_path, "ops", "1.0", {"pyproject.toml": system})
    on_disk = [private_tool] if is_remote else [private_tool, source]
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", disk_index(tmp_path / "simple", *on_disk))
    assert installed(build(target_with("ops")), "ops") == ["1.0"]


def test_a_rendered_context_holds_the_teams_own_packages_and_no_copies(index, tmp_path, monkeypatch):
    own = standin_wheel(tmp_path, "tabulate", "0.0.1")
    standin_wheel(index.folder, "tabulate", "0.10.0")
    for public in (standin_wheel(index.folder, "six", "1.0"), *index.folder.glob("cpu/torch-*")):
        shutil.copy(public, tmp_path)
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    target_with("tabulate", "six")
    assert opbake("render", "-o", "out").status == 0
    assert [path.name for path in Path("out/train/find-links/packages").glob("*.whl")] == [own.name]


def test_a_private_wheel_for_another_python_is_not_replaced_by_a_namesake(index, build, tmp_path, monkeypatch):
    standin_wheel(tmp_path / "disk", "tabulate", "0.0.1", tag=FOR_ANOTHER_PYTHON)
    standin_wheel(index.folder, "tabulate", "0.10.0")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "disk"))
    assert "cp39" in build(target_with("tabulate")).fault


def test_with_no_index_only_the_folder_is_read(index, build, tmp_path, monkeypatch):
    for file in (*index.folder.glob("*.*"), *index.folder.glob("cpu/*"), standin_wheel(tmp_path / "own", "six", "1.0")):
        shutil.copy(file, tmp_path)
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    assert (installed(build(target_with("six")), "six"), index.asked) == (["1.0"], [])


@pytest.fixture
def companions(index):
    """torchaudio's newest release names no torch, as the real one does not."""
    for folder, label in ((index.folder, ""), (index.folder / "cpu", "+cpu")):
        for torchvision, torch in (("0.21.0", "2.6.0"), ("0.27.0", "2.12.0"), ("0.29.1", "2.14.1")):
            standin_wheel(folder, "torchvision", torchvision + label, f"torch=={torch}")
        standin_wheel(folder, "torchaudio", f"2.6.0{label}", "torch==2.6.0")
        standin_wheel(folder, "torchaudio", f"2.11.0{label}")
    standin_wheel(index.folder, "timm", "1.0", "torchvision", "torchaudio")


def test_companions_fit_torch_and_come_from_its_channel(companions, build):
    assert installed(build(target_with("timm")), "torchvision", "torchaudio") == ["0.27.0+cpu", "2.11.0+cpu"]


def test_companions_fit_the_torch_of_a_base(companions, build, tmp_path):
    base = standin_torch(tmp_path, "2.6.0+vendor", "only-the-vendor-has-it")
    image = build(target_with("timm", torch="2.6.0", torch_index="base"), base)
    assert installed(image, "torchvision", "torchaudio", "torch") == ["0.21.0+cpu", "2.6.0+cpu", "2.6.0+vendor"]
    assert (image.packages / "torch/__init__.py").exists()


def test_a_companion_that_the_channel_lacks_is_not_taken_from_elsewhere(index, companions, build):
    for wheel in index.folder.glob("cpu/torchvision*"):
        wheel.unlink()
    assert "torchvision" in build(target_with("timm")).fault


def test_amds_triton_meets_a_requirement_for_triton(index, build):
    standin_torch(index.folder / "rocm7.2", "2.12.0+rocm7.2", "triton-rocm==3.7.0")
    standin_wheel(index.folder / "rocm7.2", "triton-rocm", "3.7.0")
    standin_wheel(index.folder, "triton", "3.9.0")
    standin_wheel(index.folder, "liger-kernel", "1.0", "triton>=2.3")
    standin_wheel(index.folder, "liger-kernel", "2.0", "triton>=3.8")
    image = build(target_with("liger-kernel", **ROCM))
    assert installed(image, "liger-kernel", "triton-rocm", "triton") == ["1.0", "3.7.0", None]


@pytest.fixture
def nvidia(index):
    standin_torch(index.folder, "2.12.0", "nvidia-nccl-cu13==2.30")
    for name, version in (("nvidia-nccl-cu12", "2.18.1"), ("nvidia-nccl-cu13", "2.30"), ("nvidia-ml-py", "13.0")):
        standin_wheel(index.folder, name, version)
    standin_wheel(index.folder, "xgboost", "1.0", "nvidia-nccl-cu12")


@pytest.mark.parametrize("keys", [{}, CUDA])
def test_a_pin_from_another_stack_is_refused(nvidia, build, keys):
    assert "another build of torch" in build(target_with("nvidia-nccl-cu12==2.18.1", **keys)).fault


@pytest.mark.parametrize(
    ("pip", "keys"), [(["xgboost", "nvidia-nccl-cu12==2.18.1"], {}), (["nvidia-nccl-cu13==2.30"], CUDA)]
)
def test_nvidias_wheels_are_locked_where_they_are_needed(nvidia, pip, keys):
    assert "nvidia-ml-py" in lock_of(target_with("nvidia-ml-py==13.0", *pip, **keys)).packages


def test_an_unknown_extra_stops_unless_another_package_asks_for_it(index, build):
    standin_wheel(index.folder, "six", "1.0")
    standin_wheel(index.folder, "trainer", "1.0", "six[gone]")
    assert "six" in lock_of(target_with("trainer")).packages
    assert "trainer has no extra named gpu" in build(target_with("trainer[gpu]")).fault


def test_the_machines_constraints_are_obeyed(index, build, tmp_path, monkeypatch):
    for version in ("1.0", "2.0"):
        standin_wheel(index.folder, "six", version)
    (tmp_path / "caps.txt").write_text("torch<2.13  # a cap\nsix<2\nunasked==1")
    monkeypatch.setenv("PIP_CONSTRAINT", str(tmp_path / "caps.txt"))
    assert installed(build(target_with("six")), "six", "unasked") == ["1.0", None]


@pytest.mark.parametrize(("cap", "fix"), [("numpy<1", "opbake lock"), ("torch<2.12", "torch: key")])
def test_a_constraint_leaves_a_lock_current_and_stops_a_pin_that_breaks_it(index, cap, fix, tmp_path, monkeypatch):
    target = target_with()
    (tmp_path / "caps.txt").write_text("numpy<2")
    monkeypatch.setenv("PIP_CONSTRAINT", str(tmp_path / "caps.txt"))
    lock = lock_of(target)
    assert (lock.drift(target), obeying(target, lock, Settings.of_machine())) == ([], target)
    (tmp_path / "caps.txt").write_text(cap)
    with pytest.raises(BadInput, match="PIP_CONSTRAINT") as refusal:
        obeying(target, lock, Settings.of_machine())
    assert fix in refusal.value.fix


@pytest.fixture
def two_torches(index):
    next(index.folder.glob("cpu/torch-*")).unlink()
    standin_torch(index.folder / "cpu", "2.12.0+cpu")
    return standin_torch(index.folder / "cpu", "2.14.0+cpu"), standin_torch(index.folder, "2.14.1")


@pytest.mark.parametrize("requires", [["torch"], ["helper"]])
def test_a_source_package_is_built_against_the_images_torch(index, two_torches, build, requires):
    standin_wheel(index.folder, "helper", "1.0", "torch>=2")
    standin_built_against_torch(index.folder, "ops", *requires)
    image = build(target_with("ops"))
    assert (installed(image, "ops"), (image.packages / "ops.py").read_text()) == (["1.0"], "2.12.0+cpu")
    assert not {wheel.name for wheel in two_torches} & set(index.asked)


@pytest.mark.parametrize("requires", [["torch==2.14.1"], []])
def test_a_build_that_pins_another_torch_or_declares_none_gets_the_images(index, two_torches, requires, tmp_path):
    standin_built_against_torch(index.folder, "ops", *requires)
    image = StandInImage(tmp_path / "image")
    assert (image.build(target_with("ops")), (image.packages / "ops.py").read_text()) == ("", "2.12.0+cpu")
    with pytest.raises(BadInput) as refusal:
        lock_of(target_with("ops"))
    assert "add ops under extensions:" in refusal.value.fix
    assert "ops" in lock_of(target_with(extensions=["ops"])).packages
