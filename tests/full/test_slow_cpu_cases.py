"""`verify` on broken and odd CPU images that take too long for tests/promise."""

import subprocess
import sys
from functools import partial
from xml.etree import ElementTree

import pytest

from tests.support.broken import CPU_ADAM, PACKAGES, message, verify_after
from tests.support.builds import verify
from tests.support.cli import checks, failing, opbake
from tests.support.images import build_image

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


@pytest.mark.parametrize(("body", "cause"), [("__builtin_trap();", "SIGILL"), ("for (;;);", "it hung")])
def test_a_crash_or_a_hang_does_not_hide_the_others(broken, cpu, body, cause, tmp_path, monkeypatch):
    (tmp_path / "op.c").write_text(f"__attribute__((constructor)) void start(void) {{ {body} }}")
    subprocess.run(["cc", "-shared", "-nostdlib", tmp_path / "op.c", "-o", tmp_path / "op.so"], check=True)
    monkeypatch.setenv("OPBAKE_PROBE_SECONDS", "15")
    report = broken(cpu, f"COPY op.so {FUSED_ADAM}", files={"op.so": (tmp_path / "op.so").read_bytes()})
    assert cause in message(report, "prebuilt fused_adam")
    assert report["proof"] == cpu["proof"] | {"fused_adam": "none"}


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
