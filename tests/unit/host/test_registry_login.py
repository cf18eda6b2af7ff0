"""A real registry with TLS and bearer tokens, as hosted ones have. The token service is a stand-in."""

import base64
import json
import os
import ssl
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from opbake.host.registry import Manifest, Repository
from opbake.model.errors import Unavailable
from opbake.model.references import Reference
from tests.support.ports import free_port

INDEX = "application/vnd.oci.image.index.v1+json"
EMPTY = Manifest(INDEX, json.dumps({"schemaVersion": 2, "mediaType": INDEX, "manifests": []}).encode())
LOGIN = base64.b64encode(b"releaser:secret").decode()


class TokenService(BaseHTTPRequestHandler):
    """Anyone may pull, and one account may push."""

    def do_GET(self):
        _, name, actions = parse_qs(urlsplit(self.path).query)["scope"][0].split(":")
        allowed = actions.split(",") if self.headers.get("Authorization") == f"Basic {LOGIN}" else ["pull"]
        access = [{"type": "repository", "name": name, "actions": allowed}]
        certificate = "".join((self.server.folder / "ca.crt").read_text().splitlines()[1:-1])
        claims = {"iss": "tests", "aud": "tests", "exp": int(time.time()) + 600, "access": access}
        parts = [json.dumps(each).encode() for each in ({"alg": "RS256", "x5c": [certificate]}, claims)]
        signed = b".".join(base64.urlsafe_b64encode(part).rstrip(b"=") for part in parts)
        signature = subprocess.check_output(["openssl", "sha256", "-sign", self.server.folder / "key"], input=signed)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"token": "%s.%s"}' % (signed, base64.urlsafe_b64encode(signature).rstrip(b"=")))

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hosted(tmp_path, monkeypatch):
    host = f"127.0.0.1:{free_port()}"
    certificate, key = tmp_path / "ca.crt", tmp_path / "key"
    make = "req -x509 -newkey rsa:2048 -nodes -subj /CN=tests -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *make.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    for name in ("HOME", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "DOCKER_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.delenv("REGISTRY_AUTH_FILE", raising=False)
    trusted = tmp_path / ".config/containers/certs.d" / host
    trusted.mkdir(parents=True)
    (trusted / "ca.crt").symlink_to(certificate)

    with HTTPServer(("127.0.0.1", 0), TokenService) as service:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        service.socket, service.folder = context.wrap_socket(service.socket, server_side=True), tmp_path
        threading.Thread(target=service.serve_forever, args=(0.05,), daemon=True).start()
        token = {"realm": f"https://127.0.0.1:{service.server_port}/token", "service": "tests", "issuer": "tests"}
        config = {
            "version": "0.1",
            "storage": {"inmemory": {}},
            "http": {"addr": host, "tls": {"certificate": str(certificate), "key": str(key)}},
            "auth": {"token": token | {"rootcertbundle": str(certificate)}},
        }
        (tmp_path / "config.yml").write_text(json.dumps(config))
        serve = ["docker-registry", "serve", tmp_path / "config.yml"]
        with subprocess.Popen(serve, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as registry:
            try:
                assert any("listening on" in line for line in registry.stderr)
                yield Reference(host, "team/images")
            finally:
                registry.kill()
                service.shutdown()


def test_with_no_login_it_can_read_and_not_write(hosted):
    assert Repository(hosted).manifest("cuda") is None
    with pytest.raises(Unavailable, match="401"):
        Repository(hosted).point("cuda", EMPTY)


@pytest.mark.parametrize("kept_by", ["file", "helper"])
def test_a_saved_login_gets_a_token_to_write(hosted, kept_by, tmp_path, monkeypatch):
    helper = tmp_path / "docker-credential-standin"
    helper.write_text(
        f"""#!/bin/sh\ngrep -qx {hosted.registry} && echo '{{"Username":"releaser","Secret":"secret"}}'"""
    )
    helper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    saved = {"file": {"auths": {hosted.registry: {"auth": LOGIN}}}, "helper": {"credsStore": "standin"}}
    (tmp_path / "config.json").write_text(json.dumps(saved[kept_by]))
    repository = Repository(hosted)
    assert repository.manifest("cuda") is None
    repository.point("cuda", EMPTY)
    assert Repository(hosted).manifest("cuda") == EMPTY


def test_a_certificate_that_is_not_trusted_is_no_reason_to_fall_back_to_http(hosted, tmp_path):
    next(tmp_path.glob(".config/containers/certs.d/*/ca.crt")).unlink()
    with pytest.raises(Unavailable, match="certificate"):
        Repository(hosted).manifest("cuda")
