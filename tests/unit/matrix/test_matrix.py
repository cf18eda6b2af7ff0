import json
from dataclasses import replace
from pathlib import Path

import pytest

from opbake.matrix import PACKAGED_MATRIX, load_matrix
from opbake.model.accelerators import ACCELERATORS
from opbake.model.packages import UserCheck

EXAMPLES = sorted((Path(__file__).parents[3] / "examples").glob("*.yaml"))


def names(target):
    return [op.name for op in target.ops]


def test_the_shipped_matrix_has_a_target_for_each_accelerator_and_cuda_for_both_platforms():
    assert {target.id for target in load_matrix(PACKAGED_MATRIX).targets} == {*ACCELERATORS, "cuda-arm64"}


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_each_example_loads(example):
    assert load_matrix(example).targets


def test_axes_multiply_and_exclusions_drop(load):
    targets = load("""
        cpu:
          torch: [2.10, 2.13.0]
          python: [3.10, 3.11]
          exclude: [{torch: 2.10.0, python: 3.11}]
        cuda: {deepspeed: [0.20.3]}
    """)
    assert [target.id for target in targets] == [
        "cpu-torch2.10-py3.10",
        "cpu-torch2.13.0-py3.10",
        "cpu-torch2.13.0-py3.11",
        "cuda-ds0.20.3",
    ]
    assert (targets[0].torch, targets[0].torch_build) == ("2.10", "2.10.0+cpu")


def test_a_key_replaces_its_default_but_env_and_labels_merge(load):
    own, plain = load(b"""
        version: 1
        defaults: {base: debian, deepspeed: 0.20.3, python: 3.11, torch: 2.14.1, archs: 8.6,
                   pip: [a], env: {A: 1, B: 2}, labels: {x: y}}
        targets:
          cuda: {pip: [b], env: {B: 03, C: }, labels: [z=a=b]}
          cpu:
    """)
    assert (own.pip, own.env, own.labels) == (("b",), {"A": "1", "B": "03", "C": ""}, {"x": "y", "z": "a=b"})
    assert (own.archs, plain.archs, plain.pip) == (("8.6",), (), ("a",))


@pytest.mark.parametrize(
    "typed", ['["8.0", "9.0"]', "[8.0, 9.0]", '"8.0;9.0;"', "8.0 9.0", "8.0,9.0", "[sm_80, SM90]", "[80, 90, 9.0]"]
)
def test_archs_as_people_type_them(load, typed):
    assert load(f"cuda:\n  archs: {typed}")[0].archs == ("8.0", "9.0")


def test_names_as_people_type_them(load):
    (target,) = load("""
        amd:
          accelerator: ROCm
          rocm: 7.2
          archs: GFX942:xnack-
          ops: [FUSED_ADAM, CPUAdam, DS_BUILD_AIO]
          cpu_baseline: x86_64_v2
          deepspeed: v0.20.3
    """)
    assert (target.accelerator.name, target.archs, target.cpu_baseline.name) == (
        "rocm",
        ("gfx942:xnack-",),
        "x86-64-v2",
    )
    assert names(target) == ["fused_adam", "cpu_adam", "async_io", "pin_memory"]
    assert (target.base, target.torch_build) == ("docker.io/library/debian:12", "2.14.1+rocm7.2")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: f"# caf\u00e9\n---\n{text}---\n".encode("cp1252"),
        lambda text: text.replace("  ", "\u00a0\u00a0").encode(),
        lambda text: text.replace("\n", "\t\n").replace(": ", ":\t").encode(),
        lambda text: text.replace('"2.14.1"', "\u201c2.14.1\u201d").encode(),
    ],
)
def test_a_file_as_editors_save_it(load, save):
    targets = [replace(target, folder=PACKAGED_MATRIX.parent) for target in load(save(PACKAGED_MATRIX.read_text()))]
    assert tuple(targets) == load_matrix(PACKAGED_MATRIX).targets


def test_anchors_merge_and_own_keys_win(load):
    first, second = load("""
        cuda: &shared {accelerator: cuda, archs: 8.0, python: 3.10}
        newer:
          archs: 9.0
          <<: *shared
    """)
    assert (first.archs, second.archs, second.python) == (("8.0",), ("9.0",), "3.10")


@pytest.mark.parametrize(
    ("keys", "build", "toolchain"),
    [
        ("", "2.14.1", "wheels"),
        ("cuda: 12.6", "2.14.1+cu126", "base"),
        ("torch: 2.5.1", "2.5.1", "base"),
        ("build_base: nvidia/cuda:13.0.2-devel-ubuntu24.04", "2.14.1", "base"),
    ],
)
def test_the_channel_and_toolchain_follow_from_the_versions(load, keys, build, toolchain):
    (target,) = load(f"cuda:\n  {keys}")
    assert (target.torch_build, target.toolchain) == (build, toolchain)


