"""The one alignment of two data sets: by coordinate values in space, by interval in time."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.errors import GridError, IntervalError
from xdownscale.fields import intervals, times
from xdownscale.fields.containers import Data
from xdownscale.fields.times import HOUR
from xdownscale.grids import sphere
from xdownscale.grids.axis import TOLERANCE, Axis
from xdownscale.grids.grid import Grid
from xdownscale.ops.crop import as_slice
from xdownscale.ops.space import spatial_coords
from xdownscale.ops.windows import Windows


def align(other: xr.DataArray, reference: xr.DataArray) -> xr.DataArray:
    """One standard-form variable on the points and intervals of another."""
    return match_times(match_points(other, reference), reference)


def match_points(other: Data, reference: xr.Dataset | xr.DataArray) -> Data:
    """``other`` at the points of ``reference``, in its order and with its coordinates.

    Both are in the standard form. ``other`` may have more points, but none may be absent.
    """
    if "lat" not in reference.coords or "lat" not in other.coords:
        return _match_labels(other, reference)
    ours, theirs = Grid.of(reference), Grid.of(other)
    indexers: dict[Hashable, object] | None = {}
    if ours != theirs or ours.dims != theirs.dims:
        indexers = _indexers(theirs, ours, other, reference)
    if indexers is None:
        raise GridError(
            f"The two data sets lie on different points: {ours}, and {theirs}. Put one on the "
            "other's points with regrid, as in truth.ews.regrid(forecast), or crop the larger."
        )
    stale, coords = (
        {
            k: v
            for k, v in spatial_coords(data, grid).items()
            if k in data.coords and k != "elevation"
        }
        for data, grid in ((other, theirs), (reference, ours))
    )
    if not indexers and coords.keys() <= other.coords.keys() and _identical(stale, coords):
        return other.copy(deep=False)
    return other.drop_vars(stale).isel(indexers).assign_coords(coords)


def _identical(one: Mapping[Any, xr.Variable], other: Mapping[Any, xr.Variable]) -> bool:
    return one.keys() == other.keys() and all(
        one[key].dtype == other[key].dtype and one[key].identical(other[key], _equal) for key in one
    )


def _equal(one: Any, other: Any) -> bool:
    """Far quicker than xarray's own test. Lazy arrays are not read, and so count as different."""
    if not (isinstance(one, np.ndarray) and isinstance(other, np.ndarray)):
        return False
    return np.array_equal(one, other, equal_nan=one.dtype.kind in "fmM")


def _match_labels(other: Data, reference: xr.Dataset | xr.DataArray) -> Data:
    """Without positions, stations match by name and other dimensions by their labels or size."""
    for dim in set(reference.dims) & set(other.dims) - {"time", "lead_time", "init_time", "member"}:
        if dim in reference.indexes and dim in other.indexes:
            index = other.indexes[dim].get_indexer(reference.indexes[dim])
        else:
            index = np.arange(other.sizes[dim]) - (other.sizes[dim] != reference.sizes[dim])
        if (index < 0).any():
            raise GridError(
                f"The two data sets differ along {dim!r}, and one has no latitude and longitude to "
                "regrid by. Give both the same labels."
            )
        other = other.isel({dim: as_slice(index)})
    return other


def _indexers(
    theirs: Grid, ours: Grid, other: xr.Dataset | xr.DataArray, reference: xr.Dataset | xr.DataArray
) -> dict[Hashable, object] | None:
    """What selects our points from theirs; None if some are absent, or the cells differ in size."""
    if theirs.separable and ours.separable:
        picks = [
            _on_axis(axis, wanted.ravel())
            for axis, wanted in zip(theirs.axes, (ours.lat, ours.lon), strict=True)
        ]
        if picks[0] is None or picks[1] is None:
            return None
        return {
            old: as_slice(pick) if old == new else xr.Variable([new], pick)
            for old, new, pick in zip(theirs.dims, ours.dims, picks, strict=True)
            if pick is not None
        }
    points, nodes = ours.vectors, theirs.vectors
    cells = [grid.spacing for grid in (ours, theirs) if not grid.is_points]
    tolerance = 0.02 * min(cells) if cells else 10 * TOLERANCE * sphere.KM_PER_DEGREE
    index = sphere.nearest(nodes, points)[1]
    if (
        "station" in other.indexes
        and "station" in reference.indexes
        and other.indexes["station"].is_unique
    ):
        named = other.indexes["station"].get_indexer(reference.indexes["station"])
        same_place = sphere.distance(nodes[:, named], points) <= tolerance
        index = np.where((named >= 0) & same_place, named, index)  # two may share a position
    distance = sphere.distance(nodes.reshape(3, -1)[:, index], points)
    if not (distance <= tolerance).all() or (len(cells) == 2 and max(cells) > 1.2 * min(cells)):
        return None
    if ours.dims == theirs.dims and np.array_equal(
        index, np.arange(theirs.size).reshape(theirs.shape)
    ):
        return {}
    picked = np.unravel_index(index, theirs.shape) if theirs.dims else ()
    return {
        dim: xr.Variable(ours.dims, pick) for dim, pick in zip(theirs.dims, picked, strict=True)
    }


