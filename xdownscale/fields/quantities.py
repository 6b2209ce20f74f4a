"""The one table of quantities: their names, units and plausible ranges."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Quantity:
    """One variable of the standard form."""

    name: str
    units: str
    standard_name: str
    long_name: str
    plausible: tuple[float, float]
    aliases: str  # other names and CF standard names, in lower case, split by spaces
    on_levels: bool = False
    statistic: str | None = None  # over its interval, where the name alone says so

    @property
    def attrs(self) -> dict[str, str]:
        """The CF attributes of the variable."""
        return {key: getattr(self, key) for key in ("units", "standard_name", "long_name")}


_AIR, _WIND = (130.0, 370.0), (-300.0, 300.0)
# fmt: off
QUANTITIES = {q.name: q for q in [
    Quantity("t2m", "K", "air_temperature", "2 m temperature", _AIR,
             "2t t2 t_2m tas tg tmean tavg tmp2m 2m_temperature temperature_2m temperature temp "
             "air air_temperature"),
    Quantity("t2m_min", "K", "air_temperature", "minimum 2 m temperature", _AIR,
             "tasmin tmin tn mn2t mn2t3 mn2t6 mn2t24 tmin_2m t2min t2mmin "
             "minimum_2m_temperature_since_previous_post_processing", statistic="minimum"),
    Quantity("t2m_max", "K", "air_temperature", "maximum 2 m temperature", _AIR,
             "tasmax tmax tx mx2t mx2t3 mx2t6 mx2t24 tmax_2m t2max t2mmax "
             "maximum_2m_temperature_since_previous_post_processing", statistic="maximum"),
    Quantity("tp", "mm", "lwe_thickness_of_precipitation_amount", "precipitation", (0.0, 5e4),
             "pr rr prcp precip precipitation rain rainfall ppt apcp prate tot_prec "
             "precipitationcal "
             "tp06 total_precipitation_6hr total_precipitation_12hr total_precipitation_24hr "
             "total_precipitation precipitation_amount precipitation_flux lwe_precipitation_rate "
             "lwe_thickness_of_precipitation_amount thickness_of_rainfall_amount", statistic="sum"),
    Quantity("elevation", "m", "surface_altitude", "surface height", (-11100.0, 9000.0),
             "orog orography hsurf dem elev altitude alt topo topography surface_altitude "
             "surface_geopotential geopotential_at_surface"),
    Quantity("msl", "Pa", "air_pressure_at_mean_sea_level", "sea-level pressure", (7e4, 1.3e5),
             "psl slp mslp prmsl mean_sea_level_pressure air_pressure_at_mean_sea_level "
             "air_pressure_at_sea_level"),
    Quantity("sp", "Pa", "surface_air_pressure", "surface pressure", (2e4, 1.5e5),
             "ps psfc surface_pressure surface_air_pressure"),
    Quantity("u10", "m s-1", "eastward_wind", "10 m eastward wind", _WIND,
             "10u u10m uas 10m_u_component_of_wind"),
    Quantity("v10", "m s-1", "northward_wind", "10 m northward wind", _WIND,
             "10v v10m vas 10m_v_component_of_wind"),
    Quantity("u100", "m s-1", "eastward_wind", "100 m eastward wind", _WIND,
             "100u u100m 100m_u_component_of_wind"),
    Quantity("v100", "m s-1", "northward_wind", "100 m northward wind", _WIND,
             "100v v100m 100m_v_component_of_wind"),
    Quantity("tcwv", "kg m-2", "atmosphere_mass_content_of_water_vapor", "column water vapour",
             (-150.0, 300.0),
             "prw pwat total_column_water_vapour atmosphere_mass_content_of_water_vapor"),
    Quantity("t", "K", "air_temperature", "temperature", (100.0, 400.0),
             "ta air temperature temp air_temperature", on_levels=True),
    Quantity("u", "m s-1", "eastward_wind", "eastward wind", _WIND,
             "ua uwnd u_component_of_wind eastward_wind", on_levels=True),
    Quantity("v", "m s-1", "northward_wind", "northward wind", _WIND,
             "va vwnd v_component_of_wind northward_wind", on_levels=True),
    Quantity("z", "m2 s-2", "geopotential", "geopotential", (-2e4, 1e6),
             "zg gh hgt geopotential geopotential_height", on_levels=True),
    Quantity("q", "kg kg-1", "specific_humidity", "specific humidity", (-0.01, 0.1),
             "hus shum specific_humidity", on_levels=True),
    Quantity("r", "%", "relative_humidity", "relative humidity", (-200.0, 400.0),
             "hur rh rhum relative_humidity", on_levels=True),
]}
# fmt: on
TEMPERATURES = ("t2m", "t2m_min", "t2m_max")
#: FourCastNet's channels in its own order. The paper's backbone and the rain network take 20.
CHANNELS = (
    *("u10", "v10", "t2m", "sp", "msl", "t850", "u1000", "v1000", "z1000", "u850"),
    *("v850", "z850", "u500", "v500", "z500", "t500", "z50", "r500", "r850", "tcwv"),
    *("u100", "v100", "u250", "v250", "z250", "t250"),
)

_BY_NAME = {
    (alias, q.on_levels): q.name
    for q in QUANTITIES.values()
    for alias in (q.name, *q.aliases.split())
}
_AT_HEIGHT = {
    ("t", 2): "t2m",
    ("u", 10): "u10",
    ("v", 10): "v10",
    ("u", 100): "u100",
    ("v", 100): "v100",
}
_FLAT_LEVELS = {50, 70, 100, 150, 200, 250, 300, 400, 500, 600, 700, 800, 850, 900, 925, 950, 1000}


def identify(name: str, attrs: Mapping[str, Any], *, on_levels: bool) -> str | None:
    """The quantity that a variable's name stands for; ``attrs`` tell a mean from an extreme."""
    found = _BY_NAME.get((name.lower(), on_levels))
    methods = str(attrs.get("cell_methods", ""))
    if found == "t2m" and (extreme := re.search(r"time: (min|max)imum", methods)):
        return f"t2m_{extreme[1]}"
    return found


def at_height(quantity: str, metres: float) -> str | None:
    """The quantity that ``t``, ``u`` or ``v`` is at a height above the ground, if there is one."""
    return _AT_HEIGHT.get((quantity, round(metres)))


def split_level(name: str) -> tuple[str, int] | None:
    """The quantity and the level in hPa of a flat name such as ``t850``."""
    parts = re.fullmatch(r"([a-z]+)_?(\d+)", name.lower())
    if not parts or (name.lower(), False) in _BY_NAME or int(parts[2]) not in _FLAT_LEVELS:
        return None
    quantity = _BY_NAME.get((parts[1], True))
    return (quantity, int(parts[2])) if quantity else None


WET = 0.1  # mm


def standard_name(name: str) -> str:
    """The standard or flat spelling of a name (``u10m`` is ``u10``); an unknown one as it is."""
    if flat := split_level(name):
        return f"{flat[0]}{flat[1]}"
    return identify(name, {}, on_levels=False) or identify(name, {}, on_levels=True) or name


def quantity_of(name: str) -> str:
    """``t`` for ``t850``; any other name as it is."""
    return (split_level(name) or (name,))[0]