def test_configs_add_their_ops_and_what_auto_may_become(load, tmp_path):
    config = (
        '{"optimizer": {"type": "Lion"}, "zero_optimization": {"stage": 2, "offload_optimizer": {"device": "auto"}}}'
    )
    (tmp_path / "ds.json").write_text(config)
    assert names(load("cuda: {ops: [utils], configs: [ds.json]}")[0]) == ["utils", "fused_lion", "cpu_lion"]


def test_every_mistake_is_shown_at_once_with_its_line(refused):
    problems = refused("""
        cuda:
          arch: 9.0
          ops:
            - fused_adam
            - fused_adm
          archs:
            - 8.0
            - 7.0
          pip: [torch==2.0]
          python: 3.11
          python: 3.12
        cpu:
          ops: [fused_lamb]
    """)
    assert [problem.line for problem in problems] == [5, 8, 11, 12, 14, 16]
    assert [problem.hint for problem in problems[:2]] == ["Did you mean archs?", "Did you mean fused_adam?"]


@pytest.mark.parametrize(
    ("entry", "says"),
    [
        ("cuda: {deepspeed: 0.15.1}", "too old"),
        ("cuda: {deepspeed: latest}", "not a DeepSpeed version"),
        ("cuda: {deepspeed: 0.15.2, ops: [utils]}", "0.15.2 has no utils"),
        ("cuda: {deepspeed: {git: 'https://example.com/ds', ref: main}}", "not a commit"),
        ("cuda: {deepspeed: {git: 'https://u:p@example.com/ds', ref: abcdef12}}", "credentials"),
        ("cuda: {ops: [sparse_attn]}", "torch 1"),
        ("cuda: {ops: []}", "no op to build"),
        ("cuda: {archs: []}", "empty"),
        ("cuda: {archs: [Ampere]}", "not a CUDA arch"),
        ("cuda: {archs: [10.0f]}", "cannot be compiled"),
        ("cuda: {archs: [11.0]}", "torch 2.14.1 for CUDA 13.0 on x86-64 has no code"),
        ("cuda: {archs: [10.0], torch: 2.5.1}", "CUDA 12.4 cannot compile"),
        ("cuda: {archs: [7.5], ops: [fp_quantizer]}", "needs 8.0"),
        ("cuda: {cuda: 13.0, torch: 2.5.1}", "no build for CUDA 13.0"),
        ("cuda: {cuda: 12.6, toolchain: wheels}", "no nvcc wheel"),
        ("cuda: {torch: 2.14.1+cu126}", "suffix +cu126"),
        ("cuda: {rocm: 7.2}", "does not apply"),
        ("cuda: {cpu_baseline: native}", "not a CPU baseline"),
        ("cuda: {configs: [absent.json]}", "Cannot read"),
        ("cuda: {python: [3.11], exclude: [{python: 3.12}]}", "matches nothing"),
        ("cuda: {exclude: [{python: 3.11}]}", "every combination"),
        ("cuda: {exclude: [{archs: 9.0}]}", "cannot select by"),
        ("cuda: {base: }", "has no base"),
        ("cuda: {env: [A]}", "`name: value` pairs"),
        ("cuda: {env: {DS_ACCELERATOR: cpu}}", "opbake sets it"),
        ("cuda: {env: {PATH: /x}}", "hide the image's Python"),
        ("cuda: {env: {PATH: '/opt/opbake/venv/bin:$PATH'}}", "would not be expanded"),
        ("cuda: {env: ['LD_LIBRARY_PATH=/x:${LD_LIBRARY_PATH}']}", "would not be expanded"),
        ("cuda: {deepspeed: {git: 'https://:token@example.com/ds', ref: abcdef12}}", "credentials"),
        ("cuda: {deepspeed: {git: 'git://user:password@example.com/ds', ref: abcdef12}}", "credentials"),
        ("cuda: {deepspeed: {git: 'https://example.com/ds?token=t', ref: abcdef12}}", "credentials"),
        ("cuda: {compiler: maybe}", "not true or false"),
        ("cuda: {checks: [{name: x}]}", "has no run"),
        ("cuda: {checks: [{run: x, timout: 1m}]}", "Unknown key 'timout'"),
        ("cuda: {checks: [{run: x, timeout: soon}]}", "not a duration"),
        ("cuda: {checks: [{run: []}]}", "a shell line or a list"),
        ("cuda: {containerfile: absent}", "Cannot read"),
        ("cuda: {labels: {opbake.ops: x}}", "record what was built"),
        ("cuda: {pip: [DeepSpeed>=0.1]}", "cannot replace deepspeed"),
        ("rocm: {}", "ROCm version is missing"),
        ("rocm: {rocm: 7.2, archs: [gfx942, gfx1100], ops: [quantizer]}", "one wavefront size"),
        ("rocm: {rocm: 7.2, ops: [gds]}", "cannot be precompiled for rocm"),
        ("rocm: {rocm: 7.2, toolchain: wheels}", "no toolchain wheels"),
        ("gaudi: {ops: [async_io]}", "cannot be precompiled for gaudi"),
        ("gaudi: {base: vault.habana.ai/gaudi-docker/1.21.0/x/pytorch-installer-2.6.0}", "has torch 2.6.0"),
        ("mine: {}", "has no accelerator"),
        ("mine: {accelerator: tpu}", "no accelerator 'tpu'"),
        ("mine: text", "must be a mapping"),
        ("cpu: {}\nCPU: {}", "Two targets"),
    ],
)
def test_a_mistake_is_named(refused, entry, says):
    (problem,) = refused(entry)
    assert says in problem.message


