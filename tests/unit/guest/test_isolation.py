import os
import signal
import time

import pytest

from opbake.guest.probe.isolation import CannotRun, isolated

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")


def decline():
    raise CannotRun("no device")


@pytest.mark.parametrize(
    ("question", "status", "detail"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "crash", "SIGKILL"),
        (lambda: os._exit(0), "crash", "exit status 0"),
        (lambda: time.sleep(60), "hang", "no answer within 1 s"),
        (lambda: 1 / 0, "error", "ZeroDivisionError: division by zero"),
        (decline, "skip", "no device"),
    ],
)
def test_any_ending_is_an_answer(question, status, detail):
    answer = isolated(question, 1)
    assert (answer["status"], answer["detail"]) == (status, detail)


def test_an_inner_hang_does_not_use_up_the_outer_limit():
    assert isolated(lambda: isolated(lambda: time.sleep(60), 2)["status"], 1) == {"status": "ok", "value": "hang"}
