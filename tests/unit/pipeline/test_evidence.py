"""`dist/<id>/` through good builds, bad ones and damage.

The engine, the build and the checks are stand-ins. The pipeline and the files that it writes are real.
"""

import json
import uuid

import pytest

from opbake.cli.output.progress import Progress
from opbake.host.engines import Image
from opbake.host.settings import Settings
from opbake.lock import LockFolder
from opbake.lock.policy import LockPolicy
from opbake.lock.store import read_lock
from opbake.matrix import load_matrix
from opbake.model.checks import Check, failed, passed
from opbake.model.choices import Pull, Required
from opbake.model.contents import Contents
from opbake.model.errors import Failed
from opbake.pipeline import runner, steps
from opbake.pipeline.builder import Built
from opbake.pipeline.evidence.folder import read_reports
from opbake.pipeline.options import BuildOptions
from opbake.verify.device_options import DeviceOptions
from opbake.verify.verdict import Proof, Verdict
from tests.support.cli import write_matrix
from tests.support.pinned import PINNED, RELEASES

CONTENTS = Contents(**json.loads((PINNED / "report.json").read_text())["contents"])


class StandIn:
    """Both the builder and its engine."""

    name, architecture, settings = "stand-in", "amd64", Settings({}, {}, ())

    def __init__(self, folder, patch):
        self.engine, self.folder, self.dist = self, folder, folder / "dist/cpu"
        self.base = None
        self.tags, self.fault, self.finding, self.contents = {}, None, passed("Sound."), CONTENTS
        patch.setattr(steps, "acquire_bases", lambda target, *_, **__: {target.base: self.base or target.base})
        patch.setattr(steps, "verify_image", self.verify)
        patch.setattr(steps, "read_contents", lambda *_: self.contents)
        patch.setattr(steps, "save_wheel", self.save_wheel)

    def version(self):
        return "1"

    def inspect(self, name):
        return self.tags.get(name)

    def tag(self, image, name):
        self.tags[name] = Image(image, 1, {}, {}, ())

    def history(self, image):
        return [("ADD base.tar /", 75_000_000), ("python3 -m guest.steps.install steps/torch.json", 900_000_000)]

    def warn_if_disk_is_low(self, *_):
        pass

    def build(self, plan, folder, log, sharing, **_):
        log.write(f"building {uuid.uuid4()}")
        if self.fault:
            raise self.fault
        return Built(Image(f"sha256:{uuid.uuid4().hex}", 1, {}, {}, ()), {})

    def verify(self, engine, image, python, expected, device_run):
        return Verdict({op.name: Proof.LOADED for op in expected.ops}, (Check.of("import", None, self.finding),))

    def save_wheel(self, engine, image, folder):
        (folder / "deepspeed-1.whl").write_text(image.id)
        return folder / "deepspeed-1.whl"

    def run(self, **keys):
        pipeline, target = self.pipeline(**keys)
        return pipeline.run(target)

    def pipeline(self, **keys):
        matrix = load_matrix(write_matrix(self.folder, cpu={"torch": "2.13.0", **keys}))
        locks = LockPolicy(LockFolder.of(matrix), self.settings)
        options = BuildOptions(Pull.NEVER, Required.LOADED, DeviceOptions(), False, locks, None)
        return runner.Pipeline(self, self.folder / "dist", options, Progress), matrix.targets[0]

    def files(self, subfolder=""):
        return {path.name: path.read_bytes() for path in (self.dist / subfolder).glob("[!.]*") if path.is_file()}


@pytest.fixture
def tagged(tmp_path, monkeypatch):
    machine = StandIn(tmp_path, monkeypatch)
    assert machine.run().ok
    return machine


def test_whole_evidence_is_reused_with_its_log(tagged):
    before = tagged.files()
    assert (tagged.run().report.reused, tagged.run().report.reused) == (True, True)
    assert (tagged.files().keys(), tagged.files()["build.log"]) == (before.keys(), before["build.log"])


@pytest.mark.parametrize("change", [{"checks": []}, {"proof": "x"}, "deepspeed-1.whl", "sbom.cdx.json", "build.log"])
def test_damaged_evidence_is_made_again(tagged, change):
    if isinstance(change, str):
        (tagged.dist / change).write_text("cut")
    else:
        (tagged.dist / "report.json").write_text(json.dumps(json.loads(tagged.files()["report.json"]) | change))
    result = tagged.run()
    assert (result.ok, result.report.reused, tagged.run().report.reused) == (True, False, True)


@pytest.mark.parametrize("ending", [KeyboardInterrupt, SystemExit])
def test_a_build_that_is_cut_off_leaves_the_evidence_alone(tagged, ending):
    before, tagged.fault = tagged.files(), ending()
    with pytest.raises(ending):
        tagged.run(env={"A": "b"})
    assert before.items() <= tagged.files().items()
    assert tagged.run().report.reused


