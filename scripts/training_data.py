"""The data behind the shipped weights: what trains, what validates, and what is never seen."""

from pathlib import Path

import numpy as np
import xarray as xr

import xdownscale as xd
from xdownscale.grids.grid import Grid
from xdownscale.grids.regions import Region

Sets = list[xr.Dataset]
Box = tuple[float, float, float, float]  # west, south, east, north

TESTS = {
    "t2m": {
        "Sicily": "fine/icon2i_sicily_hourly.nc",
        "Idaho": "redistributable/hrrr_idaho_hourly.nc",
        "Tyrol": "fine/inca_tyrol_hourly.nc",
        "Rana": "fine/meps_rana_hourly.nc",
        "Appalachians": "fine/hrrr_appalachians_winter_night.nc",
        "North Taiwan": "fine/cwa_taiwan_6hourly.nc",
    },
    "tp": {
        "Sicily": "fine/icon2i_sicily_hourly.nc",
        "Carolinas": "redistributable/stageiv_carolinas_hourly_tp.nc",
        "Switzerland": "fine/mch_alps_hourly_tp.nc",
    },
    **{
        name: {
            "Sicily": "fine/icon2i_sicily_wind.nc",
            "Idaho": "redistributable/hrrr_idaho_wind.nc",
            "Rana": "fine/meps_rana_hourly.nc",
        }
        for name in ("si10", "d2m")
    },
}
NORTH_TAIWAN = (119.0, 24.0, 123.0, 26.0)  # the rest of the island trains
BUNDLED_SAMPLE = (7.3, 43.6, 13.0, 45.3)
# Ground that chooses the design and the stopping point.
VALIDATION = {
    "Catalonia and the eastern Pyrenees": (0.5, 41.0, 4.0, 43.3),
    "Gascony": (-3.0, 44.0, -0.5, 45.0),
    "Washington": (-124.8, 45.5, -119.5, 49.0),
    "Wales": (-5.5, 51.3, -2.5, 53.5),
}
PYRENEES, GASCONY, WASHINGTON, WALES = VALIDATION.values()
TEMPERATURES = ["t2m", "t2m_min", "t2m_max"]


def read(folder: Path, name: str) -> xr.Dataset:
    """One file, in memory, with the wind's speed if it has the components."""
    data = xd.open_dataset(folder / name).load()
    if "u10" in data and "si10" not in data:
        data["si10"] = np.hypot(data["u10"], data["v10"]).drop_attrs(deep=False)
        data["si10"].attrs["units"] = "m s-1"
    return data


def unseen(folder: Path, *variables: str) -> list[Box]:
    """The ground on which these variables are never trained."""
    files = [file for name in variables for file in TESTS[name].values() if "taiwan" not in file]
    boxes = [Grid.of(xr.open_dataset(folder / file)).bounds for file in files]
    return [*boxes, NORTH_TAIWAN, BUNDLED_SAMPLE, *VALIDATION.values()]


def blanked(data: xr.Dataset, names: list[str], hidden: list[Box]) -> xr.Dataset:
    """Some variables and the elevation, missing in the ``hidden`` boxes."""
    data = data[[name for name in names if name in data] + ["elevation"]]
    grid = Grid.of(data)
    inside = sum(Region.of(box).contains(grid) for box in hidden).astype(bool)
    return data.where(xr.DataArray(~inside, dims=grid.dims))


