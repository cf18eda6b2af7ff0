"""`build` and `verify` give the same checks for the same image, because both hold it to one expectation."""

import json
import subprocess

import pytest

from tests.support.broken import CHATTER, CPU_ADAM, PACKAGES
from tests.support.builds import verify
from tests.support.cli import failing

RECORD = f"{PACKAGES}/deepspeed/git_version_info_installed.py"
FAULTS = {
    "files": (
        f"""RUN rm {CPU_ADAM} && touch "/broken by a step" && sed -i "s/'cpu_lion': False/'cpu_lion': 1/" {RECORD}""",
        {"prebuilt cpu_adam", "user", "versions"},
    ),
    # `import` fails only because a config needs cpu_adam. No engine can start the image as this user.
    "output and user": ("COPY sitecustomize.py /site/\nENV PYTHONPATH=/site\nUSER trainer", {"import", "start"}),
    # DeepSpeed is still there, for a Python that `python3` no longer starts.
    "path": ("ENV PATH=/usr/bin:/bin", {"import"}),
}


def assert_they_agree(built, verified):
    assert (verified["ok"], verified["proof"], verified["checks"]) == (built["ok"], built["proof"], built["checks"])


def test_on_a_sound_image(builder, cpu):
    assert {"config", "user", "versions"} <= {check["id"] for check in cpu["checks"] if check["status"] == "pass"}
    assert_they_agree(cpu, verify(builder, cpu["image"]))


@pytest.mark.usefixtures("cpu")
@pytest.mark.parametrize("fault", FAULTS)
def test_on_a_broken_image(builder, build_with, fault):
    steps, fails = FAULTS[fault]
    files = {
        "image/Containerfile": f"ARG BASE_IMAGE\nFROM ${{BASE_IMAGE}}\nUSER 0\n{steps}\n",
        "image/sitecustomize.py": CHATTER,
    }
    built = build_with("promise-broken", files, status=1, containerfile="image/Containerfile")
    assert fails <= failing(built)
    assert builder.inspect("localhost/opbake:full-promise-broken") is None
    assert_they_agree(built, verify(builder, built["image_id"]))


def test_a_config_that_cannot_work_is_refused_before_the_build(build_with):
    config = {"train_batch_size": 1, "fp16": {"enabled": True}, "bf16": {"enabled": True}}
    refused = build_with("promise-refused", {"ds.json": json.dumps(config)}, status=1)
    assert (failing(refused), refused["image_id"]) == ({"config"}, None)


def test_the_soak_trains_with_the_config_that_the_image_records(builder, cpu, tmp_path):
    report = verify(builder, cpu["image"], "--device", "--soak", "2s", "--evidence", tmp_path)
    assert [run["title"] for run in report["soak"]["runs"]] == ["ZeRO 1 with Adam, offload_optimizer cpu"]
    assert (report["ok"], report["proof"]["cpu_adam"]) == (True, "soaked")


def test_the_configs_token_is_not_in_the_image(builder, cpu):
    described = subprocess.check_output([builder.name, "image", "inspect", cpu["image"]], text=True)
    assert "api_key" in described
    assert "the-teams-token" not in described + json.dumps(builder.history(cpu["image_id"]))
