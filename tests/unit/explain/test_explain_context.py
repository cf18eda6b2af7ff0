"""Advice that depends on the rest of the log: the step of a build, and where the packages come from."""

import io

import pytest

from opbake.explain import explain_stream

HARMLESS = "/bin/sh: line 1: git: command not found\n"
GONE = 'Error: building at STEP "COPY --from=3f2a /out /out": 3f2a: image not known\n'
HEADER = "ops.cu:3:10: fatal error: cusparse.h: No such file or directory\n"
OTHER = "ImportError: libGL.so.1: cannot open shared object file\n"
BUILDS = {
    "an earlier stage": f"[opbake] building\n#1 0.2 [opbake] compiling\n#1 9.0 {HARMLESS}! {GONE}[opbake:failed]\n",
    "the engine, after the step's command": f"#1 0.2 [opbake] compiling\n#1 9.0 {HARMLESS}"
    "! #1 60.1 Error: committing container: image not known\n#1 60.1 [opbake:failed]\n",
    "an earlier instruction": f"[opbake] building\nSTEP 2/3: RUN a\n{OTHER}STEP 3/3: RUN b\n! {HEADER}"
    'Error: building at STEP "RUN b": while running runtime: exit status 1\n[opbake:failed]\n',
    "a step beside it": f"#8 0.1 [opbake] installing\n#9 0.2 [opbake] compiling\n#8 1.0 {OTHER}! #9 2.0 {HEADER}"
    f"#9 2.1 [opbake:failed]\n#8 3.0 {OTHER}#8 3.1 [opbake:failed]\n",
    "the team's step under BuildKit": f"[opbake] building\n#8 1.0 {OTHER}#8 DONE 1.2s\n! #9 2.0 {HEADER}"
    '#9 ERROR: process "make" did not complete successfully: exit code: 2\nERROR: failed to solve: \n[opbake:failed]\n',
}


def causes(log):
    return explain_stream(io.BytesIO(log.encode())).causes


@pytest.mark.parametrize("log", BUILDS.values(), ids=BUILDS)
def test_only_the_step_that_failed_is_explained(log):
    before, _, rest = log.partition("! ")
    [cause] = causes(before + rest)
    assert (cause.line, cause.evidence) == (before.count("\n") + 1, rest.partition("\n")[0])


def test_an_error_line_long_before_a_failure_is_not_blamed():
    [cause] = causes(HARMLESS + "copying a file\n" * 400 + GONE)
    assert cause.evidence == GONE.strip()


def frame(folder):
    return f'  File "{folder}/lib/python3.11/site-packages/peft/a.py", line 1, in <module>\n'


@pytest.mark.parametrize(
    ("folders", "is_mixed"), [(["/opt/venv", "/home/u/.local"], True), (["/home/u/.local"], False), (["/v"], False)]
)
def test_packages_from_the_home_are_suspected_only_beside_others(folders, is_mixed):
    [cause] = causes("".join(map(frame, folders)) + "ImportError: cannot import name 'Cache' from 'transformers'\n")
    assert ("PYTHONNOUSERSITE" in cause.fix) == is_mixed


@pytest.mark.parametrize(("launcher", "is_named"), [("/home/u/.local/bin", True), ("/opt/venv/bin", False)])
def test_a_launcher_from_the_home_is_named_for_a_missing_module(launcher, is_named):
    [cause] = causes(f"ModuleNotFoundError: No module named 'tiles'\n  File \"{launcher}/torchrun\", line 8\n")
    assert ("python -m torch.distributed.run" in cause.fix) == is_named


def test_pkg_resources_needs_a_build_constraint_only_in_an_isolated_build():
    error = "ModuleNotFoundError: No module named 'pkg_resources'\n"
    [isolated], [running] = causes(frame("/tmp/pip-build-env-x/overlay") + error), causes(frame("/v") + error)
    assert "`--build-constraint FILE` under `pip:`" in isolated.fix
    assert running.fix.startswith("Install `setuptools<82`")


def test_amds_device_variables_are_named_when_no_card_is_left():
    assert "ROCR_VISIBLE_DEVICES" in causes("RuntimeError: No HIP GPUs are available\n")[0].fix
