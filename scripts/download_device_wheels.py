"""`make device-wheels`: download what `make test-device` needs on a machine that has torch but no network."""

import re
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from pathlib import Path

from unearth import PackageFinder

from opbake.host.settings import Settings
from opbake.matrix import PACKAGED_MATRIX, load_matrix

ROOT = Path(__file__).resolve().parents[1]
PLATFORMS = ("manylinux_2_28_x86_64", "manylinux2014_x86_64", "manylinux2010_x86_64")
EXTENSIONS = {"flash-attn": "2.8.3", "causal-conv1d": "1.7.0"}
# Most of flash-attn's archive is AMD's kernels, and CUTLASS beyond its headers.
NOT_FOR_CUDA = re.compile(r"csrc/(composable_kernel|cutlass/(?!include))")


def download_source(name: str, version: str, into: Path, scratch: Path) -> Path:
    """Download a source archive, and return the folder that it is unpacked in. `pip download` would run setup.py."""
    indexes = Settings.of_machine().variables.get("PIP_INDEX_URL", "").split()
    finder = PackageFinder(index_urls=indexes, no_binary=[":all:"])
    best = finder.find_best_match(f"{name}=={version}").best
    if not best:
        sys.exit(f"error: The index has no {name} {version}.\n  fix: Check the network and the index's settings.")
    return finder.download_and_unpack(best.link, scratch / name, into)


def repack(source: Path, archive: Path) -> None:
    """Pack what a build for CUDA needs."""
    with tarfile.open(archive, "w:xz") as packed:
        packed.add(source, ".", filter=lambda entry: None if NOT_FOR_CUDA.search(entry.name) else entry)


def download_sources(folder: Path) -> list[str]:
    """Download the sources of DeepSpeed and the extensions, and return DeepSpeed's requirements."""
    (folder / "extensions").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        for name, version in EXTENSIONS.items():
            repack(download_source(name, version, scratch, scratch), folder / f"extensions/{name}.tar.xz")
        version = load_matrix(PACKAGED_MATRIX).targets[0].deepspeed.version
        source = download_source("deepspeed", version, folder, scratch)
        listed = (source / "requirements/requirements.txt").read_text().split()
    return [requirement for requirement in listed if not requirement.startswith("torch")]


def main(folder: Path, python: str) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    wanted = [*project["project"]["dependencies"], *project["build-system"]["requires"]]
    wanted += [*download_sources(folder), "nvidia-ml-py", "wheel"]
    options = ["--quiet", "--only-binary=:all:", f"--python-version={python}", f"--dest={folder}"]
    options += [f"--platform={platform}" for platform in PLATFORMS]
    if status := subprocess.call([sys.executable, "-m", "pip", "download", *options, *wanted]):
        return status
    size = sum(path.stat().st_size for path in folder.rglob("*"))
    print(f"{folder} holds {size / 2**20:.1f} MiB for Python {python}.")
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2]))
