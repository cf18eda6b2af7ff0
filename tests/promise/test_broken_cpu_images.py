"""`verify` on CPU images that are really broken, each in one way."""

import subprocess
import sys
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.broken import CHATTER, CPU_ADAM, PACKAGES, message, verify_after
from tests.support.builds import verify
from tests.support.cli import checks, failing, opbake
from tests.support.images import build_image

RECORD = f"{PACKAGES}/deepspeed/git_version_info_installed.py"
FUSED_ADAM = CPU_ADAM.replace("cpu_adam", "fused_adam")


@pytest.fixture
def broken(builder):
    return partial(verify_after, builder)


def test_a_sound_image_passes_with_no_labels_no_shell_and_no_python_on_its_path(builder, cpu, tmp_path):
    bare = f"""
        FROM {cpu["image"]} AS sound
        USER 0
        RUN rm /usr/bin/dash /usr/bin/bash /usr/bin/sh
        FROM scratch
        COPY --from=sound / /
        ENTRYPOINT ["/usr/bin/false"]
    """
    report = verify(builder, build_image(builder, bare).id, "--junit", tmp_path / "junit.xml")
    assert (report["ok"], report["proof"]) == (True, {"fused_adam": "computed"})
    assert report["contents"]["python_packages"]["deepspeed"] == "0.20.3"
    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == (str(len(report["checks"])), "0")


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


def test_what_an_image_prints_by_itself_does_not_confuse_the_probe(broken, cpu, tmp_path):
    (tmp_path / "ds.json").write_text('{"train_batch_size": 1}')
    hook = "COPY sitecustomize.py /site/\nENV PYTHONPATH=/site"
    report = broken(cpu, hook, "--config", tmp_path / "ds.json", files={"sitecustomize.py": CHATTER})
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
    assert report["proof"] == cpu["proof"] | {"cpu_adam": "none"}


@pytest.mark.parametrize(("body", "cause"), [("__builtin_trap();", "SIGILL"), ("for (;;);", "it hung")])
def test_a_crash_or_a_hang_does_not_hide_the_others(broken, cpu, body, cause, tmp_path, monkeypatch):
    (tmp_path / "op.c").write_text(f"__attribute__((constructor)) void start(void) {{ {body} }}")
    subprocess.run(["cc", "-shared", "-nostdlib", tmp_path / "op.c", "-o", tmp_path / "op.so"], check=True)
    monkeypatch.setenv("OPBAKE_PROBE_SECONDS", "15")
    report = broken(cpu, f"COPY op.so {FUSED_ADAM}", files={"op.so": (tmp_path / "op.so").read_bytes()})
    assert cause in message(report, "prebuilt fused_adam")
    assert report["proof"] == cpu["proof"] | {"fused_adam": "none"}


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


def test_a_lost_label_does_not_hide_a_lost_op(broken, cpu):
    report = broken(cpu, f'RUN rm {CPU_ADAM}\nLABEL opbake.ops="" opbake.toolkit=""')
    assert failing(report) == {"prebuilt cpu_adam"}


def test_an_async_io_that_calls_io_pgetevents(builder, broken, cpu):
    """The appended name is a stand-in for the import that upstream's build of the op has."""
    if builder.name != "podman":
        pytest.skip("Docker's default seccomp profile allows the call.")
    assert (cpu["proof"]["async_io"], "seccomp async_io" in checks(cpu)) == ("computed", False)
    append = f"RUN for op in {PACKAGES}/deepspeed/ops/aio/*.so; do printf '\\0io_pgetevents\\0' >> $op; done"
    report = broken(cpu, append, "--op", "async_io")
    assert (checks(report)["seccomp async_io"]["status"], report["proof"]["async_io"]) == ("warn", "computed")
