"""From a run's GRIB messages to a forecast in the standard form, with a value for each step."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from xdownscale.fields import intervals, times
from xdownscale.fields.quantities import quantity_named, quantity_of
from xdownscale.fields.times import HOUR
from xdownscale.grids.regions import Region
from xdownscale.io import combining
from xdownscale.io.grib import open_grib
from xdownscale.io.sources.fetching import in_steps
from xdownscale.io.sources.products import Product, RunField
from xdownscale.ops.coordinates import with_valid_time
from xdownscale.ops.crop import cut
from xdownscale.ops.standardize import in_order, standard_dataset

_AS_THE_FIRST: dict = {"coords": "minimal", "compat": "override", "join": "exact"}


def forecast_of(
    product: Product, files: dict[RunField, Path], hours: Sequence[int], box: Region | None
) -> xr.Dataset:
    """The fields as dask arrays. Those of a ``box`` are decoded now, and only it is kept.

    The control is read apart from the other members, since it may come from another stream.
    """
    groups: dict[str, dict[bool, list[RunField]]] = defaultdict(lambda: defaultdict(list))
    for field in files:
        groups[quantity_of(field.name)][field.member > 0].append(field)
    variables = []
    for name, halves in groups.items():
        parts = []
        for fields in halves.values():
            part = _variable(product, name, [files[field] for field in fields], box)
            if product.size and name != "elevation" and "member" not in part.dims:
                part = part.expand_dims(member=[fields[0].member])
            parts.append(part)
        data = xr.concat(parts, "member", **_AS_THE_FIRST) if len(parts) > 1 else parts[0]
        if intervals.statistic(data[name]) != "point":
            ends = np.array(hours) * HOUR
            data = with_valid_time(in_steps(data, name, ends, np.diff(ends, prepend=0)))
        variables.append(data)
    result = in_order(combining.merge(variables))
    by_member = {"member": 1} if "member" in result.dims else {}
    return result.assign({name: result.variables[name].chunk(by_member) for name in groups})


def _variable(product: Product, name: str, files: list[Path], box: Region | None) -> xr.Dataset:
    """One quantity in the standard form, at the steps that were fetched."""
    parts = open_grib(files, lambda _: True, None)
    if box is not None:
        parts = [cut(part, box).load() for part in parts]
    if name in product.maxima:
        return standard_dataset(_maxima(parts, name))
    data = combining.merge([standard_dataset(_labelled(product, name, part)) for part in parts])
    return data[[name]]


def _labelled(product: Product, name: str, part: xr.Dataset) -> xr.Dataset:
    """Totals that run from the start, labelled so. The AIFS has had wrong periods in its files."""
    if product.bucket or not quantity_named(name).is_amount:
        return part
    lead = part["lead_time"]
    return part.assign_coords(intervals.interval_coords(name, lead, -times.seconds(lead), 0))


def _maxima(parts: list[xr.Dataset], name: str) -> xr.Dataset:
    """Maxima under one name, each standing for the time since the one before.

    The IFS's gust changes its name and its period along the run. Where the periods leave gaps,
    ``cell_methods`` gives the spacing of the samples, as it does for extremes made of instants.
    """
    fields = [field for part in parts for field in part.data_vars.values()]
    covered = -sum(intervals.offsets(field)[0].sum() for field in fields)
    fields = [
        field.drop_vars(intervals.interval_names(field.name), errors="ignore") for field in fields
    ]
    joined = xr.concat(fields, "lead_time", **_AS_THE_FIRST).sortby("lead_time")
    leads = times.seconds(joined["lead_time"])
    sampled = f" (interval: {leads[0] / HOUR:g} h)" if covered < leads[-1] else ""
    joined.attrs = {"units": joined.attrs["units"], "cell_methods": f"time: maximum{sampled}"}
    periods = intervals.interval_coords(name, joined["lead_time"], -np.diff(leads, prepend=0), 0)
    return joined.to_dataset(name=name).assign_coords(periods)
