"""Reads ``by=``: which cases are scored together, and which fall in one bootstrap block."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.errors import InputError, IntervalError, choices
from xdownscale.fields import times
from xdownscale.fields.times import TIME_DIMS
from xdownscale.ops.references import CYCLES, dates_for

_DATED = ("time", "year", *CYCLES)


@dataclass(frozen=True)
class By:
    """What is kept: ``keys`` among the cases (None for the default), and cells or regions."""

    keys: tuple[str, ...] | None
    space: bool = False
    regions: Any = None

    @classmethod
    def of(cls, by: Any, dims: set[Hashable], spatial: tuple[Hashable, ...]) -> "By":
        """Check ``by=`` against the forecasts' dimensions, of which ``spatial`` are in space."""
        if by is None:
            return cls(None)
        items = list(by) if isinstance(by, list | tuple | set) else [by]
        words = {item: None for item in items if isinstance(item, str)}
        regions = [item for item in items if not isinstance(item, str)]
        space = "space" in words or (bool(spatial) and set(spatial) <= set(words))
        keys = [word for word in words if not (space and word in ("space", *spatial))]
        keys = list(dict.fromkeys("time" if key == "valid_time" else key for key in keys))
        known = {*_DATED, *map(str, dims - set(spatial))}
        for key in keys:
            if key not in known:
                raise InputError(
                    f"Cannot keep {key!r}. {choices(key, {*known, 'space'})} Or pass regions "
                    "from xd.read_regions."
                )
        if len(regions) + space > 1:
            raise InputError(
                "by= holds more than one of 'space' and a set of regions. Pass one of them, with "
                "all regions in one mapping from names to shapes."
            )
        return cls(tuple(keys), space, regions[0] if regions else None)


@dataclass(frozen=True)
class Groups:
    """The group of each case, in flat order; the groups fill an array of ``sizes``."""

    labels: Array
    sizes: dict[Hashable, int]
    coords: dict[Hashable, Any]

    @property
    def count(self) -> int:
        """The number of groups."""
        return math.prod(self.sizes.values())


def group_cases(
    coords: Mapping[Hashable, xr.Variable],
    reference: xr.DataArray,
    cases: Mapping[Hashable, int],
    keys: tuple[str, ...] | None,
) -> Groups:
    """Group by ``keys``. By default lead times are kept, and so is all that is not time."""
    if keys is None:
        keys = tuple(str(dim) for dim in cases if dim == "lead_time" or dim not in TIME_DIMS)
    labels = np.zeros(math.prod(cases.values()), np.intp)
    sizes: dict[Hashable, int] = {}
    named: dict[Hashable, Any] = {}
    for key in keys:
        if key in cases:
            codes, sizes[key] = xr.Variable(key, np.arange(cases[key])), cases[key]
        elif key in _DATED:
            codes, named[key] = _dated(dates_for(key, reference), key)
            sizes[key] = len(named[key])
        elif key in coords:  # a scalar, such as one selected lead time
            codes, sizes[key], named[key] = xr.Variable((), 0), 1, coords[key].set_dims(key)
        else:
            continue  # a dimension of another variable
        labels = labels * sizes[key] + _by_case(codes, cases)
    kept = {key: var for key, var in coords.items() if set(var.dims) <= set(sizes) & set(cases)}
    return Groups(labels, sizes, kept | named)


def time_blocks(
    reference: xr.DataArray, cases: Mapping[Hashable, int], length: int | times.Duration | None
) -> Array:
    """The block of each case: a run of start times, or of valid times if there is one start."""
    several = reference.sizes.get("init_time", 1) > 1
    stamps = reference["init_time"] if several else times.valid_times(reference)
    if stamps is None:
        return _by_case(xr.Variable((), 0), cases)
    seconds = times.seconds(stamps)
    distinct, position = np.unique(seconds, return_inverse=True)
    if length is None:
        length = math.isqrt(len(distinct))
    if isinstance(length, int | np.integer):
        step = int(length)
    else:
        position, step = seconds - distinct[0], times.duration(length)
    if step < 1:
        raise InputError(f"block={length!r} is empty. Give a number of steps, or one like '10D'.")
    blocks = np.unique(position // step, return_inverse=True)[1]
    return _by_case(xr.Variable(stamps.dims, blocks.reshape(stamps.shape)), cases)


def _dated(stamps: xr.DataArray | None, key: str) -> tuple[xr.Variable, Array]:
    if stamps is None:
        raise IntervalError(f"by={key!r} needs dates, but the forecast has none. Add a time axis.")
    if key == "season":
        values = stamps.dt.month.values % 12 // 3
    else:
        values = stamps.values if key == "time" else getattr(stamps.dt, key).values
    distinct, codes = np.unique(values, return_inverse=True)
    variable = xr.Variable(stamps.dims, codes.reshape(stamps.shape))
    return variable, np.array(times.SEASONS)[distinct] if key == "season" else distinct


def _by_case(variable: xr.Variable, cases: Mapping[Hashable, int]) -> Array:
    return variable.set_dims(dict(cases)).values.ravel()
