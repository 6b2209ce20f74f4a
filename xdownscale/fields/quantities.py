"""The one table of quantities: their names, their units, and how each behaves.

Code elsewhere asks a quantity how it behaves, and never what it is called. A *flat name* is that of
a quantity on one pressure level, such as ``t850``.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache
from typing import Any, Literal

from xdownscale.errors import InputError, choices
from xdownscale.fields.atmosphere import LAPSE_RATE

UNBOUNDED, NOT_NEGATIVE = (-math.inf, math.inf), (0.0, math.inf)
WET = 0.1  # mm


@dataclass(frozen=True)
class Quantity:
    """One variable of the standard form, and how the verbs treat it.

    Attributes
    ----------
    name, units, standard_name, long_name
        The variable's name and CF attributes in the standard form.
    plausible
        Values outside this range are refused, as being in other units or a no-data code.
    aliases
        Other names and CF standard names, in lower case, split by spaces.
    kept_names
        Names such as CMIP's ``hurs``, which are not renamed or converted. Such a variable has the
        quantity's bounds, and ``derive`` reads it. A name that is also an alias is renamed only
        if no other variable holds the quantity.
    on_levels
        Whether it lies on pressure levels.
    statistic
        What it is over its interval, where the name alone says so. ``"sum"`` makes it an amount,
        which may come as a rate or a running total, and is added up over time.
    bounds
        What is physically possible. Results are held within them.
    multiplicative
        Whether it is corrected, and its change is given, as a ratio rather than a difference.
    trace
        For a quantity that is often absent, such as rain: the least value that counts as any.
    coarseness
        For an amount, how many times more coarsely than rain in mm a file may round it.
    lapse_rate
        How much it falls with each metre of height.
    hydrostatic
        Whether it is the air's pressure at the ground, which falls with height by the air's weight.
    diurnal
        Whether it follows the time of day, so that persistence repeats its last day.
    conserved
        What ``downscale(conserve=True)`` keeps in each coarse cell: its ``"mean"``, by shifting
        the values, or its ``"total"``, by scaling them.
    extreme_of
        For a minimum or a maximum, the quantity that it is the extreme of.
    at_most, at_least
        The quantity that it cannot pass: the dew point is at most the temperature.
    components
        For a speed, its eastward and northward parts.
    circular
        Whether it is a direction in degrees, so that 350 and 10 have the mean 0.
    display_units
        The units of figures and messages; by default ``units``.
    hazards
        What a warning calls high and low values; by default the name.
    colours
        The Matplotlib colour map of its maps.
    map_range
        The ends of its colour scale in the report, so that a colour means the same in every run.

    Examples
    --------
    >>> import xdownscale as xd
    >>> xd.Quantity("melt", "mm", "", "snow melt", statistic="sum").is_amount
    True
    """

    name: str
    units: str
    standard_name: str
    long_name: str
    plausible: tuple[float, float] = UNBOUNDED
    aliases: str = ""
    _: KW_ONLY
    kept_names: str = ""
    on_levels: bool = False
    statistic: str | None = None
    bounds: tuple[float, float] = UNBOUNDED
    multiplicative: bool = False
    trace: float | None = None
    coarseness: float = 1.0
    lapse_rate: float = 0.0
    hydrostatic: bool = False
    diurnal: bool = False
    conserved: Literal["mean", "total"] = "mean"
    extreme_of: str | None = None
    at_most: str | None = None
    at_least: str | None = None
    components: tuple[str, str] | None = None
    circular: bool = False
    display_units: str | None = None
    hazards: tuple[str, str] | None = None
    colours: str = "viridis"
    map_range: tuple[float, float] | None = None

    @property
    def attrs(self) -> dict[str, str]:
        """The CF attributes of the variable."""
        attrs = {key: getattr(self, key) for key in ("units", "standard_name", "long_name")}
        return {key: value for key, value in attrs.items() if value}

    @property
    def is_amount(self) -> bool:
        """Whether it is gathered over time, as rain is."""
        return self.statistic == "sum"

    @property
    def family(self) -> str:
        """The name that a quantity shares with its extremes: ``t2m`` for ``t2m_max``."""
        return self.extreme_of or self.name


_AIR, _WIND = (130.0, 370.0), (-300.0, 300.0)
_WARMTH: dict[str, Any] = {
    "display_units": "°C",
    "hazards": ("heat", "cold"),
    "colours": "RdYlBu_r",
    "map_range": (253.15, 318.15),
}
_SPEED: dict[str, Any] = {"hazards": ("wind", "calm"), "colours": "magma_r", "map_range": (0, 40)}
_FLOW: dict[str, Any] = {"colours": "PuOr_r", "map_range": (-30, 30)}
_SCREEN: dict[str, Any] = {**_WARMTH, "lapse_rate": LAPSE_RATE, "diurnal": True}
# fmt: off
QUANTITIES = {q.name: q for q in [
    Quantity("t2m", "K", "air_temperature", "2 m temperature", _AIR,
             "2t t2 t_2m tas tg tmean tavg tmp2m 2m_temperature temperature_2m temperature temp "
             "air air_temperature", **_SCREEN),
    Quantity("t2m_min", "K", "air_temperature", "minimum 2 m temperature", _AIR,
             "tasmin tmin tn mn2t mn2t3 mn2t6 mn2t24 tmin_2m t2min t2mmin "
             "minimum_2m_temperature_since_previous_post_processing",
             statistic="minimum", extreme_of="t2m", **_SCREEN),
    Quantity("t2m_max", "K", "air_temperature", "maximum 2 m temperature", _AIR,
             "tasmax tmax tx mx2t mx2t3 mx2t6 mx2t24 tmax_2m t2max t2mmax "
             "maximum_2m_temperature_since_previous_post_processing",
             statistic="maximum", extreme_of="t2m", **_SCREEN),
    Quantity("d2m", "K", "dew_point_temperature", "2 m dew point", _AIR,
             "2d td_2m 2m_dewpoint_temperature", at_most="t2m", lapse_rate=0.004,
             display_units="°C", hazards=("humidity", "dry air"), map_range=(253.15, 303.15)),
    Quantity("r2m", "%", "relative_humidity", "2 m relative humidity", (-100.0, 200.0), "2r",
             kept_names="hurs rh rh2m r2 relhum_2m relative_humidity_2m", bounds=(0.0, 100.0),
             diurnal=True, hazards=("humidity", "dry air"), map_range=(0, 100)),
    Quantity("q2m", "kg kg-1", "specific_humidity", "2 m specific humidity", (-0.01, 0.1),
             kept_names="huss 2sh sh2 q2", bounds=NOT_NEGATIVE),
    Quantity("wet_bulb", "K", "wet_bulb_temperature", "wet-bulb temperature", _AIR,
             at_most="t2m", **_SCREEN),
    Quantity("heat_index", "K", "heat_index_of_air_temperature", "heat index", (130.0, 700.0),
             **_SCREEN),
    Quantity("wind_chill", "K", "wind_chill_of_air_temperature", "wind chill", _AIR,
             at_most="t2m", **_SCREEN),
    Quantity("tp", "mm", "lwe_thickness_of_precipitation_amount", "precipitation", (0.0, 5e4),
             "pr rr prcp precip precipitation rain rainfall ppt apcp prate tot_prec "
             "precipitationcal tprate "
             "tp06 total_precipitation_6hr total_precipitation_12hr total_precipitation_24hr "
             "total_precipitation precipitation_amount precipitation_flux lwe_precipitation_rate "
             "lwe_thickness_of_precipitation_amount thickness_of_rainfall_amount",
             statistic="sum", bounds=NOT_NEGATIVE, multiplicative=True, trace=WET,
             conserved="total", hazards=("rain", "dry spell")),
    Quantity("snowfall", "mm", "lwe_thickness_of_snowfall_amount", "snowfall as water", (0.0, 5e4),
             kept_names="prsn sf", statistic="sum", bounds=NOT_NEGATIVE, multiplicative=True,
             trace=WET, conserved="total", at_most="tp", hazards=("snow", "lack of snow")),
    Quantity("pet", "mm", "", "potential evaporation", (-100.0, 1e4), statistic="sum",
             bounds=NOT_NEGATIVE, diurnal=True),
    Quantity("ssrd", "J m-2", "integral_wrt_time_of_surface_downwelling_shortwave_flux_in_air",
             "solar radiation", (-1e6, 1e11), kept_names="rsds dswrf sdswrf swdown",
             statistic="sum", bounds=NOT_NEGATIVE, diurnal=True, coarseness=1e5),
    Quantity("strd", "J m-2", "integral_wrt_time_of_surface_downwelling_longwave_flux_in_air",
             "thermal radiation", (-1e6, 1e11), kept_names="rlds dlwrf sdlwrf glw",
             statistic="sum", bounds=NOT_NEGATIVE, coarseness=1e5),
    Quantity("total_cloud", "%", "cloud_area_fraction", "cloud cover", (-100.0, 200.0),
             kept_names="tcc clt", bounds=(0.0, 100.0), map_range=(0, 100)),
    Quantity("elevation", "m", "surface_altitude", "surface height", (-11100.0, 9000.0),
             "orog orography hsurf dem elev altitude alt topo topography surface_altitude "
             "surface_geopotential geopotential_at_surface"),
    Quantity("msl", "Pa", "air_pressure_at_mean_sea_level", "sea-level pressure", (7e4, 1.3e5),
             "psl slp mslp prmsl mean_sea_level_pressure air_pressure_at_mean_sea_level "
             "air_pressure_at_sea_level", map_range=(95e3, 105e3)),
    Quantity("sp", "Pa", "surface_air_pressure", "surface pressure", (2e4, 1.5e5),
             "ps psfc surface_pressure surface_air_pressure", hydrostatic=True),
    Quantity("u10", "m s-1", "eastward_wind", "10 m eastward wind", _WIND,
             "10u u10m uas 10m_u_component_of_wind", **_FLOW),
    Quantity("v10", "m s-1", "northward_wind", "10 m northward wind", _WIND,
             "10v v10m vas 10m_v_component_of_wind", **_FLOW),
    Quantity("si10", "m s-1", "wind_speed", "10 m wind speed", _WIND, "10si",
             kept_names="sfcwind wspd wind_speed_10m", bounds=NOT_NEGATIVE,
             components=("u10", "v10"), **_SPEED),
    Quantity("gust", "m s-1", "wind_speed_of_gust", "wind gust", _WIND,
             "10fg fg10 i10fg instantaneous_10m_wind_gust",
             kept_names="wsgsmax i10fg instantaneous_10m_wind_gust",
             bounds=NOT_NEGATIVE, at_least="si10", **_SPEED),
    Quantity("wdir10", "degrees", "wind_from_direction", "10 m wind direction", (-360.0, 360.0),
             "10wdir", kept_names="wdir wind_direction wind_direction_10m", bounds=(0.0, 360.0),
             circular=True, colours="twilight", map_range=(0, 360)),
    Quantity("u100", "m s-1", "eastward_wind", "100 m eastward wind", _WIND,
             "100u u100m 100m_u_component_of_wind", **_FLOW),
    Quantity("v100", "m s-1", "northward_wind", "100 m northward wind", _WIND,
             "100v v100m 100m_v_component_of_wind", **_FLOW),
    Quantity("tcwv", "kg m-2", "atmosphere_mass_content_of_water_vapor", "column water vapour",
             (-150.0, 300.0),
             "prw pwat total_column_water_vapour atmosphere_mass_content_of_water_vapor",
             bounds=NOT_NEGATIVE),
    Quantity("t", "K", "air_temperature", "temperature", (100.0, 400.0),
             "ta air temperature temp air_temperature", on_levels=True, **_WARMTH),
    Quantity("u", "m s-1", "eastward_wind", "eastward wind", _WIND,
             "ua uwnd u_component_of_wind eastward_wind", on_levels=True),
    Quantity("v", "m s-1", "northward_wind", "northward wind", _WIND,
             "va vwnd v_component_of_wind northward_wind", on_levels=True),
    Quantity("z", "m2 s-2", "geopotential", "geopotential", (-2e4, 1e6),
             "zg gh hgt geopotential geopotential_height", on_levels=True),
    Quantity("q", "kg kg-1", "specific_humidity", "specific humidity", (-0.01, 0.1),
             "hus shum specific_humidity", on_levels=True, bounds=NOT_NEGATIVE),
    Quantity("r", "%", "relative_humidity", "relative humidity", (-200.0, 400.0),
             "hur rh rhum relative_humidity", on_levels=True, bounds=NOT_NEGATIVE),
]}
# fmt: on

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


def register_quantity(quantity: Quantity) -> None:
    """Add a row to the table, for the life of this process.

    The verbs then read its aliases and units, and treat it as the row says.

    Examples
    --------
    >>> import xdownscale as xd
    >>> xd.register_quantity(xd.Quantity("melt", "mm", "", "snow melt", statistic="sum"))
    """
    if quantity.statistic not in (None, *(known := ("sum", "mean", "minimum", "maximum"))):
        raise InputError(
            f"Unknown statistic={quantity.statistic!r}. {choices(quantity.statistic, known)}"
        )
    keys = [(name, quantity.on_levels) for name in (quantity.name, *quantity.aliases.split())]
    keys = [(name.lower(), on_levels) for name, on_levels in keys]
    if taken := [key[0] for key in keys if _BY_NAME.get(key, quantity.name) != quantity.name]:
        raise InputError(f"The names {taken} belong to another quantity. Choose others.")
    QUANTITIES[quantity.name] = quantity
    _BY_NAME.update(dict.fromkeys(keys, quantity.name))
    split_level.cache_clear()


def quantity_named(name: object) -> Quantity:
    """The row of a standard or flat name. Any other name gets a row with no special behaviour."""
    name = str(name)
    return QUANTITIES.get(quantity_of(name)) or Quantity(name, "", "", name)


def extremes_of(name: str) -> dict[str, str]:
    """The names of a quantity's extremes, by statistic: ``{"minimum": "t2m_min", ...}``."""
    return {str(q.statistic): q.name for q in QUANTITIES.values() if q.extreme_of == name}


