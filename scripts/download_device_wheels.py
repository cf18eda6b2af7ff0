"""`make device-wheels`: download what `make test-device` needs on a machine that has torch but no network."""

import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from unearth import PackageFinder

from opbake.host.settings import Settings
from opbake.matrix import PACKAGED_MATRIX, load_matrix

ROOT = Path(__file__).resolve().parents[1]
PLATFORMS = ("manylinux_2_28_x86_64", "manylinux2014_x86_64", "manylinux2010_x86_64")


def download_source(folder: Path) -> list[str]:
    """Download DeepSpeed's source, and return its requirements. `pip download` would run its setup.py."""
    settings, version = Settings.of_machine(), load_matrix(PACKAGED_MATRIX).targets[0].deepspeed.version
    finder = PackageFinder(index_urls=settings.variables.get("PIP_INDEX_URL", "").split(), no_binary=[":all:"])
    found = finder.find_best_match(f"deepspeed=={version}").best
    if not found:
        sys.exit(f"error: The index has no DeepSpeed {version}.\n  fix: Check the network and the index's settings.")
    with tempfile.TemporaryDirectory() as scratch:
        source = finder.download_and_unpack(found.link, scratch, folder)
        listed = (source / "requirements/requirements.txt").read_text().split()
    return [each for each in listed if not each.startswith("torch")]


def main(folder: Path, python: str) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    wanted = [*project["project"]["dependencies"], *project["build-system"]["requires"]]
    wanted += [*download_source(folder), "nvidia-ml-py"]
    options = ["--quiet", "--only-binary=:all:", f"--python-version={python}", f"--dest={folder}"]
    options += [f"--platform={each}" for each in PLATFORMS]
    if status := subprocess.call([sys.executable, "-m", "pip", "download", *options, *wanted]):
        return status
    print(
        f"{folder} holds {sum(each.stat().st_size for each in folder.iterdir()) / 2**20:.1f} MiB for Python {python}."
    )
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2]))
