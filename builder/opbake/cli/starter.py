"""The files that `opbake init` writes."""

import contextlib
import importlib.metadata
import json
import os
import re
import shutil
import tempfile
import tomllib
import zlib
from collections.abc import Collection, Sequence
from pathlib import Path

from wheel.wheelfile import WheelFile  # type: ignore[import-untyped]

import opbake
from opbake.host.files import encoding_of, read_text
from opbake.matrix import PACKAGED_MATRIX, folders_up_to_root
from opbake.matrix.urls import without_secrets
from opbake.model.choices import CiService
from opbake.model.errors import BadInput
from opbake.model.platforms import DEFAULT_PLATFORM, Platform

_WORKFLOWS = Path(__file__).with_name("workflows")
_GITLAB = Path(".gitlab/opbake")
GITLAB_INCLUDE = _GITLAB / "pipeline.yml"


def project_name(folder: Path) -> str:
    """Make an image name from the folder's pyproject.toml, or else from its path in the repository."""
    name = "-".join(parent.name for parent in reversed(folders_up_to_root(folder)))
    with contextlib.suppress(BadInput, tomllib.TOMLDecodeError, KeyError, TypeError):
        pyproject = tomllib.loads(read_text(folder / "pyproject.toml"))
        name = str((pyproject.get("project") or pyproject["tool"]["poetry"])["name"])
    words = re.findall("[a-z0-9]+", name.lower()[-100:])
    if not (words and name.isascii()):
        # What was dropped may be all that tells two projects apart.
        words.append(f"p{zlib.crc32(os.fsencode(name)):x}")
    return "-".join(words)


def starter_matrix(name: str, accelerators: Collection[str], platforms: Sequence[Platform]) -> bytes:
    """Give the packaged matrix a name, and keep the targets for these accelerators, or all that the platforms have."""
    head, _, body = PACKAGED_MATRIX.read_text(encoding="utf-8").partition("targets:\n")
    # YAML would read `null` as no name.
    typed = f'"{name}"' if name == "null" else name
    head = head.replace("version: 1\n", f"version: 1\nname: {typed} # the images are localhost/<name>:<id>\n")
    head = re.sub(r"(?<=cpu_baseline: )\[.*\]", _as_yaml([one.default_baseline.name for one in platforms]), head)
    targets = []
    for target in re.sub(r" +platform: .*\n", "", body).strip("\n").split("\n\n"):
        accelerator = target.split(":")[0].strip()
        own = [str(platform) for platform in platforms if accelerator in platform.accelerators]
        if accelerator in accelerators and not own:
            message = f"There are no {accelerator} images for {platforms[0]}."
            raise BadInput("bad-option", message, f"Add --platform {DEFAULT_PLATFORM}.")
        if own and (accelerator in accelerators or not accelerators):
            line = "" if own == [str(DEFAULT_PLATFORM)] else f"    platform: {_as_yaml(own)}\n"
            targets.append(target.replace("    base: ", f"{line}    base: "))
    return (f"{head}targets:\n" + "\n\n".join(targets) + "\n").encode()


def _as_yaml(words: Sequence[str]) -> str:
    return words[0] if len(words) == 1 else f"[{', '.join(words)}]"


def ignore_dist(folder: Path) -> list[Path]:
    """Make git ignore the folder's own `dist/`, and none below it. Return the .gitignore if it changed."""
    path = folder / ".gitignore"
    text = read_text(path) if path.exists() else ""
    if re.search(r"^(/|\*\*/)?dist/?\s*$", text, re.MULTILINE):
        return []
    line = "/dist/\n"
    if text and not text.endswith("\n"):
        line = f"\n{line}"
    with path.open("ab") as file:
        file.write(line.encode(encoding_of(path.read_bytes())))
    return [path]


def ci_files(service: CiService, root: Path) -> dict[Path, bytes]:
    """Return the pipeline's files, by path. Those for GitHub are what opbake's own repository runs."""
    if service is CiService.GITHUB:
        home = Path(".github/actions/set-up")
        places = {name: Path(f".github/workflows/{name}.yml") for name in ("images", "bump", "release")}
        places |= {name: Path(f".github/actions/{name}/action.yml") for name in ("set-up", "log-in", "scan")}
    else:
        home = _GITLAB
        places = {"gitlab": _place_of_gitlab_pipeline(root)}
    files = {place: (_WORKFLOWS / f"{name}.yml").read_bytes() for name, place in places.items()}
    # A nested .gitignore wins over every rule above it.
    files[home / ".gitignore"] = b"# The workflows install opbake from these.\n!*.whl\n!requirements.txt\n"
    if not (root / home / "requirements.txt").exists():
        files |= _own_installation(home)
    return {root / place: content for place, content in files.items()}


def _place_of_gitlab_pipeline(root: Path) -> Path:
    """Choose .gitlab-ci.yml, unless that holds the team's own pipeline, which must then include ours."""
    main = Path(".gitlab-ci.yml")
    is_teams = (root / main).exists() and ".opbake-builds:" not in read_text(root / main)
    if is_teams or (root / GITLAB_INCLUDE).exists():
        return GITLAB_INCLUDE
    return main


def _own_installation(home: Path) -> dict[Path, bytes]:
    """Pin this very commit, or a wheel of it. opbake is on no index, where its name could be anyone's."""
    installed = importlib.metadata.distribution("opbake")
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    comment = "# The opbake that the workflows install. To upgrade it, change this line."
    if "vcs_info" in origin and origin["url"].startswith("https://"):
        line = f"opbake @ git+{without_secrets(origin['url'])}@{origin['vcs_info']['commit_id']}"
        return {home / "requirements.txt": f"{comment}\n{line}\n".encode()}
    wheel = home / f"opbake-{installed.version}-py3-none-any.whl"
    return {home / "requirements.txt": f"{comment}\n./{wheel}\n".encode(), wheel: _as_wheel(installed, wheel.name)}


def _as_wheel(installed: importlib.metadata.Distribution, name: str) -> bytes:
    """Pack the running installation, as the wheel that it came from may be gone."""
    metadata = {
        "METADATA": installed.read_text("METADATA") or installed.read_text("PKG-INFO"),
        "entry_points.txt": installed.read_text("entry_points.txt"),
        "WHEEL": "Wheel-Version: 1.0\nGenerator: opbake\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    with tempfile.TemporaryDirectory() as scratch:
        tree, wheel = Path(scratch, "tree"), Path(scratch, name)
        shutil.copytree(Path(opbake.__file__).parent, tree / "opbake", ignore=shutil.ignore_patterns("__pycache__"))
        with WheelFile(wheel, "w") as archive:
            archive.write_files(str(tree))
            for file, text in metadata.items():
                archive.writestr(f"{archive.dist_info_path}/{file}", text or "")
        return wheel.read_bytes()
