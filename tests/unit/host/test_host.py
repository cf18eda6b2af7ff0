import io
import os
import sys

import pytest

from opbake.host import packages
from opbake.host.engines.podman import has_hybrid_cgroups
from opbake.host.process import capture, stream
from opbake.model.errors import Unavailable


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def apt_calls(tmp_path, monkeypatch):
    """A stand-in for apt-get that records its arguments, on a machine with no sudo."""
    (tmp_path / "apt-get").write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/calls\n')
    (tmp_path / "apt-get").chmod(0o755)
    (tmp_path / "calls").touch()
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("OPBAKE_INSTALL", "1")
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    return (tmp_path / "calls").read_text


@pytest.mark.parametrize("stdin", [io.StringIO(), Terminal("y\n")])
def test_a_missing_tool_is_installed(apt_calls, stdin, monkeypatch):
    monkeypatch.setattr(sys, "stdin", stdin)
    packages.install(["podman"], "No engine")
    assert apt_calls().endswith("--no-install-recommends podman\n")


@pytest.mark.parametrize(
    "hinder",
    [
        lambda patch: patch.setattr(sys, "stdin", Terminal("\n")),
        lambda patch: patch.setattr(os, "geteuid", lambda: 1000),
        lambda patch: patch.delenv("OPBAKE_INSTALL"),
    ],
    ids=["declined", "no rights", "not allowed"],
)
def test_otherwise_the_exact_command_is_given(apt_calls, hinder, monkeypatch):
    hinder(monkeypatch)
    with pytest.raises(Unavailable) as refusal:
        packages.install(["podman"], "No engine")
    assert refusal.value.fix.endswith("apt-get install -y -qq --no-install-recommends podman")
    assert apt_calls() == ""


@pytest.mark.parametrize(("kinds", "hybrid"), [("cgroup cgroup2", True), ("cgroup2", False), ("cgroup", False)])
def test_hybrid_cgroups_are_read_from_the_mounts(tmp_path, kinds, hybrid):
    (tmp_path / "mounts").write_text("".join(f"none /sys/fs/cgroup {kind} rw 0 0\n" for kind in kinds.split()))
    assert has_hybrid_cgroups(tmp_path / "mounts") is hybrid


def test_a_process_is_bounded_in_time_and_in_output():
    assert capture(["sleep", "60"], timeout=0.2).stop_reason.startswith("no answer")
    endless = capture(["sh", "-c", "while :; do echo y; done"], max_output=1 << 16)
    assert (endless.ok, len(endless.stdout)) == (False, 1 << 16)


def test_a_stream_keeps_the_order_of_both_outputs_and_an_unfinished_line():
    lines = []
    assert not stream(["sh", "-c", r"cat; printf 'one\r\n'; echo two >&2; printf three; exit 1"], lines.append)
    assert lines == ["one", "two", "three"]
