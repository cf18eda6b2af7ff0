"""The readers, on libraries that real compilers made. ROCm's are in tests/full, where hipcc is."""

import re
import subprocess

import pytest

from opbake.model.accelerators import ACCELERATORS, Fit
from opbake.verify.binaries.elf import DamagedBinary, code_sections
from opbake.verify.binaries.fatbin import cuda_targets
from opbake.verify.binaries.x86 import features_above
from tests.support.compilers import CUDA_WHEELS, cpu_library, cuda_library


@pytest.fixture(scope="module")
def two_files(tmp_path_factory):
    return cuda_library(tmp_path_factory.mktemp("cuda"), "sm_80 sm_90a compute_90", "sm_100f sm_120")


def test_each_source_files_archs_are_read(two_files):
    assert cuda_targets(two_files.read_bytes()) == [{"sm_80", "sm_90a", "compute_90"}, {"sm_100f", "sm_120"}]


def test_compressed_code_is_read_as_cuobjdump_reads_it(tmp_path):
    library = cuda_library(tmp_path, "sm_75 sm_90a compute_89", flags=["-Xfatbin=-compress-all"])
    command = [CUDA_WHEELS / "bin/cuobjdump", "--list-elf", "--list-ptx", library]
    listed = re.findall(r"sm_(\w+)\.(cubin|ptx)", subprocess.check_output(command, text=True))
    assert cuda_targets(library.read_bytes()) == [{f"{'compute' if k == 'ptx' else 'sm'}_{n}" for n, k in listed}]


def test_a_cpu_library_has_no_device_code(tmp_path):
    assert cuda_targets(cpu_library(tmp_path).read_bytes()) == []


@pytest.mark.parametrize("kept", [0, 10, 0.5, 0.99])
def test_a_truncated_library_is_damaged(two_files, kept):
    data = two_files.read_bytes()
    with pytest.raises(DamagedBinary):
        code_sections(data[: int(kept * len(data)) if kept < 1 else kept])


@pytest.mark.parametrize(
    ("code", "card", "fit"),
    [
        ("sm_80", "8.6", Fit.NATIVE),
        ("sm_80", "8.9", Fit.NATIVE),
        ("sm_86", "8.0", Fit.NONE),
        ("sm_80", "9.0", Fit.NONE),
        ("sm_90a", "9.0", Fit.NATIVE),
        ("sm_100a", "10.3", Fit.NONE),
        ("sm_100f", "10.3", Fit.NATIVE),
        ("compute_90", "12.0", Fit.COMPILED_BY_DRIVER),
        ("compute_90a", "10.0", Fit.NONE),
        ("compute_90", "8.9", Fit.NONE),
    ],
)
def test_cudas_rules(code, card, fit):
    assert ACCELERATORS["cuda"].fit(card, [code]) is fit


@pytest.mark.parametrize(
    ("code", "card", "fit"),
    [
        ("gfx90a", "gfx90a:xnack+", Fit.NATIVE),
        ("gfx90a:xnack-", "gfx90a", Fit.NATIVE),
        ("gfx90a:xnack-", "gfx90a:xnack+", Fit.NONE),
        ("gfx90a", "gfx942", Fit.NONE),
    ],
)
def test_rocms_rules(code, card, fit):
    assert ACCELERATORS["rocm"].fit(card, [code]) is fit


@pytest.mark.parametrize(("march", "level", "feature"), [("x86-64-v3", 3, "FMA"), ("x86-64-v4", 4, "AVX512F")])
def test_instructions_above_a_level_are_found(tmp_path, march, level, feature):
    library = cpu_library(tmp_path, f"-march={march}").read_bytes()
    assert features_above(library, level) == {}
    assert feature in features_above(library, level - 1)
