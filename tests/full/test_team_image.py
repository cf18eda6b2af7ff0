"""A team's whole image: its project, packages with no wheel, its last steps and its checks."""

import json
import shutil
from pathlib import Path

import pytest

from opbake.host import wheelhouse
from opbake.host.settings import Settings
from opbake.host.settings.secrets import mounted_secrets
from opbake.matrix import load_matrix
from tests.support.builds import CPU, build, verify
from tests.support.cli import checks, failing, opbake
from tests.support.images import shell

FINETUNE = Path(__file__).parents[2] / "examples/finetune"
SITE = "/opt/opbake/venv/lib/python3.11/site-packages"


@pytest.fixture(scope="module")
def finetune(builder, tmp_path_factory):
    folder = shutil.copytree(FINETUNE, tmp_path_factory.mktemp("team") / "finetune", ignore=lambda *_: ["dist"])
    assert opbake("lock", "--accel", "cpu", cwd=folder).status == 0
    return folder


def built(builder, folder):
    ran = opbake("build", "--accel", "cpu", "--engine", builder.name, "--json", cwd=folder)
    assert ran.status == 0, ran.stderr
    return ran.json["targets"][0]


def test_the_example_trains_and_an_edit_to_its_code_installs_nothing_else(builder, finetune):
    report = built(builder, finetune)
    assert report["lock"] == "current"
    assert checks(report)["frameworks"]["status"] == "pass"
    assert [each["status"] for each in report["checks"] if each["id"] == "user"] == ["pass", "pass"]

    script = finetune / "finetune.py"
    script.write_text(f"{script.read_text()}# edited in {finetune}\n")
    edited = built(builder, finetune)
    assert (edited["lock"], edited["reused"]) == ("current", False)
    log = (finetune / "dist/finetune-cpu/build.log").read_text()
    assert [line.split("installing ")[1] for line in log.split("\n") if "[opbake] installing" in line] == [
        "local packages"
    ]


def test_its_rendered_context_builds_with_one_plain_command(builder, finetune, tmp_path):
    assert opbake("render", "--accel", "cpu", "-o", tmp_path, cwd=finetune).status == 0
    context, settings = tmp_path / "finetune-cpu", Settings.of_machine()
    target = load_matrix(finetune / "matrix.yaml").targets[0]
    wheelhouse.stage(wheelhouse.usable_files(target, settings.wheel_folders), context)
    file = context / "Containerfile"
    (base,) = built(builder, finetune)["bases"]
    file.write_text(file.read_text().replace(f"FROM {base['asked']}", f"FROM {base['used']}"))
    with mounted_secrets(settings) as secrets:
        image = builder.build(context, secrets, print)
    assert verify(builder, image.id)["ok"]


@pytest.mark.parametrize(
    ("step", "fault"),
    [
        (f"rm {SITE}/deepspeed/ops/adam/cpu_adam_op*.so", "prebuilt cpu_adam"),
        (f"sed -i 's/2\\.13\\.0/2.12.0/' {SITE}/torch/version.py {SITE}/torch-*/METADATA", "versions"),
        (f"echo 'import missing_helper' >> {SITE}/six.py", "packages"),
    ],
)
def test_steps_that_break_the_image_leave_no_tag(builder, tmp_path, step, fault):
    (tmp_path / "Containerfile").write_text(f"ARG BASE_IMAGE\nFROM ${{BASE_IMAGE}}\nUSER 0\nRUN {step}\nUSER 10001\n")
    report = build(builder, tmp_path, "team-broken", CPU | {"pip": ["six"], "containerfile": "Containerfile"}, 1)
    assert any(title.startswith(fault) for title in failing(report)), json.dumps(sorted(failing(report)))
    assert builder.inspect("localhost/opbake:full-team-broken") is None


def test_a_package_with_no_wheel_is_built_outside_the_final_image(builder, tmp_path):
    report = build(builder, tmp_path, "fasttext", CPU | {"pip": ["fasttext"]})
    assert "fasttext" in report["contents"]["python_packages"]
    assert shell(builder, report["image"], "python3 -c 'import fasttext_pybind'; command -v c++ || true") == ""


def test_a_missing_header_is_named_and_build_system_supplies_it(builder, tmp_path):
    target = CPU | {"pip": ["pycups"]}
    error = build(builder, tmp_path, "headers", target, status=1)["error"]
    assert (error["code"], "cups/" in error["message"]) == ("missing-header", True)
    report = build(builder, tmp_path, "headers", target | {"build_system": ["libcups2-dev"], "system": ["libcups2"]})
    assert shell(builder, report["image"], "python3 -c 'import cups'; ls /usr/include | grep cups || true") == ""