def is_on_levels(name: object) -> bool:
    """Whether a name is the standard one of a quantity on pressure levels, as ``t`` is."""
    return name in QUANTITIES and QUANTITIES[str(name)].on_levels


def identify(name: object, *, on_levels: bool = False) -> str | None:
    """The quantity that a name or an alias stands for, if any."""
    return _BY_NAME.get((str(name).lower(), on_levels))


def at_height(quantity: str, metres: float) -> str | None:
    """The quantity that ``t``, ``u`` or ``v`` is at a height above the ground, if there is one."""
    return _AT_HEIGHT.get((quantity, round(metres)))


@lru_cache(maxsize=4096)
def split_level(name: str) -> tuple[str, int] | None:
    """The quantity and the level in hPa of a flat name such as ``t850`` or ``u_100hPa``.

    Bare digits count only for the usual levels, and never in a name such as ``u100``, which is
    the wind at 100 m.
    """
    name = name.lower()
    parts = re.fullmatch(r"(.+?)_?(\d+)hpa", name)
    if not parts:
        parts = re.fullmatch(r"([a-z]+)_?(\d+)", name)
        if not parts or (name, False) in _BY_NAME or int(parts[2]) not in _FLAT_LEVELS:
            return None
    quantity = _BY_NAME.get((parts[1], True))
    return (quantity, int(parts[2])) if quantity else None


