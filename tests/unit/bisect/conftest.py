"""`opbake bisect` with the real git and uv. A stand-in takes the place of building and verifying an image."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import pytest

from opbake import cli
from opbake.model.checks import Check, failed, passed
from opbake.pipeline.evidence.folder import EvidenceFolder
from opbake.pipeline.evidence.report import Report
from opbake.pipeline.render.requests import step_requests
from opbake.pipeline.result import BuildResult
from opbake.pipeline.runner import Pipeline
from opbake.verify.verdict import Verdict
from tests.support.cli import Ran, write_matrix
from tests.support.git import commit_all, git
from tests.support.index import standin_wheel


@dataclass
class StandInBuilds:
    """`judge` gets an image's versions, and returns true if its check fails, or a Verdict, or the build's error."""

    judge: object = None
    images: list = field(default_factory=list)
    requests: list = field(default_factory=list)
    targets: list = field(default_factory=list)

    def trial(self, target, lock, folder):
        folder.mkdir(parents=True, exist_ok=True)
        requests = step_requests(target, lock, {})
        image = {"deepspeed": lock.deepspeed.version, **{name: lock.pinned(name) for name in target.bases}}
        for layer in ("torch", "requirements", "extras", "deepspeed"):
            image |= {
                name: pin.version for name, pin in lock.layer(layer).items() if layer != "extras" or name not in image
            }
        image |= {project.name: project.requires for project in target.local_packages}
        self.images.append(image)
        self.requests.append(requests)
        self.targets.append(target)
        verdict = self.judge(image)
        if isinstance(verdict, Exception):
            report = Report.of_verdict(Verdict({}, ()))
            return BuildResult(target, EvidenceFolder(folder), report).failed_with(verdict)
        if not isinstance(verdict, Verdict):
            finding = failed("trains: it exited 1.", "Mend it.") if verdict else passed("trains: it exited 0.")
            verdict = Verdict({}, (Check.of("user", None, finding),))
        report = Report.of_verdict(verdict)
        return BuildResult(target, EvidenceFolder(folder), report, SimpleNamespace(), {}, verdict.causes, verdict.error)


@dataclass
class Team:
    index: object
    builds: StandInBuilds
    capsys: object

    def opbake(self, *arguments):
        self.capsys.readouterr()
        status = cli.run(arguments)
        return Ran(status, *self.capsys.readouterr())

    def publish(self, version, **packages):
        for name, requires in packages.items():
            standin_wheel(self.index.folder, name, version, *requires)

    def lock(self, *options, **keys):
        write_matrix(Path(), cpu={"torch": "2.12.0", "deepspeed": "0.20.2", **keys})
        ran = self.opbake("lock", *options)
        assert ran.status == 0, ran.stderr

    def commit(self, **keys):
        self.lock(**keys)
        commit_all(Path())

    def bump(self, names):
        """Commit a lock with 1.0 of each package, and leave one with 2.0 in the working tree."""
        self.publish("1.0", **dict.fromkeys(names, ()))
        self.commit(pip=list(names))
        self.publish("2.0", **dict.fromkeys(names, ()))
        self.lock("--upgrade", pip=list(names))

    def bisect(self, judge, *options):
        self.builds.judge = judge
        before = git(Path(), "diff"), git(Path(), "status", "--porcelain", "--", ":!dist")
        ran = self.opbake("bisect", *(options or ["--json"]))
        assert before == (git(Path(), "diff"), git(Path(), "status", "--porcelain", "--", ":!dist"))
        return ran

    def culprits(self, judge):
        ran = self.bisect(judge)
        assert ran.status == 0, ran.stderr
        return {found["name"]: (found["good"], found["bad"]) for found in json.loads(ran.stdout)["culprits"]}


@pytest.fixture
def team(index, monkeypatch, capsys):
    builds = StandInBuilds()
    monkeypatch.setattr(Pipeline, "trial", builds.trial)
    monkeypatch.setattr("opbake.host.engines.pick_engine", lambda *_, **__: SimpleNamespace(architecture="amd64"))
    return Team(index, builds, capsys)
