"""Which matrix a command uses, and what its images are called."""

import pytest

from opbake.matrix import PACKAGED_MATRIX, load_matrix
from opbake.model.errors import BadInput
from tests.support.cli import opbake, write_matrix
from tests.support.git import git

CPU = {"accelerator": "cpu", "torch": "2.13.0"}


def named(line):
    return load_matrix(PACKAGED_MATRIX, f"{line}\n{PACKAGED_MATRIX.read_text()}").targets[0]


@pytest.mark.parametrize("name", ["train", "team/llm_v2.1", "a--b", "3.10"])
def test_the_name_is_the_images_and_changes_nothing_in_it(name):
    assert named(f"name: {name}").image == f"localhost/{name}:cuda"
    assert named(f"name: {name}").settings() == named("").settings()


@pytest.mark.parametrize("line", ["", "name:"])
def test_with_no_name_the_image_is_opbakes(line):
    assert named(line).image == "localhost/opbake:cuda"


@pytest.mark.parametrize("name", ["Train", "a b", "a:1", "-a", "a/", "a..b", "[a]", '""', "a" * 201])
def test_a_name_that_no_engine_takes_is_refused(name):
    with pytest.raises(BadInput, match=r"default\.yaml:1: .*name for images"):
        named(f"name: {name}")


def test_a_subfolder_uses_the_nearest_matrix_above_it(tmp_path, monkeypatch):
    git(tmp_path, "init")
    (tmp_path / "project/src/deep").mkdir(parents=True)
    write_matrix(tmp_path, outer=CPU)
    write_matrix(tmp_path / "project", inner=CPU)
    ran = opbake("list", "--json", cwd=tmp_path / "project/src/deep")
    assert ([target["id"] for target in ran.json["targets"]], ran.stderr) == (["inner"], "")
    monkeypatch.chdir(tmp_path / "project/src/deep")
    load_matrix().refuse_if_packaged("--push")
    assert load_matrix().folder.resolve() == tmp_path / "project"


@pytest.mark.parametrize("is_repository", [True, False])
def test_a_matrix_outside_the_repository_is_not_ours(tmp_path, monkeypatch, is_repository):
    write_matrix(tmp_path, strangers=CPU)
    (tmp_path / "project").mkdir()
    if is_repository:
        git(tmp_path / "project", "init")
    ran = opbake("list", "--json", cwd=tmp_path / "project")
    assert (len(ran.json["targets"]), "packaged matrix is in use" in ran.stderr) == (5, True)
    monkeypatch.chdir(tmp_path / "project")
    with pytest.raises(BadInput, match="--push needs a matrix of your own"):
        load_matrix().refuse_if_packaged("--push")


def test_a_broken_link_does_not_mean_the_packaged_matrix(tmp_path):
    (tmp_path / "matrix.yaml").symlink_to("moved.yaml")
    assert opbake("list", "--json", cwd=tmp_path).json["error"]["code"] == "unreadable-file"
