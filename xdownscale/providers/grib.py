"""From the headers of GRIB fields to variables: what each is called, and what it holds.

The WMO's tables are read first, and then what the producing centre adds to them.
"""

from collections import defaultdict
from collections.abc import Iterable

from xdownscale.fields.quantities import (
    Quantity,
    at_height,
    extremes_of,
    identify,
    quantity_named,
)
from xdownscale.fields.times import DAY, HOUR
from xdownscale.providers.ecmwf import amend_ecmwf_field
from xdownscale.providers.ncep import amend_ncep_field
from xdownscale.providers.wmo_grib import STATISTICS, GribField, Header, read_field

_CENTRES = {7: amend_ncep_field, 34: amend_ncep_field, 98: amend_ecmwf_field}
_NEAR_GROUND = ("heightAboveGround", "surface")
_RAIN_RATES = ("tprate", "avg_tprate", "mtpr")
_WINDS = {"u", "v", "u10", "v10", "u100", "v100"}
_EAST_AND_NORTH = ("regular_", "reduced_", "mercator", "healpix")  # the grids whose axes point so


def describe_field(get: Header) -> GribField | None:
    """What a field holds; None for a placeholder, such as a total over no time at the start."""
    found = read_field(get)
    archived = get("marsClass") is not None  # other centres' fields in ECMWF's archive
    if amend := _CENTRES.get(98 if archived else get("centre:int")):
        amend(found, get)
    if found.statistic in STATISTICS and found.start == found.end == 0:
        return None
    if found.statistic not in (None, "point", *STATISTICS):
        found.products.append(found.statistic)
        found.statistic = None
    if found.end <= found.start:
        found.start, found.statistic = found.end, "point"
    _name_quantity(found, get)
    _settle_statistic(found, get)
    if found.products:  # a probability of a total is no total, so it keeps only its period
        found.name, found.statistic = "_".join([found.name, *found.products]), None
    return found


def _quantity_name(name: str) -> str | None:
    return identify(name, on_levels=True) or identify(name)


def _quantity(found: GribField) -> Quantity:
    return quantity_named(identify(found.name, on_levels=found.surface == "level"))


def _name_quantity(found: GribField, get: Header) -> None:
    """Give one name to the parameters that are one quantity."""
    if found.name.startswith("avg_") and _quantity_name(found.name[4:]):
        found.name = found.name[4:]
        found.name = _quantity(found).name if found.name[0].isdigit() else found.name
    if found.name == "z" and found.surface == "surface":
        found.name = "surface_geopotential"
    if found.surface == "heightAboveGround":
        found.name = at_height(found.name, found.level) or found.name
    if found.surface in _NEAR_GROUND:
        quantity = _quantity(found)
        inner = found.within[0] if found.within else None
        extreme = extremes_of(quantity.name).get(inner or str(found.statistic))
        if extreme or quantity.extreme_of:  # the IFS goes on from mx2t3 to mx2t6
            found.name, found.within = extreme or quantity.name, None
    if found.name in _WINDS and get("uvRelativeToGrid"):
        found.name += "" if get("gridType").startswith(_EAST_AND_NORTH) else "_grid"


def _settle_statistic(found: GribField, get: Header) -> None:
    """Reconcile the header's statistic with the quantity's own."""
    quantity = _quantity(found)
    inner, each = found.within or (None, 0)
    lasting = found.end > found.start
    if inner not in (None, "sum", "mean", found.statistic):
        found.products.append(f"{found.statistic}_of_{inner}")
    elif inner == "sum" and found.statistic == "mean" and each:
        found.units = f"{found.units}/({each} s)" if each != DAY else f"{found.units} day-1"
    elif quantity.is_amount:
        _settle_amount(found, each, get)
    elif (inner, each) == (None, DAY) and found.init % DAY:  # such as a month's noons
        found.products.append(f"{found.statistic}_at_{found.init % DAY // HOUR:02}utc")
    elif quantity.statistic and not (found.statistic == "mean" and found.end - found.start > DAY):
        found.statistic = quantity.statistic if lasting else None
    elif inner == "sum" and found.statistic != "sum":
        found.products.append(f"{found.statistic}_of_sum")


