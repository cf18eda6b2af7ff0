"""Merged files and narrow headers, with the real g++ on a stand-in for torch's headers."""

import subprocess

import pytest

from opbake.guest.steps import schedule
from opbake.guest.steps.narrow import NarrowHeaders
from opbake.guest.steps.schedule import MergedTree

FACTORIES = "torch/csrc/autograd/generated/variable_factories.h"
STAND_IN_TORCH = {
    "torch/extension.h": "#include <torch/csrc/api/include/torch/types.h>\nnamespace torch::nn { struct Linear {}; }"
    "inline int at::Tensor::dim() const { return 3; }",
    "torch/csrc/api/include/torch/types.h": f"#include <{FACTORIES}>\nnamespace torch {{ using namespace at; }}",
    FACTORIES: "#include <ATen/ops/ones.h>\nnamespace torch {\ninline at::Tensor ones() { return {2}; } }",
    "ATen/ops/ones.h": "#include <ATen/core/Tensor.h>\nnamespace at { inline Tensor ones() { return {1}; } }",
    "ATen/core/Tensor.h": """#include <optional>
        namespace at { using Device = int; struct Tensor {
            int made_by; bool defined() const; int device() const; inline int dim() const; }; }
    """,
    **dict.fromkeys(("ATen/Dispatch.h", "ATen/TensorOperators.h", "c10/core/DeviceGuard.h"), ""),
    **dict.fromkeys(("Python.h", "torch/version.h"), ""),
}


@pytest.fixture
def job(tmp_path):
    for name, text in STAND_IN_TORCH.items():
        (tmp_path / "include" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "include" / name).write_text(f"#pragma once\n{text}\n")
    csrc = tmp_path / "csrc"
    csrc.mkdir()
    (csrc / "unguarded.h").write_text("#include <torch/extension.h>\nstruct S {};\n")

    def make(name, text):
        source, output = csrc / f"{name}.cpp", tmp_path / f"{name}.o"
        source.write_text(f'#include "unguarded.h"\n{text}\n')
        command = ["c++", "-std=c++17", f"-I{csrc}", f"-I{tmp_path}/include", "-c", str(source), "-o", str(output)]
        return schedule.job_of(source, output, command, csrc)

    return make


def run(command, folder):
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def compile_all(jobs):
    return schedule.compile_all(jobs, run, 2)


@pytest.mark.parametrize(("second", "objects"), [("int b;", {"a.o"}), ("static int a;", {"a.o", "b.o"})])
def test_files_are_merged_unless_they_clash(tmp_path, job, second, objects):
    jobs = [job("a", "static int a;"), job("b", second)]
    made = compile_all(schedule.merged("op", jobs, MergedTree(tmp_path / "csrc", tmp_path / "merged")))
    assert {path.name for path in tmp_path.glob("*.o")} == {path.name for path in made} == objects


@pytest.mark.parametrize(
    ("text", "falls_back"),
    [
        ("torch::Tensor t;", False),
        ("torch::nn::Linear layer;", True),
        # It compiles, but would not load.
        ("int dim(torch::Tensor t) { return t.dim(); }", True),
    ],
)
def test_a_file_that_needs_more_of_torch_gets_the_real_header(tmp_path, job, capsys, text, falls_back):
    (made,) = compile_all([schedule.narrowed(job("a", text), NarrowHeaders(tmp_path / "include"))])
    assert made.exists()
    assert ("does not compile with narrow torch headers" in capsys.readouterr().out) == falls_back


@pytest.mark.parametrize("factory", ["torch::ones", "at::ones(), torch :: ones"], ids=["plain", "unseen"])
def test_torchs_own_factory_is_not_replaced_by_atens(tmp_path, job, factory):
    main = job("a", f"int main() {{ return {factory}().made_by; }}")
    (made,) = compile_all([schedule.narrowed(main, NarrowHeaders(tmp_path / "include"))])
    subprocess.run(["c++", made, "-o", tmp_path / "main"], check=True)
    assert subprocess.call([tmp_path / "main"]) == 2


def test_an_error_in_the_source_fails_with_the_usual_command(tmp_path, job):
    broken = job("a", "not C++")
    with pytest.raises(subprocess.CalledProcessError) as failure:
        compile_all([schedule.narrowed(broken, NarrowHeaders(tmp_path / "include"))])
    assert failure.value.cmd == broken.command


def test_a_torch_with_another_layout_keeps_its_headers(tmp_path, job):
    plain = job("a", "")
    (tmp_path / "include" / FACTORIES).unlink()
    assert schedule.narrowed(plain, NarrowHeaders(tmp_path / "include")) == plain
