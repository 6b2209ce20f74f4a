"""Keeps downscaled values possible, alone and beside one another, as their quantities say."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.downscaling.base import CoarseFields
from xdownscale.fields.quantities import QUANTITIES, extremes_of, quantity_named
from xdownscale.fields.spec import FieldSpec


def hold_in_bounds(fields: Mapping[str, Array], coarse: CoarseFields) -> None:
    """Clip each variable, in place, to the bounds of its quantity."""
    for name, values in fields.items():
        low, high = coarse.specs[name].bounds
        if np.isinf([low, high]).all():
            continue
        if name in QUANTITIES:
            values.clip(low, high if high < np.inf else None, out=values)
        else:  # its bounds come from its name alone, which an anomaly of it would share
            cells = coarse.values[name]
            bounded = ~((cells < low) | (cells > high)).any(axis=(1, 2))
            values[:, bounded] = values[:, bounded].clip(low, high)


def order_extremes(fields: Mapping[str, Array], coarse: CoarseFields) -> None:
    """Hold minimum <= value <= maximum, wherever an extreme's interval contains the other's."""
    for name in fields:
        spec = coarse.specs[name]
        if not spec.quantity.extreme_of or spec.difference:
            continue
        anchor, is_minimum = spec.quantity.extreme_of, spec.quantity.statistic == "minimum"
        if anchor not in fields and is_minimum:
            anchor = extremes_of(anchor).get("maximum", anchor)
        if anchor not in fields or coarse.specs[anchor].difference:
            continue
        (start, end), (inner_start, inner_end) = coarse.days[name].T, coarse.days[anchor].T
        nested = ~((inner_start < start - 1e-6) | (inner_end > end + 1e-6))
        bound = np.minimum if is_minimum else np.maximum
        for index in np.flatnonzero(nested):
            extreme, other = fields[name][:, index], fields[anchor][:, index]
            bound(extreme, other, out=extreme, where=~np.isnan(other))


def consistent(data: xr.Dataset, specs: Mapping[str, FieldSpec]) -> xr.Dataset:
    """``data`` with the dew point at most the temperature, gusts at least the wind, and so on."""
    held = {}
    for name, spec in specs.items():
        other = spec.quantity.at_most or spec.quantity.at_least
        if other is None or spec.difference:
            continue
        parts = (other,) if other in specs else quantity_named(other).components or (other,)
        if not all(part in specs and _comparable(spec, specs[part]) for part in parts):
            continue
        own, *others = (data.variables[key] for key in (name, *parts))
        limit: Any = others[0] if len(others) == 1 else np.hypot(others[0], others[1])
        if set(limit.dims) <= {*own.dims, "member"}:
            beyond = limit < own if spec.quantity.at_most else limit > own
            dims = own.dims if own.ndim == beyond.ndim else beyond.dims
            held[name] = xr.where(beyond, limit, own).transpose(*dims)
            held[name].attrs, held[name].encoding = own.attrs, own.encoding
    return data.assign(held) if held else data


def _comparable(spec: FieldSpec, other: FieldSpec) -> bool:
    """Whether two variables are over the same time. The greatest gust is also over any wind."""
    if spec.quantity.at_least and spec.statistic == "maximum":
        return not other.difference and (other.hours or 0) <= (spec.hours or 0)
    return not other.difference and (spec.statistic, spec.hours) == (other.statistic, other.hours)
