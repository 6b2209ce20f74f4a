"""The data of a fit: predictors and one target, paired in time and split."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.checks import require_memory
from xdownscale.errors import GridError, InputError, IntervalError, MissingVariableError
from xdownscale.fields import times
from xdownscale.grids import sphere
from xdownscale.grids.grid import Grid, no_overlap
from xdownscale.ops.align import match_points
from xdownscale.ops.series import time_series, time_varying_names
from xdownscale.ops.space import static_coords, with_terrain
from xdownscale.ops.standardize import standard_dataset
from xdownscale.regression.time_steps import TimeStep, step_dates, step_of
from xdownscale.training.split import Validation, split_times

PERIODS = ("train", "validation", "test")
MIN_VALUES = 20  # that a point needs in the training period
_LONE_REACH = 2.5  # degrees that one predictor point stands for


@dataclass
class PairedData:
    """Predictors and a target in the standard form.

    Attributes
    ----------
    values
        The target at the predictors' times, shaped (time, site); missing where it has none.
    sites
        The flat index of each point of the target that can be fitted.
    periods
        Indices into time, for training, validation and the test.
    screened
        Screening scores, kept for the models that share these pairs.
    """

    inputs: xr.Dataset
    target: xr.DataArray
    time_step: TimeStep
    values: Array
    sites: Array
    periods: dict[str, Array]
    screened: dict[Any, Array] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        inputs: xr.Dataset | xr.DataArray,
        target: xr.Dataset | xr.DataArray,
        validation: Validation | None,
        *,
        preferred: str | None = None,
    ) -> "PairedData":
        """Read and pair the data. With no ``validation``, the split is 70, 20 and 10%."""
        source = _point_series(inputs, "predictors")
        wanted = _point_series(target, "target")
        if (step := step_of(source)) is None:
            raise IntervalError("The predictors have no regular step. Resample them to one.")
        time_step = TimeStep(step)
        time_step.require(wanted, "the target")
        truth = _one_variable(wanted, preferred)
        ours, theirs = (time_step.keys(step_dates(side)) for side in (source, wanted))
        if np.unique(theirs).size < theirs.size:
            raise IntervalError(
                "The target has several values within one step of the predictors. Bring it to "
                "their step with accumulate."
            )
        _, rows, picks = np.intersect1d(ours, theirs, return_indices=True)
        if rows.size < 2 * MIN_VALUES:
            raise IntervalError(
                f"The predictors and the target have {rows.size} times in common, and a fit needs "
                f"{2 * MIN_VALUES} or more. Check the dates, and that both describe real weather."
            )
        # Years that only the predictors have are left unread, but for a margin that lags use.
        first = max(rows[0] - 31, 0)
        source, rows = source.isel(time=slice(first, rows[-1] + 32)), rows - first
        nbytes = 8 * source.sizes["time"] * Grid.of(truth).size
        require_memory(nbytes, "The target", "Crop it, or fit on fewer years.")
        values = np.full((source.sizes["time"], Grid.of(truth).size), np.nan, np.float32)
        values[rows] = truth.isel(time=picks).values.reshape(rows.size, -1)
        rows = rows[np.isfinite(values[rows]).any(axis=1)]
        periods = _split_periods(source["time"].values, rows, validation)
        sites = _usable_sites(values[periods["train"]], Grid.of(source), Grid.of(truth))
        return cls(_ascending(source), truth, time_step, values[:, sites], sites, periods)

    @cached_property
    def dates(self) -> xr.DataArray:
        """The date that each time of the predictors counts for."""
        return step_dates(self.inputs)

    def lagged(self, lags: Sequence[int]) -> Array:
        """For each time and lag, the index of that earlier time."""
        return self.time_step.lagged(self.inputs["time"].values, lags)

    def on_sites_of(self, template: xr.Dataset) -> "PairedData":
        """The same, with its sites in the order of an earlier fit's. Others are a `GridError`."""
        first = self.target.isel(time=0, drop=True)
        column = np.full(first.size, -1)
        column[self.sites] = np.arange(self.sites.size)
        matched = match_points(first.copy(data=column.reshape(first.shape)), template)
        order = matched.transpose(*Grid.of(template).dims).values.ravel()[template["sites"].values]
        if order.size != self.sites.size or (order < 0).any():
            raise GridError(
                f"The target has {self.sites.size} points that can be fitted, and they are not the "
                f"{order.size} of the model."
            )
        return replace(self, values=self.values[:, order], sites=self.sites[order])

    @property
    def places(self) -> Grid:
        """Where the sites are."""
        return as_points(Grid.of(self.target), self.sites)

    def template(self) -> xr.Dataset:
        """What a model keeps of the target, in order to label its results."""
        grid, stamps = Grid.of(self.target), self.inputs["time"]
        trained = self.dates[self.periods["train"]]
        attrs = {
            "name": self.target.name,
            "variable": {k: v for k, v in self.target.attrs.items() if k != "history"},
            "interval": self.time_step.interval(self.target),
            "months": np.unique(trained.dt.month).tolist(),
            "seasonal": bool(np.ptp(times.seconds(trained)) >= 2 * 360 * times.DAY),
            "periods": {
                name: [str(stamps.values[rows[end]])[:19] for end in (0, -1)]
                for name, rows in self.periods.items()
                if rows.size
            },
        }
        coords = static_coords(self.target, grid.dims)
        return xr.Dataset({"sites": ("site", self.sites)}, coords, attrs)