def test_a_failure_keeps_the_tagged_images_evidence_and_the_next_summary_compares_with_it(tagged):
    before, tagged.finding = tagged.files(), failed("Broken.", "Fix it.")
    for _ in range(2):
        assert not tagged.run(env={"A": "b"}).ok
    assert tagged.files("tagged") == before
    assert [report.ok for report in read_reports(tagged.dist)] == [False]

    packages = CONTENTS.python_packages | {"deepspeed": "0.21.0", "numpy": "9.0"}
    tagged.contents = CONTENTS.model_copy(update={"python_packages": packages, "size_bytes": 2 * CONTENTS.size_bytes})
    tagged.finding = passed("Sound.")
    assert tagged.run(env={"A": "b"}).ok
    summary = tagged.files()["summary.md"].decode()
    for line in ("| DeepSpeed | 0.21.0 |", "| deepspeed | deepspeed | 0.20.3 | 0.21.0 |", "| 9.0 |\n", "100% larger"):
        assert line in summary
    assert (tagged.files()["previous-report.json"], (tagged.dist / "tagged").exists()) == (before["report.json"], False)


def test_an_image_whose_report_cannot_be_written_gets_no_tag(tagged):
    before = dict(tagged.tags)
    (tagged.dist / "junit.xml").unlink()
    (tagged.dist / "junit.xml").mkdir()
    result = tagged.run(env={"A": "b"})
    assert (tagged.tags, result.error.exit_code, "was not tagged" in result.error.message) == (before, 3, True)


def test_an_unexpected_exception_is_that_targets_result(tagged):
    tagged.fault = ZeroDivisionError("a bug")
    assert tagged.run(env={"A": "b"}).error.code == "internal-error"
    assert b"Traceback" in tagged.files()["build.log"]


def test_the_summary_says_that_the_base_was_bootstrapped(tagged):
    tagged.base = "localhost/opbake-debian:bookworm"
    tagged.run()
    assert b"The base was bootstrapped" in tagged.files()["summary.md"]


def test_the_report_and_the_summary_give_the_size_of_each_layer(tagged):
    assert json.loads(tagged.files()["report.json"])["contents"]["layers"][1] == {"step": "torch", "size_bytes": 9e8}
    assert "| ADD base.tar / | 75 MB |\n| torch | 900 MB |" in tagged.files()["summary.md"].decode()


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_a_report_has_every_key_that_was_released(tagged, release):
    assert json.loads((release / "report.json").read_text()).keys() <= json.loads(tagged.files()["report.json"]).keys()


def test_the_lock_that_was_used_is_kept_with_the_evidence(tagged):
    assert "lock.json" not in tagged.files()
    (tagged.folder / "locks").mkdir()
    (tagged.folder / "locks/cpu").write_bytes((PINNED / "locks/cpu").read_bytes())
    assert tagged.run().report.lock == "current"
    assert read_lock(tagged.dist / "lock.json").packages == read_lock(PINNED / "locks/cpu").packages
    assert b"lock.json" in tagged.files()["SHA256SUMS"]


def test_a_trial_is_verified_and_leaves_only_its_log(tagged, tmp_path):
    tags, evidence = dict(tagged.tags), tagged.files()
    pipeline, target = tagged.pipeline()
    lock = read_lock(PINNED / "locks/cpu")
    assert pipeline.trial(target, lock, tmp_path / "trial").ok
    tagged.finding = failed("Broken.", "Fix it.")
    assert pipeline.trial(target, lock, tmp_path / "trial").error.code == "check-failed"
    assert [path.name for path in tmp_path.glob("trial/[!.]*")] == ["build.log"]
    assert (tagged.tags, tagged.files()) == (tags, evidence)


@pytest.mark.parametrize(
    ("platform", "said", "code"),
    [
        ("arm64", "qemu: uncaught target signal 11 (Segmentation fault) - core dumped", "emulator-crashed"),
        ("arm64", "a.cpp:3:1: internal compiler error: Segmentation fault", "emulator-crashed"),
        ("arm64", "qemu: uncaught target signal 6 (Aborted) - core dumped", "build-failed"),
        ("amd64", "a.cpp:3:1: internal compiler error: Segmentation fault", "build-failed"),
    ],
)
def test_only_a_crash_under_emulation_is_not_the_builds_fault(tmp_path, monkeypatch, platform, said, code):
    builder = StandIn(tmp_path, monkeypatch)
    builder.fault = Failed("build-failed", said, "See the log.")
    report = builder.run(platform=platform).report
    assert (report.error["code"], report.emulated) == (code, platform == "arm64")