def _on_axis(axis: Axis, wanted: Array) -> Array | None:
    """Where each wanted value is stored; None unless they are a run of the axis's own values."""
    rank = axis.rank(wanted)
    tolerance = max(0.02 * np.diff(axis.edges).min(), TOLERANCE / 2)
    gap = np.abs(axis.near(wanted) - axis.values[rank])
    runs = np.diff(np.unique(rank))
    # Every other point of a finer grid is another grid: its cells are not the same ground.
    if (gap > tolerance).any() or (runs > 1).sum() > axis.periodic:
        return None
    return axis.order[rank]


def match_times(other: xr.DataArray, reference: xr.DataArray) -> xr.DataArray:
    """``other`` over the intervals of ``reference``, on its time dimensions.

    Shorter intervals are combined where they fill a longer one; where they do not, or the time is
    absent, the result is missing. No time in common is an error.
    """
    axis, their_axis = times.time_axis(reference), times.time_axis(other)
    if axis is None or their_axis is None:
        if their_axis in other.dims or axis in reference.dims:
            raise IntervalError("Only one of the two data sets has times. Give both, or neither.")
        return other
    how, theirs = intervals.statistic(reference), intervals.statistic(other)
    if (how == "point") != (theirs == "point"):
        raise IntervalError(
            f"{reference.name!r} holds instants in one data set and each interval's "
            f"{how if theirs == 'point' else theirs} in the other. Gather the instants first, with "
            "accumulate('1D'); or, if one is mislabelled, set its cell_methods."
        )
    temporal = {*times.TIME_DIMS, "valid_time", *intervals.interval_names(reference.name)}
    alike = other.dims == tuple(dim for dim in reference.dims if dim in other.dims)
    if alike and axis in other.indexes and other.indexes[axis].is_unique:
        held_by = [
            {k: v for k, v in x.coords.variables.items() if k in temporal}
            for x in (other, reference)
        ]
        if held_by[0][axis].dtype.kind in "mM" and _identical(*held_by):
            return other
    template = times.valid_times(reference)
    assert template is not None
    by_run = "init_time" in other.dims
    if by_run:
        if axis != "lead_time":
            raise IntervalError("Several runs cannot be matched to a series. Select one init_time.")
        runs = reference["init_time"]
        other = other.drop_vars("valid_time").reindex(init_time=np.atleast_1d(runs.values))
        other = other if runs.ndim else other.isel(init_time=0)
        template, held = reference["lead_time"], times.seconds(other["lead_time"])
    else:
        held = _in_calendar(times.valid_times(other), template)
    wanted = xr.Variable(template.dims, times.seconds(template))
    spans, bounds = (held, held), [wanted, wanted]
    # Two unknown intervals are the same product at the same stamps.
    if intervals.interval_known(reference) or intervals.interval_known(other):
        start, end = intervals.offsets(other)
        spans = (held + start, held + end)
        dims = reference[axis].dims
        bounds = [wanted + xr.Variable(dims, side) for side in intervals.offsets(reference)]
    windows = Windows(
        (np.atleast_1d(spans[0]), np.atleast_1d(spans[1])),
        (bounds[0].values.ravel(), bounds[1].values.ravel()),
    )
    if not windows.complete.any():
        raise IntervalError(
            f"{reference.name!r} has no time in common: one data set has {_extent(reference)}, the "
            f"other {_extent(other)}. Check the dates and day_start, and accumulate the one with "
            "the shorter intervals."
        )
    variable = (
        other.variable
        if their_axis in other.dims
        else other.variable.set_dims([their_axis, *other.dims])
    )
    combined = windows.combine(variable, their_axis, theirs, other.name).transpose(their_axis, ...)
    values = combined.data.reshape(wanted.shape + combined.shape[1:])
    coords = {
        k: v
        for k, v in other.coords.variables.items()
        if k not in temporal and their_axis not in v.dims
    }
    coords |= {k: v for k, v in reference.coords.variables.items() if k in temporal}
    result = xr.DataArray(values, coords, wanted.dims + combined.dims[1:], other.name, other.attrs)
    return result.transpose(*(dim for dim in reference.dims if dim in result.dims), ...)


def _in_calendar(stamps: xr.DataArray | None, like: xr.DataArray) -> times.Seconds:
    """Seconds of the same dates in another calendar; a date that it lacks matches nothing."""
    assert stamps is not None
    own = times.seconds(stamps)
    if stamps.dtype.kind == like.dtype.kind == "M" or stamps.dt.calendar == like.dt.calendar:
        return own
    series = xr.DataArray(np.arange(stamps.size), {"time": np.atleast_1d(stamps.values)})
    moved = series.convert_calendar(like.dt.calendar, align_on="date")
    result = own.ravel() + 2**60
    result[moved.values] = times.seconds(moved["time"])
    return result.reshape(own.shape)


def _extent(variable: xr.DataArray) -> str:
    stamps = np.asarray(
        times.valid_times(variable)
        if "valid_time" in variable.coords or "time" in variable.coords
        else variable["init_time"]
    )
    kind = "values"
    if intervals.interval_known(variable):
        start, end = (side.flat[0] / HOUR for side in intervals.offsets(variable))
        kind = (
            "instants" if start == end else f"intervals from {start:+g} to {end:+g} h round stamps"
        )
    return f"{kind} from {str(stamps.min())[:16]} to {str(stamps.max())[:16]}"
