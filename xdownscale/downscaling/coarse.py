"""Coarse fields as a downscaler receives them: plain arrays, with what each one means."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.fields import intervals, times
from xdownscale.fields.noise import mix, uniform
from xdownscale.fields.spec import FieldSpec
from xdownscale.fields.times import DAY, HOUR
from xdownscale.grids.grid import Grid

_ONE = np.uint64(1)


@dataclass
class CoarseFields:
    """A batch of fields on a domain's coarse cells, with one field for each time, lead or member.

    Attributes
    ----------
    values
        The variables to downscale, in standard units: float32 shaped (field, row, column).
    specs
        The quantity, units and statistic of each variable.
    days
        For each variable, the start and the end of each field's interval, shaped (field, 2), in
        days after 1970 began. They are NaN if unknown.
    inputs
        The further fields that the model asked for, shaped like ``values``.
    keys
        The seeds of the members' noise, shaped (member, field), or None for a best guess. Keys
        that differ only in their lowest bit stand for opposite noise.
    """

    values: dict[str, Array]
    specs: Mapping[str, FieldSpec]
    days: Mapping[str, Array]
    inputs: dict[str, Array] = field(default_factory=dict)
    keys: Array | None = None

    @property
    def size(self) -> int:
        """The number of fields."""
        return len(next(iter(self.days.values())))

    @property
    def members(self) -> int:
        """The number of members that are wanted from each field: 1 for a best guess."""
        return 1 if self.keys is None else len(self.keys)

    def __getitem__(self, fields: Any) -> "CoarseFields":
        values, days, inputs = (
            {name: array[fields] for name, array in arrays.items()}
            for arrays in (self.values, self.days, self.inputs)
        )
        keys = None if self.keys is None else self.keys[:, fields]
        return CoarseFields(values, self.specs, days, inputs, keys)

    def only(self, names: Collection[str]) -> "CoarseFields":
        """The same batch with only these variables to downscale."""
        return replace(self, values={name: self.values[name] for name in names})

    def within(self, window: tuple[slice, slice]) -> "CoarseFields":
        """The same batch on some of its rows and columns."""
        values, inputs = (
            {name: array[:, *window] for name, array in arrays.items()}
            for arrays in (self.values, self.inputs)
        )
        return replace(self, values=values, inputs=inputs)

    def keys_at(self, grid: Grid, stream: int = 0) -> Array:
        """A noise key for each member, field and point of a grid. Streams are independent."""
        assert self.keys is not None, "A best guess has no noise."
        # Off the round numbers, so that a coordinate's float width does not change its key.
        degrees = grid.lat, (grid.lon + 0.0013) % 360
        place = mix(*(np.floor(x * 317 + 0.6180339).astype(np.int64) for x in degrees))
        keys = self.keys.astype(np.uint64)[..., None, None]
        return (mix(keys >> _ONE, stream) + place) << _ONE | keys & _ONE

    def noise(self, grid: Grid, stream: int = 0) -> Array:
        """Standard normal noise on ``domain.coarse`` or ``domain.fine``.

        It is shaped (member, field, row, column), and depends only on the seed, the member, the
        time, the position (to 1/317 of a degree) and ``stream``. For a best guess it is zero.
        """
        if self.keys is None:
            return np.zeros((1, self.size, *grid.shape), np.float32)
        from scipy.special import ndtri

        keys = self.keys_at(grid, stream)
        return (ndtri(uniform(keys >> _ONE)) * (1 - 2.0 * (keys & _ONE))).astype(np.float32)


def lapse_rate(spec: FieldSpec) -> float:
    """How much a variable falls with each metre of height. A difference does not change."""
    return 0.0 if spec.difference else spec.quantity.lapse_rate


def is_hydrostatic(spec: FieldSpec) -> bool:
    """Whether a variable is the pressure at the ground, and not a change in it."""
    return spec.quantity.hydrostatic and not spec.difference


def conserves_total(spec: FieldSpec) -> bool:
    """Whether a variable is conserved by scaling its values, rather than by shifting them."""
    return spec.quantity.conserved == "total" and spec.bounds[0] >= 0


def per_field(labels: xr.Variable, sizes: Mapping[Hashable, int]) -> Array:
    """A coordinate's value for each field, when the dimensions in ``sizes`` are flattened."""
    labels = labels.isel({dim: 0 for dim in labels.dims if dim not in sizes})
    return labels.set_dims(dict(sizes)).values.ravel()


def interval_days(variable: xr.DataArray, sizes: Mapping[Hashable, int]) -> Array:
    """The start and the end of each field's interval, as ``CoarseFields.days`` has them."""
    stamps = times.valid_times(variable)
    if stamps is None:
        return np.stack([per_field(xr.Variable((), np.nan), sizes)] * 2, axis=1)
    days = times.seconds(stamps) / DAY
    if stamps.dtype.kind != "M":  # another calendar: the same time of day and of year
        year = times.year_days(stamps.values)
        days = np.floor(days % year * times.year_days() / year) + days % 1
    held = variable.coords.variables
    start, end = (
        per_field(held[key], sizes) * HOUR / DAY if key in held else 0
        for key in intervals.interval_names(variable.name)
    )
    days = per_field(xr.Variable(stamps.dims, days), sizes)
    return np.stack([days + start, days + end], axis=1)
