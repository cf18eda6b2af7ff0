"""Breaking a sound image in one way, and verifying the result."""

from tests.support.builds import verify
from tests.support.cli import NATIVE, checks
from tests.support.images import build_image, leftovers

PACKAGES = "/opt/opbake/venv/lib/python3.11/site-packages"
CPU_ADAM = f"{PACKAGES}/deepspeed/ops/adam/cpu_adam_op.cpython-311-{NATIVE.machine}-linux-gnu.so"
CHATTER = "import atexit; print(end='no newline', flush=True); atexit.register(print, 'goodbye', end='')"


def verify_after(engine, report, instructions, *options, files=None, stages=""):
    image = build_image(engine, f"{stages}\nFROM {report['image']}\nUSER 0\n{instructions}", files)
    verdict = verify(engine, image.id, *options)
    assert not leftovers(engine)
    return verdict


def message(report, title):
    return checks(report)[title]["message"]
