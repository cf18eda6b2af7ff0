"""Images of two platforms in one store, and under one release tag. They are small, and none is run."""

import json
import subprocess
from pathlib import Path

import pytest

from opbake.host.engines.pulling import ensure_image, name_to_pull
from opbake.host.registry import Repository
from opbake.host.settings import Settings
from opbake.lock.resolver import Resolver
from opbake.model.choices import Promote, Pull
from opbake.model.errors import BadInput, Failed, Unavailable
from opbake.model.platforms import ARM64, PLATFORMS
from opbake.model.references import Reference
from opbake.release.signing import Signer
from tests.support.cli import NATIVE, opbake, write_matrix
from tests.support.images import build_image
from tests.support.releases import CPU, index_of, moving, on_one_engine, report_file
from tests.support.signing import attested_sbom, cosign_key, is_signed  # noqa: F401

BOTH = CPU | {"platform": list(map(str, PLATFORMS))}
(OTHER,) = set(PLATFORMS) - {NATIVE}


def promote(*arguments, cwd=None):
    return opbake("promote", *arguments, "--json", cwd=cwd).json


def test_each_platform_pulls_its_own_image_from_the_one_tag(engine, registry, built, push):
    results = push(built(one=BOTH))
    name, ids = f"{registry.host}/team:one", {result.target.platform: result.image.id for result in results}
    (index,) = {result.report.release.index for result in results}
    assert moving(registry) == {"one": registry.tags("team")[index]}
    subprocess.run([engine.name, "rmi", "--force", *ids.values()], check=True, capture_output=True)

    native = ensure_image(name, engine, Pull.MISSING)
    # In Docker's containerd store, its id is the index's.
    assert ids[NATIVE] in (native.id, native.manifest_digest)
    with pytest.raises(Unavailable, match=f"is for {NATIVE.architecture}, not {OTHER}"):
        ensure_image(name, engine, Pull.NEVER, platform=OTHER)
    pinned = name_to_pull(name, engine, Pull.MISSING, OTHER)
    other = ensure_image(pinned, engine, Pull.MISSING, platform=OTHER)
    assert (other.id, engine.inspect(name)) == (ids[OTHER], native)
    derived = build_image(engine, f"FROM {pinned}\nCOPY more /", {"more": name}, platform=OTHER)
    assert derived.architecture == OTHER.architecture
    subprocess.run([engine.name, "rmi", "--force", derived.id, native.id, other.id], capture_output=True)


@on_one_engine
def test_the_tag_moves_only_when_both_have_passed_and_rolls_back_whole(registry, built, push, tmp_path):
    old = push(built("old", one=BOTH))
    before = moving(registry)
    amd64, arm64, alone = built("new", one=BOTH, two=CPU)
    push([amd64, arm64.failed_with(Failed("check-failed", "It is broken.", "Mend it.")), alone], Promote.PASSED)
    assert moving(registry).keys() == {"one", "two"} and moving(registry)["one"] == before["one"]
    assert "no report for linux/arm64" in promote(report_file(amd64))["error"]["message"]

    (arm64,) = push([arm64])
    assert (arm64.report.release.promoted, moving(registry)["one"]) == (False, before["one"])
    moved, _ = promote("new", cwd=tmp_path)["targets"]
    assert moved["platforms"]["linux/arm64"] == arm64.report.release.digest
    assert moving(registry)["one"] == moved["digest"] == registry.tags("team")[moved["fixed_tag"]] != before["one"]

    repository = old[0].report.release.repository
    assert promote(old[1].report.release.fixed_name)["error"]["code"] == "incomplete-release"
    assert promote(f"{repository}:{old[0].report.release.index}")["targets"][0]["digest"] == before["one"]
    assert moving(registry)["one"] == before["one"]


@on_one_engine
def test_images_of_different_releases_do_not_share_a_tag(registry, built, push):
    amd64, _ = push(built("old", one=BOTH | {"deepspeed": "0.20.2"}), Promote.NONE)
    _, arm64 = push(built("new", one=BOTH), Promote.NONE)
    refusal = promote(report_file(amd64), report_file(arm64))["error"]
    assert (refusal["code"], moving(registry)) == ("conflicting-reports", {})


@on_one_engine
@pytest.mark.slow
def test_the_index_is_signed_before_the_tag_moves(registry, built, push, cosign_key, tmp_path):  # noqa: F811
    results = push(built(one=BOTH), Promote.NONE, Signer(str(cosign_key)))
    assert ("--sign" in promote("dist", cwd=tmp_path)["error"]["fix"], moving(registry)) == (True, {})
    (moved,) = promote("dist", "--sign", cosign_key, cwd=tmp_path)["targets"]
    for image in (moved["image"], *(result.report.release.image for result in results)):
        assert is_signed(registry, cosign_key, image)
    assert attested_sbom(registry, cosign_key, moved["image"])["serialNumber"] in {one.image.id for one in results}
    # A rollback needs no key.
    assert promote(f"{registry.host}/team:{moved['fixed_tag']}")["ok"]


@on_one_engine
def test_a_lock_pins_the_arm64_base_by_its_own_digest(registry, built, push):
    amd64, arm64 = push(built(one=BOTH))
    repository = Repository(Reference(registry.host, "team"), to_push=True)
    repository.set_tag("x86", index_of(amd64=repository.manifest(amd64.report.release.digest)))
    resolver = Resolver(Settings({}, {}, ()), Pull.MISSING, print)
    digests = [resolver._digest(f"{registry.host}/team:one", platform) for platform in PLATFORMS]
    assert digests == [moving(registry)["one"], arm64.report.release.digest]
    with pytest.raises(BadInput, match="has no image for linux/arm64"):
        resolver._digest(f"{registry.host}/team:x86", ARM64)


def test_build_leaves_out_what_the_engine_does_not_run_natively(engine, tmp_path):
    absent = {"base": "localhost/absent"}
    write_matrix(tmp_path, one=BOTH | absent, two=CPU | absent | {"platform": str(OTHER)})
    ran = opbake("build", "--engine", engine.name, "--json", cwd=tmp_path)
    assert [report["platform"] for report in ran.json["targets"]] == [str(NATIVE)]
    assert f"Left out: one{OTHER.id_suffix}, two" in ran.stderr

    ran = opbake("build", "--engine", engine.name, "--target=two", "--json", cwd=tmp_path)
    assert (ran.status, f"--platform {OTHER}" in json.dumps(ran.json["error"])) == (2, True)


def test_missing_emulation_is_named_before_anything_is_built(engine, tmp_path):
    if any(Path("/proc/sys/fs/binfmt_misc").glob(f"*{OTHER.machine}*")):
        pytest.skip("This machine has an emulator.")
    write_matrix(tmp_path, one=BOTH)
    ran = opbake("build", "--engine", engine.name, "--platform=linux/amd64,linux/arm64", "--json", cwd=tmp_path)
    assert (ran.status, ran.json["error"]["code"], (tmp_path / "dist").exists()) == (3, "no-emulation", False)
    assert ran.json["error"]["fix"].endswith(f"binfmt --install {OTHER.architecture}")
