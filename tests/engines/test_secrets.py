"""The machine's settings in a real build step."""

import hashlib
import uuid
from importlib.resources import files

from opbake.host.engines import Sandbox
from tests.support.certificates import standin_bundle
from tests.support.images import SECRETS, build_image, shell

STEP = {"step.sh": files("opbake.guest.steps").joinpath("step.sh").read_text()}


def test_a_ca_bundle_above_the_limit_on_a_secret_arrives_whole(engine, base, tmp_path, monkeypatch):
    bundle = standin_bundle(600)
    assert len(bundle) > 800 << 10
    (tmp_path / "ca.pem").write_text(f"# Pr\u00fcfstelle\n{bundle}# Again\n{bundle}")
    monkeypatch.setenv("PIP_CERT", str(tmp_path / "ca.pem"))
    step = f"""sh /opt/opbake/step.sh sh -c 'sha256sum < "$SSL_CERT_FILE" > /seen-{uuid.uuid4().hex}'"""
    image = build_image(engine, f"FROM {base}\nCOPY step.sh /opt/opbake/\nRUN {SECRETS} {step}", STEP)
    assert shell(engine, image.id, "cat /seen-*").split()[0] == hashlib.sha256(bundle.encode()).hexdigest()
    assert shell(engine, image.id, "find / -xdev -name opbake-ca.pem", Sandbox.AS_ROOT) == ""


def test_sourcing_the_step_only_loads_the_settings(engine, base, monkeypatch):
    monkeypatch.setenv("MAX_JOBS", "7")
    line = f'. /step.sh; false; echo "$MAX_JOBS $PWD $UNSET" > /seen-{uuid.uuid4().hex}'
    image = build_image(engine, f"FROM {base}\nCOPY step.sh /\nRUN {SECRETS} {line}", STEP)
    assert shell(engine, image.id, "cat /seen-*") == "7 /"
