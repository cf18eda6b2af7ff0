"""ROCm's Containerfile, through the real pipeline, on stand-in bases."""

import io
import json
import subprocess
import tarfile
from pathlib import Path

import pytest
from packaging.version import Version

from opbake import guest
from opbake.host.engines import Sandbox
from opbake.model.ops import available_ops
from tests.support.builds import BASES, assemble, build, unpack_release, verify
from tests.support.cli import checks, failing
from tests.support.compilers import read_binary
from tests.support.images import build_image, debian, shell

CLANG = "clang++-19 -x hip --rocm-path=/usr --rocm-device-lib-path=/usr/lib/llvm-17/lib/clang/17/amdgcn/bitcode"
PRINT_QUANTIZER_FLAGS = """
import json, os, sys
sys.path[:0] = ["/tmp", "."]
from guest.toolkits.rocm import Rocm
from op_builder import builder
Rocm.find_all()[0].set_archs(builder, sys.argv[1:])
from op_builder.quantizer import QuantizerBuilder
flags = QuantizerBuilder().builder().extra_compile_args
print(json.dumps([flags["cxx"], flags["nvcc"], os.environ["PYTORCH_ROCM_ARCH"]]))
"""


def stand_in(builder, prefix, files):
    files |= {script.name: script.read_text() for script in BASES.glob("rocm_standin/*.py")}
    name, trixie = f"{prefix}rocm-standin", debian(builder, "trixie")
    base = assemble(builder, f"rocm_standin/{prefix}runtime.Containerfile", trixie, name, files)
    devel = assemble(builder, f"rocm_standin/{prefix}devel.Containerfile", base, f"{name}-devel", files)
    return {"accelerator": "rocm", "base": base, "build_base": devel, "torch": "2.14.1"}


@pytest.fixture(scope="module")
def target(builder):
    return stand_in(builder, "", {}) | {"python": "3.13", "rocm": "5.7"}


@pytest.fixture(scope="module")
def newer_target(builder):
    # Where the machine's apt is set up for a snapshot of the archive, the stand-in's must be too.
    setting = subprocess.check_output(["apt-config", "dump", "Acquire::Check-Valid-Until"])
    target = stand_in(builder, "sid_", {"host.conf": setting})
    base = assemble(builder, "rocm_standin/sid_math.Containerfile", target["base"], "sid_rocm-standin-math")
    return target | {"base": base, "python": "3.14", "rocm": "7.0"}


@pytest.fixture(scope="module")
def rocm(builder, target, tmp_path_factory):
    return build(builder, tmp_path_factory.mktemp("rocm"), "rocm-standin", target)


def test_the_ops_hold_amd_code_and_load(rocm):
    assert rocm["proof"] == {"fused_adam": "loaded", "cpu_adam": "computed"}
    assert "holds gfx90a, gfx942" in checks(rocm)["device-code fused_adam"]["message"]
    assert "-DROCM_WAVEFRONT_SIZE=64" in rocm["log"]


def test_every_op_compiles_with_the_newer_hipcc_and_loads(builder, newer_target, tmp_path):
    report = build(builder, tmp_path, "rocm-standin-all", newer_target | {"ops": "all", "archs": ["gfx942"]})
    assert set(report["proof"]) == {op.name for op in available_ops("rocm", Version("0.20.3"))}
    assert set(report["proof"].values()) == {"loaded", "computed"}
    script = "command -v hipcc || command -v c++ || ls /usr/include/c++/*/type_traits"
    assert shell(builder, report["image"], script).endswith("/type_traits")


@pytest.mark.parametrize(
    ("name", "version", "proof"), [("causal-conv1d", "1.7.0", "loaded"), ("mamba-ssm", "2.3.2.post1", "none")]
)
def test_a_known_extension_holds_amd_code(builder, newer_target, tmp_path, name, version, proof):
    # Both refuse a ROCm before 6.0. There, mamba-ssm needs a card to import.
    wanted = {"archs": ["gfx90a"], "ops": ["cpu_adam"], "extensions": [f"{name}=={version}"], "torch_index": "base"}
    report = build(builder, tmp_path, f"rocm-standin-{name}", newer_target | wanted)
    assert report["proof"][name] == proof
    assert "holds gfx90a" in checks(report)[f"device-code {name}"]["message"]


def test_the_final_image_has_no_toolchain(builder, rocm):
    assert shell(builder, rocm["image"], "command -v hipcc || command -v c++ || ls -A /opt/rocm") == ""


def test_another_card_is_not_served(builder, rocm):
    assert failing(verify(builder, rocm["image"], "--arch", "gfx1100")) == {"device-code fused_adam"}


def test_a_base_with_rocm_and_no_torch_is_refused(builder, tmp_path):
    with_library = "RUN mkdir -p /opt/rocm/lib && touch /opt/rocm/lib/libamdhip64.so.7"
    build_image(builder, f"FROM {debian(builder, 'bookworm')}\n{with_library}", tag="localhost/opbake-test-base:twice")
    target = {"accelerator": "rocm", "base": "localhost/opbake-test-base:twice", "torch": "2.14.0", "rocm": "7.2"}
    assert build(builder, tmp_path, "rocm-twice", target, status=1)["error"]["code"] == "libraries-twice"


@pytest.mark.parametrize(
    ("compiler", "magic"), [("hipcc", b"__CLANG_OFFLOAD_BUNDLE__"), (f"{CLANG} --offload-compress", b"CCOB")]
)
def test_real_offload_bundles_are_read(builder, target, tmp_path, compiler, magic):
    script = f"""
        cd /tmp
        PATH=$PATH:/usr/lib/llvm-17/bin  # for llvm-objcopy, which Clang 19's bundler looks for
        for name in one two; do
            printf '#include <hip/hip_runtime.h>\\n__global__ void %s(float* x) {{ *x *= 2; }}' $name > $name.hip
        done
        {compiler} -fPIC -c one.hip --offload-arch=gfx90a:xnack- --offload-arch=gfx942
        {compiler} -fPIC -c two.hip --offload-arch=gfx1100
        c++ -shared one.o two.o -o both.so && cat both.so
    """
    finished = builder.run(target["build_base"], ["sh", "-ec", script], Sandbox.AS_ROOT)
    assert magic in finished.stdout, finished.stderr
    (tmp_path / "both.so").write_bytes(finished.stdout)
    assert read_binary(tmp_path / "both.so").sources["hip"] == [{"gfx90a:xnack-", "gfx942"}, {"gfx1100"}]


@pytest.mark.parametrize("release", ["0.15.2", "0.16.9", "0.17.6", "0.18.9", "0.19.9", "0.20.2", "0.20.3"])
def test_each_release_gets_the_wavefront_size_of_the_archs(builder, target, release, tmp_path):
    source = unpack_release(release, tmp_path / "source")
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.add(source, "source")
        tar.add(Path(guest.__file__).parent, "guest")
    for arch, size in (("gfx942", 64), ("gfx1100", 32)):
        script = f"cd /tmp; tar x; cd source; DS_ACCELERATOR=cuda python3 -c '{PRINT_QUANTIZER_FLAGS}' {arch}"
        printed = shell(builder, target["build_base"], script, Sandbox.AS_ROOT, stdin=archive.getvalue())
        host, device, archs = json.loads(printed.splitlines()[-1])
        for flags in (host, device):
            assert {flag for flag in flags if "WAVEFRONT" in flag} == {f"-DROCM_WAVEFRONT_SIZE={size}"}
        assert archs == arch