def temperature(folder: Path) -> tuple[Sets, Sets]:
    """Training and validation sets. One that is listed twice is drawn twice as often."""
    hidden = unseen(folder, "t2m")
    weights = {
        "arome_weurope_hourly": 12,
        "hrrr_rockies_winter_night": 6,
        "hrrr_northwest_winter_night": 1,
        "meps_jotunheimen_hourly": 3,
        "cwa_taiwan_6hourly": 3,
        "cosmo_italy_7km_t2m": 2,
        "prism_conus_daily_t2m": 3,
        "nbm_uswest_daily": 2,
    }
    files = {name: read(folder, f"fine/{name}.nc") for name in weights}
    files["prism_conus_daily_t2m"] = files["prism_conus_daily_t2m"].isel(time=slice(0, None, 3))
    sets = {name: blanked(data, TEMPERATURES, hidden) for name, data in files.items()}
    train = [sets[name] for name, count in weights.items() for _ in range(count)]
    held = [
        xd.crop(blanked(files[name], TEMPERATURES, [BUNDLED_SAMPLE]), box)
        for name, box in (
            ("arome_weurope_hourly", PYRENEES),
            ("arome_weurope_hourly", WALES),
            ("hrrr_northwest_winter_night", WASHINGTON),
            ("prism_conus_daily_t2m", WASHINGTON),
            ("nbm_uswest_daily", WASHINGTON),
        )
    ]
    return train + 2 * [xd.coarsen(sets["arome_weurope_hourly"], 2)[["t2m", "elevation"]]], held


def rain(folder: Path) -> tuple[Sets, Sets]:
    """Training and validation sets."""
    hidden = unseen(folder, "tp")
    arome = read(folder, "fine/arome_weurope_hourly.nc")[["tp", "elevation"]]
    mrms = read(folder, "fine/mrms_uswest_hourly_tp.nc")
    showers, radar = (blanked(x, ["tp"], hidden) for x in (arome.isel(time=slice(1, None)), mrms))
    radolan, *others = (
        blanked(read(folder, f"fine/{name}.nc"), ["tp"], hidden)
        for name in (
            "radolan_germany_daily_tp",
            "emo1_italy_6hourly_tp",
            "prism_conus_daily_tp",
            "nbm_uswest_daily",
            "cwa_taiwan_6hourly",
            "meps_jotunheimen_hourly",
        )
    )
    train = [
        *[showers, radar] * 4,
        *[xd.coarsen(showers, 2), xd.accumulate(showers, "3h")] * 2,
        xd.coarsen(radar, 2),
        *[xd.accumulate(radar, "6h"), radolan] * 2,
        *others,
    ]
    return train, [xd.crop(arome, PYRENEES), xd.crop(arome, GASCONY), xd.crop(mrms, WASHINGTON)]


def together(folder: Path) -> tuple[Sets, Sets]:
    """Temperature and rain, and sets with both, for a network that reads the two together."""
    hidden = unseen(folder, "t2m", "tp")
    arome, nbm = (
        blanked(read(folder, f"fine/{name}.nc"), ["t2m", "tp"], hidden)
        for name in ("arome_weurope_hourly", "nbm_uswest_daily")
    )
    both = [*[arome] * 6, *[xd.accumulate(arome, "6h")] * 2, nbm]
    (warm, warm_held), (wet, wet_held) = temperature(folder), rain(folder)
    return [*warm, *wet, *both], [*warm_held, *wet_held]


def _near_surface(folder: Path, names: list[str], weights: dict[str, int]) -> tuple[Sets, Sets]:
    hidden = unseen(folder, "si10")
    weights = {"arome_alps_wind": 4, "arome_pyrenees_wind": 1, "arome_britain_wind": 2} | weights
    files = {name: read(folder, f"fine/{name}.nc") for name in weights}
    sets = {name: blanked(data, names, hidden) for name, data in files.items()}
    held = [
        xd.crop(blanked(files[name], names, [BUNDLED_SAMPLE]), box)
        for name, box in (("arome_pyrenees_wind", PYRENEES), ("arome_britain_wind", WALES))
    ]
    return [sets[name] for name, count in weights.items() for _ in range(count)], held


def wind(folder: Path) -> tuple[Sets, Sets]:
    """Training and validation sets. AROME's have no direction."""
    weights = {"iconch1_swiss_wind": 4, "cwa_taiwan_6hourly": 3, "meps_jotunheimen_hourly": 3}
    return _near_surface(folder, ["si10", "gust", "u10", "v10"], weights)


def dew_point(folder: Path) -> tuple[Sets, Sets]:
    """Training and validation sets."""
    return _near_surface(folder, ["d2m"], {"cwa_taiwan_6hourly": 2, "meps_jotunheimen_hourly": 2})
