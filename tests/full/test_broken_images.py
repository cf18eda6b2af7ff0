"""`verify` on images that are really broken, each in one way."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.builds import CPU, build, verify
from tests.support.cli import checks, failing, opbake
from tests.support.images import build_image, leftovers

PACKAGES = "/opt/opbake/venv/lib/python3.11/site-packages"
RECORD = f"{PACKAGES}/deepspeed/git_version_info_installed.py"
CPU_ADAM = f"{PACKAGES}/deepspeed/ops/adam/cpu_adam_op.cpython-311-x86_64-linux-gnu.so"
FUSED_ADAM = CPU_ADAM.replace("cpu_adam", "fused_adam")


@pytest.fixture
def broken(builder):
    def verify_after(report, instructions, *options, files=None, stages=""):
        image = build_image(builder, f"{stages}\nFROM {report['image']}\nUSER 0\n{instructions}", files)
        verdict = verify(builder, image.id, *options)
        assert not leftovers(builder)
        return verdict

    return verify_after


def message(report, title):
    return checks(report)[title]["message"]


def test_a_sound_image_passes_with_no_labels_no_shell_and_no_python_on_its_path(builder, cpu, tmp_path):
    bare = f"""
        FROM {cpu["image"]} AS sound
        USER 0
        RUN rm /usr/bin/dash /usr/bin/bash /usr/bin/sh
        FROM scratch
        COPY --from=sound / /
        ENTRYPOINT ["/no/such/program"]
    """
    report = verify(builder, build_image(builder, bare).id, "--junit", tmp_path / "junit.xml")
    assert (report["ok"], report["proof"]) == (True, {"fused_adam": "computed"})
    assert report["contents"]["python_packages"]["deepspeed"] == "0.20.3"
    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == (str(len(report["checks"])), "0")


def test_an_op_left_to_jit(builder, cuda):
    report = verify(builder, cuda["image"], "--op", "fused_lamb,cpu_adam")
    assert report["proof"] == {"fused_lamb": "none", "cpu_adam": "computed"}
    assert all(lack in message(report, "prebuilt fused_lamb") for lack in ("C++ compiler", "Python.h", "nvcc"))


def test_jit_is_no_pass_even_where_it_would_work(broken, cpu):
    tools = "RUN apt-get update && apt-get install --yes --no-install-recommends g++ python3.11-dev"
    report = broken(cpu, tools, "--op", "cpu_lion")
    assert failing(report) == {"prebuilt cpu_lion"}
    assert "JIT has its tools" in message(report, "prebuilt cpu_lion")


def test_a_config_says_what_to_expect(builder, cpu, tmp_path):
    (tmp_path / "ds.json").write_text('{"optimizer": {"type": "Lion"}, "zero_optimization": {"cpu_offload": true}}')
    report = verify(builder, cpu["image"], "--config", tmp_path / "ds.json")
    assert report["proof"] == cpu["proof"] | {"cpu_lion": "none"}


def test_a_config_with_no_optimizer_keeps_the_ops_in_the_labels(broken, cpu, tmp_path):
    (tmp_path / "ds.json").write_text('{"train_batch_size": 1}')
    report = broken(cpu, f"RUN rm {CPU_ADAM}", "--config", tmp_path / "ds.json", "--require", "computed")
    assert (failing(report), report["proof"]) == ({"prebuilt cpu_adam"}, cpu["proof"] | {"cpu_adam": "none"})


def test_what_an_image_prints_by_itself_does_not_confuse_the_probe(broken, cpu):
    chatter = "import atexit; print(end='no newline', flush=True); atexit.register(print, 'goodbye', end='')"
    hook = "COPY sitecustomize.py /site/\nENV PYTHONPATH=/site"
    report = broken(cpu, hook, files={"sitecustomize.py": chatter})
    assert report["proof"] == cpu["proof"]
    assert report["contents"]["python_packages"]["deepspeed"] == "0.20.3"
    # DeepSpeedCPUAdam really cannot start there.
    assert (failing(report), checks(report)["import"]["status"]) == (set(), "warn")
    assert "py-cpuinfo" in message(report, "import")


def test_a_second_deepspeed_is_named(broken, cpu):
    checkout = f"RUN mkdir /src && cp -r {PACKAGES}/deepspeed /src && rm /src/deepspeed/{Path(RECORD).name}"
    report = broken(cpu, f"{checkout}\nENV PYTHONPATH=/src")
    assert "versions" in failing(report)
    assert "from /src/deepspeed" in message(report, "versions")


@pytest.mark.parametrize(
    ("change", "status", "told"),
    [
        ("RUN rm /usr/bin/gcc", "fail", "torch runs aten::bmm through Triton, which cannot compile here"),
        ("RUN rm /usr/include/python3.11/Python.h", "fail", "aten::bmm"),
        ("ENV TRITON_CACHE_DIR=/root/triton", "fail", "/root/triton"),
        ("RUN rm /usr/bin/gcc\nENV TORCH_DISABLE_NATIVE_JIT=1", "warn", "torch.compile and Triton kernels would fail"),
    ],
    ids=["no compiler", "no headers", "cache of root", "switched off"],
)
def test_what_torch_compiles_at_run_time(broken, cuda, change, status, told):
    assert message(cuda, "runtime-jit") == "Triton builds and loads a module, which torch needs for aten::bmm."
    found = checks(broken(cuda, change, "--op", "cpu_adam"))["runtime-jit"]
    assert (found["status"], told in found["message"]) == (status, True), found


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (f"rm {CPU_ADAM}", "is missing"),
        (f"truncate --size=50000 {CPU_ADAM}", "is damaged"),
        (f"sed -i s/omp_get_num_threads/omp_get_num_threadz/ {CPU_ADAM}", "undefined symbol: omp_get_num_threadz"),
        (f"sed -i s/libc10.so/libc11.so/ {CPU_ADAM}", "libc11.so: cannot open"),
    ],
)
def test_a_library_that_cannot_load_does_not_hide_the_others(broken, cpu, damage, cause):
    report = broken(cpu, f"RUN {damage}")
    assert failing(report) == {"prebuilt cpu_adam"}
    assert cause in message(report, "prebuilt cpu_adam")
    assert report["proof"] == {"fused_adam": "computed", "cpu_adam": "none", "deepspeed_shm_comm": "computed"}


@pytest.mark.parametrize(("body", "cause"), [("__builtin_trap();", "SIGILL"), ("for (;;);", "it hung")])
def test_a_crash_or_a_hang_does_not_hide_the_others(broken, cpu, body, cause, tmp_path, monkeypatch):
    (tmp_path / "op.c").write_text(f"__attribute__((constructor)) void start(void) {{ {body} }}")
    subprocess.run(["cc", "-shared", "-nostdlib", tmp_path / "op.c", "-o", tmp_path / "op.so"], check=True)
    monkeypatch.setenv("OPBAKE_PROBE_SECONDS", "15")
    report = broken(cpu, f"COPY op.so {FUSED_ADAM}", files={"op.so": (tmp_path / "op.so").read_bytes()})
    assert cause in message(report, "prebuilt fused_adam")
    assert report["proof"] == {"fused_adam": "none", "cpu_adam": "computed", "deepspeed_shm_comm": "computed"}


def test_the_cpu_fused_adam_in_a_cuda_image(broken, cpu, cuda):
    """What a build with no card and no DS_ACCELERATOR gives."""
    swap = f"COPY --from=cpu {PACKAGES}/deepspeed {PACKAGES}/deepspeed"
    report = broken(cuda, swap, "--op", "fused_adam", stages=f"FROM {cpu['image']} AS cpu")
    assert "built for cpu, and this is a cuda image" in message(report, "accelerator")
    assert "no cuda device code" in message(report, "device-code fused_adam")


@pytest.mark.parametrize("setting", ["cpu", "rocm"])
def test_a_wrong_ds_accelerator(broken, cuda, setting):
    report = broken(cuda, f"ENV DS_ACCELERATOR={setting}")
    assert f"DS_ACCELERATOR is '{setting}'" in message(report, "accelerator")
    assert set(report["proof"].values()) == {"none"}


def test_torch_changed_after_the_build(broken, cpu, cuda):
    """An install of CUDA torch 2.14 over ops that were built for CPU torch 2.13."""
    swap = f"COPY --from=cpu {PACKAGES}/deepspeed {PACKAGES}/deepspeed\nENV DS_ACCELERATOR=cpu"
    report = broken(cuda, swap, "--accel", "cpu", "--op", "cpu_adam", stages=f"FROM {cpu['image']} AS cpu")
    assert "built for torch 2.13, and the image has 2.14.1" in message(report, "abi")
    assert failing(report) == {"abi", "prebuilt cpu_adam"}


@pytest.mark.parametrize(
    ("arch", "of_op", "of_torch"),
    [("8.9", "pass", "pass"), ("7.5", "fail", "pass"), ("12.0", "warn", "pass"), ("7.0", "fail", "fail")],
)
def test_archs_follow_cudas_rules(builder, cuda, arch, of_op, of_torch):
    found = checks(verify(builder, cuda["image"], "--op", "fused_adam", "--arch", arch))
    assert (found["device-code fused_adam"]["status"], found["device-code"]["status"]) == (of_op, of_torch)


def test_avx512_in_an_image_for_older_cpus(builder, tmp_path):
    """Where this machine lacks AVX-512, the op crashes as well, and the image gets no tag."""
    crashing = set() if "avx512f" in Path("/proc/cpuinfo").read_text() else {"prebuilt cpu_adam"}
    target = CPU | {"cpu_baseline": "x86-64-v4", "ops": ["cpu_adam"]}
    wide = build(builder, tmp_path, "cpu-v4", target, status=1 if crashing else 0)
    report = verify(builder, wide["image_id"], "--cpu-baseline", "x86-64-v3")
    assert failing(report) == {"cpu-baseline cpu_adam", *crashing}
    assert "AVX512F" in message(report, "cpu-baseline cpu_adam")


@pytest.mark.parametrize("wrong", ["1, group['lr']", "state['step'], float('nan')"])
def test_an_op_that_computes_wrong_numbers(broken, cpu, wrong):
    """The first never advances the bias correction, which a single step would not show."""
    edit = f"sed -i \"s/state\\['step'\\], group\\['lr'\\]/{wrong}/\" {PACKAGES}/deepspeed/ops/adam/cpu_adam.py"
    report = broken(cpu, f"RUN {edit}")
    assert failing(report) == {"numerics cpu_adam"}
    assert (report["ok"], report["proof"]["cpu_adam"]) == (False, "loaded")


@pytest.mark.parametrize(
    "damage",
    [
        "chmod 700 /opt/opbake",
        f"chmod 600 {CPU_ADAM}",
        f"echo 'import pathlib; (pathlib.Path.home() / \".x\").touch()' >> {PACKAGES}/deepspeed/__init__.py",
    ],
)
def test_an_image_that_needs_root_or_a_writable_home(broken, cpu, damage):
    assert failing(broken(cpu, f"RUN {damage}")) == {"unprivileged"}


def test_computed_can_be_required(builder, cuda):
    assert failing(verify(builder, cuda["image"], "--require", "computed")) == {"require fused_adam"}


def test_a_virtualenv_on_this_machine(builder, cpu, tmp_path):
    if sys.version_info[:2] != (3, 11):
        pytest.skip("The image's packages are for Python 3.11.")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    name = f"copy-{tmp_path.name}"
    subprocess.run([builder.name, "create", f"--name={name}", cpu["image"]], check=True)
    try:
        subprocess.run([builder.name, "cp", f"{name}:{PACKAGES}", tmp_path / "venv/lib/python3.11"], check=True)
    finally:
        subprocess.run([builder.name, "rm", name], check=True)
    ran = opbake("verify", "--python", tmp_path / "venv", "--op", "cpu_adam", "--op", "cpu_lion", "--json")
    assert (ran.status, ran.json["proof"]) == (1, {"cpu_adam": "computed", "cpu_lion": "none"})
    assert checks(ran.json)["unprivileged"]["status"] == "skip"