def flat_name(quantity: str, level: float) -> str:
    """The name of a quantity on a level in hPa: ``t850``, or ``u_100hPa`` if digits won't do."""
    short, explicit = f"{quantity}{level:g}", f"{quantity}_{level:g}hPa"
    return explicit if split_level(explicit) and not split_level(short) else short


def standard_spelling(name: str) -> str:
    """A name as the standard form spells it (``u10m`` is ``u10``); an unknown one as it is."""
    if flat := split_level(name):
        return flat_name(*flat)
    return identify(name) or identify(name, on_levels=True) or name


def quantity_of(name: str) -> str:
    """``t`` for ``t850``; any other name as it is."""
    return (split_level(name) or (name,))[0]


def quantity_under_own_name(name: object, attrs: Mapping[Any, Any]) -> Quantity | None:
    """The quantity of a variable that keeps its name and units, or that it is an extreme of."""
    name, stated = str(name).lower(), str(attrs.get("standard_name"))
    names = {name, name.removesuffix("min").removesuffix("max")}
    amount = stated.replace("_flux", "_amount")
    labels = stated, f"integral_wrt_time_of_{stated}", f"lwe_thickness_of_{amount}"
    for row in QUANTITIES.values():
        if row.kept_names and (names & set(row.kept_names.split()) or row.standard_name in labels):
            return row
    return None
