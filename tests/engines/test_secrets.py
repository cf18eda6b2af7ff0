"""The machine's settings in a real build step."""

import hashlib
import os
import re
import shutil
import uuid
from importlib.resources import files
from urllib.parse import quote

import pytest

from opbake.cli.output.progress import Progress
from opbake.host.engines import Sandbox
from opbake.host.engines.layer_search import Match, search_image
from opbake.host.settings import Settings
from opbake.host.settings.secrets import mounted_secrets
from opbake.matrix import load_matrix
from opbake.model.errors import Failed
from opbake.pipeline.hosts import hosts_used_by
from opbake.pipeline.leaks import refuse_leaked_secrets
from opbake.pipeline.log import BuildLog
from tests.support.certificates import standin_bundle
from tests.support.cli import write_matrix
from tests.support.images import SECRETS, build_image, debian, shell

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


TOKEN, OTHER_TOKEN, INDEX_PASSWORD = "tok-9fQx27LmZ0a", "other-51KdpW83hs", "ind3x/pass#Qz"
INDEX = f"https://me:{quote(INDEX_PASSWORD, safe='')}@index.example/simple"


@pytest.fixture
def build_steps(engine, base, tmp_path, monkeypatch):
    """Builds the team's steps and searches them. Plain Debian stands in for opbake's own stages."""
    netrc = [
        f"machine git.example login bot password {TOKEN}",
        "machine weak.example login admin password password",
        f"machine unused.example login me password {OTHER_TOKEN}",
    ]
    (tmp_path / "netrc").write_text("\n".join(netrc))
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("PIP_INDEX_URL", INDEX)

    def build(*commands, own=""):
        steps = ["ARG SOURCES='https://git.example/a https://weak.example/b'", *(f"RUN {line}" for line in commands)]
        (tmp_path / "Containerfile").write_text("\n".join(["ARG BASE_IMAGE", "FROM ${BASE_IMAGE}", *steps]))
        (target,) = load_matrix(
            write_matrix(tmp_path, cpu={"torch": "2.13.0", "containerfile": "Containerfile"})
        ).targets
        lines = [f"FROM {base}", "COPY step.sh /", own, "ENV DS_ACCELERATOR=cpu", steps[0]]
        lines += [f"RUN {SECRETS} --mount=type=secret,id=netrc . /step.sh; {line}" for line in commands]
        context = tmp_path / "context"
        context.mkdir(exist_ok=True)
        (context / "step.sh").write_text(STEP["step.sh"])
        (context / "Containerfile").write_text("\n".join(lines))
        settings, hosts = Settings.of_machine(), hosts_used_by(target)
        with BuildLog(tmp_path / "build.log", Progress("cpu"), settings.redact) as log:
            with mounted_secrets(settings, hosts) as secrets:
                image = engine.build(context, secrets, log.write)
            assert image, (tmp_path / "build.log").read_text()
            refuse_leaked_secrets(engine, image, target, settings, hosts, log)

    return build


def test_a_secret_in_any_of_the_teams_layers_is_refused_by_its_file(build_steps):
    token = """$(awk '/git/ {print $6}' "$NETRC")"""
    with pytest.raises(Failed) as refusal:
        build_steps(
            'grep weak "$NETRC" > /root/.netrc; echo "index-url = $PIP_INDEX_URL" > /etc/pip.conf',
            f"printf bot:{token} | base64 > /header; touch /named-{token}; "
            f"(head -c 1048570 /dev/zero; echo {token}) > /large",
            "rm /root/.netrc /etc/pip.conf /header /named-* /large",
        )
    assert refusal.value.code == "secret-in-image"
    assert set(re.findall(r"(/\S+) \(from", refusal.value.message)) == {
        *("/root/.netrc", "/etc/pip.conf", "/header", "/named-***", "/large")
    }
    assert TOKEN not in refusal.value.message + refusal.value.fix


def test_a_refused_layer_stays_refused_after_its_password_has_changed(build_steps, monkeypatch):
    step = f'echo "$PIP_INDEX_URL" > /index-{uuid.uuid4().hex}'
    with pytest.raises(Failed, match="from PIP_INDEX_URL"):
        build_steps(step)
    monkeypatch.setenv("PIP_INDEX_URL", "https://index.example/simple")
    monkeypatch.setenv("NETRC", os.devnull)
    with pytest.raises(Failed, match="from PIP_INDEX_URL"):
        build_steps(step)
    build_steps(f"{step} # built again")


def test_the_layers_are_searched_where_the_store_cannot_be_read(podman, tmp_path, monkeypatch):
    steps = "RUN echo a$((6*7))z > /early\nENV MARK=1\nRUN cp /early /late\nRUN rm /late"
    image = build_image(podman, f"FROM {debian(podman, 'bookworm')}\n{steps}")
    from_store = search_image(podman, image.id, [b"a42z\n"], after_step="MARK=1").layers
    assert list(from_store.values()) == [[Match("/late", b"a42z\n")], []]
    (tmp_path / "tar").symlink_to(shutil.which("false"))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    assert search_image(podman, image.id, [b"a42z\n"], after_step="MARK=1").layers == from_store


def test_a_sound_image_passes_and_its_steps_see_and_print_no_more_than_they_need(build_steps, tmp_path):
    build_steps(
        f'cat "$NETRC"; ! grep -q unused "$NETRC" && grep -q git.example "$NETRC" # {uuid.uuid4()}',
        'echo "admin: the password for weak.example is set by bot" > /README',
        'cp "$NETRC" /tmp/netrc && rm /tmp/netrc',
        own="RUN printf admin:password | base64 > /an-example-in-a-library",
    )
    assert TOKEN not in (tmp_path / "build.log").read_text()
