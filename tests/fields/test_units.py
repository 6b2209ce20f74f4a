import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xdownscale.errors import IntervalError, UnitsError
from xdownscale.fields import times
from xdownscale.fields.atmosphere import relative_humidity
from xdownscale.fields.units import is_in, split_value, value_in

FAMILIES = [
    ["K", "degC", "°F", "0.1 degC"],
    ["mm", "m", "in", "kg m-2"],
    ["m s-1", "km/h", "knots"],
    ["Pa", "hPa", "millibars"],
    ["mm/day", "mm h-1", "mm/3hr"],
]


@pytest.mark.parametrize(
    ("value", "units", "expected"),
    [
        ("32 degF", "K", 273.15),
        ("-40 degrees_Celsius", "F", -40),
        ("2 in", "mm", 50.8),
        ("1 m of water equivalent", "kg m**-2", 1000),
        ("1 kg/m^2/s", "kg m⁻² d⁻¹", 86400),
        ("3 mm 3h-1", "mm/hr", 1),
        ("1000 gpm", "m**2 s**-2", 9806.65),
        ("0.5 (0 - 1)", "%", 50),
        ("1 kt", "km/h", 1.852),
        ("850 Hectopascal(hPa)", "Pa", 85000),
        ("2 Degrees Celsius (C)", "K", 275.15),
        ("3 metres (m)", "cm", 300),
        ("850 Pressure [hPa]", "Pa", 85000),
        ("1 kg/(m2 s)", "kg m-2 h-1", 3600),
        ("40 dBZ", "dBZ", 40),
        ("48 K day-1", "°C/h", 2),
        ("9 degF day", "K d", 5),
        ("1 W m-2", "J m**-2 h-1", 3600),
        ("3.6 MJ/m²", "kWh m-2", 1),
        ("1 Wm-2", "W/m2", 1),
        ("10 ms-1", "km/h", 36),
        ("2 year", "day", 730.5),
        ("5 l/m2", "mm", 5),
        ("1000 µg m-3", "mg/m3", 1),
        ("1 mol m-2", "mmol m-2", 1000),
        ("180 degrees", "rad", np.pi),
        ("29.92 inHg", "hPa", 1013.207),
        ("15 delta_degC", "K", 15),
    ],
)
def test_known_conversions(value, units, expected):
    assert value_in(value, units) == pytest.approx(expected)


@given(
    st.sampled_from(FAMILIES).flatmap(lambda family: st.tuples(*[st.sampled_from(family)] * 3)),
    st.floats(-500, 500),
)
def test_conversion_does_not_depend_on_the_route(units, value):
    first, middle, last = units
    by_way_of = value_in(f"{value_in(f'{value} {first}', middle)} {middle}", last)
    assert by_way_of == pytest.approx(value_in(f"{value} {first}", last), abs=1e-8)


@pytest.mark.parametrize(
    "value", ["3 K", "3 buckets", "wet", "3 tenths (mm)", "3 cms", "3 dBZ", "3 mm/0", "3 W"]
)
def test_other_things_are_not_rain(value):
    with pytest.raises(UnitsError):
        value_in(value, "mm")


@pytest.mark.parametrize(
    ("value", "units"), [("1 mm/month", "mm/day"), ("1 rad", "%"), ("1 dB", "1"), ("1 dBZ", "dBz")]
)
def test_what_pint_would_convert_wrongly_is_refused(value, units):
    with pytest.raises(UnitsError):
        value_in(value, units)


def test_a_difference_has_no_zero_point():
    assert value_in("15 degC", "K", difference=True) == 15
    assert value_in("9 degF", "degC", difference=True) == pytest.approx(5)


def test_spellings():
    assert [split_value(v) for v in ("-5.5°C", "3", 4)] == [(-5.5, "°C"), (3, ""), (4, "")]
    assert is_in("psu", "psu")
    assert is_in("km h-1", "kph")
    assert not is_in("degC", "K")


def test_durations_and_dates():
    assert times.duration("2W") == 14 * 86400
    assert [times.duration(text) for text in ("30min", "6h", "1D")] == [1800, 21600, 86400]
    assert times.parse_date("2023-05-16T02:00+02:00") == np.datetime64("2023-05-16T00")
    for bad in (6, "soon", ""):
        for read in (times.duration, times.parse_date):
            with pytest.raises(IntervalError):
                read(bad)


def test_relative_humidity_is_over_water_ice_or_both():
    found = relative_humidity(
        np.array([0.007, 0.0015, 0.0002]), np.array([285, 260, 240]), np.array([85e3, 5e4, 5e4])
    )
    assert found == pytest.approx([68.663, 60.124, 59.071], abs=1e-3)
