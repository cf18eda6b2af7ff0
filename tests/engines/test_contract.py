"""What both engines must do alike."""

import os
import subprocess
import uuid

import pytest

from opbake.host.engines import Sandbox, pick_engine
from opbake.host.engines.pulling import ensure_image
from opbake.host.process import LineWatcher
from opbake.model.choices import Pull
from opbake.model.errors import Unavailable
from opbake.pipeline.render.quoting import assignments
from tests.support.cli import NATIVE
from tests.support.images import build_image, shell
from tests.support.processes import containers_of

HOSTILE = [
    "$HOME ${PATH:-x} $(id) `id`",
    'a" B="c',
    "it's",
    "back\\slash \\n \\$x",
    "ends in \\",
    "  # not a comment  ",
    "<<EOF",
    "{{ 7 * 7 }} \u00fcn\u00efcode\ttab",
    "",
]


def test_a_build_has_no_tag_until_it_is_given_one(engine, base, unique):
    reference = f"localhost/opbake:{unique}"
    image = build_image(engine, f"FROM {base}\nLABEL name={unique}\nENV A=b=c")
    assert (image.labels["name"], image.env["A"]) == (unique, "b=c")
    assert image.size > 1e6
    assert engine.inspect(reference) is None
    engine.tag(image.id, reference)
    assert engine.inspect(reference).id == image.id


def test_a_failed_build_gives_its_output_and_no_image(engine, base, tmp_path):
    (tmp_path / "Containerfile").write_text(f"FROM {base}\nRUN echo so-$((40 + 2)) && false")
    lines = []
    assert engine.build(tmp_path, {}, lines.append) is None
    assert any(line.endswith("so-42") for line in lines)


def test_a_secret_reaches_the_build_and_stays_out_of_the_image(engine, base, tmp_path):
    token, context = uuid.uuid4().hex, tmp_path / "context"
    (tmp_path / "secret").write_text(token)
    context.mkdir()
    (context / "Containerfile").write_text(
        f"FROM {base}\nRUN --mount=type=secret,id=s wc -c < /run/secrets/s > /length-{uuid.uuid4().hex}"
    )
    image = engine.build(context, {"s": tmp_path / "secret"}, print)
    assert shell(engine, image.id, "cat /length-*") == "32"
    saved = subprocess.run([engine.name, "save", image.id], capture_output=True, check=True).stdout
    assert token.encode() not in saved


def test_matrix_text_arrives_as_typed(engine, base):
    values = {f"V{number}": text for number, text in enumerate(HOSTILE)}
    image = build_image(engine, f"FROM {base}\nENV {assignments(values)}\nLABEL {assignments(values)}")
    assert {name: image.env[name] for name in values} == values
    assert {name: image.labels[name] for name in values} == values
    assert "B" not in image.env


def test_the_strict_sandbox_is_locked_down(engine, base):
    assert shell(engine, base, "id -u; getent passwd $(id -u) || echo nobody") == "54321\nnobody"
    assert shell(engine, base, "ls /sys/class/net") == "lo"
    image = build_image(engine, f"FROM {base}\nRUN mkdir -m 777 /open")
    writable = "for d in /open /run /tmp /var/tmp; do touch $d/x 2>/dev/null && echo $d; done; true"
    assert shell(engine, image.id, writable).split() == ["/tmp", "/var/tmp"]
    assert "/open" in shell(engine, image.id, writable, Sandbox.AS_ROOT)


def test_the_default_seccomp_profile_applies_unless_the_call_of_a_stock_async_io_is_asked_for(engine, base):
    io_pgetevents = f"perl -e 'syscall({NATIVE.io_pgetevents}, 0, 0, 0, 0, 0, 0); print $!'"
    assert shell(engine, base, io_pgetevents, allow_pgetevents=True) == "Invalid argument"
    assert shell(engine, base, "grep ^Seccomp: /proc/self/status", allow_pgetevents=True).split()[1] == "2"
    if engine.name == "podman":
        assert shell(engine, base, io_pgetevents) != "Invalid argument"


def test_run_passes_over_the_entrypoint_and_carries_bytes(engine, base):
    image = build_image(engine, f'FROM {base}\nENTRYPOINT ["false"]\nCMD ["--version"]')
    payload = bytes(range(256)) * 4096
    assert engine.run(image.id, ["cat"], Sandbox.STRICT, stdin=payload).stdout == payload
    assert engine.run(image.id, ["sh", "-c", "exit 7"], Sandbox.STRICT).status == 7


@pytest.mark.parametrize("command", [["true"], ["no-such-program"], ["sleep", "300"]])
def test_no_container_is_left(engine, base, command):
    finished = engine.run(base, command, Sandbox.STRICT, timeout=300 if command == ["true"] else 3)
    assert finished.ok == (command == ["true"])
    assert containers_of(engine, os.getpid()) == []


def test_a_watcher_gets_lines_as_they_come_while_stdin_stays_open(engine, base):
    class Lines(LineWatcher):
        def read(self, line):
            lines.append(line)

        def why_stop(self):
            return "seen enough" if len(lines) >= 2 else ""

    lines, script = [], "head -c 300000 | wc -c; timeout 2 cat; echo $?; sleep 3600"
    finished = engine.run(base, ["sh", "-c", script], Sandbox.STRICT, stdin=bytes(300_000), timeout=60, watcher=Lines())
    assert (lines, finished.stop_reason) == ([b"300000", b"124"], "seen enough")
    assert containers_of(engine, os.getpid()) == []


def test_an_absent_image_is_named(engine):
    with pytest.raises(Unavailable, match=r"example\.invalid/absent:1"):
        ensure_image("example.invalid/absent:1", engine, Pull.NEVER)


def test_a_failed_pull_is_named(engine):
    with pytest.raises(Unavailable, match=r"Cannot get the image \S+/absent"):
        ensure_image("127.0.0.1:1/absent", engine, Pull.MISSING)


def test_the_engine_that_holds_an_image_is_picked(engine, base, unique):
    engine.tag(base, f"localhost/opbake:{unique}")
    assert pick_engine(to_build=False, holding=f"localhost/opbake:{unique}").name == engine.name
