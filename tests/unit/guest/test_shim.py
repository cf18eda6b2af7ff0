from dataclasses import replace

import pytest

from opbake.guest.headers import without_launcher
from opbake.guest.steps.shim import ShimSettings, for_target, without_shims

OURS = ["-gencode=arch=compute_80,code=sm_80"]
SETTINGS = ShimSettings("-march=x86-64-v3", "nvcc", tuple(OURS), False, {}, (), "/torch/include", 20, "", real={})


def test_the_build_machines_cpu_becomes_the_baseline_and_a_chosen_flag_stays():
    command = for_target(["c++", "-march=native", "-mavx512f", "-c", "a.cpp"], SETTINGS)
    assert [word for word in command if word.startswith("-m")] == ["-march=x86-64-v3", "-march=x86-64-v3", "-mavx512f"]


@pytest.mark.parametrize("compiler", ["c++", "nvcc"])
def test_no_spelling_of_native_reaches_a_compiler(compiler):
    given = ["-mcpu=native", "-march=native+sve", "-Xcompiler=-O3,-mcpu=native,-mtune=native", "-c", "a.cpp"]
    command = for_target([compiler, *given], replace(SETTINGS, march="-march=armv8-a"))
    assert "native" not in " ".join(command)
    assert "-Xcompiler=-O3,-march=armv8-a,-mtune=generic" in command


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


def test_a_package_with_few_files_keeps_its_threads():
    command = for_target(["nvcc", "--threads", "4", "-c", "a.cu"], SETTINGS, keeps_threads=True)
    assert command == ["nvcc", "--threads=4", "-c", "a.cu", *OURS]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (["-std=c++17"], ["-std=c++20"]),
        (["-std=gnu++1z"], ["-std=gnu++20"]),
        (["--std", "c++14"], ["--std=c++20"]),
        (["-std=c++98", "-Xcompiler=-O2,-std=c++17"], ["-std=c++20", "-Xcompiler=-O2,-std=c++20"]),
        (["-std=c++2b"], ["-std=c++2b"]),
        ([], ["-std=c++20"]),
    ],
)
def test_a_file_that_uses_torch_gets_at_least_torchs_standard(given, expected):
    command = for_target(["nvcc", "-isystem", "/torch/include", *given, "-c", "a.cu"], SETTINGS)
    assert [word for word in command if "std" in word] == expected


@pytest.mark.parametrize("words", [["-std=c++11", "-c", "a.cpp"], ["-I/torch/include", "-std=c99", "-c", "a.c"]])
def test_other_files_keep_their_standard(words):
    assert for_target(["cc", *words], SETTINGS) == ["cc", "-march=x86-64-v3", *words, "-g0"]


def test_nvcc_is_given_the_real_host_compiler():
    settings = replace(SETTINGS, real={"/shims/CC/gcc": "/usr/bin/gcc"})
    command = ["nvcc", "-ccbin", "/shims/CC/gcc", "--compiler-bindir=/shims/CC/gcc", "-DA=b=c"]
    expected = ["nvcc", "-ccbin", "/usr/bin/gcc", "--compiler-bindir=/usr/bin/gcc", "-DA=b=c"]
    assert without_shims(command, settings) == expected


@pytest.mark.parametrize(
    ("named", "compiler"),
    [
        ("g++", "g++"),
        ("/usr/bin/ccache distcc g++ -m64", "g++ -m64"),
        ("icecc gcc", "gcc"),
        ("gcc -pthread -B /opt/conda/compiler_compat", "gcc -pthread -B /opt/conda/compiler_compat"),
        ("gcc @flags", "gcc @flags"),
        ("", ""),
    ],
)
def test_any_launcher_before_a_compiler_is_left_out_and_its_options_stay(named, compiler):
    assert without_launcher(named.split()) == compiler.split()
