"""The contract of a downscaler: what :func:`downscale` gives a model, and what it asks of it.

A model's ``predict`` gets three things: the `CoarseFields` to downscale, the `Domain` of fine
points to put them on, and the options of the `DownscalingRun`.
"""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.downscaling.geometry import Domain
from xdownscale.errors import ModelError
from xdownscale.fields import intervals, times
from xdownscale.fields.noise import mix, uniform
from xdownscale.fields.spec import FieldSpec
from xdownscale.fields.times import DAY, HOUR
from xdownscale.grids.grid import Grid
from xdownscale.models.base import Model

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
    is_all
        Whether the call has no other batch, so that nothing is worth keeping for one.
    """

    values: dict[str, Array]
    specs: Mapping[str, FieldSpec]
    days: Mapping[str, Array]
    inputs: dict[str, Array] = field(default_factory=dict)
    keys: Array | None = None
    is_all: bool = True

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
        return replace(self, values=values, days=days, inputs=inputs, keys=keys)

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


@dataclass(frozen=True)
class DownscalingRun:
    """The options of one call of :func:`downscale`.

    Attributes
    ----------
    conserve
        The variables whose coarse cells keep their means or totals.
    tile
        The most points along the side of a tile, or None for the default.
    device
        The caller's ``device``.
    members, seed
        The number of members to make from each of the input's, if any, and their seed.
    """

    conserve: frozenset[str] = frozenset()
    tile: int | None = None
    device: Any = None
    members: int | None = None
    seed: int = 0


class Downscaler(Model):
    """Base of the models that put coarse fields on fine terrain. A subclass supplies `predict`.

    :func:`downscale` does the rest. It reads the input, adjusts it to the terrain's heights, works
    through times, members and dask chunks, conserves, holds values within their bounds, goes on to
    stations, interpolates the variables that the model does not know, and labels the result.

    Attributes
    ----------
    uses_heights
        Whether a variable with a lapse rate reaches the model at the heights
        ``domain.cells.height``, rather than as it came.
    conserves
        Whether, by default, amounts such as rain are conserved, and so is all coarsened truth.
    pointwise
        Whether a point's value needs no other fine point. Stations are then given to the model
        as its points; otherwise they are read off the grid that it gives.
    tiled
        Whether `predict` itself conserves, masks and bounds its result, as the built-in networks
        do tile by tile.

    Examples
    --------
    >>> import xdownscale as xd
    >>> class DryAdiabat(xd.Downscaler):
    ...     def outputs(self):
    ...         return ("t2m",)
    ...     def predict(self, coarse, domain, run):
    ...         potential = coarse.values["t2m"] + 0.0098 * domain.cells.height
    ...         return {"t2m": domain.interpolate(potential) - 0.0098 * domain.height}
    >>> dem = xd.load_sample("idaho-heat").elevation
    >>> xd.load_sample("idaho-heat-coarse").ews.downscale(dem, model=DryAdiabat()).t2m.shape
    (41, 72, 40)
    """

    kind = "downscaler"
    uses_heights: bool = True
    conserves: bool = False
    pointwise: bool = False
    tiled: ClassVar[bool] = False

    def outputs(self) -> tuple[str, ...] | None:
        """Name the variables that the model can downscale.

        Returns
        -------
        tuple of str or None
            Standard names, or None for every variable.
        """
        return None

    def inputs(self, variables: tuple[str, ...]) -> tuple[str, ...]:
        """Name the further fields that the model reads in order to downscale ``variables``.

        Returns
        -------
        tuple of str
            Standard names, or flat ones such as ``t850``. They arrive in ``coarse.inputs``.
        """
        return ()

    def check(self, domain: Domain, variables: Sequence[str]) -> None:
        """Raise, before any work starts, if the model cannot serve this terrain or variables."""

    def predict(
        self, coarse: CoarseFields, domain: Domain, run: DownscalingRun
    ) -> Mapping[str, Array]:
        """Downscale a batch of fields.

        It may be called for any part of the times and members, in any order and from several
        threads, so it must keep no state between calls.

        Returns
        -------
        dict
            A new array for each variable of ``coarse.values``, shaped (field, row, column) like
            ``domain.height``; or (member, field, row, column) if members are wanted.
        """
        raise ModelError(f"{type(self).__name__} must define predict(coarse, domain, run).")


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
