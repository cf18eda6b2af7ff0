"""`opbake bisect` with real builds: on a break between public releases, and on a made-up package."""

import os
from pathlib import Path

from opbake.guest.protocol import COMPILED_MARK, STAGE_MARK
from tests.support.builds import CPU
from tests.support.cli import opbake, write_matrix
from tests.support.git import commit_all, git
from tests.support.index import standin_wheel


def test_a_real_break_and_a_made_up_one_are_named(builder, tmp_path, monkeypatch):
    project, wheels = tmp_path / "project", tmp_path / "wheels"
    project.mkdir()
    monkeypatch.setenv("PIP_FIND_LINKS", f"{os.environ.get('PIP_FIND_LINKS', '')} {wheels}".strip())
    standin_wheel(wheels, "opbake-made-up", "1.0", files={"opbake_made_up.py": ""})
    # tqdm lies below the compile step. The check `packages` shows that a trial's image has this release over it.
    standin_wheel(wheels, "opbake-made-up", "2.0", "tqdm==4.66.5", files={"opbake_made_up.py": ""})
    standin_wheel(wheels, "opbake-made-up", "3.0", "tqdm==4.66.5", files={"opbake_made_up.py": "def train(): 1 / 0"})

    def lock(*pip):
        write_matrix(project, **{"full-bisect": CPU | {"pip": ["flask==2.2.2", "tqdm", *pip]}})
        assert opbake("lock", cwd=project).status == 0

    def bisect():
        before = git(project, "diff")
        command = "python3 -c 'import opbake_made_up as package; getattr(package, \"train\", int)()'"
        ran = opbake("bisect", "--engine", builder.name, "--run", command, "--json", cwd=project)
        print(ran.stderr, ran.stdout)
        assert (ran.status, git(project, "diff")) == (0, before)
        for trial in ran.json["trials"][2:]:
            log = Path(project, trial["log"]).read_text()
            assert f"{STAGE_MARK}installing torch" not in log
            assert COMPILED_MARK not in log
        assert {trial["result"] for trial in ran.json["trials"]} == {"passes", "fails"}
        return ran.json

    lock("werkzeug==2.3.8", "opbake-made-up==1.0")
    commit_all(project)
    # Werkzeug 3.0 dropped url_quote, which Flask 2.2.2 imports and sets no upper bound for.
    lock("werkzeug==3.0.0", "opbake-made-up==2.0")
    found = bisect()
    assert found["culprits"] == [{"name": "werkzeug", "good": "2.3.8", "bad": "3.0.0"}]
    assert "url_quote" in found["checks"][0]["message"]

    lock(found["hold"][0]["line"], "opbake-made-up==3.0")
    found = bisect()
    assert found["culprits"] == [{"name": "opbake-made-up", "good": "1.0", "bad": "3.0"}]
    assert "ZeroDivisionError" in found["checks"][0]["message"]
    assert builder.inspect("localhost/opbake:full-bisect") is None
