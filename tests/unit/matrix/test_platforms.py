"""`platform:` and `cpu_baseline:`, and the commands that select by platform."""

import json

import pytest

from opbake.matrix import load_matrix
from opbake.model.platforms import AMD64, ARM64
from tests.support.cli import opbake, write_matrix
from tests.support.git import commit_all, write_files

BOTH = {"platform": ["linux/amd64", "linux/arm64"], "torch": "2.14.1"}


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("", [("cuda", "cuda", AMD64)]),
        ("linux/arm64", [("cuda", "cuda", ARM64)]),
        ("AArch64", [("cuda", "cuda", ARM64)]),
        ("[linux/arm64/v8]", [("cuda-arm64", "cuda", ARM64)]),
        ("[arm64, x86_64, linux/arm64]", [("cuda", "cuda", AMD64), ("cuda-arm64", "cuda", ARM64)]),
        ("linux/amd64,linux/arm64", [("cuda", "cuda", AMD64), ("cuda-arm64", "cuda", ARM64)]),
    ],
)
def test_only_a_list_marks_the_arm64_id(load, typed, expected):
    targets = load(f"cuda:\n  platform: {typed}")
    assert [(target.id, target.release_tag, target.platform) for target in targets] == expected


def test_each_combination_has_its_own_tag_and_an_exclusion_may_name_a_platform(load):
    targets = load("""
        cuda:
          platform: [amd64, arm64]
          torch: [2.5.1, 2.14.1]
          exclude: {platform: arm64, torch: 2.5.1}
    """)
    assert [(target.id, target.release_tag, target.listed_platforms) for target in targets] == [
        ("cuda-torch2.5.1", "cuda-torch2.5.1", (AMD64,)),
        ("cuda-torch2.14.1", "cuda-torch2.14.1", (AMD64, ARM64)),
        ("cuda-torch2.14.1-arm64", "cuda-torch2.14.1", (AMD64, ARM64)),
    ]


@pytest.mark.parametrize(
    ("default", "own", "expected"),
    [
        (None, None, ["x86-64-v3", "armv8-a"]),
        ("x86-64-v4", None, ["x86-64-v4", "armv8-a"]),
        ("x86-64-v2", "Grace", ["x86-64-v2", "armv9-a"]),
        ("armv9-a", ["v4", "neoverse_n1"], ["x86-64-v4", "armv8.2-a"]),
    ],
)
def test_each_platform_has_its_own_baseline(load, default, own, expected):
    defaults = {"base": "debian:12", "deepspeed": "0.20.3", "python": "3.11", "cpu_baseline": default}
    matrix = {"version": 1, "defaults": defaults, "targets": {"cuda": BOTH | {"cpu_baseline": own}}}
    assert [target.cpu_baseline.name for target in load(json.dumps(matrix).encode())] == expected


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("rocm: {platform: arm64, rocm: '7.2'}", "no rocm images for linux/arm64"),
        ("gaudi: {platform: [amd64, arm64]}", "no gaudi images for linux/arm64"),
        ("cuda: {platform: linux/ppc64le}", "cannot build for the platform 'linux/ppc64le'"),
        ("cuda: {platform: darwin/arm64}", "cannot build for the platform"),
        ("cuda: {platform: arm64, archs: 7.5}", "on arm64 has no code that runs on 7.5"),
        ("cuda: {archs: '11.0'}", "on x86-64 has no code that runs on 11.0"),
        ("cuda: {platform: arm64, torch: 2.5.1}", "no arm64 build for CUDA 12.4"),
        ("cuda: {platform: arm64, torch: 2.9.1, torch_index: pypi}", "for arm64 has no CUDA"),
        ("cuda: {platform: arm64, cpu_baseline: x86-64-v3}", "x86-64-v3 is a level of linux/amd64"),
        ("cuda: {cpu_baseline: [v2, v3]}", "two levels for x86-64"),
        ("cpu: {platform: arm64, deepspeed: 0.18.6}", "cannot compile deepspeed_shm_comm for arm64"),
        ("cuda: {platform: [amd64, arm64]}\ncuda-arm64: {accelerator: cuda}", "Two targets have the id cuda-arm64"),
    ],
)
def test_what_cannot_work_is_refused(refused, text, told):
    (problem,) = refused(text)
    assert told in problem.message


