import pytest

from opbake.cli.device_flags import device_options
from opbake.model.choices import Required
from opbake.model.errors import BadInput, InvalidValue
from opbake.verify.device_options import DeviceOptions


def gate(device=False, soak=None, ranks=None, stall=None, required=Required.LOADED):
    return device_options(device, soak, ranks, stall, required)


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [("90", 90), ("90s", 90), ("10m", 600), (" 10 Min ", 600), ("1h30m", 5400), ("1.5h", 5400), ("2 hours", 7200)],
)
def test_a_time_is_read_as_people_type_it(typed, seconds):
    assert gate(soak=typed, ranks=8, stall=typed) == DeviceOptions(False, seconds, 8, seconds)


def test_a_soak_needs_the_device_too():
    assert [each.uses_device for each in (gate(), gate(device=True), gate(soak="1m"))] == [False, True, True]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        *(({"soak": typed}, "--soak") for typed in ("", "soon", "-5m", "0", "10ms", "1h30", "1.2.3", "9" * 400, "nan")),
        ({"soak": "1m", "stall": "1s"}, "--stall"),
        ({"soak": "1m", "ranks": 0}, "--ranks"),
        ({"soak": "1m", "ranks": 65}, "--ranks"),
        ({"ranks": 2}, "--ranks"),
        ({"device": True, "stall": "1m"}, "--stall"),
        ({"required": Required.SOAKED}, "--require soaked"),
    ],
)
def test_a_bad_option_is_refused_by_name(options, named):
    with pytest.raises((BadInput, InvalidValue), match=named):
        gate(**options)
