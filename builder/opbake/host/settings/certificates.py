"""Fitting a large CA bundle into build secrets, which BuildKit limits in size."""

import itertools
import re
from pathlib import Path

from opbake.model.errors import BadInput

MAX_SECRET_BYTES = 500 << 10
# The overflow shares its secret with the machine's variables.
_MAX_OVERFLOW_BYTES = MAX_SECRET_BYTES - (32 << 10)
_CERTIFICATE = re.compile(r"-----BEGIN ((?:TRUSTED )?CERTIFICATE)-----[\w+/=\s]+-----END \1-----", re.ASCII)


def split_bundle(bundle: Path) -> tuple[str, str]:
    """The certificates that overflow one secret, and those that fit. Comments and duplicates are dropped.

    A company's own certificates are usually at the end, so the end is what stays in the secret.
    """
    found = _CERTIFICATE.finditer(bundle.read_text(encoding="latin-1"))
    certificates = list(dict.fromkeys(f"{match[0]}\n" for match in found))
    sizes_from_end = itertools.accumulate(map(len, reversed(certificates)))
    cut = sum(size > MAX_SECRET_BYTES for size in sizes_from_end)
    overflow = "".join(certificates[:cut])
    if len(overflow) > _MAX_OVERFLOW_BYTES:
        limit = (MAX_SECRET_BYTES + _MAX_OVERFLOW_BYTES) >> 10
        message = f"{bundle} holds {len(certificates)} certificates, more than the {limit} KiB that a build can take."
        raise BadInput("invalid-settings", message, "Set PIP_CERT to a file with only the authorities that you need.")
    return overflow, "".join(certificates[cut:])
