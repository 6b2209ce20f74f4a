"""Picks what a figure shows: one variable, one label of each dimension, and words for them."""

from collections.abc import Collection, Hashable, Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from xdownscale.errors import InputError, MissingVariableError, choices
from xdownscale.fields import intervals, times
from xdownscale.fields.containers import Data, as_dataset
from xdownscale.fields.directions import components, direction, is_direction
from xdownscale.fields.quantities import identify
from xdownscale.grids import sphere
from xdownscale.grids.grid import Grid, no_overlap
from xdownscale.ops.space import Space, field_names, with_neighbours_adjacent, with_terrain
from xdownscale.ops.standardize import standard_dataset
from xdownscale.plotting.canvas import BASELINE, colour, text
from xdownscale.verification.table import describe, label


def one_field(data: xr.Dataset | xr.DataArray, variable: str | None) -> xr.DataArray:
    """A variable in the standard form, by default the first, with any terrain as a coordinate."""
    dataset = with_neighbours_adjacent(standard_dataset(data, differences="any"))
    names = field_names(dataset) or [str(name) for name in dataset.data_vars]
    name = next(iter(names), None) if variable is None else variable
    if name is not None and name not in dataset:
        name = identify(name)
    if name not in dataset:
        raise MissingVariableError(f"There is no {variable!r} to draw. {choices(variable, names)}")
    return with_terrain(dataset)[name]


def one_score(
    scores: xr.Dataset | xr.DataArray, name: str | None, metric: str | None = None
) -> xr.DataArray:
    """The score called ``name``; or, with ``metric``, that score of the quantity ``name``."""
    scores = as_dataset(scores)
    held = [str(key) for key, variable in scores.data_vars.items() if "score" in variable.attrs]
    if metric is not None:
        held = [key for key in held if key == f"{scores[key].attrs['quantity']}_{metric}"]
        name = None if name is None else f"{name}_{metric}"
    if not held:
        raise MissingVariableError(
            f"Found no {metric or 'scores'} to draw. Pass the result of verify"
            + (f", with {metric!r} among its metrics." if metric else ".")
        )
    if name is not None and name not in held:
        raise MissingVariableError(f"There is no score {name!r}. {choices(name, held)}")
    return scores[name or held[0]]


def select(data: Data, selection: Mapping[str, Any]) -> Data:
    """Select by label; ``time`` also means valid time, and ``threshold`` the variable's own.

    Numbers for ``lat`` and ``lon`` pick the nearest cell or station.
    """
    if all(isinstance(selection.get(key), Real) for key in ("lat", "lon")):
        selection = dict(selection)
        data = nearest_point(data, selection.pop("lat"), selection.pop("lon"))
    for key, wanted in sorted(selection.items(), key=lambda item: item[0] == "time"):
        dim = next((str(d) for d in data.dims if str(d).endswith(f"_{key}")), key)
        dim = key if key == "time" or key in data.dims else dim
        if key == "time" and "time" not in data.dims and "valid_time" in data.coords:
            if data["valid_time"].ndim > 1:
                raise InputError("A valid time falls in several runs. Choose one with init_time=.")
            dim = "lead_time"
            labels = data.swap_dims(lead_time="valid_time") if dim in data.dims else data
            data = _pick(labels, "valid_time", wanted)
            data = data.swap_dims(valid_time=dim) if "valid_time" in data.dims else data
        else:
            data = _pick(data, dim, wanted)
    return data


def nearest_point(data: Data, lat: float, lon: float) -> Data:
    """The cell that holds a position, or the station nearest it."""
    grid = Space.of(data).require_positions("Choosing a position")
    point = Grid(np.array([lat]), np.array([lon]), ("point",))
    cells = grid.has_cells
    if cells and not grid.covers(*grid.locate(point)).all():
        raise no_overlap(grid, point, ("data", "position"))
    nearest = np.unravel_index(sphere.nearest(grid.vectors, point.vectors)[1].item(), grid.shape)
    return data.isel(dict(zip(grid.dims, nearest, strict=False)))


def _pick(data: Data, dim: str, wanted: Any) -> Data:
    if dim not in data.dims:
        raise InputError(f"Cannot select along {dim!r}. {choices(dim, map(str, data.dims))}")
    try:
        picked = data.sel({dim: wanted})
        if not picked.sizes.get(dim, 1):
            raise KeyError(wanted)
    except (KeyError, IndexError, TypeError, ValueError):
        held = [label(value) for value in data[dim].values]
        listing = ", ".join(held) if len(held) < 9 else f"{held[0]} to {held[-1]}"
        raise InputError(f"There is no {wanted!r} along {dim!r}. Choose from {listing}.") from None
    return picked


