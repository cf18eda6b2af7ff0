from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from opbake.matrix.json_schema import matrix_schema
from tests.support.cli import opbake

ROOT = Path(__file__).parents[3]
VALIDATOR = Draft202012Validator(matrix_schema())


def test_the_published_schema_is_the_models():
    assert (ROOT / "matrix.schema.json").read_text() == opbake("schema").stdout, (
        "Run: opbake schema > matrix.schema.json"
    )
    Draft202012Validator.check_schema(matrix_schema())


@pytest.mark.parametrize("path", [ROOT / "matrix.yaml", *ROOT.glob("examples/*.yaml")], ids=lambda path: path.name)
def test_the_shipped_matrices_are_valid(path):
    VALIDATOR.validate(YAML(typ="safe").load(path))


@pytest.mark.parametrize(
    ("keys", "is_valid"),
    [
        ("python: 3.10, archs: '8.0;9.0', env: [A=b], exclude: {torch: 2.13}, pip: ", True),
        ("deepspeed: [0.20.3, {git: 'https://example.invalid/x', ref: abcdef1}], env: {A: 1, B: true}", True),
        ("opz: [fused_adam]", False),
        ("base: [a, b]", False),
        ("deepspeed: {git: 'https://example.invalid/x'}", False),
    ],
)
def test_an_editor_accepts_what_people_type_and_marks_mistakes(keys, is_valid):
    assert VALIDATOR.is_valid(YAML(typ="safe").load(f"version: 1\ntargets:\n  cuda: {{{keys}}}")) == is_valid
