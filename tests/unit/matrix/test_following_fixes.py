"""Each refusal under `pip:` ends when the user does what its fix says."""

import json
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from opbake.host.settings import Settings
from opbake.lock.resolver import Resolver
from opbake.matrix import load_matrix
from opbake.model.choices import Pull
from opbake.model.errors import BadInput
from tests.support.cli import write_matrix
from tests.support.git import commit_all, git, write_files
from tests.support.index import package_index, standin_source, standin_wheel

COMMIT = "b" * 40
CORP = "https://corp.example/simple"
FORK = "https://github.com/acme/DeepSpeed"
FILE = "-r r.txt"
PROJECT = "project = {name = 'team', version = '1', dependencies = ['torch', 'six']}\n"
PYLOCK = "lock-version = '1.0'\ncreated-by = 'pip'\npackages = []\n"
CUDA = {"accelerator": "cuda", "torch": "2.14.1"}


@dataclass
class State:
    """A team's matrix, files and variables. A fix gives only what it changes."""

    pip: list | None = None
    files: dict = field(default_factory=dict)
    env: dict = field(default_factory=dict)
    keys: dict = field(default_factory=dict)


def line(text, **more):
    return State([FILE], {"r.txt": text}, **more)


def project(text, *pip):
    return State(["./", *pip], {"pyproject.toml": PROJECT + text})


@pytest.fixture
def follow(monkeypatch):
    def check(action, before, words, change, keys):
        def attempt(state):
            write_files(Path(), state.files)
            for name, value in state.env.items():
                monkeypatch.setenv(name, value)
            entry = keys | before.keys | state.keys | {"pip": before.pip if state.pip is None else state.pip}
            (target,) = load_matrix(write_matrix(Path(), train=entry)).targets
            return action(target, Settings.of_machine(target))

        with pytest.raises(BadInput) as refusal:
            attempt(before)
        assert (words in refusal.value.fix, "\n" in refusal.value.fix) == (True, False), refusal.value.as_json()
        assert "secret" not in json.dumps(refusal.value.as_json())
        return attempt(change)

    return check


