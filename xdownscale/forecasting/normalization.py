"""What a new forecaster takes from its data: the grid, what fields mean, scales and cycles."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from xdownscale.errors import InputError
from xdownscale.fields import intervals
from xdownscale.fields.conventions import LAT_ATTRS, LON_ATTRS
from xdownscale.fields.quantities import quantity_named
from xdownscale.fields.spec import DIFFERENCE_ATTRS, FieldSpec, is_difference
from xdownscale.fields.times import DAY, HOUR, year_days
from xdownscale.fields.units import conversion_between
from xdownscale.forecasting.series import StateSeries
from xdownscale.grids.grid import Grid
from xdownscale.grids.projections import find_crs
from xdownscale.ops.align import match_points

_MOST_PAIRS = 4000
_KEPT_ATTRS = ("units", "standard_name", "long_name", "cell_methods", *DIFFERENCE_ATTRS)


def ordered_positions(data: xr.Dataset) -> dict[str, np.ndarray]:
    """``lat`` and ``lon``, ordered so that neighbours in the array are neighbours on the ground."""
    grid = Grid.of(data)
    grid.require_cells("Training a forecaster")
    if not grid.separable:
        return {"lat": grid.lat, "lon": grid.lon}
    lat, lon = grid.lat[grid.axes[0].order, 0], grid.lon[0, grid.axes[1].order]
    return {"lat": lat[::-1].copy() if grid.lat[0, 0] > grid.lat[-1, 0] else lat, "lon": lon}


def grid_of(positions: Mapping[str, np.ndarray]) -> xr.Dataset:
    """The coordinates that :func:`ordered_positions` gave."""
    return xr.Dataset(
        coords={
            name: (name if positions[name].ndim == 1 else ("y", "x"), positions[name], attrs)
            for name, attrs in (("lat", LAT_ATTRS), ("lon", LON_ATTRS))
        }
    )


def field_record(field: xr.DataArray) -> dict[str, Any]:
    """A field's ``attrs``, and the ends of its interval in ``hours``: None if it does not say."""
    hours = None
    if intervals.interval_known(field):
        hours = [float(side[-1] / HOUR) for side in intervals.offsets(field)]
    attrs = {key: str(field.attrs[key]) for key in _KEPT_ATTRS if key in field.attrs}
    return {"attrs": attrs, "hours": hours}


def recorded_spec(name: str, record: Mapping[str, Any]) -> FieldSpec:
    """The meaning of a field, from what :func:`field_record` gave."""
    attrs, ends = record["attrs"], record["hours"]
    statistic = intervals.stated_statistic(attrs) or "point"
    hours = None if ends is None else ends[1] - ends[0]
    return FieldSpec(
        quantity_named(name), attrs.get("units"), statistic, hours, is_difference(attrs)
    )


