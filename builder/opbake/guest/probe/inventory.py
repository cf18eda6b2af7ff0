"""What an image holds, read from files alone, so that it works even where torch does not import."""

from __future__ import annotations

import contextlib
import importlib.metadata
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from ..versions import package_folder, read_literals, torch_build
from .files import packed
from .isolation import Facts

_LONGEST_LICENSE = 200


def _text(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text(encoding="utf-8", errors="replace")
    return ""


def os_release() -> dict[str, str]:
    text = _text(Path("/etc/os-release")) or _text(Path("/usr/lib/os-release"))
    return dict(word.partition("=")[::2] for word in shlex.split(text, comments=True))


def _deb_license(package: str) -> str:
    """Only a machine-readable copyright file names them."""
    names = re.findall(r"^License: *(\S.*)$", _text(Path("/usr/share/doc", package, "copyright")), re.M)
    return "; ".join(dict.fromkeys(name.strip() for name in names))[:_LONGEST_LICENSE]


def deb_packages() -> list[dict[str, str]]:
    # Images with no dpkg keep one file for each package.
    files = [Path("/var/lib/dpkg/status"), *sorted(Path("/var/lib/dpkg/status.d").glob("*"))]
    stanzas = (
        dict(re.findall(r"^([\w-]+): (.*)$", part, re.M)) for file in files for part in _text(file).split("\n\n")
    )
    return [
        {
            "kind": "deb",
            "name": each["Package"],
            "version": each["Version"],
            "arch": each.get("Architecture", ""),
            "license": _deb_license(each["Package"]),
        }
        for each in stanzas
        if "Version" in each and each.get("Status", " installed").endswith(" installed")
    ]


def rpm_packages() -> list[dict[str, str]]:
    if not shutil.which("rpm"):
        return []
    listed = subprocess.run(
        ["rpm", "-qa", "--qf", "%{NAME} %{EVR} %{ARCH} %{LICENSE}\n"], capture_output=True, text=True
    ).stdout
    rows = (line.split(maxsplit=3) for line in listed.splitlines())
    return [
        dict(zip(("kind", "name", "version", "arch", "license"), ("rpm", *row)))
        for row in rows
        if row[0] != "gpg-pubkey"
    ]


def python_packages() -> dict[str, str]:
    """Of two with one name, the first on the path is the one that gets imported."""
    found = reversed([each.metadata for each in importlib.metadata.distributions()])
    return {each["Name"]: each["Version"] for each in found if "Name" in each and "Version" in each}


def _license(metadata: Any) -> str:
    """The `License` field may hold the whole text, so a classifier is preferred to it."""
    classified = [
        each.rpartition(" :: ")[2] for each in metadata.get_all("Classifier", ()) if each.startswith("License ::")
    ]
    first_line = (metadata.get("License") or "").strip().partition("\n")[0].replace("UNKNOWN", "")
    return str(metadata.get("License-Expression") or "; ".join(classified) or first_line)[:_LONGEST_LICENSE]


def python_licenses() -> dict[str, str]:
    found = reversed([each.metadata for each in importlib.metadata.distributions()])
    return {each["Name"]: _license(each) for each in found if "Name" in each and _license(each)}


def bundled_collectives(torch: Path) -> dict[str, str]:
    """A ROCm wheel brings RCCL as a bare library, with no package to name its version."""
    sizes = {name: [each.stat().st_size for each in torch.glob(f"lib/lib{name}.so*")] for name in ("nccl", "rccl")}
    return {f"torch's lib{name}.so": f"{max(found)} bytes" for name, found in sizes.items() if found}


def take_inventory() -> dict[str, Any]:
    release, torch, deepspeed = os_release(), package_folder("torch"), package_folder("deepspeed")
    libraries = sorted(deepspeed.glob("ops/**/*_op.*.so")) if deepspeed else []
    record = deepspeed and deepspeed / "git_version_info_installed.py"
    return {
        "os": " ".join(filter(None, map(release.get, ("ID", "VERSION_ID")))),
        "python": "{}.{}.{}".format(*sys.version_info),
        "os_packages": deb_packages() + rpm_packages(),
        "python_packages": python_packages(),
        "licenses": python_licenses(),
        "toolkits": torch_build(torch)["toolkits"] if torch else {},
        "bundled": bundled_collectives(torch) if torch else {},
        "commit": read_literals(record).get("git_hash", "") if record and record.exists() else "",
        "libraries": [{"path": path.name, "content": packed(path.read_bytes())} for path in libraries],
    }


def main(request: object) -> None:
    Facts().tell("inventory", take_inventory())
