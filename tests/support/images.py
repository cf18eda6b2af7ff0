"""Making and looking into images, through the product's own engines."""

import os
import subprocess
import tempfile
from pathlib import Path

from opbake.cli.output.progress import Progress
from opbake.host.engines import Sandbox
from opbake.host.leases import is_abandoned
from opbake.host.settings import Settings
from opbake.host.settings.secrets import mounted_secrets
from opbake.model.choices import Pull
from opbake.pipeline.bases import acquire
from opbake.pipeline.log import BuildLog
from tests.support.cli import NATIVE

SECRETS = "--mount=type=secret,id=settings,mode=0444 --mount=type=secret,id=ca,mode=0444"
# Starts a RUN that needs the machine's index or proxy.
ONLINE = f"RUN {SECRETS} . /run/secrets/settings && export SSL_CERT_FILE=/run/secrets/ca PIP_CERT=/run/secrets/ca &&"


def debian(engine, suite, platform=NATIVE):
    with BuildLog(Path(os.devnull), Progress("base"), str) as log:
        return acquire(f"docker.io/library/debian:{suite}-slim", platform, engine, Pull.NEVER, log)


def build_image(engine, containerfile, files=None, tag=None, platform=None):
    lines = []
    with tempfile.TemporaryDirectory() as scratch, mounted_secrets(Settings.of_machine()) as secrets:
        for name, content in {"Containerfile": containerfile, **(files or {})}.items():
            Path(scratch, name).write_bytes(content if isinstance(content, bytes) else content.encode())
        image = engine.build(Path(scratch), secrets, lines.append, platform=platform)
    assert image, "\n".join(lines[-40:])
    if tag:
        engine.tag(image.id, tag)
    return image


def shell(engine, image, script, sandbox=Sandbox.STRICT, **options):
    finished = engine.run(image, ["sh", "-ec", script], sandbox, **options)
    assert finished.ok, finished.stderr[-4000:]
    return finished.stdout.decode().strip()


def containers(engine):
    command = [engine.name, "ps", "--all", "--quiet", "--filter=name=opbake-"]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())


def leftovers(engine):
    """Containers whose opbake has ended. Another one may well be running on this machine."""
    command = [engine.name, "ps", "--all", "--format={{.Names}}"]
    return set(filter(is_abandoned, subprocess.check_output(command, text=True).split()))