def in_standard_units(
    records: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """A stored model's records and scales, with any field that was in its own units converted.

    That is a variable which has become a known quantity since the fit, and is now read as one.
    """
    records, means, stds = dict(records), arrays["means"].copy(), arrays["stds"].copy()
    for channel, (name, record) in enumerate(records.items()):
        stored, units = record["attrs"].get("units"), quantity_named(name).units
        if not (stored and units) or stored == units:
            continue
        if factors := conversion_between(stored, units, difference=is_difference(record["attrs"])):
            means[channel] = means[channel] * factors[0] + factors[1]
            stds[channel] *= factors[0]
            records[name] = record | {"attrs": record["attrs"] | {"units": units}}
    return records, {**arrays, "means": means, "stds": stds}


def state_coords(grid: xr.Dataset, data: xr.Dataset, records: Mapping[str, Any]) -> xr.Dataset:
    """The coordinates of a forecast state; ``data`` lends its axes and CRS if they fit."""
    coords = dict(grid.coords.variables)
    if (theirs := Grid.of(data)) == Grid.of(grid) and theirs.dims == Grid.of(grid).dims:
        names = {*theirs.dims, find_crs(data.variables)} & data.variables.keys()
        coords = {name: data.variables[name] for name in names} | coords
    for name, record in records.items():
        if record["hours"] != [0, 0]:
            start, end = np.multiply(record["hours"] or [np.nan] * 2, HOUR)
            coords.update(intervals.interval_coords(name, xr.Variable((), 0), start, end).items())
    return xr.Dataset(coords=coords)


def elevation_on(data: xr.Dataset, grid: xr.Dataset) -> dict[str, np.ndarray]:
    """The data's ``elevation`` on the model's grid, if it has one."""
    if "elevation" not in data.variables or data["elevation"].ndim != 2:
        return {}
    height = match_points(data["elevation"], grid).variable.transpose(*Grid.of(grid).dims)
    return {"elevation": height.values.astype(np.float32)}


def statistics(series: StateSeries, pairs: np.ndarray) -> dict[str, np.ndarray]:
    """Scales and fixed forcings, from pairs of training rows that are one step apart.

    ``means`` is a map of each channel; ``stds`` the size of its departures from that; ``changes``
    the size of one step's change, in units of ``stds``. ``fixed`` holds the network's constant
    inputs: three functions of latitude, and maps of each channel's mean and variability.
    """
    pairs = pairs[:: -(-len(pairs) // _MOST_PAIRS)]
    sums = 0.0
    for block in series.blocks(pairs):
        state, change = block[:, 0].astype(float), np.diff(block, axis=1)[:, 0].astype(float)
        terms = (np.isfinite(state), state, state**2, np.isfinite(change), change**2)
        sums = sums + np.stack([np.nansum(term, 0, float) for term in terms])
    count, total, squares, steps, moves = np.asarray(sums)
    if empty := [
        name for name, seen in zip(series.channels.names, steps, strict=True) if not seen.any()
    ]:
        raise InputError(
            f"{', '.join(empty)} has no values at two training times in a row. Leave it out with "
            "variables=."
        )
    grid = Grid.of(series.grid)

    def overall(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
        sum_, weight = ((x * grid.areas).sum((1, 2), keepdims=True) for x in (values, counts))
        return sum_ / weight

    level = overall(total, count)
    means = np.where(count > 0, total / np.maximum(count, 1), level)
    floor = np.maximum(1e-6 * np.abs(level), 1e-30)  # for a constant field
    stds = np.maximum(np.sqrt(overall(squares - means * total, count).clip(0)), floor)
    changes = np.maximum(np.sqrt(overall(moves, steps)), 1e-3 * stds)
    lat = np.radians(np.broadcast_to(grid.lat, grid.shape))
    climate = (means - level) / np.hypot(stds, means.std((1, 2), keepdims=True))
    variability = np.sqrt(moves / np.maximum(steps, 1)) / changes - 1
    fixed = [np.sin(lat), np.cos(lat), np.tanh(4 * lat), *climate, *variability.clip(max=3)]
    found = {"means": means, "stds": stds, "changes": changes / stds, "fixed": np.stack(fixed)}
    return {key: value.astype(np.float32) for key, value in found.items()}


def cycle_lengths(stamps: np.ndarray, clock: np.ndarray) -> list[float]:
    """The cycles, in seconds, that these training times show often enough to be learned."""
    found: list[float] = [DAY, DAY / 2] if np.unique(clock % DAY).size > 2 else []
    year = DAY * year_days(stamps)
    return [*found, year] if np.ptp(clock) > 2 * year - 2 * DAY else found


def cycles(clock: np.ndarray, lengths: list[float], grid: Grid) -> np.ndarray:
    """Each cycle's sine and cosine, (time, 2 * cycle, row, column); a day's are in solar time."""
    waves = np.empty((len(clock), 2 * len(lengths), *grid.shape), np.float32)
    for number, length in enumerate(lengths):
        daily = length <= DAY
        local = clock[:, None, None] % length + daily * grid.lon * DAY / 360
        angle = 2 * np.pi * local / length
        size = np.cos(np.radians(grid.lat)) ** 2 if daily else 1
        waves[:, 2 * number], waves[:, 2 * number + 1] = size * np.sin(angle), size * np.cos(angle)
    return waves
