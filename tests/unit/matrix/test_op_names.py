import pytest

from opbake.model.ops import OPS, find_op


@pytest.mark.parametrize(
    ("typed", "name"),
    [("DeepSpeedCPUAdam", "cpu_adam"), ("FusedAdam", "fused_adam"), ("DS_BUILD_AIO", "async_io")],
)
def test_an_op_is_known_by_its_class_and_its_variable(typed, name):
    assert find_op(typed).name == name


def test_every_op_is_known_by_its_own_name():
    assert [find_op(name).name for name in OPS] == list(OPS)
