"""What an image holds, read from files alone, so that it works even where torch does not import."""

from __future__ import annotations

import contextlib
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from ..versions import package_folder, read_literals, torch_build
from .distributions import installed_distributions
from .isolation import Facts
from .sending import parts

_LONGEST_LICENSE = 200
_OS_PACKAGE_FIELDS = ("kind", "name", "version", "arch", "source", "license")


def _text(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text(encoding="utf-8", errors="replace")
    return ""


def os_release() -> dict[str, str]:
    text = _text(Path("/etc/os-release")) or _text(Path("/usr/lib/os-release"))
    return dict(word.partition("=")[::2] for word in shlex.split(text, comments=True))


def _deb_license(package: str) -> str:
    """Name a package's licenses, which only a machine-readable copyright file gives."""
    names = re.findall(r"^License: *(\S.*)$", _text(Path("/usr/share/doc", package, "copyright")), re.M)
    return "; ".join(dict.fromkeys(name.strip() for name in names))[:_LONGEST_LICENSE]


def deb_packages() -> list[dict[str, str]]:
    # Images with no dpkg keep one file for each package.
    files = [Path("/var/lib/dpkg/status"), *sorted(Path("/var/lib/dpkg/status.d").glob("*"))]
    packages = []
    for stanza in "\n\n".join(map(_text, files)).split("\n\n"):
        fields = dict(re.findall(r"^([\w-]+): (.*)$", stanza, re.M))
        if "Version" in fields and fields.get("Status", " installed").endswith(" installed"):
            name, version, arch = fields["Package"], fields["Version"], fields.get("Architecture", "")
            # `glibc`, or `util-linux (2.38.1-5)` where the versions differ.
            source = fields.get("Source", "").replace(" (", "@").rstrip(")")
            packages.append(dict(zip(_OS_PACKAGE_FIELDS, ("deb", name, version, arch, source, _deb_license(name)))))
    return packages


def rpm_packages() -> list[dict[str, str]]:
    if not shutil.which("rpm"):
        return []
    listed = subprocess.run(
        ["rpm", "-qa", "--qf", "%{NAME} %{EVR} %{ARCH} %{SOURCERPM} %{LICENSE}\n"], capture_output=True, text=True
    ).stdout
    rows = (line.split(maxsplit=4) for line in listed.splitlines())
    return [dict(zip(_OS_PACKAGE_FIELDS, ("rpm", *row))) for row in rows if row[0] != "gpg-pubkey"]


def _license(metadata: Any) -> str:
    """Name a package's license. The `License` field may hold the whole text, so a classifier is preferred to it."""
    classifiers = metadata.get_all("Classifier", ())
    classified = [text.rpartition(" :: ")[2] for text in classifiers if text.startswith("License ::")]
    first_line = (metadata.get("License") or "").strip().partition("\n")[0].replace("UNKNOWN", "")
    return str(metadata.get("License-Expression") or "; ".join(classified) or first_line)[:_LONGEST_LICENSE]


def bundled_collectives(torch: Path) -> dict[str, str]:
    """Measure the collectives in torch's folder. A ROCm wheel brings RCCL with no package to name its version."""
    sizes = {name: [file.stat().st_size for file in torch.glob(f"lib/lib{name}.so*")] for name in ("nccl", "rccl")}
    return {f"torch's lib{name}.so": f"{max(found)} bytes" for name, found in sizes.items() if found}


def take_inventory() -> dict[str, Any]:
    release, torch, deepspeed = os_release(), package_folder("torch"), package_folder("deepspeed")
    libraries = sorted(deepspeed.glob("ops/**/*_op.*.so")) if deepspeed else []
    record = deepspeed and deepspeed / "git_version_info_installed.py"
    packages = dict(sorted(installed_distributions().items()))
    licenses = {name: _license(package.metadata) for name, package in packages.items()}
    return {
        "os": " ".join(filter(None, map(release.get, ("ID", "VERSION_ID")))),
        "python": "{}.{}.{}".format(*sys.version_info),
        "os_packages": deb_packages() + rpm_packages(),
        "python_packages": {name: package.version for name, package in packages.items()},
        "licenses": {name: text for name, text in licenses.items() if text},
        "installed_by_opbake": [name for name, package in packages.items() if package.is_installed_by_opbake],
        "toolkits": torch_build(torch)["toolkits"] if torch else {},
        "bundled": bundled_collectives(torch) if torch else {},
        "commit": read_literals(record).get("git_hash", "") if record and record.exists() else "",
        "libraries": [{"path": path.name, "parts": list(parts(path, with_cpu_code=False))} for path in libraries],
    }


def main(request: object) -> None:
    Facts().tell("inventory", take_inventory())
