"""The `start` check on real images. Most cases run only its own probe, which takes a second."""

import pytest

from opbake.host.engines import Sandbox
from opbake.verify.expectation import Expectation
from opbake.verify.facts import Facts
from opbake.verify.observations import Evidence
from opbake.verify.probing import probe_start
from opbake.verify.rules.start_check import start
from opbake.verify.runners import ImageRunner
from tests.support.broken import PACKAGES, message, verify_after
from tests.support.cli import checks, failing
from tests.support.images import build_image
from tests.support.index import standin_wheel

BIN = "/opt/opbake/venv/bin"
# A stand-in for the long probe's facts about a sound image.
PROBED = Facts(loaded_modules={"random"}, launchers={"status": "ok", "value": {}})
FILES = {"job": "#!/bin/sh\nexec sleep 600\n", "dos": "#!/bin/sh\r\n"}


@pytest.fixture
def judged(builder, cpu):
    def finding(steps, files=FILES):
        image = build_image(builder, f"FROM {cpu['image']}\nUSER 0\n{steps}", files)
        expected = Expectation.of_labels(image.labels)
        found = probe_start(ImageRunner(builder, image, "python3", Sandbox.STRICT), expected)
        return start(Evidence(PROBED, expected, start=found))

    return finding


def test_the_built_image_starts(cpu):
    assert checks(cpu)["start"]["status"] == "pass"
    assert "deepspeed, torchrun" in message(cpu, "start")
    assert "rdma" not in checks(cpu)


@pytest.mark.parametrize(
    ("steps", "told"),
    [
        ("USER trainer", "trainer, who has no account"),
        ("USER 10001:trainers", "the group trainers"),
        ("WORKDIR /job\nRUN cd / && rmdir /job && touch /job", "WORKDIR /job is not a folder"),
        ("WORKDIR /root/job\nUSER 10001", "may not enter WORKDIR /root/job"),
        ('ENTRYPOINT ["/absent"]', "/absent does not exist"),
        ('COPY --chmod=744 job /usr/local/bin/\nUSER 10001\nENTRYPOINT ["job"]', "may not execute /usr/local/bin/job"),
        ("COPY --chmod=755 dos /\nCMD /dos --steps 1", "CMD cannot start: the first line of /dos ends in a carriage"),
        (f"RUN rm {BIN}/deepspeed", "`deepspeed` is not on the PATH"),
        (f"RUN chmod 744 {BIN}/torchrun\nUSER 10001", f"may not execute {BIN}/torchrun"),
        ("COPY job deepspeed.py", "/workspace/deepspeed.py hides"),
        ("COPY job /code/torch.py\nENV PYTHONPATH=/code", "/code/torch.py hides"),
        ("RUN touch random.py", "/workspace/random.py hides"),
    ],
)
def test_an_image_that_does_not_start(judged, steps, told):
    finding = judged(steps)
    assert (finding.status, bool(finding.fix)) == ("fail", True)
    assert told in finding.message


@pytest.mark.parametrize(
    "steps",
    [
        "RUN useradd --create-home trainer && groupadd trainers\nUSER trainer:trainers\nWORKDIR /home/trainer",
        'COPY --chmod=750 job /\nUSER 4242:0\nENTRYPOINT ["env", "A=b", "/job"]\nCMD ["absent"]',
        "RUN mkdir /code deepspeed && touch /code/utils.py train.py\nENV PYTHONPATH=/code:\nUSER 10001\n"
        "ENTRYPOINT exec deepspeed train.py",
        'WORKDIR /gone\nRUN cd / && rmdir /gone\nUSER 10001\nENTRYPOINT [""]\nCMD ["bash"]',
    ],
    ids=["named user", "wrapper", "own code", "no workdir"],
)
def test_an_odd_image_that_starts(judged, steps):
    finding = judged(steps)
    assert finding.status == "pass", finding


@pytest.mark.parametrize(("utils", "status"), [("def save(): ...", "fail"), ("def load(): ...", "pass")])
def test_two_wheels_that_ship_one_file(judged, tmp_path, utils, status):
    contents = {
        "alpha": {"alpha.py": "def run():\n    from utils import load", "utils/__init__.py": "def load(): ..."},
        "beta": {"beta.py": "", "utils/__init__.py": utils},
    }
    wheels = [
        standin_wheel(tmp_path, name, "1.0", files=files | {"tests/__init__.py": f"NAME = {name!r}"})
        for name, files in contents.items()
    ]
    steps = """
        COPY *.whl /wheels/
        RUN pip install --no-index /wheels/alpha* && pip install --no-index /wheels/beta*
        LABEL opbake.packages='["alpha", "beta"]'
        USER 10001
    """
    finding = judged(steps, {wheel.name: wheel.read_bytes() for wheel in wheels})
    assert (finding.status, "beta has replaced" in finding.message) == (status, status == "fail"), finding


def test_an_image_that_ends_as_root_gets_a_warning(judged):
    finding = judged("USER root")
    assert (finding.status, "runs as root" in finding.message) == ("warn", True)


def test_launchers_that_are_there_and_do_not_run(builder, cpu):
    steps = f"""
        RUN rm {PACKAGES}/deepspeed/launcher/launch.py && : > {PACKAGES}/torch/distributed/run.py \\
            && sed -i '1s,.*,#!/usr/bin/python3,' {BIN}/deepspeed
    """
    report = verify_after(builder, cpu, steps)
    assert failing(report) == {"start"}
    for launcher in ("deepspeed", "torchrun", "deepspeed.launcher.launch"):
        assert f"The launcher `{launcher}` does not run" in message(report, "start")
