"""A real registry on loopback, with a login."""

import contextlib
import json
import subprocess
import time
import urllib.request
from base64 import b64encode
from urllib.error import HTTPError

from tests.support.ports import free_port

USER, PASSWORD = "releaser", "correct horse"
_ACCEPT = "application/vnd.oci.image.manifest.v1+json, application/vnd.docker.distribution.manifest.v2+json"


class Registry:
    def __init__(self, folder):
        self.folder, self.host, self._process = folder, f"127.0.0.1:{free_port()}", None
        subprocess.run(["htpasswd", "-Bbc", folder / "users", USER, PASSWORD], check=True, capture_output=True)
        config = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
            "http": {"addr": self.host},
            "auth": {"htpasswd": {"realm": "tests", "path": str(folder / "users")}},
        }
        (folder / "config.yml").write_text(json.dumps(config))

    def start(self):
        with (self.folder / "log").open("a") as log:
            # It would read Podman's REGISTRY_AUTH_FILE as a setting of its own.
            serve = ["env", "--unset=REGISTRY_AUTH_FILE", "docker-registry", "serve", self.folder / "config.yml"]
            self._process = subprocess.Popen(serve, stdout=log, stderr=log)
        while True:
            assert self._process.poll() is None, (self.folder / "log").read_text()
            with contextlib.suppress(OSError):
                return self._get("")
            time.sleep(0.05)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def is_receiving(self):
        return any(self.folder.glob("data/docker/registry/v2/repositories/*/_uploads/*"))

    def log_in(self, engine):
        plain = ["--tls-verify=false"] if engine.name == "podman" else []
        command = [engine.name, "login", *plain, f"--username={USER}", "--password-stdin", self.host]
        subprocess.run(command, input=PASSWORD.encode(), check=True, capture_output=True)

    def tags(self, repository):
        """Each tag's digest, as the registry itself states it."""
        try:
            names = json.loads(self._get(f"{repository}/tags/list")[1])["tags"] or []
        except HTTPError as error:
            with error:
                assert error.code == 404
            return {}
        return {name: self._get(f"{repository}/manifests/{name}")[0]["Docker-Content-Digest"] for name in names}

    def _get(self, path):
        login = b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        headers = {"Authorization": f"Basic {login}", "Accept": _ACCEPT}
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(urllib.request.Request(f"http://{self.host}/v2/{path}", headers=headers)) as answer:
            return answer.headers, answer.read()


@contextlib.contextmanager
def running_registry(folder, patch):
    """Logins go to `folder`, not to the user's own files."""
    patch.setenv("REGISTRY_AUTH_FILE", str(folder / "auth.json"))
    patch.setenv("DOCKER_CONFIG", str(folder / "docker"))
    registry = Registry(folder)
    registry.start()
    try:
        yield registry
    finally:
        registry.stop()
