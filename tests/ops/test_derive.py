"""Derived quantities against published values, and directions in the verbs that average."""

import numpy as np
import pytest
import xarray as xr

import xdownscale as xd
from xdownscale.errors import InputError, IntervalError, MissingVariableError

C, F, MS = "degC", "degF", "m s-1"
OUDIN = 3.333 * 2.466 / 2.45  # mm at 15 °C in Brussels on 6 July: see FAO's example 18 below


def site(start="2023-07-06", freq="h", lat=50.8, lon=4.35, **fields):
    """A series at one place, from (values, units) or (values, units, attributes)."""
    size = max(np.size(field[0]) for field in fields.values())
    coords = {"time": xr.date_range(start, periods=size, freq=freq), "lat": lat, "lon": lon}
    variables = {
        name: ("time", np.broadcast_to(values, size).astype(float), dict(*more, units=units))
        for name, (values, units, *more) in fields.items()
    }
    return xr.Dataset(variables, coords)


def derived(name, units=None, **fields):
    result = site(**fields).ews.derive(name)[name]
    return (xd.convert(result, units=units) if units else result).values


def test_wind_and_back():
    wind = {"u10": ([0, -3, 0, 3, 3], MS), "v10": ([-2, 0, 2, 0, 4], MS)}
    polar = site(**wind).ews.derive(["si10", "wdir10"])
    np.testing.assert_allclose(polar.si10, [2, 3, 2, 3, 5])
    np.testing.assert_allclose(polar.wdir10, [0, 90, 180, 270, 216.87], atol=0.01)
    back = polar[["si10", "wdir10"]].ews.derive(["u10", "v10"])
    np.testing.assert_allclose([back.u10, back.v10], [x for x, _ in wind.values()], atol=1e-4)


def test_humidity_as_metpy_1_7_gives_it():
    humidity, air, dew = [52.54, 55.13, 64.37], {"t2m": ([20, 30, -20], C)}, [10, 20, -25]
    np.testing.assert_allclose(derived("r2m", d2m=(dew, C), **air), humidity, atol=0.15)
    np.testing.assert_allclose(derived("d2m", C, r2m=(humidity, "%"), **air), dew, atol=0.03)
    assert derived("d2m", C, huss=(0.008521, "1"), sp=(900, "hPa")) == pytest.approx(10, abs=0.03)


def test_wet_bulb_as_metpy_1_7_gives_it_at_sea_level_and_on_high_ground():
    air = {"t2m": ([20, 38, 5], C), "d2m": ([9.3, 27, -5], C)}
    found = derived("wet_bulb", C, sp=([1013.25, 1013.25, 850], "hPa"), **air)
    np.testing.assert_allclose(found, [13.69, 29.31, 0.80], atol=0.2)
    high = site(**air).assign(elevation=((), 1480, {"units": "m"}))  # about 850 hPa
    assert high.ews.derive("wet_bulb").wet_bulb[2] - 273.15 == pytest.approx(0.80, abs=0.2)


def test_heat_index_of_the_national_weather_services_chart_and_beyond_it():
    found = derived(
        "heat_index", F, t2m=([80, 88, 96, 100, 86], F), r2m=([40, 60, 65, 40, 80], "%")
    )
    np.testing.assert_allclose(found, [80, 95, 121, 109, 100], atol=0.6)
    # Very dry, very humid and mild air have formulae of their own. The values are MetPy 1.7's.
    found = derived("heat_index", F, t2m=([110, 84, 70], F), r2m=([10, 95, 50], "%"))
    np.testing.assert_allclose(found, [104.39, 100.88, 69.05], atol=0.1)


def test_wind_chill_of_environment_canadas_chart_and_beyond_it():
    """The Wind Chill Calculation Chart of the Meteorological Service of Canada (2006)."""
    air, wind = [0, -10, -20, -30, 25, -10, -10], [10, 20, 30, 50, 30, 0, np.nan]
    found = derived("wind_chill", C, t2m=(air, C), si10=(wind, "km/h"))
    np.testing.assert_allclose(found, [-3, -18, -33, -49, 25, -10, np.nan], atol=0.5)


def test_snow_falls_by_the_temperature_of_its_own_interval():
    data = site(freq="6h", tp=(10, "mm"), t2m=([-5, -1, 3, 9], C)).ews.derive("snowfall")
    np.testing.assert_allclose(data.snowfall, [10, 10, 5, 0], atol=1e-6)
    np.testing.assert_array_equal(data.snowfall_start, -6)
    assert xd.accumulate(data.snowfall, "12h").values[1] == pytest.approx(15)
    dry_air = derived("snowfall", tp=([10, 10], "mm"), t2m=(3, C), r2m=(40, "%"))
    np.testing.assert_allclose(dry_air, 10)


def test_evaporation_of_fao_example_18_for_a_day():
    data = site(
        freq="D", t2m_max=([21.5] * 2, C), t2m_min=(12.3, C), d2m=(12.07, C), si10=(10, "km/h"),
        rsds=(22.07e6 / 86400, "W m-2"),
    ).assign(elevation=((), 100, {"units": "m"}))  # fmt: skip
    found = data.ews.derive("pet")
    assert found.pet[0] == pytest.approx(3.88, abs=0.03)
    assert (found.pet_start[0], found.pet_end[0], found.rsds.units) == (0, 24, "W m-2")
    # pyet 1.5 gives 3.880 too, 41.09 MJ above the atmosphere, and 4.041 and 3.333 by the other two
    # methods. It lets the latent heat fall with temperature, where FAO-56 takes 2.45 MJ/kg.
    extremes = data[["t2m_min", "t2m_max"]].ews.derive("pet").pet[0]
    assert extremes == pytest.approx(4.041 * 2.461 / 2.45, rel=0.005)
    assert derived("pet", freq="D", t2m=([15, -6], C)) == pytest.approx([OUDIN, 0], rel=5e-3)


