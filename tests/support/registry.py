"""A real registry on loopback, with a login."""

import contextlib
import json
import shutil
import ssl
import subprocess
import time
import urllib.request
from urllib.error import HTTPError

from tests.support.certificates import issue_certificates
from tests.support.ports import free_port
from tests.support.token_service import LOGIN, PASSWORD, USER, token_service

_ACCEPT = (
    "application/vnd.oci.image.manifest.v1+json, application/vnd.docker.distribution.manifest.v2+json, "
    "application/vnd.oci.image.index.v1+json"
)


class Registry:
    """It speaks plain HTTP and takes a password. Given a token service, it uses TLS and tokens, as hosted ones do."""

    def __init__(self, folder, tokens=None):
        self.folder, self.tokens, self.host, self._process = folder, tokens, f"127.0.0.1:{free_port()}", None
        config = {"version": "0.1", "storage": {"filesystem": {"rootdirectory": str(folder / "data")}}}
        handlers = [urllib.request.ProxyHandler({})]
        if tokens:
            tls = {"certificate": str(folder / "server.crt"), "key": str(folder / "server.key")}
            config |= {"http": {"addr": self.host, "tls": tls}, "auth": {"token": tokens.registry_settings}}
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.load_verify_locations(folder / "ca.crt")
            handlers.append(urllib.request.HTTPSHandler(context=context))
        else:
            subprocess.run(["htpasswd", "-Bbc", folder / "users", USER, PASSWORD], check=True, capture_output=True)
            users = {"realm": "tests", "path": str(folder / "users")}
            config |= {"http": {"addr": self.host}, "auth": {"htpasswd": users}}
        (folder / "config.yml").write_text(json.dumps(config))
        self.opener = urllib.request.build_opener(*handlers)

    def start(self):
        with (self.folder / "log").open("a") as log:
            # It would read Podman's REGISTRY_AUTH_FILE as a setting of its own.
            serve = ["env", "--unset=REGISTRY_AUTH_FILE", "docker-registry", "serve", self.folder / "config.yml"]
            self._process = subprocess.Popen(serve, stdout=log, stderr=log)
        while True:
            assert self._process.poll() is None, (self.folder / "log").read_text()
            with contextlib.suppress(OSError):
                return self._get("", "")
            time.sleep(0.05)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def make_read_only(self):
        self.stop()
        config = json.loads((self.folder / "config.yml").read_text())
        config["storage"]["maintenance"] = {"readonly": {"enabled": True}}
        (self.folder / "config.yml").write_text(json.dumps(config))
        self.start()

    def is_receiving(self):
        return any(self.folder.glob("data/docker/registry/v2/repositories/*/_uploads/*"))

    def log_in(self, engine):
        plain = ["--tls-verify=false"] if engine.name == "podman" else []
        command = [engine.name, "login", *plain, f"--username={USER}", "--password-stdin", self.host]
        subprocess.run(command, input=PASSWORD.encode(), check=True, capture_output=True)

    def trust(self, host):
        """Puts its CA in `certs.d` for that host, and returns the file."""
        folder = self.folder / "docker/certs.d" / host
        folder.mkdir(parents=True, exist_ok=True)
        return shutil.copyfile(self.folder / "ca.crt", folder / "ca.crt")

    def tags(self, repository):
        """Each tag's digest, as the registry itself states it."""
        try:
            names = json.loads(self._get(repository, "/tags/list")[1])["tags"] or []
        except HTTPError as error:
            with error:
                assert error.code == 404
            return {}
        return {name: self._get(repository, f"/manifests/{name}")[0]["Docker-Content-Digest"] for name in names}

    def _get(self, repository, path):
        login = f"Bearer {self.tokens.sign({repository: ['pull']})}" if self.tokens else f"Basic {LOGIN}"
        url = f"{'https' if self.tokens else 'http'}://{self.host}/v2/{repository}{path}"
        request = urllib.request.Request(url, headers={"Authorization": login, "Accept": _ACCEPT})
        with self.opener.open(request) as answer:
            return answer.headers, answer.read()


@contextlib.contextmanager
def running_registry(folder, patch, tokens=None):
    """Logins go to `folder`, not to the user's own files."""
    patch.setenv("REGISTRY_AUTH_FILE", str(folder / "auth.json"))
    patch.setenv("DOCKER_CONFIG", str(folder / "docker"))
    registry = Registry(folder, tokens)
    registry.start()
    try:
        yield registry
    finally:
        registry.stop()


@contextlib.contextmanager
def hosted_registry(folder, patch, *, tokens_over_tls):
    issue_certificates(folder)
    with token_service(folder, tokens_over_tls) as tokens, running_registry(folder, patch, tokens) as registry:
        registry.trust(registry.host)
        yield registry