@pytest.fixture
def bare_machine(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    for name in ("XDG_CONFIG_HOME", "XDG_CONFIG_DIRS"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.chdir(tmp_path)


WHEN_READ = [
    (line(f"--extra-index-url {CORP}"), "PIP_EXTRA_INDEX_URL", State(env={"PIP_EXTRA_INDEX_URL": f"{CORP}/"})),
    (line(f"six --index-url={CORP}"), "PIP_INDEX_URL", State(env={"PIP_INDEX_URL": "https://a:b@corp.example/simple"})),
    (
        line("-i https://${USER}:secret@corp.example/simple"),
        "pip.conf",
        State(files={"pip.conf": f"[global]\nindex-url = {CORP}"}, env={"PIP_CONFIG_FILE": "pip.conf"}),
    ),
    (
        line("--extra-index-url https://other.example/whl/cu126"),
        "PIP_EXTRA_INDEX_URL",
        State(env={"PIP_EXTRA_INDEX_URL": "https://other.example/whl/cu126"}),
    ),
    (line("-f ./wheels/"), "PIP_FIND_LINKS", State(env={"PIP_FIND_LINKS": "wheels"})),
    (line("--trusted-host corp.example"), "PIP_TRUSTED_HOST", State(env={"PIP_TRUSTED_HOST": "corp.example"})),
    (line("--no-index -f wheels"), "PIP_NO_INDEX=1", State(env={"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "./wheels"})),
    (
        line(f"git+{FORK}.git@{COMMIT}#egg=deepspeed"),
        "deepspeed:",
        State(keys={"deepspeed": {"git": FORK, "ref": COMMIT[:8]}}),
    ),
    (line(f"-e git+{FORK}@main"), "deepspeed:", State(keys={"deepspeed": {"git": f"{FORK}.git", "ref": COMMIT}})),
    (
        line(f"deepspeed @ git+{FORK}@{COMMIT}", keys={"deepspeed": {"git": FORK, "ref": "c" * 40}}),
        "the same repository and commit",
        State(keys={"deepspeed": {"git": FORK, "ref": COMMIT}}),
    ),
    (line("torch==2.13.0"), "torch: key", State(keys={"torch": "2.13.0"})),
    (State(["deepspeed==0.20.2"]), "deepspeed: key", State(keys={"deepspeed": "0.20.2"})),
    (State(["torch>=2"]), "Remove it", State([])),
    (line("torch @ https://example.com/torch-2.14.1-py3-none-any.whl"), "Remove it", line("")),
    (
        line("git+https://example.com/x.git"),
        "`NAME @ URL` under pip:",
        State([FILE, f"x @ git+https://example.com/x@{COMMIT}"]),
    ),
    (line("x @ https://me:secret@example.com/x.zip"), "Take them out", line("x @ https://example.com/x.zip")),
    (line("x==${VERSION}"), "Write the value out", line("x==1")),
    (line("x @ htp://example.com/x.zip"), "https://", line("x @ https://example.com/x.zip")),
    (line("x @ https://example.com:port/x.zip"), "host and port", line("x @ https://example.com:81/x.zip")),
    (line("--no-deps"), "Remove it", line("")),
    (
        line("-r https://example.com/r.txt"),
        "Save it beside",
        State(files={"r.txt": "-r saved.txt", "saved.txt": "six"}),
    ),
    (line("six --hash=md5:1"), "--hash=sha256:", line(f"six --hash=sha256:{'a' * 64}")),
    (State(["six idna"]), "one requirement in each item", State(["six", "idna"])),
    (State([FILE]), "Check the path", line("six")),
    (State(["r.txt"], {"r.txt": "six"}), "`-r r.txt`", State([FILE])),
    (State(["pylock.toml"], {"pylock.toml": PYLOCK}), "`-r pylock.toml`", State(["-r pylock.toml"])),
    (State(["-c pylock.toml"], {"pylock.toml": PYLOCK}), "with -r", State(["-r pylock.toml"])),
    (
        State(["-r l.toml"], {"l.toml": PYLOCK}),
        "Call it pylock.toml",
        State(["-r pylock.toml"], {"pylock.toml": PYLOCK}),
    ),
    (State(["-r pylock.toml"], {"pylock.toml": "packages = 1"}), "again", State(files={"pylock.toml": PYLOCK})),
    (
        State(["-r pylock.toml"], {"pylock.toml": f"requires-python = '>=3.12.4'\n{PYLOCK}"}),
        "python: key",
        State(keys={"python": "3.12"}),
    ),
    (State(["-r environment.yml"], {"environment.yml": "dependencies:\n- six"}), "with -r", line("six")),
    (State(["-r pyproject.toml"], {"pyproject.toml": PROJECT}), "`./`", State(["./"])),
    (State(["./team"], {"lib/team/pyproject.toml": PROJECT}), "from the matrix's folder", State(["./lib/team"])),
    (State(["./"], {"team/pyproject.toml": PROJECT}), "own folder", State(["./team"])),
    (State(["./"], {"setup.py": "setup(name=compute())"}), "`NAME @ ./PATH`", State(["team @ ./"])),
    (State(["other @ ./"], {"pyproject.toml": PROJECT}), "Correct the name", State(["team @ ./"])),
    (State(["x-1.tar.gz.zip"], {"x-1.tar.gz.zip": ""}), "as it was built", State(["x-1.tar.gz"], {"x-1.tar.gz": ""})),
    (
        State(["-r 0.txt"], {f"{number}.txt": f"-r {number + 1}.txt" for number in range(100)}),
        "Merge some",
        State(files={"98.txt": "six"}),
    ),
    (project("tool.uv.sources = 3"), "Correct it", project("")),
    (
        State(["./"], {"pyproject.toml": PROJECT.replace("six", "six>>1")}),
        "in the project's metadata",
        project(""),
    ),
    (State(["./[gpu]"], {"pyproject.toml": PROJECT}), "remove the brackets", State(["./"])),
    (project("[broken"), "Correct that file", project("")),
    (
        State(["./a", "./b"], {"a/pyproject.toml": PROJECT, "b/pyproject.toml": PROJECT}),
        "only the right one",
        State(["./a"]),
    ),
    (project("dependency-groups.eval = ['six']", "--group evl"), "Did you mean eval?", State(["--group eval"])),
    (
        project("dependency-groups.a = [{include-group = 'a'}]", "--group a"),
        "Correct it",
        project("dependency-groups.a = []", "--group a"),
    ),
    (
        project("tool.uv.sources.six.path = 'absent'"),
        "own path or URL",
        State(["./", "six @ https://example.com/six.zip"]),
    ),
    (
        project("tool.uv.sources.torch.path = 'x'"),
        "`--no-sources-package torch`",
        State(["./", "--no-sources-package torch"]),
    ),
    (
        project("tool.uv.sources.six.index = 'corp'"),
        "[[tool.uv.index]]",
        project(f"tool.uv = {{sources.six.index = 'corp', index = [{{name = 'corp', url = '{CORP}'}}]}}"),
    ),
    (project("tool.uv.override-dependencies = ['six']"), "`--no-config`", State(["./", "--no-config"])),
    (
        State(["--build-constraint b.txt"], {"b.txt": "setuptools @ https://example.com/s.zip"}),
        "only its name and versions",
        State(files={"b.txt": "setuptools<82"}),
    ),
    (State(["--build-constraint b.txt"], {"b.txt": "torch==2.5"}), "Remove this line", State(files={"b.txt": ""})),
    (State(["flash-attn"], keys={"archs": ["7.5", "8.0"]}), "Remove that arch", State(keys={"archs": ["8.0"]})),
    (
        State(["flash-attn"], keys={"accelerator": "cpu"}),
        "only in targets for cuda",
        State(keys={"accelerator": "cuda"}),
    ),
]


@pytest.mark.parametrize(("before", "words", "change"), WHEN_READ, ids=[words for _, words, _ in WHEN_READ])
def test_a_refusal_when_the_matrix_is_read(bare_machine, follow, before, words, change):
    follow(lambda target, settings: target, before, words, change, CUDA)


@pytest.fixture
def follow_lock(index, follow):
    keys = {"accelerator": "cpu", "torch": "2.12.0", "deepspeed": "0.20.2", "python": "{}.{}".format(*sys.version_info)}

    def lock(target, settings):
        return Resolver(settings, Pull.NEVER, print).lock(target, None)

    standin_wheel(index.folder, "six", "1.0")
    return lambda before, words, change: follow(lock, before, words, change, keys)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "words", "change"),
    [
        (State(["six[gone]"]), "remove the extra", State(["six"])),
        (State(["six>=2"]), "fit together", State(["six"])),
        (line("six\nnvidia-nccl-cu12==2.18.1"), "Remove them", line("six")),
        (line(f"six==1.0 --hash=sha256:{'0' * 64}"), "Generate the hashes again", line("six==1.0")),
        (State(["ops"]), "under extensions:", State([], keys={"extensions": ["ops"]})),
    ],
)
def test_a_refusal_when_locking(index, follow_lock, before, words, change):
    standin_source(
        index.folder, "ops", "1.0", {"setup.py": "", "pyproject.toml": "build-system.requires = ['torch<2']"}
    )
    follow_lock(before, words, change)


@pytest.mark.slow
def test_a_branch_in_a_file_is_pinned_by_a_line_in_the_matrix(follow_lock, tmp_path):
    write_files(tmp_path, {"pyproject.toml": "project = {name = 'plugin', version = '1'}"})
    url, commit = f"git+{tmp_path.as_uri()}", commit_all(tmp_path)
    git(tmp_path, "branch", "trunk")
    pinned = State([FILE, f"plugin @ {url}@{commit}"])
    assert follow_lock(line(f"{url}@trunk#egg=plugin"), commit, pinned).packages["plugin"].commit == commit


@pytest.mark.slow
def test_a_url_that_only_another_package_names_is_listed(index, follow_lock, tmp_path):
    inner = f"inner @ {standin_wheel(tmp_path, 'inner', '1.0').as_uri()}"
    standin_wheel(index.folder, "outer", "1.0", inner)
    assert "outer" in follow_lock(State(["outer"]), "with its URL, under pip:", State(["outer", inner])).packages


@pytest.mark.slow
def test_the_index_of_a_source_is_used_once_it_is_set(follow_lock, tmp_path):
    with package_index(tmp_path) as private:
        standin_wheel(tmp_path, "six", "0.1")
        corp = f"{{name = 'corp', url = '{private.url}', explicit = true}}"
        before = project(f"tool.uv = {{sources.six.index = 'corp', index = [{corp}]}}")
        lock = follow_lock(before, "PIP_EXTRA_INDEX_URL", State(env={"PIP_EXTRA_INDEX_URL": private.url}))
    assert lock.packages["six"].version == "0.1"


@pytest.mark.parametrize(
    "text",
    [
        "--extra-index-url https://download.pytorch.org/whl/cu121",
        "-f https://download.pytorch.org/whl/torch_stable.html",
        "torch==2.14.1 --index-url https://download.pytorch.org/whl/cpu/",
        "-i https://pypi.org/simple/",
        "torch @ https://example.com/torch-2.14.1-cp311-cp311-win_amd64.whl ; sys_platform == 'win32'",
        "ruamel.yaml\ndiscord.py\npipfile\nenv.yaml==1",
    ],
)
def test_a_line_that_needs_no_setting_is_accepted(bare_machine, load, text):
    Path("r.txt").write_text(text)
    assert load(f"cuda: {{pip: [{FILE}]}}")


@pytest.mark.parametrize(
    ("entry", "text", "title"),
    [
        ("environment.yml", "name: x", "a conda environment"),
        ("-r gpu.yaml", "name: x\nchannels:\n  - pytorch\ndependencies:\n  - pip:\n    - six", "a conda environment"),
        (
            "-r requirements.txt",
            "# platform: linux-64\nsix=1.16.0=pyh6c4a22f_0\nzlib=1.2=h5",
            "a list of conda packages",
        ),
        ("-r requirements.txt", "Package    Version\n---------- -------\nsix        1.16", "the output of `pip list`"),
        ("./gpu.yaml", "channels:\n  - pytorch", "a conda environment"),
        ("Pipfile", "[packages]\nsix = '*'", "a Pipenv file"),
        ("-r poetry.lock", "[[package]]\nname = 'six'", "a Poetry lock file"),
        ("./setup.py", "setup()", "a project's build file"),
        ("-c deps.json", '{\n "six": "1"\n}', "a YAML, TOML or JSON file"),
    ],
)
def test_a_file_of_another_format_gets_one_message_that_names_it(refused, tmp_path, entry, text, title):
    (tmp_path / entry.split()[-1]).write_text(text)
    (problem,) = refused(f"cuda: {{pip: ['{entry}']}}")
    assert f"is {title}," in problem.message


def test_a_group_with_no_lock_file_brings_its_packages_and_their_sources(load, tmp_path):
    groups = "dependency-groups.Eval = ['idna', 'fork', {include-group = 'base'}]\n"
    groups += "dependency-groups.base = ['team', 'x; os_name == \"nt\"']"
    sources = "\ntool.uv.sources.fork = {path = 'fork', group = 'eval'}"
    fork = "project = {name = 'fork', version = '1'}"
    write_files(tmp_path, {"pyproject.toml": PROJECT + groups + sources, "fork/pyproject.toml": fork})
    (target,) = load("cpu: {pip: [--group eval]}")
    assert (target.pip, [package.name for package in target.local_packages]) == (("idna", "six"), ["fork", "team"])


def test_the_indexes_and_constraints_of_a_listed_project_are_obeyed(bare_machine, load):
    Path("pyproject.toml").write_text(
        f"{PROJECT}tool.uv = {{constraint-dependencies = ['six<2'], index = [{{url = '{CORP}'}}]}}"
    )
    settings = Settings.of_machine(*load("cpu: {pip: [./]}"))
    assert (settings.indexes[0], str(settings.constraints[0].requirement)) == (CORP, "six<2")
