"""The team's steps as they are rendered, on real engines. Plain Debian stands in for opbake's own stages."""

from pathlib import Path

import pytest

from opbake import guest
from opbake.host.engines import Sandbox
from opbake.host.trees import copy_files
from opbake.matrix import load_matrix
from opbake.model.packages import UserCheck
from opbake.pipeline.render.team_steps import global_arguments, team_steps
from opbake.pipeline.team_files import team_files
from opbake.verify.runners import ImageRunner
from opbake.verify.user_checks import causes_in, run_user_checks
from tests.support.cli import write_matrix
from tests.support.images import build_image, shell

STEPS = """
ARG BASE_IMAGE=overridden
ARG GREETING=hello
FROM $BASE_IMAGE AS final
RUN --mount=type=bind,source=src,target=/src cat /src/a.txt > /mounted

from ${BASE_IMAGE}
ARG GREETING
COPY --from=0 /mounted /out/
COPY src/*.txt \\
     # a comment inside an instruction
     /start.sh /out/
COPY ["with space", "/out/spaced"]
COPY bob's.txt ann's.txt "in quotes" /out/
COPY ["eve's.txt", "/out/it's/"]
RUN --mount=type=bind,source="with space",target=/mounted test -f /mounted
ADD . /all
RUN echo "$GREETING $MACHINE_SETTING" > /out/setting
WORKDIR /out
RUN ["sh", "-c", "echo $0 $MACHINE_SETTING >> setting", "listed"]
"""
HEREDOCS = """
ARG BASE_IMAGE
FROM ${BASE_IMAGE}
RUN <<EOF
echo $MACHINE_SETTING > /seen
EOF
RUN sh <<'EOF'
echo $MACHINE_SETTING >> /seen
EOF
RUN <<EOF
#!/usr/bin/env perl
open(my $file, ">>", "/seen"); print $file "$ENV{MACHINE_SETTING}\\n";
EOF
COPY <<EOF a.txt /out/
text
EOF
"""


def build_steps(engine, base, folder, name):
    matrix = write_matrix(folder, cpu={"torch": "2.13.0", "containerfile": "image/Containerfile"})
    (target,) = load_matrix(matrix).targets
    files = team_files(target)
    own = [f"FROM {base} AS final", "COPY step.sh /opt/opbake/guest/steps/"]
    lines = [*global_arguments(target.containerfile), *own, *team_steps(target.containerfile, files)]
    step = Path(guest.__file__).parent / "steps/step.sh"
    copy_files(folder / name, files | {"Containerfile": "\n".join(lines), "step.sh": step})
    log = []
    image = engine.build(folder / name, {"settings": folder / "settings"}, log.append)
    assert image, "\n".join(log)
    return image.id


def test_they_build_as_they_would_in_their_own_context(engine, base, tmp_path):
    (tmp_path / "settings").write_text("export MACHINE_SETTING=proxy")
    texts = {
        "Containerfile": STEPS,
        "src/a.txt": "one",
        "start.sh": "",
        **dict.fromkeys(("with space", "in quotes", "bob's.txt", "ann's.txt", "eve's.txt"), ""),
        ".dockerignore": "start.sh.bak",
        "start.sh.bak": "",
    }
    copy_files(tmp_path / "image", texts)
    (tmp_path / "image/start.sh").chmod(0o755)
    listing = "cd /out; ls; ls it?s; test -x start.sh; ls /all | wc -l; cat setting mounted"
    assert shell(engine, build_steps(engine, base, tmp_path, "first"), listing).split() == [
        *("a.txt", "ann's.txt", "bob's.txt", "in", "quotes", "it's", "mounted", "setting", "spaced", "start.sh"),
        *("eve's.txt", "8", "hello", "proxy", "listed", "proxy", "one"),
    ]
    (tmp_path / "image/src/a.txt").write_text("two")
    assert shell(engine, build_steps(engine, base, tmp_path, "second"), "cat /out/mounted") == "two"


def test_heredocs_get_the_machines_settings(engine, base, tmp_path):
    probe = tmp_path / "probe"
    copy_files(probe, {"Containerfile": f"FROM {base}\nRUN <<EOF\ntrue\nEOF\n"})
    if not engine.build(probe, {}, [].append):
        pytest.skip("This engine is too old for heredocs.")
    (tmp_path / "settings").write_text("export MACHINE_SETTING=proxy")
    copy_files(tmp_path / "image", {"Containerfile": HEREDOCS, "a.txt": "copied"})
    image = build_steps(engine, base, tmp_path, "context")
    assert shell(engine, image, "cat /seen /out/a.txt").split() == ["proxy", "proxy", "proxy", "copied"]


def test_a_check_runs_as_the_images_user_with_no_network_and_a_time_limit(engine, base):
    image = build_image(engine, f'FROM {base}\nUSER 77\nWORKDIR /srv\nENTRYPOINT ["false"]')
    checks = [
        UserCheck("sound", ("sh", "-ec", 'test "$(id -u) $PWD $(ls /sys/class/net)" = "77 /srv lo"')),
        UserCheck("fails", ("sh", "-ec", "echo 'RuntimeError: CUDA error: invalid device ordinal' >&2; false; true")),
        UserCheck("hangs", ("sleep", "600"), timeout=2),
        UserCheck("on the card", ("false",), device=True),
    ]
    results = run_user_checks(ImageRunner(engine, image, "", Sandbox.STRICT), checks)
    assert {check.name: result.ok for check, result in results.items()} == {
        "sound": True,
        "fails": False,
        "hangs": False,
    }
    assert [cause.id for cause in causes_in(results.values())] == ["device-ordinal"]
