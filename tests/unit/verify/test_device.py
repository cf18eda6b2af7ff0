"""Giving a card to a container, with a stand-in engine: no card has been at hand."""

import json

import pytest

from opbake.guest.probe.isolation import FACT_MARK
from opbake.host.engines import Image, Sandbox
from opbake.host.process import Finished
from opbake.model.accelerators import ACCELERATORS
from opbake.model.errors import Unavailable
from opbake.verify.cards import attach_device, examine_device
from opbake.verify.expectation import Expectation
from opbake.verify.facts import Facts
from opbake.verify.observations import Evidence
from opbake.verify.runners import ImageRunner

CUDA, ROCM, GAUDI = (ACCELERATORS[name] for name in ("cuda", "rocm", "gaudi"))
CDI = "--device=nvidia.com/gpu=all"


class StandInEngine:
    """Starts a container only with the flag that it `accepts`. Its device files belong to `groups`."""

    def __init__(self, name, accepts, groups=(), error="no such device"):
        self.name, self.accepts, self.groups, self.error = name, accepts, list(groups), error

    def run(self, *_, device_flags, **__):
        if self.accepts not in device_flags:
            return Finished(125, b"", self.error)
        return Finished(0, f"{FACT_MARK}{json.dumps(['nodes', {'groups': self.groups}])}\n".encode(), "")


def flags_found(accelerator, engine):
    runner = ImageRunner(engine, Image("id", 0, {}, {}, ()), "python3", Sandbox.STRICT)
    return attach_device(runner, accelerator).device_flags


def test_docker_without_nvidias_runtime_falls_back_to_cdi():
    assert flags_found(CUDA, StandInEngine("docker", "--gpus=all")) == ("--gpus=all",)
    assert flags_found(CUDA, StandInEngine("docker", CDI)) == (CDI,)


def test_every_attempt_is_reported_when_none_works():
    with pytest.raises(Unavailable) as refusal:
        flags_found(CUDA, StandInEngine("docker", "nothing"))
    assert f"with --gpus=all: no such device; with {CDI}: no such device" in refusal.value.message


@pytest.mark.parametrize(
    ("engine", "groups", "joined"),
    [("docker", [993, 44], ["44", "993"]), ("podman", [993], ["993"]), ("podman", [65534], ["keep-groups"])],
)
def test_the_groups_that_own_the_device_are_joined(engine, groups, joined):
    flags = flags_found(ROCM, StandInEngine(engine, "--device=/dev/kfd", groups))
    assert [flag.partition("=")[2] for flag in flags if flag.startswith("--group-add")] == joined


@pytest.mark.parametrize(
    ("accelerator", "driver", "toolkit", "suits"),
    [
        (CUDA, "525.60.13", "12.8", True),
        (CUDA, "575.57.08", "13.0", False),
        (CUDA, "", "13.0", True),
        (CUDA, "550.54.15", "", True),
        (ROCM, "6.8.5", "7.2", True),
        (GAUDI, "1.21.1-bfcec49", "1.21.0", True),
        (GAUDI, "1.19.0-2427ed8", "1.21.0", False),
    ],
)
def test_a_driver_against_a_toolkit(accelerator, driver, toolkit, suits):
    assert (accelerator.driver_mismatch(driver, toolkit) == "") == suits


def test_a_driver_that_is_too_old_fails_the_image_and_does_not_exit_3():
    old = "nvidia-container-cli: requirement error: unsatisfied condition: cuda>=13.0, please update your driver"
    runner = ImageRunner(StandInEngine("docker", "nothing", error=old), Image("id", 0, {}, {}, ()), "", Sandbox.STRICT)
    _, facts = examine_device(runner, Evidence(Facts(), Expectation(accelerator=CUDA)))
    assert facts.refusal == "unsatisfied condition: cuda>=13.0"