def _point_series(data: xr.Dataset | xr.DataArray, label: str) -> xr.Dataset:
    dataset = with_terrain(time_series(standard_dataset(data), f"the {label}"))
    if not (names := time_varying_names(dataset)):
        raise MissingVariableError(f"None of {[*dataset]} in the {label} has numbers along time.")
    dataset = dataset[names]
    allowed = {"time", *Grid.of(dataset).dims, *["level"] * (label == "predictors")}
    if extra := set(dataset.dims) - allowed:
        raise InputError(
            f"Found the dimensions {sorted(map(str, extra))} in the {label}; a fit takes one "
            "series for each point. Select along them."
        )
    return dataset


def _one_variable(target: xr.Dataset, preferred: str | None) -> xr.DataArray:
    names = [preferred] if preferred in target else list(target.data_vars)
    if len(names) != 1:
        raise MissingVariableError(
            f"The target has {names}, and a model learns one variable. Pass one, as in "
            f"xd.standardize(target)[{names[0]!r}], and fit a model for each."
        )
    return target[names[0]].transpose("time", *Grid.of(target).dims)


def _ascending(inputs: xr.Dataset) -> xr.Dataset:
    """Rows and columns in ascending order, so that neighbours in the array are so on the map."""
    grid = Grid.of(inputs)
    if grid.separable:
        inputs = inputs.isel({d: a.order for d, a in zip(grid.dims, grid.axes, strict=True)})
    return inputs.sortby("level") if "level" in inputs.dims else inputs


def _split_periods(stamps: Array, rows: Array, validation: Validation | None) -> dict[str, Array]:
    known = rows
    if validation is None:
        known, validation = rows[split_times(stamps[rows], 0.1)[0]], 2 / 9
    train, held = (known[part] for part in split_times(stamps[known], validation))
    return dict(zip(PERIODS, (train, held, rows[rows > held[-1]]), strict=True))


def _usable_sites(values: Array, source: Grid, target: Grid) -> Array:
    inside = _reached(source, target).ravel()
    if not inside.any():
        raise no_overlap(source, target, ("predictors", "target"))
    count = np.isfinite(values).sum(axis=0)
    varies = np.fmax.reduce(values) > np.fmin.reduce(values)
    reasons = {
        "lie outside the predictors": ~inside,
        f"have under {MIN_VALUES} values in the training period": inside & (count < MIN_VALUES),
        "are constant in the training period": inside & (count >= MIN_VALUES) & ~varies,
    }
    expected = (count > 0) | target.is_points  # a grid's empty cells are its sea
    found = [
        f"{(bad & expected).sum()} {why}" for why, bad in reasons.items() if (bad & expected).any()
    ]
    usable = np.flatnonzero(~np.any(list(reasons.values()), axis=0))
    if not usable.size:
        raise InputError(f"No point of the target can be fitted: {'; '.join(found) or 'no data'}.")
    if found:
        warnings.warn(f"Points of the target will be missing: {'; '.join(found)}.", stacklevel=4)
    return usable


def as_points(grid: Grid, index: Array | slice = slice(None)) -> Grid:
    """The points of a grid in one row: all, or those with this flat ``index``."""
    lat, lon = (np.broadcast_to(c, grid.shape).ravel()[index] for c in (grid.lat, grid.lon))
    return Grid(lat, lon, ("site",))


def _reached(source: Grid, target: Grid) -> Array:
    if source.has_cells:
        return np.broadcast_to(source.covers(*source.locate(target)), target.shape)
    nodes, reach = source.vectors.reshape(3, -1), _LONE_REACH
    if source.size > 1:
        chords = np.linalg.norm(nodes[:, None] - nodes[:, :, None], axis=0)
        reach = np.degrees(np.sort(chords)[:, 1].max())
    return np.atleast_1d(sphere.nearest(nodes, target.vectors)[0] <= reach)
