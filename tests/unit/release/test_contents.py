"""The SBOM and `diff`, on saved reports. Real images are compared in tests/full."""

import json

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from opbake.lock.store import read_lock
from opbake.model.contents import Contents
from opbake.model.markdown import escaped
from opbake.pipeline.evidence.sbom import known_hashes, sbom_json
from tests.support.cli import opbake
from tests.support.pinned import PINNED

GOOD = {
    "os": "debian 12",
    "python": "3.11.2",
    "os_packages": [{"kind": "deb", "name": "bash", "version": "1:5.2+b1", "arch": "amd64"}],
    "python_packages": {"aiohttp": "3.1", "deepspeed": "0.20.2", "nvidia-nccl-cu13": "2.28.3", "torch": "2.13.0"},
    "toolkits": {"cuda": "13.0"},
    "bundled": {},
    "commit": "unknown",
    "ops": {"fused_adam": ["sm_80", "sm_90"], "cpu_adam": []},
    "env": {"EDITOR": "vi"},
    "labels": {},
    "size_bytes": 6 * 10**9,
}
BAD = GOOD | {
    "os_packages": [],
    "python_packages": {"aiohttp": "3.2", "deepspeed": "0.20.3", "nvidia-nccl-cu13": "2.29.2", "torch": "2.14.1"},
    "toolkits": {"cuda": "13.2"},
    "ops": {"fused_adam": ["sm_90"]},
    "env": {"EDITOR": "\x1b[2J[bold]ed", "NCCL_ALGO": "Ring"},
    "size_bytes": 7 * 10**9,
}


def saved(path, contents, **fields):
    path.write_text(json.dumps({"schema": 1, "id": "cuda", "ok": True, "proof": {}, "contents": contents} | fields))
    return path


def test_the_likeliest_suspects_come_first(tmp_path):
    reports = saved(tmp_path / "good.json", GOOD), saved(tmp_path / "bad.json", BAD)
    changes = opbake("diff", *reports, "--json").json["changes"]
    assert [each["name"] for each in changes] == [
        *("torch", "nvidia-nccl-cu13", "torch's cuda", "deepspeed", "cpu_adam", "fused_adam"),
        *("NCCL_ALGO", "aiohttp", "bash", "EDITOR", "image"),
    ]
    assert changes[5] == {"kind": "archs", "name": "fused_adam", "before": "sm_80 sm_90", "after": "sm_90"}
    printed = opbake("diff", *reports).stdout
    assert ("[bold]ed" in printed, "\x1b" in printed) == (True, False)
    assert opbake("diff", reports[0], reports[0], "--json").json["changes"] == []


def test_a_change_to_the_teams_code_names_the_input_and_both_commits(tmp_path):
    def release(files, commit):
        labels = {"opbake.inputs": f"matrix:1,files:{files}", "org.opencontainers.image.revision": commit}
        return saved(tmp_path / f"{commit}.json", GOOD | {"labels": labels})

    assert opbake("diff", release("a1", "c0ffee"), release("b2", "decade"), "--json").json["changes"] == [
        {"kind": "input", "name": "files", "before": "a1", "after": "b2"},
        {"kind": "revision", "name": "commit", "before": "c0ffee", "after": "decade"},
    ]


@pytest.mark.parametrize("fields", [{"schema": 2}, {"contents": None}, {"contents": {"os": 1}}, {"targets": 3}])
def test_a_report_that_cannot_be_compared_is_refused(fields, tmp_path):
    report = saved(tmp_path / "report.json", **{"contents": GOOD} | fields)
    ran = opbake("diff", report, report, "--json")
    assert (ran.status, ran.json["error"]["code"]) == (2, "invalid-report")


def test_the_sbom_validates_and_names_each_ops_archs():
    text = sbom_json(
        "cuda",
        "sha256:" + "0" * 64,
        Contents(**GOOD, licenses={"torch": "BSD-3-Clause"}),
        {"fused_adam": "loaded"},
        {"torch": ["a" * 64]},
    )
    validator = JsonStrictValidator(SchemaVersion.V1_6)
    assert validator.validate_str(text) is None
    assert validator.validate_str(text.replace('"library"', '"op"')) is not None
    components = {each["name"]: each for each in json.loads(text)["components"]}
    assert components["bash"]["purl"] == "pkg:deb/debian/bash@1:5.2%2Bb1?arch=amd64&distro=debian-12"
    assert [each["value"] for each in components["fused_adam"]["properties"]] == ["sm_80", "sm_90", "loaded"]
    torch = components["torch"]
    assert (torch["licenses"][0]["license"]["id"], torch["hashes"][0]["content"]) == ("BSD-3-Clause", "a" * 64)


def test_only_a_package_that_is_as_the_lock_installed_it_gets_its_hashes():
    lock = read_lock(PINNED / "locks/cpu")
    versions = {name: lock.packages[name].version for name in ("torch", "tqdm")} | {"numpy": "1.0", "deepspeed": "1"}
    # numpy is another version, and tqdm was installed again by a later step, in the same version.
    contents = Contents(**GOOD | {"python_packages": versions}, installed_by_opbake=["deepspeed", "numpy", "torch"])
    assert known_hashes(contents, lock, "a" * 64) == {"deepspeed": ["a" * 64], "torch": lock.packages["torch"].sha256}


def test_text_stays_text_in_markdown():
    assert escaped("fused_adam\n| <img> [a](b) _x_ `y`") == r"fused_adam \| \<img\> \[a\](b) \_x\_ \`y\`"
    assert "@team" not in escaped("@team")