@pytest.mark.parametrize(
    ("accelerator", "torch", "indexes"),
    [("cuda", "2.9.1", ["pypi", "cu128"]), ("cuda", "2.14.1", ["pypi", "pypi"]), ("cpu", "2.10.0", ["cpu", "pypi"])],
)
def test_torch_comes_from_where_its_build_for_the_platform_is(load, accelerator, torch, indexes):
    targets = load(f"{accelerator}: {{platform: [amd64, arm64], torch: {torch}}}")
    assert [target.torch_index for target in targets] == indexes


def test_markers_are_the_images(tmp_path):
    needs = ["mkl; platform_machine == 'x86_64'", "nvpl; platform_machine == 'aarch64'"]
    write_files(tmp_path, {"pyproject.toml": f"[project]\nname = 'own'\nversion = '1'\ndependencies = {needs}"})
    targets = load_matrix(write_matrix(tmp_path, cuda=BOTH | {"pip": ["./"]})).targets
    assert [target.pip for target in targets] == [("mkl",), ("nvpl",)]


def test_list_and_render_select_by_platform(tmp_path):
    write_matrix(tmp_path, cuda=BOTH, cpu={"torch": "2.13.0"})
    lines = opbake("list", "--gitlab", cwd=tmp_path).stdout.split()
    assert lines == ["IDS=cuda,cuda-arm64,cpu", "IDS_cuda=cuda", "IDS_cuda_arm64=cuda-arm64", "IDS_cpu=cpu"]
    assert opbake("list", "--accel=cpu", "--platform=arm64", "--json", cwd=tmp_path).status == 2

    assert opbake("render", "-o", "out", "--platform", "linux/arm64", cwd=tmp_path).status == 0
    bake = json.loads((tmp_path / "out/docker-bake.json").read_text())["target"]
    assert {name: build["platforms"] for name, build in bake.items()} == {"cuda-arm64": ["linux/arm64"]}
    request = json.loads((tmp_path / "out/cuda-arm64/steps/compile.json").read_text())
    assert (request["march"], request["simd"]) == ("-march=armv8-a", "-D__NEON__")
    assert '"$(uname -m)" = aarch64 ]' in (tmp_path / "out/cuda-arm64/guest/steps/system.sh").read_text()


def test_a_release_selects_all_platforms_of_a_tag_or_none(tmp_path):
    write_matrix(tmp_path, cuda=BOTH, cpu={"torch": "2.13.0"})
    commit_all(tmp_path)
    write_matrix(tmp_path, cuda=BOTH | {"cpu_baseline": "grace"}, cpu={"torch": "2.13.0"})
    listed = opbake("list", "--changed-since=HEAD", "--json", cwd=tmp_path).json["targets"]
    assert {row["id"]: row["changed"] for row in listed} == {"cuda": ["other platform"], "cuda-arm64": ["matrix"]}

    write_files(tmp_path, {"locks/cuda": "", "locks/cpu": ""})
    ran = opbake("list", "--with-lock", "--json", cwd=tmp_path)
    assert [row["id"] for row in ran.json["targets"]] == ["cpu"]
    assert "cuda is left out, because it shares its release tag with cuda-arm64" in ran.stderr


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("amd64", {"cuda": AMD64, "rocm": AMD64, "gaudi": AMD64, "cpu": AMD64}),
        ("arm64", {"cuda": ARM64, "cpu": ARM64}),
        (
            "amd64,arm64",
            dict.fromkeys(("cuda", "rocm", "gaudi", "cpu"), AMD64) | {"cuda-arm64": ARM64, "cpu-arm64": ARM64},
        ),
    ],
)
def test_init_writes_the_targets_that_the_platforms_have(tmp_path, typed, expected):
    assert opbake("init", "--platform", typed, cwd=tmp_path).status == 0
    assert {target.id: target.platform for target in load_matrix(tmp_path / "matrix.yaml").targets} == expected
