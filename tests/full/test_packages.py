"""The `packages` and `frameworks` checks, on real releases that do and do not fit their image."""

import re

import pytest

from tests.full.stacks import NEEDS_SYSTEM_LIBRARIES, SYSTEM_LIBRARIES, with_accelerate_alone, with_transformers
from tests.support.builds import CPU, build, verify
from tests.support.cli import checks, failing
from tests.support.images import ONLINE, build_image
from tests.support.index import standin_wheel


def refused(builder, folder, name, pip):
    report = build(builder, folder, name, CPU | {"pip": pip}, status=1)
    assert builder.inspect(f"localhost/opbake:full-{name}") is None
    return report


def after_pip(builder, report, arguments):
    """A later step, which no resolver has seen."""
    recipe = f"FROM {report['image']}\nUSER 0\n{ONLINE} pip install --no-deps --no-compile --no-cache-dir {arguments}"
    return build_image(builder, recipe).id


def test_missing_system_libraries_are_named_and_adding_them_is_enough(builder, tmp_path):
    report = refused(builder, tmp_path, "no-libraries", NEEDS_SYSTEM_LIBRARIES)
    found = checks(report)["packages"]
    assert failing(report) == {"packages"}
    assert "`import cv2` fails: ImportError: libxcb.so.1" in found["message"]
    assert "`import mpi4py.MPI` fails: RuntimeError: cannot load MPI library" in found["message"]
    assert set(", ".join(re.findall(r"Add (.*?) under system:", found["fix"])).split(", ")) == set(SYSTEM_LIBRARIES)
    cured = checks(with_accelerate_alone(builder))["packages"]
    assert (cured["status"], "opencv-python, mpi4py" in cured["message"]) == ("pass", True), cured


@pytest.fixture(scope="module")
def misfits(builder, cpu):
    """torchvision 0.20 was built for torch 2.5, and Bottleneck 1.3 for NumPy 1."""
    return after_pip(builder, cpu, "torchvision==0.20.1 pillow bottleneck==1.3.7")


def test_packages_built_for_another_torch_or_numpy(builder, misfits):
    report = verify(builder, misfits, "--op", "fused_adam")
    found = checks(report)["packages"]
    assert failing(report) == {"packages"}
    assert "torchvision requires torch==2.5.1, and the image has 2.13.0" in found["message"]
    assert "`import torchvision` fails" in found["message"]
    assert "torchvision was built for another torch" in found["fix"]
    assert "built for NumPy 1. Upgrade bottleneck" in found["fix"]


def test_in_someone_elses_image_they_are_warnings_unless_torch_needs_them(builder, misfits):
    unlabelled = f'FROM {misfits}\nLABEL opbake.packages="null"'
    report = verify(builder, build_image(builder, unlabelled).id, "--op", "fused_adam")
    assert (report["ok"], checks(report)["packages"]["status"]) == (True, "warn")
    report = verify(builder, build_image(builder, f"{unlabelled}\nRUN pip uninstall -y fsspec").id, "--op=fused_adam")
    assert "packages" in failing(report)
    assert checks(report)["packages"]["message"].startswith("torch requires fsspec")


def test_packages_that_need_only_the_driver_are_skipped(builder, cpu):
    report = verify(builder, after_pip(builder, cpu, "pynvvideocodec"), "--op", "fused_adam")
    found = checks(report)["packages"]
    assert (report["ok"], found["status"], "needs the GPU's driver" in found["message"]) == (True, "skip", True), found


def test_a_package_that_asks_torch_for_a_card_is_skipped_with_the_true_reason(builder, cuda, tmp_path):
    wheel = standin_wheel(
        tmp_path, "eager", "1", files={"eager.py": "import torch; torch.cuda.get_device_properties(0)"}
    )
    recipe = f"""
        FROM {cuda["image"]}
        USER 0
        COPY {wheel.name} /
        RUN pip install --no-index /{wheel.name}
        LABEL opbake.packages='["eager"]'
    """
    report = verify(builder, build_image(builder, recipe, {wheel.name: wheel.read_bytes()}).id, "--op", "fused_adam")
    found = checks(report)["packages"]
    assert (report["ok"], found["status"], "forked" in found["message"]) == (True, "skip", False), found


def test_a_torch_that_crashes_when_asked_for_its_archs_fails(builder, cuda):
    recipe = f"""
        FROM {cuda["image"]}
        USER 0
        RUN echo '_C._cuda_getArchFlags = os.abort' >> "$(python3 -c 'import torch; print(torch.__file__)')"
    """
    report = verify(builder, build_image(builder, recipe).id, "--op", "fused_adam")
    assert (report["ok"], "torch cannot list its archs: SIGABRT" in report["error"]["message"]) == (False, True), report


@pytest.mark.parametrize(
    ("release", "status", "says"), [("0.51.0", "pass", "which runs on 8.0, 9.0"), ("0.45.5", "fail", "libcudart.so.12")]
)
def test_a_wheel_with_a_library_for_each_cuda_release(builder, cuda, release, status, says):
    """The older bitsandbytes has code for both archs, but no library for CUDA 13."""
    named = f"""FROM {after_pip(builder, cuda, f"bitsandbytes=={release}")}\nLABEL opbake.packages='["bitsandbytes"]'"""
    found = checks(verify(builder, build_image(builder, named).id, "--op", "fused_adam"))["device-code bitsandbytes"]
    assert (found["status"], says in found["message"]) == (status, True), found


def test_a_transformers_too_old_for_peft_and_accelerate(builder, tmp_path):
    """Their metadata allows all of it."""
    report = refused(builder, tmp_path, "old-transformers", ["transformers==4.36.2", "peft==0.17.1", "accelerate>=1"])
    assert failing(report) == {"packages", "frameworks"}
    assert "`import peft` fails: ImportError: cannot import name" in checks(report)["packages"]["message"]
    assert re.search(r"transformers 4\.36\.2 .* failed at .*Error", checks(report)["frameworks"]["message"])


def test_trainer_trains_saves_and_resumes(builder):
    found = checks(with_transformers(builder))["frameworks"]
    assert found["status"] == "pass"
    assert found["message"].endswith("training a Llama and saving a checkpoint; resuming from the checkpoint.")


def test_accelerate_without_transformers_fails_only_a_config_that_needs_both(builder, tmp_path):
    alone = with_accelerate_alone(builder)
    found = checks(alone)["frameworks"]
    assert (found["status"], "cannot start DeepSpeed without transformers" in found["message"]) == ("warn", True)
    (tmp_path / "accelerate.yaml").write_text("distributed_type: DEEPSPEED\ndeepspeed_config: {zero_stage: 2}")
    assert failing(verify(builder, alone["image"], "--config", tmp_path / "accelerate.yaml")) == {"frameworks"}


def test_a_folder_named_after_a_framework_is_not_one(builder, cpu):
    recipe = f"FROM {cpu['image']}\nUSER 0\nRUN mkdir -p /app/accelerate\nENV PYTHONPATH=/app"
    report = verify(builder, build_image(builder, recipe).id, "--op", "fused_adam")
    assert (report["ok"], "frameworks" in checks(report)) == (True, False)
