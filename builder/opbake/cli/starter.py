"""The files that `opbake init` writes."""

import base64
import hashlib
import importlib.metadata
import io
import json
import re
import zipfile
from collections.abc import Collection
from pathlib import Path

import opbake
from opbake.host.files import encoding_of, read_text
from opbake.matrix import PACKAGED_MATRIX
from opbake.matrix.urls import without_secrets

_WORKFLOWS = Path(__file__).with_name("workflows")
_ACTION = Path(".github/actions/set-up")


def starter_matrix(accelerators: Collection[str]) -> bytes:
    """Each target of the packaged matrix is named after its accelerator. With none chosen, all are kept."""
    head, _, body = PACKAGED_MATRIX.read_text(encoding="utf-8").partition("targets:\n")
    targets = [
        each
        for each in body.strip("\n").split("\n\n")
        if not accelerators or each.split(":")[0].strip() in accelerators
    ]
    return (f"{head}targets:\n" + "\n\n".join(targets) + "\n").encode()


def ignore_dist(folder: Path) -> list[Path]:
    """Add `dist/` to the folder's .gitignore. Returns that file if it changed."""
    path = folder / ".gitignore"
    text = read_text(path) if path.exists() else ""
    if re.search(r"^(/|\*\*/)?dist/?\s*$", text, re.MULTILINE):
        return []
    line = "dist/\n" if text.endswith("\n") or not text else "\ndist/\n"
    with path.open("ab") as file:
        file.write(line.encode(encoding_of(path.read_bytes())))
    return [path]


def github_files(root: Path) -> dict[Path, bytes]:
    """These are the workflows that opbake's own repository runs."""
    files = {
        Path(".github/workflows", name): (_WORKFLOWS / name).read_bytes()
        for name in ("images.yml", "bump.yml", "release.yml")
    }
    files[_ACTION / "action.yml"] = (_WORKFLOWS / "action.yml").read_bytes()
    if not (root / _ACTION / "requirements.txt").exists():
        files |= _own_installation()
    return {root / place: content for place, content in files.items()}


def _own_installation() -> dict[Path, bytes]:
    """opbake is on no index, where its name could be anyone's. So the workflows get this very commit, or a wheel."""
    installed = importlib.metadata.distribution("opbake")
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    comment = "# The opbake that the workflows install. To upgrade it, change this line."
    if "vcs_info" in origin and origin["url"].startswith("https://"):
        line = f"opbake @ git+{without_secrets(origin['url'])}@{origin['vcs_info']['commit_id']}"
        return {_ACTION / "requirements.txt": f"{comment}\n{line}\n".encode()}
    wheel = _ACTION / f"opbake-{installed.version}-py3-none-any.whl"
    return {_ACTION / "requirements.txt": f"{comment}\n./{wheel}\n".encode(), wheel: _as_wheel(installed)}


def _as_wheel(installed: importlib.metadata.Distribution) -> bytes:
    """Packed from the running installation, as the wheel that it came from may be gone."""
    package, info = Path(opbake.__file__).parent, f"opbake-{installed.version}.dist-info"
    # In a checkout, the templates' folder is a link, which a search does not follow.
    paths = {*package.rglob("*"), *package.glob("containerfiles/*")}
    files = {
        f"opbake/{path.relative_to(package)}": path.read_bytes()
        for path in sorted(paths)
        if path.is_file() and "__pycache__" not in path.parts
    }
    metadata = installed.read_text("METADATA") or installed.read_text("PKG-INFO")
    files[f"{info}/METADATA"] = (metadata or "").encode()
    files[f"{info}/entry_points.txt"] = (installed.read_text("entry_points.txt") or "").encode()
    files[f"{info}/WHEEL"] = b"Wheel-Version: 1.0\nGenerator: opbake\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    records = (f"{name},sha256={_record_hash(content)},{len(content)}\n" for name, content in files.items())
    files[f"{info}/RECORD"] = f"{''.join(records)}{info}/RECORD,,\n".encode()
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)
    return archive.getvalue()


def _record_hash(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
