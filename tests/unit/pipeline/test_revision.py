"""The commit that an image names. git and the pipeline are real; the engine and the checks are stand-ins."""

import pytest

from opbake.model.labels import REVISION_LABEL
from tests.support.git import commit_all, git, write_files
from tests.unit.pipeline.test_evidence import StandIn

STEPS = "ARG BASE_IMAGE\nFROM ${BASE_IMAGE}\nCOPY code /opt/code\n"


class Team(StandIn):
    def build(self, plan, *arguments, **options):
        self.containerfile = plan.files["Containerfile"]
        return super().build(plan, *arguments, **options)

    def report(self, **keys):
        result = self.run(containerfile="image/Containerfile", **keys)
        assert result.ok, result.error.message
        return result.report

    def commit(self, files=()):
        write_files(self.folder, dict(files))
        return commit_all(self.folder)


@pytest.fixture
def team(tmp_path, monkeypatch):
    write_files(tmp_path, {"image/Containerfile": STEPS, "image/code/train.py": "1"})
    machine = Team(tmp_path, monkeypatch)
    assert machine.report().revision is None
    return machine


def test_the_commit_is_labelled_after_the_teams_steps_and_reported(team):
    assert f'{REVISION_LABEL}=""' in team.containerfile
    commit = team.commit()
    assert team.report().revision == commit
    assert team.containerfile.index("/opt/code") < team.containerfile.index(f'{REVISION_LABEL}="{commit}"')
    assert commit in team.files()["summary.md"].decode()


def test_a_commit_that_changes_no_input_keeps_the_image(team):
    first = team.commit()
    team.report()
    team.commit({"README.md": "Read me."})
    report = team.report()
    assert (report.reused, report.revision) == (True, first)
    second = team.commit({"image/code/train.py": "2"})
    report = team.report()
    assert (report.reused, report.revision) == (False, second)


@pytest.mark.parametrize("changed", ["image/code/train.py", "image/code/new.py"])
def test_work_that_is_not_committed_is_marked_until_it_is(team, changed):
    first = team.commit()
    write_files(team.folder, {changed: "2"})
    assert (team.report().revision, team.report().reused) == (f"{first}-dirty", True)
    second = team.commit()
    assert team.report().revision == second


def test_a_stray_file_that_the_image_does_not_get_is_no_change(team):
    commit = team.commit()
    write_files(team.folder, ["notes.txt", ".cache/uv/file"])
    assert team.report().revision == commit


def test_a_commit_that_has_left_the_branch_is_not_kept(team):
    team.commit()
    team.report()
    git(team.folder, "commit", "--amend", "--message=Reworded")
    assert team.report().revision == git(team.folder, "rev-parse", "HEAD")


def test_the_teams_own_label_stands(team):
    team.commit()
    team.report(labels={REVISION_LABEL: "r42"})
    assert team.containerfile.count(REVISION_LABEL) == 1
    team.commit({"image/Containerfile": f"{STEPS}LABEL {REVISION_LABEL}=r43\n"})
    team.report()
    assert team.containerfile.count(REVISION_LABEL) == 1


def test_a_job_on_gitlab_names_the_repository_that_has_the_commit(team, monkeypatch):
    monkeypatch.delenv("GITHUB_REPOSITORY", raising=False)
    monkeypatch.setenv("CI_PROJECT_URL", "https://gitlab.example/acme/train")
    team.report()
    assert 'org.opencontainers.image.source="https://gitlab.example/acme/train"' in team.containerfile


def test_a_repository_with_no_commit_names_none(team):
    git(team.folder, "init")
    assert team.report().revision is None