def _settle_amount(found: GribField, each: int, get: Header) -> None:
    is_rate = found.units.endswith(("s**-1", "W m**-2"))
    if found.statistic in ("minimum", "maximum"):
        found.products.append(found.statistic)
    elif found.statistic in (None, "point"):
        found.statistic = "sum" if found.end > found.start else None
    elif found.statistic == "sum" and is_rate and get("edition") == 2:
        found.units += " s"  # the sum of a rate over time
    elif found.statistic == "mean" and not is_rate:
        if each:
            found.units = f"{found.units}/({each} s)"
        elif found.end - found.start > DAY:  # a mean of totals over times that are not stated
            found.products.append("mean")


def cell_methods(found: GribField) -> str | None:
    """The field's statistic over time, in CF's words."""
    own = quantity_named(found.name).statistic
    if found.statistic == "mean" and own in ("minimum", "maximum"):
        return f"time: {own} within days time: mean over days"
    return found.statistic and f"time: {found.statistic}"


def tell_apart(fields: list[GribField]) -> None:
    """Add suffixes to the names of the fields that share a name, but are different things."""
    if not any(_quantity(group[0]).name == "tp" for group in _by_name(fields)):
        for found in fields:  # seasonal forecasts give rain only as a mean rate
            if found.name in _RAIN_RATES and found.statistic == "mean":
                found.name = "prate"
    for group in _by_name(fields):
        exact = {(found.surface, found.level) for found in group if not found.any_surface}
        for found in group:  # a series may go on from one edition to the other
            if found.any_surface and len(exact) == 1 and min(exact)[0] != "level":
                found.surface, found.level = min(exact)
        plain = _plain_surface(group[0].name, {found.surface for found in group})
        for found in group:
            found.name += "" if found.surface == plain else f"_{found.surface}"
    for group in _by_name(fields):
        held = {found.statistic for found in group}
        # An amount is wanted over its interval, and anything else as an instant.
        order = [*STATISTICS, "point", None]
        order = order if _quantity(group[0]).is_amount else ["point", None, *order]
        first = next(statistic for statistic in order if statistic in held)
        members = any(found.member is not None for found in group)
        for found in group:
            if found.statistic != first:
                found.name += f"_{found.statistic if found.statistic in STATISTICS else 'instant'}"
            found.name += "_ensemble_mean" if members and found.member is None else ""
    for group in _by_name(fields):
        _add_traits(group)


def _by_name(fields: Iterable[GribField]) -> list[list[GribField]]:
    groups = defaultdict(list)
    for found in fields:
        groups[found.name].append(found)
    return list(groups.values())


def _plain_surface(name: str, surfaces: set[str]) -> str:
    """The kind of level on which a parameter keeps its own name."""
    if identify(name.removesuffix("_grid"), on_levels=True):
        return "level"
    return next((kind for kind in ("level", *_NEAR_GROUND) if kind in surfaces), min(surfaces))


def _add_traits(group: list[GribField]) -> None:
    """Tell apart layers with one top, a spectrum's bins, and products for several windows."""
    traits, windows = defaultdict(set), defaultdict(set)
    for found in group:
        traits[found.level, found.init, found.end].add(found.traits)
        windows[found.init, found.end].add(found.start)
    clashing = any(len(held) > 1 for held in traits.values()) and not _quantity_name(group[0].name)
    several = group[0].products and any(len(held) > 1 for held in windows.values())
    for found in group:
        if clashing:
            found.name += "".join(f"_{value:g}" for value in found.traits if value is not None)
        if several:
            found.name += f"_{(found.end - found.start) / HOUR:g}h"
