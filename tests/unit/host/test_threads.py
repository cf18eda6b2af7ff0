import threading
import time
from functools import partial

import pytest

from opbake.host.process import capture, stream
from opbake.host.threads import side_by_side


def test_jobs_run_at_once_and_results_keep_their_order():
    everyone = threading.Barrier(3, timeout=30)

    def job(number):
        everyone.wait()
        return number

    assert side_by_side([partial(job, number) for number in range(3)]) == [0, 1, 2]


def test_an_error_ends_the_other_jobs_processes_at_any_depth_and_they_still_clean_up(tmp_path):
    started, reached = threading.Event(), []

    def long_build():
        stream(["sh", "-c", "echo started; sleep 600"], lambda _: started.set())
        reached.append("after the build")

    def long_run():
        capture(["sh", "-c", f"touch {tmp_path}/running; sleep 600"], cleanup=["touch", str(tmp_path / "cleaned")])

    def failing():
        started.wait()
        while not (tmp_path / "running").exists():
            time.sleep(0.01)
        raise ValueError("the first error")

    nested = partial(side_by_side, [long_build, long_run])
    with pytest.raises(ValueError, match="the first error"):
        side_by_side([nested, failing], limit=2)
    assert (reached, (tmp_path / "cleaned").exists()) == ([], True)
