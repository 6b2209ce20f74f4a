import numpy as np
import pytest
import xarray as xr

from xdownscale.forecasting.surface import surface_height

G, R = 9.80665, 287.053


@pytest.mark.parametrize(
    ("sea_temperature", "lapse", "msl"), [(288.15, 0.0065, 101325), (250, 0.002, 96000)]
)
def test_heights_in_an_atmosphere_with_one_lapse_rate(sea_temperature, lapse, msl):
    heights = np.array([-400.0, 0, 300, 1000, 1500, 3000, 5000, 6000])
    power = G / (R * lapse)
    fields = {"msl": msl, "sp": msl * (1 - lapse * heights / sea_temperature) ** power}
    for level in (850, 500):
        fields[f"t{level}"] = sea_temperature * (100 * level / msl) ** (1 / power)
        fields[f"z{level}"] = G * (sea_temperature - fields[f"t{level}"]) / lapse
    np.testing.assert_allclose(surface_height(fields), heights, atol=0.5)


@pytest.mark.parametrize("level", [925, 700, 600])
def test_era5s_own_levels_are_found_from_their_pressure(data_dir, level):
    """Each level plays the ground, and 1000 hPa the sea."""
    era5 = xr.load_dataset(data_dir / "global/era5_64x32_13lev_19590102T00.nc").isel(time=0)
    heights = era5.zg - era5.zg.sel(level=1000, drop=True)
    fields = {"msl": 100000.0, "sp": 100.0 * level}
    for known in (850, 500):
        fields[f"z{known}"] = G * heights.sel(level=known).values
        fields[f"t{known}"] = era5.ta.sel(level=known).values
    error = surface_height(fields) - heights.sel(level=level).values
    assert np.sqrt(np.mean(error**2)) < 10  # m, which is 0.07 K
