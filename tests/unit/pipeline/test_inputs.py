from dataclasses import replace

from opbake.pipeline.inputs import Inputs
from opbake.pipeline.render import plan_build
from tests.support.pinned import TARGETS

CPU = TARGETS["cpu"]


def test_a_local_wheel_is_known_by_its_contents(tmp_path):
    def with_wheel(content):
        wheel = tmp_path / content / "six-1.0-py3-none-any.whl"
        wheel.parent.mkdir()
        wheel.write_text(content)
        wheels = {f"find-links/packages/{wheel.name}": wheel}
        return Inputs.of(CPU, None, wheels), plan_build(CPU, wheels=wheels).files["steps/requirements.json"]

    (one, first_request), (other, second_request) = with_wheel("one"), with_wheel("two")
    assert one.differences(other) == ["wheels"]
    assert first_request != second_request


def test_a_rendered_image_records_its_inputs():
    assert f'opbake.inputs="{Inputs.of(CPU, None).label}"' in plan_build(CPU).files["Containerfile"]
    assert Inputs.of_labels({"opbake.inputs": Inputs.of(CPU, None).label}) == Inputs.of(CPU, None)


def test_an_image_with_no_record_differs_in_every_part():
    assert Inputs.of(CPU, None).differences(Inputs.of_labels({})) == list(vars(Inputs.of(CPU, None)))


def test_each_key_of_a_target_counts():
    for change in ({"env": {"A": "b"}}, {"system": ("less",)}, {"base": "other"}, {"ops": CPU.ops[:1]}):
        assert Inputs.of(replace(CPU, **change), None).differences(Inputs.of(CPU, None)) == ["matrix"]
