"""`pip:` and `extensions:`, with the files that teams really have."""

import pytest

from opbake.lock.format import Requested
from tests.support.index import standin_wheel

HASH = "a" * 64
PROJECT = """
[project]
name = "My_Trainer"
version = "1.0"
dependencies = ["torch>=2", "six", "tomli; python_version < '3.11'"]
[project.optional-dependencies]
fast = ["flash-attn>=2.8"]
all = ["my-trainer[fast]", "rich"]
"""


@pytest.fixture
def write(tmp_path):
    def file(name, text, encoding="utf-8"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text.encode(encoding))

    return file


@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_nested_files_with_comments_markers_and_hashes(load, write, encoding, line_end):
    top = f"""\
        # für alle
        -r more/dev.txt
        --constraint=constraints.txt
        --no-binary fasttext
        transformers[torch] >= 5  # a comment
        six==1.17.0 ; python_version >= "3" \\
            --hash=sha256:{HASH}
        torch>=2.10
        deepspeed==0.20.3
        git+https://example.com/plugin@{"b" * 40}#egg=plugin
    """
    write("requirements.txt", top.replace("\n", line_end), encoding)
    write("more/dev.txt", "-r ../requirements.txt\n-r tools.txt")
    write("more/tools.txt", "https://example.com/tool-1.0-py3-none-any.whl")
    write("constraints.txt", "numpy<3")
    (target,) = load("cuda: {pip: [-r requirements.txt]}")
    assert target.pip == (
        "tool @ https://example.com/tool-1.0-py3-none-any.whl",
        "transformers[torch]>=5",
        'six==1.17.0; python_version >= "3"',
        f"plugin @ git+https://example.com/plugin@{'b' * 40}#egg=plugin",
    )
    assert (target.hashes, target.constraints) == ({"six": (HASH,)}, ("numpy<3",))
    assert target.pip_options == ("--no-binary=fasttext",)


@pytest.mark.parametrize(
    ("line", "says", "fix"),
    [
        ("--extra-index-url https://user:secret@example.com/simple", "setting of the machine", "PIP_EXTRA_INDEX_URL"),
        ("-i https://example.com/simple", "setting of the machine", "PIP_INDEX_URL"),
        ("-f ./wheels", "setting of the machine", "PIP_FIND_LINKS"),
        ("torch==2.5.1", "target cuda has 2.14.1", "torch: key"),
        ("deepspeed<0.16", "target cuda has 0.20.3", "deepspeed: key"),
        ("x @ https://:secret@example.com/x.zip", "credentials", ".netrc"),
        ("x @ https://example.com/x.zip?token=secret", "credentials", ".netrc"),
        ("x @ git+https://${TOKEN}@example.com/x", "not expanded", ".netrc"),
        ("x @ https://[example.com/x.zip", "'x @ https://[example.com/x.zip': The URL's host", "host and port"),
        ("x @ htp://example.com/x.zip", "no known scheme", "https://"),
        ("git+https://example.com/x", "which package", "NAME @ URL"),
        ("-r absent.txt", "Cannot read", "path"),
        ("six --hash=md5:1", "does not take", "sha256"),
        ("six>>1", "not a pip requirement", "transformers>=5"),
    ],
)
def test_a_bad_line_is_named_in_its_own_file(refused, write, line, says, fix):
    write("requirements.txt", f"# first\n{line}\n")
    (problem,) = refused("cuda: {pip: [-r requirements.txt]}")
    assert (problem.file.endswith("requirements.txt"), problem.line) == (True, 2)
    assert (says in problem.message, fix in problem.hint, "secret" in problem.message) == (True, True, False), problem


@pytest.mark.parametrize(
    ("entry", "says"),
    [
        ("cuda: {pip: [requirements.txt]}", "`-r requirements.txt`"),
        ("cuda: {pip: [x-1.0-py3-none-any.whl]}", "local wheel, which does not exist"),
        ("cuda: {pip: [./]}", "no pyproject.toml"),
        ("cuda: {extensions: [apex]}", "another project"),
        ("cuda: {extensions: [flash-attn], archs: [7.5]}", "needs 8.0"),
        ("cuda: {extensions: ['x @ https://example.com/x-1-py3-none-any.whl']}", "compiled already"),
        ("cpu: {pip: [flash_attn]}", "cannot be built for cpu"),
    ],
)
def test_what_was_meant_is_said(refused, entry, says):
    (problem,) = refused(entry)
    assert says in problem.message + problem.hint


@pytest.mark.parametrize("typed", [".[all]", "./[all]", "-e .[all]", "my-trainer[all] @ ./"])
def test_a_project_brings_its_requirements_and_its_extensions(load, write, typed):
    write("pyproject.toml", PROJECT)
    (target,) = load(f"cuda: {{pip: ['{typed}']}}")
    assert (target.pip, [each.requirement for each in target.local_packages]) == (("six", "rich"), ["my-trainer[all]"])
    assert [(each.requirement, each.imports[0]) for each in target.extensions] == [("flash-attn>=2.8", "flash_attn")]


def test_a_lock_goes_stale_with_a_projects_requirements_and_not_with_its_code(load, write):
    def asked():
        return Requested.by(load("cpu: {pip: [./static, ./dynamic]}")[0])

    write("static/pyproject.toml", PROJECT)
    write("dynamic/setup.py", "NAME = 'dynamic'\nsetup(name=NAME, install_requires=open('requirements.txt'))")
    before = asked()
    for name in ("static/train.py", "dynamic/train.py"):
        write(name, "print()")
    assert asked() == before
    write("dynamic/requirements.txt", "six")
    assert asked() != before


def test_a_local_wheel_is_read_and_a_prebuilt_flash_attn_is_no_extension(load, tmp_path):
    wheel = standin_wheel(tmp_path / "wheels", "flash-attn", "2.8", "einops", "torch")
    (target,) = load(f"cuda: {{pip: [wheels/{wheel.name}]}}")
    assert (target.pip, target.extensions, target.local_packages[0].version) == (("einops",), (), "2.8")


def test_an_extension_that_is_named_twice_keeps_both_ranges_and_its_settings(load):
    entry = "{requirement: causal_conv1d>=1.5, imports: [causal_conv1d_cuda], env: {A: b}}"
    (target,) = load(f"cuda: {{extensions: [{entry}], pip: [causal-conv1d<2]}}")
    (extension,) = target.extensions
    assert (target.pip, extension.requirement) == ((), "causal_conv1d<2,>=1.5")
    assert (extension.imports, extension.env) == (("causal_conv1d_cuda",), {"A": "b"})
