"""Whole builds, and the bases that some of them start from."""

import json
from pathlib import Path

from unearth import PackageFinder

from tests.support.cli import NATIVE, opbake, write_matrix
from tests.support.images import ONLINE, build_image

CPU = {"accelerator": "cpu", "torch": "2.13.0", "platform": str(NATIVE)}
CUDA = {"accelerator": "cuda", "torch": "2.14.1", "cuda": "13.0", "archs": ["8.0", "9.0+PTX"], "platform": str(NATIVE)}
BASES = Path(__file__).parents[1] / "bases"


def build(engine, folder, name, target, status=0):
    """Returns the target's report, with its log under `log`."""
    write_matrix(folder, **{f"full-{name}": target})
    ran = opbake("build", "--engine", engine.name, cwd=folder)
    print(ran.stderr, ran.stdout)
    assert ran.status == status
    dist = folder / "dist" / f"full-{name}"
    return json.loads((dist / "report.json").read_text()) | {"log": (dist / "build.log").read_text(), "dist": dist}


def assemble(engine, containerfile, base, name, files=None):
    text = (BASES / containerfile).read_text().replace("@BASE@", base).replace("@ONLINE@", ONLINE)
    build_image(engine, text, files, tag=f"localhost/opbake-test-base:{name}")
    return f"localhost/opbake-test-base:{name}"


def verify(engine, image, *options):
    ran = opbake("verify", image, "--engine", engine.name, "--json", *options)
    assert ran.status == (0 if ran.json["ok"] else 1), ran.stderr
    assert all(check["fix"] for check in ran.json["checks"] if check["status"] == "fail")
    return ran.json


def unpack_release(version, folder):
    finder = PackageFinder(no_binary=[":all:"])
    return finder.download_and_unpack(finder.find_best_match(f"deepspeed=={version}").best.link, folder)
