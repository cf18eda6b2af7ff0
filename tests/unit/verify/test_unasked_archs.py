import pytest

from opbake.model.accelerators import ACCELERATORS


@pytest.mark.parametrize(
    ("code", "unasked"),
    [
        ({"sm_80", "compute_80"}, []),
        ({"sm_80", "sm_90"}, ["sm_90"]),
        ({"sm_80", "compute_90"}, ["compute_90"]),
    ],
)
def test_ptx_of_a_requested_arch_is_no_further_arch(code, unasked):
    assert ACCELERATORS["cuda"].unasked_code(["8.0"], code) == unasked
