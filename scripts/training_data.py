"""The data behind the shipped weights: what trains, what validates, and what is never seen."""

from pathlib import Path

import xarray as xr

import xdownscale as xd
from xdownscale.grids.grid import Grid
from xdownscale.grids.regions import Region

TESTS = {
    "t2m": {
        "Sicily": "fine/icon2i_sicily_hourly.nc",
        "Idaho": "redistributable/hrrr_idaho_hourly.nc",
        "Tyrol": "fine/inca_tyrol_hourly.nc",
    },
    "tp": {
        "Sicily": "fine/icon2i_sicily_hourly.nc",
        "Carolinas": "redistributable/stageiv_carolinas_hourly_tp.nc",
        "Switzerland": "fine/mch_alps_hourly_tp.nc",
    },
}
# Ground that chooses the design and the stopping point: west, south, east, north.
VALIDATION = {
    "Catalonia and the eastern Pyrenees": (0.5, 41.0, 4.0, 43.3),
    "Gascony": (-3.0, 44.0, -0.5, 45.0),
    "Washington": (-124.8, 45.5, -119.5, 49.0),
}
TEMPERATURES = ["t2m", "t2m_min", "t2m_max"]


def read(folder: Path, name: str) -> xr.Dataset:
    """One file, in memory."""
    return xd.open_dataset(folder / name).load()


def portions(folder: Path, *, joint: bool = False) -> tuple[list[xr.Dataset], list[xr.Dataset]]:
    """Training and validation sets. One that is listed twice is drawn twice as often.

    ``joint`` adds sets with both variables, for a network that reads the two together.
    """
    boxes = {
        kind: [Grid.of(xr.open_dataset(folder / file)).bounds for file in files.values()]
        for kind, files in TESTS.items()
    }

    def blanked(data: xr.Dataset, names: list[str], hidden: list[tuple[float, ...]]) -> xr.Dataset:
        data = data[[name for name in names if name in data] + ["elevation"]]
        grid = Grid.of(data)
        seen = xr.DataArray(
            ~sum(Region.of(box).contains(grid) for box in hidden).astype(bool), dims=grid.dims
        )
        return data.where(seen)

    def heat(data: xr.Dataset) -> xr.Dataset:
        return blanked(data, TEMPERATURES, [*boxes["t2m"], *VALIDATION.values()])

    def rain(data: xr.Dataset) -> xr.Dataset:
        return blanked(data, ["tp"], [*boxes["tp"], *VALIDATION.values()])

    arome = read(folder, "fine/arome_weurope_hourly.nc")
    prism = read(folder, "fine/prism_conus_daily_t2m.nc")
    nbm = read(folder, "fine/nbm_uswest_daily.nc")
    mrms = read(folder, "fine/mrms_uswest_hourly_tp.nc")
    eraclito = read(folder, "fine/eraclito_emiliaromagna_daily.nc")
    early = eraclito.sel(time=slice("2013", "2018"))

    model, radar = heat(arome), rain(mrms)
    showers = rain(arome).isel(time=slice(1, None))
    train = [
        *[model] * 6,
        *[xd.coarsen(model, 2)] * 2,
        heat(read(folder, "fine/cosmo_italy_7km_t2m.nc")),
        *[heat(prism)] * 2,
        heat(nbm),
        heat(early),
        *[showers] * 4,
        *[xd.coarsen(showers, 2), xd.accumulate(showers, "3h")] * 2,
        *[radar] * 4,
        xd.coarsen(radar, 2),
        *[xd.accumulate(radar, "6h"), rain(read(folder, "fine/radolan_germany_daily_tp.nc"))] * 2,
        rain(read(folder, "fine/emo1_italy_6hourly_tp.nc")),
        rain(read(folder, "fine/prism_conus_daily_tp.nc")),
        rain(nbm),
    ]
    if joint:
        hidden = [*boxes["t2m"], *boxes["tp"], *VALIDATION.values()]
        both = [blanked(data, ["t2m", "tp"], hidden) for data in (arome, early, nbm)]
        train += [*[both[0]] * 6, *[xd.accumulate(both[0], "6h")] * 2, *[both[1]] * 3, both[2]]
    pyrenees, gascony, washington = VALIDATION.values()
    held = [
        *[xd.crop(arome[["t2m", "elevation"]], pyrenees)] * 2,
        xd.crop(prism, washington),
        xd.crop(nbm[[*TEMPERATURES, "elevation"]], washington),
        xd.crop(arome[["tp", "elevation"]], pyrenees),
        xd.crop(arome[["tp", "elevation"]], gascony),
        xd.crop(mrms, washington),
    ]
    return train, held
