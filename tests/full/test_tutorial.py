"""docs/tutorial.md as a stranger types it, and then its pull request workflow in that repository alone."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from ruamel.yaml import YAML

from tests.support.git import commit_all, copy_tracked_files, git

ROOT = Path(__file__).parents[2]
FILES = {"yaml": "matrix.yaml", "dockerfile": "Containerfile"}


def typed_commands(engine, checkout):
    """The CUDA target is left out. The other tests build its kind."""
    tutorial = re.sub(r"## 7\..*?(?=## 8\.)", "", (ROOT / "docs/tutorial.md").read_text(), flags=re.DOTALL)
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", tutorial, re.DOTALL | re.MULTILINE)
    script = "".join(
        f"cat > {FILES[kind]} <<'END'\n{text}END\n" if kind in FILES else text for kind, text in blocks if kind
    )
    script = script.replace("~/src/opbake", str(checkout)).replace("~/", f"{checkout.parent}/")
    return script.replace("docker run", shlex.join([engine.name, "run", *engine.run_flags(), "--network=none"]))


def test_a_stranger_gets_an_image_that_trains_and_its_ci(builder, tmp_path):
    checkout, project, runner = tmp_path / "opbake", tmp_path / "finetune", tmp_path / "runner"
    copy_tracked_files(ROOT, checkout)
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {"OPBAKE_ENGINE": builder.name}
    for role in ("AUTHOR", "COMMITTER"):
        env |= {f"GIT_{role}_NAME": "test", f"GIT_{role}_EMAIL": "test@example.invalid"}
    subprocess.run(["bash", "-ec", typed_commands(builder, checkout)], cwd=tmp_path, env=env, check=True)
    assert (project / "model/model.safetensors").is_file()

    for folder in (checkout, tmp_path / "venvs", tmp_path / "wheels"):
        shutil.rmtree(folder)
    git(tmp_path, "clone", project, runner)
    with (runner / "finetune.py").open("a") as file:
        file.write("# A pull request's change.\n")
    commit_all(runner)
    yaml = YAML(typ="safe")
    steps = [yaml.load(runner / ".github/actions/set-up/action.yml")["runs"]["steps"][1]]
    steps += [
        step for job in yaml.load(runner / ".github/workflows/images.yml")["jobs"].values() for step in job["steps"]
    ]
    install, *others = (step.get("run", "") for step in steps)
    script = [install, 'PATH="$(cat "$GITHUB_PATH"):$PATH"', *(run for run in others if run.startswith("opbake "))]
    env |= {name: str(tmp_path / name) for name in ("GITHUB_PATH", "GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")}
    env |= {"RUNNER_TEMP": str(tmp_path), "SINCE": "origin/main", "TARGET": "finetune-cpu"}
    subprocess.run(["bash", "-ec", "\n".join(script)], cwd=runner, env=env, check=True)
    assert "ids=finetune-cpu" in (tmp_path / "GITHUB_OUTPUT").read_text()
    assert "| finetune-cpu | computed |" in (tmp_path / "GITHUB_STEP_SUMMARY").read_text()
