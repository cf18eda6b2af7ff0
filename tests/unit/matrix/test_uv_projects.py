"""A local project's [tool.uv], and its extras."""

import pytest

from opbake.lock.local_projects import require_indexes
from opbake.model.errors import BadInput
from tests.support.git import write_files
from tests.support.index import standin_wheel

COMMIT = "b" * 40
TRAINER = "project = {name = 'trainer', version = '1', dependencies = ['torch', 'Tabulate[wide]>=0.8']}\n"
FORK = "project = {name = 'tabulate', version = '0.9', optional-dependencies = {wide = ['wcwidth'], x = ['six']}}\n"
INDEX = "[[tool.uv.index]]\nname = 'corp'\nurl = 'https://me:secret@corp.example/simple/'\n"


@pytest.fixture
def project(tmp_path):
    def write(uv):
        write_files(tmp_path, {"pyproject.toml": TRAINER + uv, "forks/tabulate/pyproject.toml": FORK})

    return write


def local_names(target):
    return [package.requirement for package in target.local_packages]


@pytest.mark.parametrize(
    "uv",
    [
        "tool.uv.sources.tabulate = {path = 'forks/tabulate', editable = true}",
        "tool.uv = {workspace.members = ['forks/*'], sources.tabulate.workspace = true}",
        """tool.uv.sources.tabulate = [
            {path = 'absent', marker = "sys_platform == 'darwin'"},
            {path = 'absent', extra = 'other'},
            {path = 'forks/tabulate', marker = "sys_platform == 'linux'"},
        ]""",
    ],
)
def test_a_local_fork_is_installed_with_its_own_requirements(load, project, uv):
    project(uv)
    (target,) = load("cpu: {pip: [./, tabulate]}")
    assert (local_names(target), target.pip) == (["trainer", "tabulate[wide]"], ("wcwidth",))


def test_a_member_inherits_the_sources_of_its_workspace(load, tmp_path):
    root = "tool.uv = {workspace.members = ['libs/*'], sources.tabulate.workspace = true, prerelease = 'allow'}"
    write_files(tmp_path, {"pyproject.toml": root, "libs/a/pyproject.toml": TRAINER, "libs/b/pyproject.toml": FORK})
    assert local_names(load("cpu: {pip: [./libs/a]}")[0]) == ["trainer", "tabulate[wide]"]


def test_a_project_whose_backend_must_be_asked_gets_its_sources_too(load, project, tmp_path):
    project("")
    sources = "tool.uv.sources = {tabulate.path = 'forks/tabulate', lint.path = 'absent'}\n"
    dynamic = "project = {name = 'trainer', dynamic = ['dependencies']}\ndependency-groups.dev = ['lint']\n"
    write_files(tmp_path, {"pyproject.toml": dynamic + sources})
    assert local_names(load("cpu: {pip: [./]}")[0]) == ["trainer", "tabulate"]


def test_a_git_source_becomes_a_url_unless_the_matrix_gives_another_place(load, project):
    project(f"tool.uv.sources.tabulate = {{git = 'https://example.com/t', rev = '{COMMIT}', subdirectory = 'py'}}")
    assert load("cpu: {pip: [./]}")[0].pip == (f"tabulate[wide] @ git+https://example.com/t@{COMMIT}#subdirectory=py",)
    (target,) = load("cpu: {pip: [./, './forks/tabulate[x]']}")
    assert (local_names(target), target.pip) == (["trainer", "tabulate[wide,x]"], ("six", "wcwidth"))


@pytest.mark.parametrize(
    ("uv", "cure"),
    [
        ("tool.uv.override-dependencies = ['six==1']", "--no-config"),
        ("tool.uv.pip.exclude-newer = '2025-01-01'", "--no-config"),
        ("tool.uv.constraint-dependencies = ['six==1']", "--no-config"),
        (INDEX, "--no-config"),
        ("tool.uv.sources.torch.url = 'https://example.com/torch.whl'", "--no-sources-package torch"),
    ],
)
def test_what_cannot_be_obeyed_is_refused_until_the_fix_is_written(load, refused, tmp_path, uv, cure):
    write_files(tmp_path, {"lib/pyproject.toml": TRAINER + uv})
    (problem,) = refused("cpu: {pip: [./lib]}")
    assert f"`{cure}`" in problem.hint
    assert load(f"cpu: {{pip: [./lib, {cure}]}}")


@pytest.mark.parametrize("uv", ["tool.uv.sources = 3", "tool.uv.sources.tabulate.path = 'absent'"])
def test_a_broken_table_is_bad_input(refused, project, uv):
    project(uv)
    assert "[tool.uv" in refused("cpu: {pip: [./]}")[0].message


def test_the_index_of_a_source_must_be_set_on_the_machine(load, project):
    project(f"tool.uv.sources.tabulate.index = 'corp'\n{INDEX}explicit = true")
    (target,) = load("cpu: {pip: [./]}")
    with pytest.raises(BadInput, match=r"from https://corp\.example/simple/, which"):
        require_indexes(target, ["https://pypi.org/simple"])
    require_indexes(target, ["https://other:login@corp.example/simple"])
    require_indexes(load("cpu: {pip: [./, --no-sources-package tabulate]}")[0], [])


def test_the_usual_settings_of_a_torch_project_stop_nothing(load, tmp_path):
    uv = """[tool.uv]
    package = true
    no-build-isolation-package = ['flash-attn']
    sources.torch.index = 'pytorch'
    index = [{name = 'pytorch', url = 'https://download.pytorch.org/whl/cu128', explicit = true}]"""
    write_files(tmp_path, {"lib/pyproject.toml": TRAINER + uv})
    require_indexes(load("cpu: {pip: [./lib]}")[0], [])


def test_an_extra_that_does_not_exist_is_refused(load, refused, project, tmp_path):
    project("")
    wheel = standin_wheel(tmp_path, "tool", "1", "six; extra == 'my-extra'")
    assert refused("cpu: {pip: ['./forks/tabulate[wid]']}")[0].hint == "Choose from wide, x."
    assert "no extra named 'gpu'" in refused(f"cpu: {{pip: ['{wheel.name}[gpu]']}}")[0].message
    assert load(f"cpu: {{pip: ['{wheel.name}[My_Extra]']}}")[0].pip == ("six",)


def test_a_fork_of_a_source_archive_is_read_from_its_build_files(load, project, tmp_path):
    project("")
    write_files(tmp_path, {"forks/tabulate/PKG-INFO": "Name: tabulate\nVersion: 0.8\nRequires-Dist: dropped"})
    assert load("cpu: {pip: ['./forks/tabulate[wide]']}")[0].pip == ("wcwidth",)
