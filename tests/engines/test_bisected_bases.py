import json

from tests.support.cli import opbake, write_matrix
from tests.support.git import commit_all
from tests.support.pinned import RELEASES


def test_two_digests_that_cannot_be_pulled_are_not_compared_on_one_bootstrapped_base(engine, tmp_path):
    lock = json.loads((RELEASES[-1] / "locks/cpu").read_text())
    (base,) = lock["bases"]

    def pin_base(digit):
        (tmp_path / "locks/cpu").write_text(json.dumps(lock | {"bases": {base: f"sha256:{digit * 64}"}}))

    write_matrix(tmp_path, cpu={"base": base, "python": "3.11", "torch": "2.13.0", "deepspeed": "0.20.3"})
    (tmp_path / "locks").mkdir()
    pin_base("a")
    commit_all(tmp_path)
    pin_base("b")
    ran = opbake("bisect", "--engine", engine.name, "--pull", "never", "--json", cwd=tmp_path)
    assert (ran.status, ran.json["error"]["code"], ran.json["trials"]) == (3, "bootstrapped-base", [])
