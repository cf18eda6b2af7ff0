"""The readers, on libraries that real compilers made. ROCm's are in tests/full, where hipcc is."""

import re
import subprocess
import sys

import pytest

from opbake.guest.probe.sending import PART_BYTES
from opbake.model.accelerators import ACCELERATORS, Fit
from opbake.model.platforms import ARM64
from tests.support.cli import NATIVE
from tests.support.compilers import CUDA_WHEELS, LOOP, compiler_for, cpu_library, cuda_library, read_binary


@pytest.fixture(scope="module")
def two_files(tmp_path_factory):
    return cuda_library(tmp_path_factory.mktemp("cuda"), "sm_80 sm_90a compute_90", "sm_100f sm_120")


def test_each_source_files_archs_are_read(two_files):
    assert read_binary(two_files).sources["cuda"] == [{"sm_80", "sm_90a", "compute_90"}, {"sm_100f", "sm_120"}]


def test_compressed_code_is_read_as_cuobjdump_reads_it(tmp_path):
    library = cuda_library(tmp_path, "sm_75 sm_90a compute_89", flags=["-Xfatbin=-compress-all"])
    command = [CUDA_WHEELS / "bin/cuobjdump", "--list-elf", "--list-ptx", library]
    listed = re.findall(r"sm_(\w+)\.(cubin|ptx)", subprocess.check_output(command, text=True))
    assert read_binary(library).targets == {f"{'compute' if k == 'ptx' else 'sm'}_{n}" for n, k in listed}


def test_a_cpu_library_has_no_device_code(tmp_path):
    assert not read_binary(cpu_library(tmp_path)).targets


@pytest.mark.parametrize("kept", [0, 10, 0.5, 0.99])
def test_a_truncated_library_is_damaged(two_files, tmp_path, kept):
    data = two_files.read_bytes()
    (tmp_path / "cut.so").write_bytes(data[: int(kept * len(data)) if kept < 1 else kept])
    assert read_binary(tmp_path / "cut.so").damage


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
        ("gfx9-4-generic", "gfx950", Fit.NATIVE),
        ("gfx9-4-generic:xnack-", "gfx942:xnack+", Fit.NONE),
        ("gfx9-generic", "gfx90a", Fit.NONE),
    ],
)
def test_rocms_rules(code, card, fit):
    assert ACCELERATORS["rocm"].fit(card, [code]) is fit


reads_x86 = pytest.mark.skipif(NATIVE is ARM64, reason="The x86 disassembler has no wheel for arm64.")


def test_a_missing_disassembler_is_a_reason_and_no_damage(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "iced_x86", None)
    monkeypatch.delitem(sys.modules, "opbake.verify.disassembly.amd64", raising=False)
    binary = read_binary(cpu_library(tmp_path))
    assert (binary.damage, "lacks iced_x86" in binary.why_not_disassembled) == ("", True)


@reads_x86
@pytest.mark.parametrize(("march", "level", "feature"), [("x86-64-v3", 3, "FMA"), ("x86-64-v4", 4, "AVX512F")])
def test_instructions_above_a_level_are_found(tmp_path, march, level, feature):
    binary = read_binary(cpu_library(tmp_path, f"-march={march}"))
    assert binary.features_above(level) == {}
    assert feature in binary.features_above(level - 1)


@reads_x86
@pytest.mark.parametrize("before_the_cut", [0, 1, 2, 5])
@pytest.mark.parametrize(
    ("instruction", "above"), [("vaddps %zmm1,%zmm2,%zmm3", {"AVX512F": 4}), ("movabs $0xd958486cf162,%rax", {})]
)
def test_an_instruction_is_read_whole_across_two_parts(tmp_path, instruction, above, before_the_cut):
    """The constant holds the bytes of the other instruction. The padding is `movabs $0,%rax` and `nop`."""
    tens, ones = divmod(PART_BYTES - before_the_cut, 10)
    padding = f".rept {tens}\n.short 0xb848\n.quad 0\n.endr\n.fill {ones},1,0x90"
    (tmp_path / "code.s").write_text(f"{padding}\n{instruction}\nret\n")
    subprocess.run([compiler_for("x86_64"), "-c", "code.s", "-o", "code.o"], cwd=tmp_path, check=True)
    assert read_binary(tmp_path / "code.o").features_above(3) == above


ATOMIC = "int bump(int* count) { return __atomic_fetch_add(count, 1, __ATOMIC_ACQ_REL); }\n"
HALVES = "_Float16 sum(_Float16 a, _Float16 b) { return a + b; }\n"


@pytest.mark.parametrize(
    ("flags", "source", "above"),
    [
        (["-march=armv8-a"], LOOP, {}),
        (["-march=armv8-a", "-moutline-atomics", "-mbranch-protection=standard"], ATOMIC + LOOP, {}),
        (["-march=armv8.2-a"], ATOMIC, {"LSE": 2}),
        (["-march=armv8.2-a+fp16"], HALVES, {"FullFP16": 2}),
        (["-march=armv8.5-a+sve2"], LOOP, {"SVE": 3}),
        (
            ["-march=armv8.6-a+sve+f64mm"],
            'void f(void) { asm("fmmla z0.d, z1.d, z2.d"); }',
            {"MatMulFP64": 4, "SVE": 3},
        ),
    ],
    ids=["neon", "guarded atomics", "lse", "fp16", "sve", "above grace"],
)
def test_arm64_instructions_above_the_default_are_found(tmp_path, flags, source, above):
    binary = read_binary(cpu_library(tmp_path, *flags, machine="aarch64", source=source))
    assert (binary.platform, binary.features_above(1)) == (ARM64, above)


@pytest.mark.parametrize("baseline", ARM64.baselines, ids=lambda baseline: baseline.name)
def test_each_arm64_level_passes_what_is_compiled_for_it(tmp_path, baseline):
    library = cpu_library(tmp_path, f"-march={baseline.march}", machine="aarch64", source=LOOP + ATOMIC + HALVES)
    assert read_binary(library).features_above(baseline.level) == {}


def test_the_guard_of_an_atomic_counts_across_two_parts(tmp_path):
    padding = f".fill {PART_BYTES // 4 - 1},4,0xd503201f"
    (tmp_path / "code.s").write_text(f".arch armv8.1-a\n{padding}\ncbz w16, 1f\nldadd w0, w0, [x1]\nret\n1: ret\n")
    subprocess.run([compiler_for("aarch64"), "-c", "code.s", "-o", "code.o"], cwd=tmp_path, check=True)
    assert read_binary(tmp_path / "code.o").features_above(1) == {}
