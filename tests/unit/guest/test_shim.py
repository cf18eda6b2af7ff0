from dataclasses import replace

import pytest

from opbake.guest.steps.shim import ShimSettings, for_target

OURS = ["-gencode=arch=compute_80,code=sm_80"]
SETTINGS = ShimSettings("-march=x86-64-v3", "nvcc", tuple(OURS), replace_archs=False, restore={}, compilers=())


def test_the_build_machines_cpu_becomes_the_baseline_and_a_chosen_flag_stays():
    command = for_target(["c++", "-march=native", "-mavx512f", "-c", "a.cpp"], SETTINGS)
    assert [word for word in command if word.startswith("-m")] == ["-march=x86-64-v3", "-march=x86-64-v3", "-mavx512f"]


@pytest.mark.parametrize(
    ("given", "replace_archs", "expected"),
    [
        (["-gencode", "arch=compute_75,code=sm_75", "--threads", "4"], True, OURS),
        (["-gencode", "arch=compute_90a,code=sm_90a"], False, ["-gencode", "arch=compute_90a,code=sm_90a"]),
        (["--offload-arch=native"], False, OURS),
        ([], False, OURS),
    ],
)
def test_archs_are_the_targets_unless_a_package_chose_its_own(given, replace_archs, expected):
    command = for_target(["nvcc", *given, "-c", "a.cu"], replace(SETTINGS, replace_archs=replace_archs))
    assert command == ["nvcc", "-c", "a.cu", *expected]
