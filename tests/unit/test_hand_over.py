"""What each accelerator knows about reaching its cards. No card has confirmed it."""

import pytest

from opbake.accelerators import ACCELERATORS

CUDA, ROCM, GAUDI = (ACCELERATORS[name] for name in ("cuda", "rocm", "gaudi"))


@pytest.mark.parametrize(
    ("accelerator", "engine", "ways"),
    [
        (CUDA, "podman", [{"--device=nvidia.com/gpu=all", "--security-opt=label=disable"}]),
        (CUDA, "docker", [{"--gpus=all"}, {"--device=nvidia.com/gpu=all"}]),
        (ROCM, "podman", [{"--device=/dev/kfd", "--device=/dev/dri", "--security-opt=label=disable"}]),
        (ROCM, "docker", [{"--device=/dev/kfd", "--device=/dev/dri"}]),
        (GAUDI, "docker", [{"--runtime=habana", "--env=HABANA_VISIBLE_DEVICES=all", "--cap-add=sys_nice"}]),
    ],
)
def test_each_vendors_way(accelerator, engine, ways):
    assert list(map(set, accelerator.hand_overs(engine))) == ways


def test_groups_go_by_number_unless_rootless_podman_hides_them():
    assert ROCM.group_flags("docker", {993, 44}) == ("--group-add=44", "--group-add=993")
    assert ROCM.group_flags("podman", {993}) == ("--group-add=993",)
    assert ROCM.group_flags("podman", {65534}) == ("--group-add=keep-groups",)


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


def test_nvidias_refusal_of_a_driver_is_told_from_a_missing_toolkit():
    old = "nvidia-container-cli: requirement error: unsatisfied condition: cuda>=13.0, please update your driver"
    assert CUDA.refusal_of_driver(old) == "unsatisfied condition: cuda>=13.0"
    assert CUDA.refusal_of_driver('could not select device driver "" with capabilities: [[gpu]].') == ""


def test_a_cards_arch_is_its_vendors_name_for_it():
    said = ("9.4", "gfx942:sramecc+:xnack-")
    assert [each.card_arch(*said) for each in (CUDA, ROCM, GAUDI)] == [*said, ""]
