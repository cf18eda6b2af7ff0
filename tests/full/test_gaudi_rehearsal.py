"""Gaudi's Containerfile, through the real pipeline, on a stand-in base."""

import json

import pytest

from tests.support.builds import assemble, build, verify
from tests.support.cli import checks, failing, opbake, write_matrix
from tests.support.images import ONLINE, build_image, shell

PACKAGES = "/usr/local/lib/python3.11/dist-packages"
# A dummy registration, to exercise the question put to torch's dispatcher. It is no part of the stand-in base.
DUMMY_BRIDGE = """
import os, torch
library = torch.library.Library("hpu", "DEF")
library.define("optimizer_adamw() -> ()")
if os.environ["PT_HPU_LAZY_MODE"] in MODES:
    library.impl("optimizer_adamw", lambda: None, "HPU")
"""


@pytest.fixture(scope="module")
def target(builder, cpu):
    base = assemble(builder, "gaudi_standin/Containerfile", cpu["image"], "gaudi-standin")
    return {"accelerator": "gaudi", "base": base, "torch": "2.13.0", "ops": ["cpu_adam"]}


@pytest.fixture(scope="module")
def gaudi(builder, target, tmp_path_factory):
    return build(builder, tmp_path_factory.mktemp("gaudi"), "gaudi-standin", target)


def test_cpu_adam_is_compiled_beside_an_untouched_torch(builder, target, gaudi):
    assert gaudi["proof"] == {"cpu_adam": "computed"}
    listing = f"cd {PACKAGES}; find torch torch-* -type f -printf '%p %s %T@\\n' | sort | sha256sum"
    assert shell(builder, gaudi["image"], listing) == shell(builder, target["base"], listing)


def test_cpu_adam_is_vectorised_and_multi_threaded(builder, gaudi):
    create = "load().create_adam(0, 0.1, 0.9, 0.9, 1e-8, 0, True, True)"
    script = f"""
        python3 -c 'from deepspeed.ops.op_builder import CPUAdamBuilder; CPUAdamBuilder().{create}'
        grep --count GOMP_parallel {PACKAGES}/deepspeed/ops/adam/cpu_adam_op*.so
    """
    assert "AVX2" in shell(builder, gaudi["image"], script)


def test_fused_adam_gets_no_tag_without_the_vendors_kernel(builder, target, tmp_path):
    report = build(builder, tmp_path, "gaudi-no-kernel", target | {"ops": ["fused_adam", "cpu_adam"]}, status=1)
    assert report["proof"] == {"fused_adam": "none", "cpu_adam": "computed"}
    assert failing(report) == {"vendor fused_adam"}
    assert builder.inspect("localhost/opbake:full-gaudi-no-kernel") is None


@pytest.mark.parametrize(
    ("modes", "status", "proof"), [("01", "pass", "vendor"), ("0", "warn", "vendor"), ("", "fail", "none")]
)
def test_the_dispatcher_is_asked_in_each_mode(builder, gaudi, modes, status, proof):
    containerfile = f"FROM {gaudi['image']}\nCOPY core.py {PACKAGES}/habana_frameworks/torch/"
    image = build_image(builder, containerfile, {"core.py": DUMMY_BRIDGE.replace("MODES", repr(list(modes)))})
    report = verify(builder, image.id, "--op", "fused_adam")
    assert (checks(report)["vendor fused_adam"]["status"], report["proof"]["fused_adam"]) == (status, proof)


def test_a_base_with_another_torch_is_refused(builder, target, tmp_path):
    report = build(builder, tmp_path, "gaudi-other-torch", target | {"torch": "2.6.0"}, status=1)
    assert report["error"]["code"] == "torch-mismatch"


def test_a_lock_adds_to_the_bases_packages_and_replaces_only_what_it_must(builder, target, tmp_path):
    older = f"{ONLINE} python3 -m pip install --break-system-packages --no-deps six==1.15.0 einops==0.7.0"
    from_apt = f"RUN rm -r {PACKAGES}/psutil* && apt-get update && apt-get install --yes python3-psutil"
    base = "localhost/opbake-test-base:gaudi-older"
    build_image(builder, f"FROM {target['base']}\nUSER 0\n{older}\n{from_apt}", tag=base)
    write_matrix(tmp_path, **{"full-gaudi-locked": target | {"base": base, "pip": ["six>=1.16"]}})
    assert opbake("lock", cwd=tmp_path).status == 0
    report = build(builder, tmp_path, "gaudi-locked", target | {"base": base, "pip": ["six>=1.16"]})
    pins = json.loads((tmp_path / "locks/full-gaudi-locked").read_text())["packages"]
    installed = report["contents"]["python_packages"]
    assert (report["lock"], "torch" in pins) == ("current", False)
    assert (installed["einops"], installed["six"]) == ("0.7.0", pins["six"]["version"])
    # apt's copy is still there, and the locked one comes first.
    imported = shell(builder, report["image"], "python3 -c 'import psutil; print(psutil.__version__)'")
    assert imported == installed["psutil"] == pins["psutil"]["version"]
