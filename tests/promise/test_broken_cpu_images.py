"""`verify` on CPU images that are really broken, each in one way."""

from functools import partial
from pathlib import Path

import pytest

from tests.support.broken import CHATTER, CPU_ADAM, PACKAGES, message, verify_after
from tests.support.builds import verify
from tests.support.cli import checks, failing

RECORD = f"{PACKAGES}/deepspeed/git_version_info_installed.py"


@pytest.fixture
def broken(builder):
    return partial(verify_after, builder)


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


def test_libraries_that_cannot_load_do_not_hide_the_others(broken, cpu):
    damages = {
        "pin_memory": ("rm", "is missing"),
        "async_io": ("truncate --size=50000", "is damaged"),
        "cpu_adam": ("sed -i s/omp_get_num_threads/omp_get_num_threadz/", "undefined symbol: omp_get_num_threadz"),
        "fused_adam": ("sed -i s/libc10.so/libc11.so/", "libc11.so: cannot open"),
    }
    steps = (f"{damage} $(find {PACKAGES}/deepspeed -name '{op}_op.*.so')" for op, (damage, _) in damages.items())
    report = broken(cpu, f"RUN {' && '.join(steps)}")
    assert failing(report) == {f"prebuilt {op}" for op in damages}
    for op, (_, cause) in damages.items():
        assert cause in message(report, f"prebuilt {op}")
    assert report["proof"] == cpu["proof"] | dict.fromkeys(damages, "none")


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
        f"echo 'import pathlib; pathlib.Path(\"/opt/.x\").touch()' >> {PACKAGES}/deepspeed/__init__.py",
    ],
)
def test_an_image_that_needs_root_or_a_writable_root(broken, cpu, damage):
    assert failing(broken(cpu, f"RUN {damage}")) == {"unprivileged"}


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
