import textwrap

import pytest

from opbake.matrix import load_matrix
from opbake.problems import InvalidFile

HEADER = """\
version: 1
defaults: {base: "debian:12", deepspeed: 0.20.3, python: 3.11, torch: 2.14.1}
targets:
"""


@pytest.fixture
def load(tmp_path):
    """Takes the text under `targets:`, whose first line is then line 4, or a whole file as bytes."""

    def targets_of(text):
        if isinstance(text, str):
            text = (HEADER + textwrap.indent(textwrap.dedent(text).lstrip("\n"), "  ")).encode()
        (tmp_path / "matrix.yaml").write_bytes(text)
        return load_matrix(tmp_path / "matrix.yaml").targets

    return targets_of


@pytest.fixture
def refused(load):
    def problems_of(text):
        with pytest.raises(InvalidFile) as refusal:
            load(text)
        assert all(problem.hint for problem in refusal.value.problems)
        return refusal.value.problems

    return problems_of
