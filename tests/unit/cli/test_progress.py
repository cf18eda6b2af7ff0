import time

import pytest

from opbake.cli.output.progress import Progress
from opbake.pipeline.log import BuildLog


@pytest.fixture
def terminal(monkeypatch):
    for name, value in {"TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1", "TERM": "xterm", "CI": ""}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("opbake.host.logs.logger.handlers", [])


def test_off_a_terminal_a_transfer_prints_an_occasional_line_with_the_time_left(capsys, monkeypatch):
    second = 0
    monkeypatch.setattr(time, "monotonic", lambda: second)
    with Progress("cuda") as progress:
        progress.stage("pushing")
        for second in range(40):
            progress.transfer(second * 50_000_000, 6_000_000_000)
    assert capsys.readouterr().err.splitlines() == [
        "cuda 0:00 pushing",
        "cuda 0:15 pushing: 750.0 MB of 6.0 GB, about 1:45 left",
        "cuda 0:30 pushing: 1.5 GB of 6.0 GB, about 1:30 left",
    ]


def test_on_a_terminal_the_live_line_shows_the_bytes(capsys, terminal):
    with Progress("cuda") as progress:
        progress.stage("pushing")
        progress.transfer(2_000_000, 6_000_000_000)
    assert "pushing: 2.0 MB of 6.0 GB" in capsys.readouterr().err


def test_a_compile_shows_its_files_and_leaves_cached_ones_out_of_the_estimate(capsys, monkeypatch, tmp_path):
    second = 0
    monkeypatch.setattr(time, "monotonic", lambda: second)
    with Progress("cuda") as progress, BuildLog(tmp_path / "log", progress, str) as log:
        log.write("#7 0.1 [opbake] compiling flash-attn")
        log.write("#8 0.1 [opbake] installing packages")
        for done in range(41):
            log.write(f"#7 0.2 [opbake:progress] {done}/73")
        second = 60
        log.write("#7 60.0 [opbake:progress] 41/73 c++ -c kernel.cu")
    last = capsys.readouterr().err.splitlines()[-1]
    assert last == "cuda 1:00 compiling flash-attn: 41 of 73 files done, 32 left, about 32:00 more"


@pytest.mark.parametrize(("waited", "shown"), [(20, "about 0:40 more"), (61, "taking longer than the others")])
def test_the_live_estimate_counts_down_until_it_runs_out(capsys, monkeypatch, terminal, waited, shown):
    second = 0
    monkeypatch.setattr(time, "monotonic", lambda: second)
    with Progress("cuda") as progress:
        progress.compiled("compiling", 0, 4)
        second = 180
        progress.compiled("compiling", 3, 4)
        second += waited
    assert f"3 of 4 files done, 1 left, {shown}" in capsys.readouterr().err
