"""Signing an image, and attaching its SBOM, with cosign."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from opbake.host.process import capture
from opbake.host.registry import Repository
from opbake.host.registry.credentials import certificate_files, docker_config
from opbake.model.errors import BadInput, Unavailable
from opbake.model.references import Reference
from opbake.model.release import Release
from opbake.release.promotion import uploaded_manifest

KEYLESS = "keyless"
SIGNING_FAILED = "signing-failed"


class Signer:
    def __init__(self, key: str) -> None:
        """Check that cosign can use the key, so that a mistake shows before anything is built."""
        if not key.strip() or "PRIVATE KEY" in key:
            fix = f"Give it `{KEYLESS}`, a key's file, a KMS URI, or env://NAME for a variable that holds the key."
            raise BadInput("bad-option", "--sign needs the name of a key.", fix)
        if not shutil.which("cosign"):
            raise Unavailable("missing-tool", "--sign needs cosign.", "Install cosign 3, and put it on the PATH.")
        self._key = key
        if key == KEYLESS:
            return
        opened = capture(["cosign", "public-key", f"--key={key}"])
        if not opened.ok:
            fix = "Name the private key, and set COSIGN_PASSWORD to its password."
            raise BadInput("unusable-key", f"cosign cannot use the key for --sign: {opened.error_line}", fix)

    def sign(self, repository: Repository, release: Release, *sboms: bytes) -> None:
        """Sign the release's digest, and attach each SBOM as a signed attestation."""
        # This also finds the login that the registry accepts.
        uploaded_manifest(repository, release)
        image, reference = release.image, Reference.parse(release.image)
        flags = ["--yes", *self._key_flags(), *_registry_flags(reference)]
        with tempfile.TemporaryDirectory(prefix="opbake-") as scratch:
            # cosign reads only one file of logins, which need not be the one that the engine wrote.
            Path(scratch, "config.json").write_text(docker_config(reference, repository.login), encoding="utf-8")
            env = {**os.environ, "DOCKER_CONFIG": scratch, "SSL_CERT_DIR": _trust(reference, Path(scratch, "certs"))}
            sbom_file = Path(scratch, "sbom.json")
            for sbom in sboms:
                sbom_file.write_bytes(sbom)
                self._run(["attest", "--type=cyclonedx", f"--predicate={sbom_file}", *flags], image, env)
            # The signature comes last, so that no signed image lacks its SBOM.
            self._run(["sign", *flags], image, env)

    def _key_flags(self) -> list[str]:
        if self._key == KEYLESS:
            return []
        flags = [f"--key={self._key}"]
        # cosign reads each of its flags from such a variable too.
        wants_log = os.environ.get("COSIGN_TLOG_UPLOAD", "").lower() in ("true", "1")
        if not (wants_log or os.environ.get("COSIGN_SIGNING_CONFIG")):
            # cosign would record a private release in Sigstore's public log, from which nothing can be removed.
            flags += ["--use-signing-config=false", "--tlog-upload=false"]
        return flags

    def _run(self, arguments: list[str], image: str, env: Mapping[str, str]) -> None:
        finished = capture(["cosign", *arguments, image], env=env)
        if finished.ok:
            return
        fix = "Check that cosign is version 3, and that your login may push to this repository."
        if self._key == KEYLESS:
            fix += " Keyless signing also needs Sigstore's services, and the identity token of a CI job."
        raise Unavailable(SIGNING_FAILED, f"cosign could not sign {image}: {finished.error_line}", fix)


def _registry_flags(reference: Reference) -> list[str]:
    flags = ["--allow-http-registry"] if reference.is_on_loopback else []
    client_certificates = [file for file in certificate_files(reference.registry) if file.suffix == ".cert"]
    if client_certificates:
        certificate = client_certificates[-1]
        flags += [f"--registry-client-cert={certificate}", f"--registry-client-key={certificate.with_suffix('.key')}"]
    return flags


def _trust(reference: Reference, folder: Path) -> str:
    """Copy the authorities that the engines trust into a folder. Return an `SSL_CERT_DIR` that adds it."""
    folder.mkdir()
    for number, file in enumerate(certificate_files(reference.registry)):
        if file.suffix == ".crt":
            shutil.copyfile(file, folder / f"{number}.crt")
    return f"{os.environ.get('SSL_CERT_DIR', '/etc/ssl/certs')}:{folder}"
