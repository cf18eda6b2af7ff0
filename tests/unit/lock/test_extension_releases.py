"""Which releases of an extension a target can take. The resolver is real, and the packages are stand-ins."""

import json
import re
from pathlib import Path

import pytest

from tests.support.cli import opbake, write_matrix
from tests.support.index import standin_source, standin_torch, standin_wheel

CUDA = {"accelerator": "cuda", "torch": "2.12.0", "cuda": "13.0", "deepspeed": "0.20.2", "toolchain": "base"}
ROCM = {"accelerator": "rocm", "torch": "2.12.0", "rocm": "7.2", "deepspeed": "0.20.2", "build_base": "debian:13"}
EXTENSION, FRONT_END = "transformer-engine-torch", "transformer-engine[pytorch]"


@pytest.fixture
def releases(index):
    # Transformer Engine is three packages of one version.
    # As on PyPI, each source archive names one core, whatever CUDA it is built for later.
    for version, packed_for in {"2.11.0": 12, "2.12.0": 12, "2.21.0": 13}.items():
        metadata = f"Name: {EXTENSION}\nRequires-Dist: transformer_engine_cu{packed_for}=={version}"
        standin_source(index.folder, "transformer_engine_torch", version, {"PKG-INFO": metadata})
        of_extra = f'{EXTENSION}=={version}; extra == "pytorch"\nProvides-Extra: pytorch'
        standin_wheel(index.folder, "transformer-engine", version, of_extra)
        for major in (12, 13):
            standin_wheel(index.folder, f"transformer-engine-cu{major}", version)
    for channel in ("cu126", "cu130", "cu132"):
        standin_torch(index.folder / channel, f"2.12.0+{channel}")
    standin_torch(index.folder, "2.12.0")
    standin_wheel(index.folder, "nvidia-ml-py", "1.0")


def run(*command, **keys):
    write_matrix(Path(), train=CUDA | {"pip": [FRONT_END], "extensions": [EXTENSION]} | keys)
    return opbake(*command)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "version", "core"),
    [
        ({}, "2.12.0", "cu13"),
        ({"pip": [f"{FRONT_END}==2.11.0"]}, "2.11.0", "cu13"),
        ({"extensions": [f"{EXTENSION}==2.11.*"]}, "2.11.0", "cu13"),
        ({"cuda": "12.6"}, "2.21.0", "cu12"),
        ({"cuda": "13.2"}, "2.21.0", "cu13"),
        ({"torch_index": "base"}, "2.21.0", "cu13"),
    ],
)
def test_the_newest_release_that_runs_is_locked_with_the_core_for_the_targets_cuda(releases, keys, version, core):
    ran = run("lock", **keys)
    assert ran.status == 0, ran.stderr
    packages = json.loads(Path("locks/train").read_text())["packages"]
    locked = {name: pin["version"] for name, pin in packages.items() if name.startswith("transformer")}
    assert locked == dict.fromkeys(("transformer-engine", f"transformer-engine-{core}", EXTENSION), version)


def test_a_build_with_no_lock_asks_for_the_same_range_of_both(releases):
    assert run("render", "-o", "out").status == 0
    steps = {path.stem: json.loads(path.read_text()) for path in Path("out/train/steps").iterdir()}
    assert steps[f"extension-{EXTENSION}"]["extension"]["source"] == f"{EXTENSION}<2.13"
    assert "transformer-engine<2.13" in steps["extras"]["constraints"]


@pytest.mark.parametrize("command", [("lock",), ("render", "-o", "out")])
@pytest.mark.parametrize(
    "keys",
    [
        {"extensions": [f"{EXTENSION}==2.21.0"]},
        {"pip": [f"{FRONT_END}>=2.13"]},
        {"pip": [FRONT_END, "-c constraints.txt"]},
    ],
)
def test_a_release_that_needs_a_newer_cublas_is_refused_before_anything_is_compiled(releases, command, keys):
    Path("constraints.txt").write_text("Transformer_Engine~=2.20")
    ran = run(*command, **keys)
    assert ran.status == 2
    assert "needs a newer nvidia-cublas than CUDA 13.0 has" in " ".join(ran.stderr.split())


def test_a_url_is_left_as_the_team_wrote_it(releases):
    source = f"{EXTENSION} @ https://example.com/transformer_engine_torch-2.21.0.tar.gz"
    assert run("render", "-o", "out", extensions=[source]).status == 0
    assert json.loads(Path(f"out/train/steps/extension-{EXTENSION}.json").read_text())["extension"]["source"] == source


def render_for_rocm(**keys):
    write_matrix(Path(), train=ROCM | keys)
    return opbake("render", "-o", "out", "--json")


@pytest.mark.parametrize("line", ["torch-scatter", "Torch_Scatter==2.1.2", "torch-scatter>=2.1"])
def test_a_release_that_does_not_compile_for_rocm_is_refused_and_the_fix_ends_that(releases, line):
    error = json.loads(render_for_rocm(pip=[line]).stdout)["error"]
    assert error["message"].endswith("No release of torch-scatter up to 2.1.2 compiles for rocm.")
    [source] = re.findall("`(.+)`", error["fix"])
    assert render_for_rocm(pip=[line], extensions=[source]).status == 0
    assert json.loads(Path("out/train/steps/extension-torch-scatter.json").read_text())["extension"]["source"] == source


@pytest.mark.parametrize("line", ["torch-scatter>2.1.2", "./patched"])
def test_a_later_release_or_the_teams_own_copy_is_tried_on_rocm(releases, line):
    Path("patched").mkdir()
    Path("patched/pyproject.toml").write_text('[project]\nname = "torch-scatter"\nversion = "2.1.2"')
    assert render_for_rocm(extensions=[line]).status == 0


def test_the_other_targets_keep_that_release(releases):
    write_matrix(Path(), amd=ROCM | {"pip": ["torch-scatter"]}, train=CUDA | {"pip": ["torch-scatter"]})
    assert opbake("render", "--accel", "cuda", "-o", "out").status == 0