def only(data: xr.DataArray, dims: Collection[Hashable]) -> xr.DataArray:
    """The data on no dimensions but ``dims``; another that has several labels is an error."""
    extra = [dim for dim in data.dims if dim not in dims]
    for dim in extra:
        if data.sizes[dim] > 1:
            example = label(data[dim].values[0]).replace(" h", "h")
            example = example if data[dim].dtype.kind in "iuf" else repr(example)
            raise InputError(
                f"{data.name!r} has {data.sizes[dim]} labels along {dim!r}, and this figure shows "
                f"one. Choose it, as in {dim}={example}."
            )
    return data.squeeze(extra)


def central(field: xr.DataArray) -> tuple[xr.DataArray, str]:
    """The field itself, or the mean of its members with words that say so."""
    if "member" not in field.dims:
        return field, ""
    words = f"mean of {field.sizes['member']} members" * (field.sizes["member"] > 1)
    return _mean(field, "member"), words


def _mean(field: xr.DataArray, dim: Hashable) -> xr.DataArray:
    """The mean along a dimension; of directions, that of their unit vectors."""
    mean = field.mean([dim], skipna=False, keep_attrs=True)
    if not is_direction(field.name, field.attrs):
        return mean
    axis = field.get_axis_num(dim)
    return mean.copy(data=direction(*(part.mean(axis) for part in components(field.data))))


def snapshot(field: xr.DataArray) -> tuple[xr.DataArray, str]:
    """One map, and words for it: over several steps, the total of rain or the mean of the rest."""
    axis = times.time_axis(field)
    field, members = central(only(field, {*Space.of(field).dims, "member", axis}))
    when = period(field)
    if axis in field.dims:
        summed = intervals.statistic(field) == "sum"
        when = f"{'total' if summed else 'mean'}, {when}" if field.sizes[axis] > 1 else when
        field = field.sum(axis, skipna=False, keep_attrs=True) if summed else _mean(field, axis)
    return field, ", ".join(filter(None, (when, members)))


def period(field: xr.DataArray) -> str:
    """The instant, or the stretch of time, that a standard-form variable covers."""
    stamps = times.valid_times(field)
    if stamps is None:
        return ""
    start = end = times.seconds(stamps)
    if intervals.interval_known(field):
        start, end = (start + side for side in intervals.offsets(field))
    return stretch(*times.dates([start.min(), end.max()], stamps.values))


def stretch(start: Any, end: Any) -> str:
    """Two times in words."""
    first, last = (label(one)[:16] for one in (start, end))
    if first == last:
        return f"{first} UTC"
    return f"{first} to {last[11:] if last[:10] == first[:10] else last} UTC"


def qualifiers(score: xr.DataArray) -> str:
    """Words for the labels that were selected."""
    named = ("neighbourhood", "quantile", "forecast", "region", "lead_time", "time", "season")
    return ", ".join(
        describe(coord)
        for name, coord in score.coords.items()
        if not coord.ndim and (name in named or str(name).endswith("_threshold"))
    )


def iter_forecasts(
    scores: xr.Dataset | xr.DataArray, names: list[Hashable], selection: Mapping[str, Any]
) -> Iterator[tuple[dict[str, Any], list[xr.DataArray]]]:
    """For each forecast, and then the baseline: how to draw it, and its variables ``names``."""
    scores = as_dataset(scores)
    absent = [name for name in names if name not in scores]
    if absent:
        raise MissingVariableError(f"This figure also needs {absent}. Add it to verify's metrics.")
    twins = [f"{name}_baseline" for name in names]
    compared = all(twin in scores for twin in twins)
    chosen = select(scores[[*names, *twins * compared]], selection).compute()
    several = "forecast" in chosen.dims
    for number in range(chosen.sizes.get("forecast", 1)):
        one = chosen.isel(forecast=number, drop=True) if several else chosen
        name = chosen["forecast"].values[number] if several else "forecast" * compared
        yield {"color": colour(number), "label": text(name)}, [one[key] for key in names]
    if compared:
        yield {"color": BASELINE, "label": "baseline"}, [chosen[twin] for twin in twins]


def hours(lead_time: xr.DataArray) -> np.ndarray:
    """Lead times as hours."""
    return times.seconds(lead_time) / times.HOUR
