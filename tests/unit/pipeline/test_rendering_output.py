"""`render` replaces only what it wrote."""

import json

import pytest

from opbake.host.outputs import bake_file
from opbake.model.errors import BadInput
from opbake.pipeline.render import output
from tests.support.git import write_files

CONTEXTS = {name: {"Containerfile": "new", "team/a.py": "new"} for name in ("cpu", "cuda")}


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def write_rendering(folder, contexts):
    return output.write_rendering(folder, contexts, dict.fromkeys(contexts, "linux/amd64"))


@pytest.mark.parametrize(
    "files",
    [
        {"docker-bake.json": '{"target": {"web": {"context": "."}}}'},
        {"docker-bake.json": bake_file({"cpu": "linux/amd64"}).replace("localhost/opbake-unverified", "edited")},
        {"docker-bake.json": "not JSON"},
        {"cuda/team/kernel.cu": "mine"},
        {"cuda": "a file"},
    ],
)
def test_nothing_is_written_if_a_file_of_the_teams_is_in_the_way(tmp_path, files):
    write_files(tmp_path, files)
    with pytest.raises(BadInput, match="opbake did not write"):
        write_rendering(tmp_path, CONTEXTS)
    assert files_in(tmp_path) == files


def test_a_file_that_was_added_to_a_rendered_context_is_never_lost(tmp_path):
    write_rendering(tmp_path, CONTEXTS)
    write_files(tmp_path, ["cpu/find-links/packages/mine.whl"])
    write_rendering(tmp_path, {"cpu": {"Containerfile": "newer"}})
    assert files_in(tmp_path / "cpu").keys() == {".opbake-output", "Containerfile", "find-links/packages/mine.whl"}
    write_files(tmp_path, ["cpu/team/mine.py"])
    with pytest.raises(BadInput, match=r"mine\.py"):
        write_rendering(tmp_path, CONTEXTS)


def test_a_folder_with_the_empty_mark_of_an_earlier_release_is_rendered_again(tmp_path):
    earlier = {"cpu/.opbake-output": "", "cpu/Containerfile": "old", "cpu/team/deleted.py": "old", "cpu/notes": "mine"}
    write_files(tmp_path, earlier | {"docker-bake.json": bake_file({"cpu": "linux/amd64"})})
    write_rendering(tmp_path, CONTEXTS)
    files = files_in(tmp_path / "cpu")
    del files[".opbake-output"]
    assert files == CONTEXTS["cpu"] | {"notes": "mine"}


def test_a_rendered_wheel_replaces_the_earlier_one_and_may_be_there_already(tmp_path):
    write_files(tmp_path, {"own-1.whl": "one", "own-2.whl": "two"})
    links = tmp_path / "out/cpu/find-links/packages"
    write_rendering(tmp_path / "out", {"cpu": {"find-links/packages/own-2.whl": tmp_path / "own-2.whl"}})
    write_files(links, {"own-1.whl": "one"})
    write_rendering(tmp_path / "out", {"cpu": {"find-links/packages/own-1.whl": tmp_path / "own-1.whl"}})
    assert [path.name for path in links.iterdir()] == ["own-1.whl"]


def test_a_bake_file_from_before_platforms_is_replaced(tmp_path):
    old = json.loads(bake_file({"cpu": "linux/amd64"}))
    del old["target"]["cpu"]["platforms"]
    write_files(tmp_path, {"docker-bake.json": json.dumps(old)})
    assert json.loads(write_rendering(tmp_path, CONTEXTS).read_text())["target"]["cpu"]["platforms"] == ["linux/amd64"]
