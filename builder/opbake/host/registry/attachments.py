"""Small files that are kept beside an image.

They form an ordinary image with one layer, because registries differ in which other artifacts they accept.
"""

import gzip
import io
import json
import tarfile
import zlib
from collections.abc import Mapping

from opbake.host.registry.repository import Manifest, Repository, digest_of

_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
_CONFIG = "application/vnd.oci.image.config.v1+json"
_LAYER = "application/vnd.oci.image.layer.v1.tar+gzip"
_MAX_UNPACKED_BYTES = 64 << 20


def put_files(repository: Repository, tag: str, files: Mapping[str, bytes]) -> None:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    layer = gzip.compress(packed.getvalue(), mtime=0)
    rootfs = {"type": "layers", "diff_ids": [digest_of(packed.getvalue())]}
    config = json.dumps({"architecture": "amd64", "os": "linux", "config": {}, "rootfs": rootfs}).encode()
    for blob in (layer, config):
        repository.put_blob(blob)
    manifest = {
        "schemaVersion": 2,
        "mediaType": _MANIFEST,
        "config": {"mediaType": _CONFIG, "digest": digest_of(config), "size": len(config)},
        "layers": [{"mediaType": _LAYER, "digest": digest_of(layer), "size": len(layer)}],
    }
    repository.set_tag(tag, Manifest(_MANIFEST, json.dumps(manifest).encode()))


def get_files(repository: Repository, tag: str) -> dict[str, bytes]:
    """Return the files under a tag. If it is missing, or holds something else, there are none."""
    manifest = repository.manifest(tag)
    if manifest is None:
        return {}
    files = {}
    try:
        digest = json.loads(manifest.content)["layers"][0]["digest"]
        layer = repository.blob(digest)
        if layer is None or digest_of(layer) != digest:
            return {}
        unpacked = gzip.GzipFile(fileobj=io.BytesIO(layer)).read(_MAX_UNPACKED_BYTES)
        with tarfile.open(fileobj=io.BytesIO(unpacked), mode="r:") as archive:
            for member in archive:
                if file := archive.extractfile(member):
                    files[member.name] = file.read()
    except (ValueError, LookupError, TypeError, OSError, EOFError, zlib.error, tarfile.TarError):
        return {}
    return files