@pytest.mark.parametrize(
    ("start", "air", "humidity", "wind", "sun", "expected"),
    [("2023-10-01T15", 38, 52, 3.3, 2.45, 0.63), ("2023-10-01T03", 28, 90, 1.9, 0, 0)],
)
def test_evaporation_of_fao_example_19_for_an_hour(start, air, humidity, wind, sun, expected):
    """N'Diaye, Senegal, from 14 to 15 h and from 2 to 3 h local time (UTC-1)."""
    found = derived(
        "pet", start=start, lat=16.22, lon=-16.25, t2m=([air] * 2, C), r2m=(humidity, "%"),
        si10=(wind / 0.748, MS), ssrd=(sun * 1e6, "J m-2"),
    )  # fmt: skip
    assert found[1] == pytest.approx(expected, abs=0.015)


def test_hours_of_evaporation_follow_the_sun_and_add_up_to_the_day():
    hours = derived("pet", start="2023-07-06T01", t2m=([15] * 24, C))
    assert hours.sum() == pytest.approx(OUDIN, rel=5e-3)
    assert (hours[0], hours.argmax()) == (0, 11)


def test_a_variable_under_cmips_name_keeps_it_and_is_read():
    found = site(hurs=(0.5, "1"), sfcWind=(36, "km/h")).ews.derive(["r2m", "si10"])
    values = {name: found[name].item() for name in found}
    assert values == pytest.approx({"hurs": 0.5, "sfcWind": 36, "r2m": 50, "si10": 10})


def test_of_two_gusts_the_peak_is_the_gust():
    assert set(xd.standardize(site(fg10=(9, MS), i10fg=(7, MS)))) == {"gust", "i10fg"}


@pytest.mark.parametrize("product", ["ERA5", "ERA5-Land", "IFS"])
def test_radiation_is_each_steps_own_however_ecmwf_gathers_it(product):
    own = 2e6 * (-np.cos(np.arange(1, 49) * np.pi / 12)).clip(min=0)
    values = {"ERA5": own, "ERA5-Land": own.reshape(2, 24).cumsum(1).ravel(), "IFS": own.cumsum()}
    rounded = values[product] - 300 * (np.arange(48) == 20)
    data = site(
        "2023-07-06T01",
        lat=50.7 if "Land" in product else 50.75,
        lon=4.0,
        ssrd=(rounded, "J m**-2"),
    )
    start = "2023-07-06" if product == "IFS" else None
    np.testing.assert_allclose(xd.standardize(data, init_time=start).ssrd, own, atol=301)


def test_it_is_calibrated_only_if_all_its_inputs_are():
    mark = {"calibrated_by": "a model"}
    data = site(u10=(3, MS, mark), v10=(4, MS, mark), t2m=(0, C))
    data = data.expand_dims(member=[0, 1]).ews.derive(["si10", "wind_chill"])
    assert data.si10.attrs["calibrated_by"] == "a model"
    assert "calibrated_by" not in data.wind_chill.attrs


def test_what_cannot_be_derived_is_refused():
    with pytest.raises(MissingVariableError, match="t2m and d2m"):
        derived("heat_index", t2m=(30, C))
    with pytest.raises(InputError, match="wet_bulb"):
        derived("wetbulb", t2m=(30, C))
    instant = {"cell_methods": "time: point"}
    with pytest.raises(IntervalError, match="same times"):
        derived("r2m", freq="D", t2m=([20, 20], C), d2m=(10, C, instant))
    with pytest.raises(IntervalError, match="daily cycle"):
        derived("snowfall", freq="D", t2m=([0, 0], C, instant), tp=(10, "mm"))
    with pytest.raises(InputError, match="differences"):
        derived("si10", u10=(1, MS, {"value_type": "difference"}), v10=(1, MS))


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("name", ["wdir10", "wind_direction_10m"])
@pytest.mark.parametrize(
    "verb",
    [
        lambda data: xd.coarsen(data, 2),
        lambda data: xd.regrid(data, xr.Dataset(coords={"lat": [0.0], "lon": [1.0]})),
        lambda data: xd.aggregate(data, {"all": (0, -1, 2, 1)}),
        lambda data: xd.accumulate(data, "1D"),
    ],
)
def test_the_mean_of_350_and_20_degrees_is_5(verb, name, lazy):
    coords = {"time": xr.date_range("2023", periods=2, freq="12h"), "lat": [-0.5, 0.5]}
    values = np.where(np.indices((2, 2, 2)).sum(0) % 2, 350, 20)
    data = xr.DataArray(values, coords | {"lon": [0.5, 1.5]}, name=name, attrs={"units": "degree"})
    np.testing.assert_allclose(verb(data.chunk(time=1) if lazy else data), 5, atol=1e-3)


def test_a_correction_fitted_under_a_providers_name_and_units_still_applies():
    gusts = np.arange(20.0, 60)
    simulated, observed = (site(freq="D", own=(x, "km/h")) for x in (gusts, 2 * gusts))
    model = xd.QuantileMapping("eqm").fit(simulated, observed)
    expected, fitted = xd.correct(simulated, model)["own"], model.learned
    fitted["fg10"] = fitted.pop("own")  # as the first release stored it
    found = xd.correct(simulated.rename(own="fg10"), model)["fg10"]
    assert found.attrs["units"] == "km/h"
    np.testing.assert_allclose(found, expected)