def test_mixed_wavefronts_are_fine_for_the_optimizers(load):
    assert load("rocm: {rocm: 7.2, archs: [gfx942, gfx1100]}")[0].archs == ("gfx942", "gfx1100")


@pytest.mark.parametrize(
    "entry",
    [
        'cpu: {base: "debian\\nRUN id"}',
        'cpu: {env: {A: "x\\nRUN id"}}',
        'cpu: {env: {"A=b C": d}}',
        'cpu: {labels: {a: "x\\rRUN id"}}',
        'cpu: {system: ["$(id)"]}',
        "cpu: {system: [--allow-unauthenticated]}",
        "cpu: {pip: [--index-url=x]}",
        'cpu: {torch_index: "../x"}',
        'cpu: {deepspeed: {git: "--upload-pack=id", ref: abcdef12}}',
        "../up: {accelerator: cpu}",
    ],
)
def test_text_that_would_not_stay_text_is_refused(refused, entry):
    assert [problem.line for problem in refused(entry)] == [4]


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (b"", "no matrix"),
        (b"version: 2", "Unknown format version"),
        (b"version: 1\ntargets:\n\tcpu: {}", "tab"),
        (b"version: 1\ntargets: [", "not valid YAML"),
        (b"a: &a [*a]", "nested past the limit"),
        (b"a: " + b"[" * 3000 + b"]" * 3000, "nested past the limit"),
        (
            "\n".join(["a0: &a0 x", *(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]" for n in range(9))]).encode(),
            "aliases expanded",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_on(refused, content, says):
    assert says in refused(content)[0].message


def test_too_many_targets_are_refused_before_they_are_made(refused):
    versions = ", ".join(f"2.14.{patch}" for patch in range(101))
    assert "limit of 10,000" in refused(f"cpu: {{torch: [{versions}], deepspeed: [{versions}]}}")[0].message


def test_all_stands_for_the_ops_that_the_target_can_have(load):
    def ops(entry):
        return {op.name for op in load(entry)[0].ops}

    assert ops("cuda: {ops: all}") - ops("cuda: {ops: ALL, archs: [7.5]}") >= {"fp_quantizer", "fused_glu"}
    assert "quantizer" in ops("rocm: {rocm: 7.2, ops: all}") - ops("rocm: {rocm: 7.2, ops: all, archs: gfx942 gfx1100}")
    assert ops("gaudi: {ops: [all]}") == {"fused_adam", "cpu_adam"}
    assert "utils" not in ops("cuda: {ops: all, deepspeed: 0.15.2}")


def test_checks_are_shell_lines_or_argument_lists(load):
    (target,) = load("cpu: {checks: [{run: train --help}, {name: step, run: [train, 1], device: yes, timeout: 10m}]}")
    assert target.checks == (
        UserCheck("train --help", ("sh", "-ec", "train --help"), device=False, timeout=120),
        UserCheck("step", ("train", "1"), device=True, timeout=600),
    )


def test_a_gpu_image_gets_a_compiler_unless_told_not_to(load):
    targets = load("cuda: {}\nrocm: {rocm: 7.2}\ncpu: {}\nlean: {accelerator: cuda, compiler: false}")
    assert [target.compiler for target in targets] == [True, True, False, False]


def test_amds_own_torch_comes_from_the_base_and_newer_rocm_from_wheels(load):
    (amds,) = load("rocm: {rocm: 7.2, base: 'rocm/pytorch:rocm7.2.4_ubuntu24.04_py3.12_pytorch_release_2.10.0'}")
    (newer,) = load("rocm: {rocm: 7.14}")
    assert (amds.base_brings_torch, amds.toolchain_requirements, newer.base_brings_torch) == (True, (), False)
    assert newer.toolchain_requirements == ("torch", "rocm[devel,libraries]==7.14.*")


def test_many_exclusions_and_many_spaces_are_read(load):
    """Either would take minutes if the work were quadratic."""
    versions = [f"2.{14 + number // 10}.{number % 10}" for number in range(100)]
    releases = [f"0.21.{number}" for number in range(100)]
    exclude = [{"torch": torch, "deepspeed": release} for torch in versions[:10] for release in releases]
    entry = {"torch": versions, "deepspeed": releases, "exclude": exclude, "ops": f"cpu_adam{' ' * 100_000}fused_adam"}
    assert len(load(f"cpu: {json.dumps(entry)}")) == 9000
