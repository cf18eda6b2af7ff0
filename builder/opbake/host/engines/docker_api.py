"""The Docker daemon through its SDK, which gives exact answers and counts the bytes of a transfer."""

import contextlib
import ssl
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import docker
from docker.errors import APIError, DockerException
from requests.adapters import HTTPAdapter
from urllib3.exceptions import HTTPError

from opbake.host.engines.image import TRANSFER_SECONDS, Image, OnProgress
from opbake.host.logs import logged, logger
from opbake.host.process import Finished
from opbake.model.errors import Unavailable

_MOVING = ("Downloading", "Pushing")
_ARRIVED = ("Download complete", "Pull complete", "Pushed")


@dataclass(frozen=True)
class DockerApi:
    """Like the `docker` command, it finds the daemon through DOCKER_HOST or else the current context."""

    api_version: str

    @contextlib.contextmanager
    def _call(self, *arguments: str, timeout: int = 600) -> Iterator[docker.APIClient]:
        """Open a new client, because a client reads the saved logins only once."""
        try:
            with (
                logged(["docker-sdk", *arguments]),
                docker.from_env(version=self.api_version, timeout=timeout, use_ssh_client=True).api as api,
            ):
                _trust_as_docker_does(api)
                yield api
        except (DockerException, HTTPError, OSError) as fault:
            message = f"`docker {arguments[0]}` failed: {getattr(fault, 'explanation', None) or fault}"
            raise Unavailable("engine-failed", message, "Check that docker works and has disk space.") from fault

    def inspect(self, reference: str) -> Image | None:
        if not reference:
            return None
        with self._call("inspect", reference) as api:
            try:
                details = api.inspect_image(reference)
            except APIError as error:
                if error.is_client_error():
                    return None
                raise
            image = Image.from_inspect(details)
            # The containerd store gives the compressed size of an image, but the unpacked size of each layer.
            size = sum(layer["Size"] for layer in api.history(image.id) or ())
            return replace(image, size=size, manifest_digest=_manifest_digest(api, details))

    def history(self, image: str) -> list[tuple[str, int]]:
        with self._call("history", image) as api:
            return [(step["CreatedBy"], step["Size"]) for step in reversed(api.history(image) or ())]

    def transfer(self, direction: str, reference: str, on_progress: OnProgress | None, **options: Any) -> Finished:
        with self._call(direction, reference, timeout=TRANSFER_SECONDS) as api:
            start = api.push if direction == "push" else api.pull
            try:
                error = _follow(start(reference, stream=True, decode=True, **options), on_progress)
            except DockerException as refusal:
                error = str(getattr(refusal, "explanation", None) or refusal)
        return Finished(1 if error else 0, b"", " ".join(error.split()))


def _trust_as_docker_does(api: docker.APIClient) -> None:
    """Trust only the daemon's CA, in place of REQUESTS_CA_BUNDLE, and without Python 3.13's strict checks."""
    context, adapter = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), HTTPAdapter()
    # urllib3 then checks the host name itself, unless the Docker context turns verification off.
    context.check_hostname = False
    adapter.init_poolmanager(1, 1, ssl_context=context)
    api.mount("https://", adapter)
    api.trust_env = False


def _manifest_digest(api: docker.APIClient, details: Any) -> str:
    """Find the image's own manifest in an index. Only the containerd store keeps indexes."""
    if not details.get("Descriptor"):
        return ""
    # The SDK has no option for listing manifests.
    answer = api.get(f"{api.base_url}/v{api.api_version}/images/{details['Id']}/json?manifests=1", timeout=api.timeout)
    for manifest in answer.json().get("Manifests") or ():
        is_here = manifest["Kind"] == "image" and manifest["Available"]
        if is_here and manifest["ImageData"]["Platform"]["architecture"] == details["Architecture"]:
            return str(manifest["ID"])
    return ""


def _follow(events: Iterable[Any], on_progress: OnProgress | None) -> str:
    """Log a transfer's events and add up its layers' bytes. Return the daemon's error, if there is one."""
    shown, done, sizes = set(), {}, {}
    for event in events:
        layer, status, counts = event.get("id", ""), event.get("status", ""), event.get("progressDetail") or {}
        if error := (event.get("errorDetail") or {}).get("message"):
            logger.debug("| %s", error)
            return str(error)
        if status and (layer, status) not in shown:
            shown.add((layer, status))
            logger.debug("| %s", f"{layer} {status}".strip())
        if status in _MOVING and counts.get("total"):
            sizes[layer] = counts["total"]
            done[layer] = min(counts.get("current", 0), sizes[layer])
        elif status in _ARRIVED and layer in sizes:
            done[layer] = sizes[layer]
        if on_progress and sizes:
            on_progress(sum(done.values()), sum(sizes.values()))
    return ""
