"""The real cosign, with a key of the test's own. Nothing here contacts Sigstore."""

import base64
import json
import os
import subprocess

import pytest

from tests.support.installing import from_conda_forge
from tests.support.token_service import PASSWORD, USER


@pytest.fixture
def cosign_key(tmp_path_factory, monkeypatch):
    """Put cosign on the PATH, and return a new private key. Its password is in the environment."""
    monkeypatch.setenv("PATH", f"{from_conda_forge('cosign', 'cosign')}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("COSIGN_PASSWORD", "the key's password")
    folder = tmp_path_factory.mktemp("key")
    subprocess.run(["cosign", "generate-key-pair"], cwd=folder, check=True, capture_output=True)
    return folder / "cosign.key"


def _verify(command, registry, key, image):
    flags = [f"--key={key.with_suffix('.pub')}", "--insecure-ignore-tlog"]
    flags += [f"--registry-username={USER}", f"--registry-password={PASSWORD}"]
    if registry.tokens:
        flags.append(f"--registry-cacert={registry.folder / 'ca.crt'}")
    return subprocess.run(["cosign", *command, *flags, image], capture_output=True, text=True)


def is_signed(registry, key, image):
    # cosign 3 also counts an attestation as a signature.
    verified = _verify(["verify"], registry, key, image)
    return verified.returncode == 0 and "sigstore.dev/cosign/sign/v1" in verified.stdout


def attested_sbom(registry, key, image):
    verified = _verify(["verify-attestation", "--type=cyclonedx"], registry, key, image)
    assert verified.returncode == 0, verified.stderr
    envelope = json.loads(verified.stdout.splitlines()[0])
    return json.loads(base64.b64decode(envelope["payload"]))["predicate"]
