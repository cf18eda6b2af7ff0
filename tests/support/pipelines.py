"""Stand-ins for GitHub's and GitLab's runners. They run the generated jobs' own scripts, less what installs tools."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from ruamel.yaml import YAML

ROOT = Path(__file__).parents[2]
GITLAB = ROOT / "builder/opbake/cli/workflows/gitlab.yml"
_INSTALLS = re.compile(r"\b(dnf|conda|pip) install\b")


def load(path):
    return YAML(typ="safe").load(path)


def stand_in_program(folder, name, script):
    """Write a program that jobs in this folder find first."""
    program = folder.parent / "programs" / name
    program.parent.mkdir(exist_ok=True)
    program.write_text(f"#!/bin/bash\n{script}\n")
    program.chmod(0o755)


@dataclass
class JobResult:
    status: int
    log: str
    outputs: dict


def _bash(script, folder, variables, *options):
    path = [folder.parent / "programs", Path(sys.executable).parent, os.environ["PATH"]]
    env = os.environ | {"PATH": ":".join(map(str, path)), **variables}
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    ran = subprocess.run(["bash", "-e", *options, "-c", script], cwd=folder, env=env, **streams)
    print(ran.stdout)
    return ran


def _assignments(file):
    return dict(line.split("=", 1) for line in file.read_text().splitlines()) if file.exists() else {}


def _is_due(condition, has_failed, outputs):
    """Judge what a step's `if` says of the steps before it. The rest of it is taken as true."""
    if "failure()" in condition:
        return has_failed and f"outputs.status == '{outputs.get('status')}'" in condition
    return not has_failed or "always()" in condition or "!cancelled()" in condition


def github_job(file, job, folder, without="docker log|gh run list", **variables):
    """Run a job of a workflow, or with no job an action. The summary is left beside the folder."""
    document = load(ROOT / ".github" / file)
    steps = (document["jobs"][job] if job else document["runs"])["steps"]
    output = folder.parent / "output"
    output.write_text("")
    files = {"GITHUB_OUTPUT": output, "GITHUB_ENV": output, "GITHUB_STEP_SUMMARY": folder.parent / "summary"}
    variables = {"RUNNER_TEMP": folder.parent, "TARGETS": "*", **files, **variables}
    status, log = 0, ""
    for step in steps:
        is_wanted = "run" in step and not (without and re.search(without, step["run"]))
        if is_wanted and _is_due(step.get("if", ""), bool(status), _assignments(output)):
            ran = _bash(step["run"], folder, variables, *(["-o", "pipefail"] if "shell" in step else []))
            status, log = status or ran.returncode, log + ran.stdout
    return JobResult(status, log, _assignments(output))


def gitlab_definition(name):
    """Return a job with the keys that it inherits. As on GitLab, mappings are merged and all else is replaced."""
    own = load(GITLAB)[name]
    parents = own.get("extends", [])
    merged = {}
    for part in [*map(gitlab_definition, [parents] if isinstance(parents, str) else parents), own]:
        for key, value in part.items():
            merged[key] = merged.get(key, {}) | value if isinstance(value, dict) else value
    return merged


class GitLabPipeline:
    """Each job gets a fresh clone of the commit, and the artifacts of the jobs that it depends on."""

    def __init__(self, repository, branch, folder, **variables):
        self.repository, self.branch, self.folder = repository, branch, folder
        self.variables = {"CI_JOB_TIMEOUT": "10800", **variables}
        self.finished = {}

    def artifacts(self, name):
        return self.folder / "artifacts" / name

    def run(self, name, **variables):
        job, checkout = gitlab_definition(name), self.folder / "checkout"
        shutil.rmtree(checkout, ignore_errors=True)
        subprocess.run(["git", "clone", "--quiet", f"--branch={self.branch}", self.repository, checkout], check=True)
        inherited = {}
        for earlier in filter(self.finished.get, job.get("dependencies", self.finished)):
            shutil.copytree(self.artifacts(earlier), checkout, dirs_exist_ok=True)
            inherited |= self.finished[earlier].outputs
        own = {key: value.replace("$CI_PROJECT_DIR", str(checkout)) for key, value in job["variables"].items()}
        script = "\n".join(line for line in job["before_script"] + job["script"] if not _INSTALLS.search(line))
        ran = _bash(script, checkout, own | inherited | self.variables | variables, "-o", "pipefail")

        kept = job.get("artifacts", {})
        self.artifacts(name).mkdir(parents=True, exist_ok=True)
        for path in kept.get("paths", ()):
            if (checkout / path).exists():
                archive = subprocess.check_output(["tar", "--create", "--exclude=dist/.cache", path], cwd=checkout)
                subprocess.run(["tar", "--extract"], input=archive, cwd=self.artifacts(name), check=True)
        dotenv = kept.get("reports", {}).get("dotenv")
        self.finished[name] = JobResult(ran.returncode, ran.stdout, _assignments(checkout / dotenv) if dotenv else {})
        return self.finished[name]


class _Deployments(BaseHTTPRequestHandler):
    def do_GET(self):
        is_known = self.path.startswith("/projects/7/deployments?") and self.headers["JOB-TOKEN"] == "job-token"
        self.send_response(200 if is_known else 404)
        self.end_headers()
        self.wfile.write(json.dumps([{"sha": commit} for commit in self.server.released[-1:]]).encode())

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def gitlab_api():
    """Yield the list of released commits, and the variables that lead a job to a stand-in API which reports it."""
    with HTTPServer(("127.0.0.1", 0), _Deployments) as server:
        server.released = []
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield server.released, {"CI_API_V4_URL": url, "CI_PROJECT_ID": "7", "CI_JOB_TOKEN": "job-token"}
        finally:
            server.shutdown()


def gitlab_remote(project):
    """Return a bare clone that writes each push's options to `options`, and the variables that lead a job to it."""
    remote = project.parent / "remote.git"
    subprocess.run(["git", "clone", "--quiet", "--bare", project, remote], check=True)
    subprocess.run(["git", "-C", remote, "config", "receive.advertisePushOptions", "true"], check=True)
    (remote / "hooks").mkdir(exist_ok=True)
    (remote / "hooks/post-receive").write_text("#!/bin/sh\nenv | grep ^GIT_PUSH_OPTION_ > options\n")
    (remote / "hooks/post-receive").chmod(0o755)
    return remote, {"CI_PROJECT_URL": str(project.parent / "remote"), "CI_SERVER_HOST": "example.invalid"}
