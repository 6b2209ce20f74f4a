"""Predictors as numbers: chosen, gathered round stations, quantile-mapped, lagged and scaled."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.checks import require_memory
from xdownscale.correction.mapper import Mapper, Seasons
from xdownscale.errors import InputError, MissingVariableError
from xdownscale.fields import times
from xdownscale.fields.quantities import extremes_of, quantity_named
from xdownscale.fields.spec import FieldSpec, require_compatible
from xdownscale.fields.times import Dates
from xdownscale.grids.grid import Grid
from xdownscale.models.scaler import Scaler
from xdownscale.ops.align import match_points
from xdownscale.ops.channels import Channels
from xdownscale.ops.convert import as_fitted
from xdownscale.ops.series import SAMPLE, samples, select_levels
from xdownscale.regression.paired_data import PairedData
from xdownscale.regression.time_steps import TimeStep, step_dates

LAGS = (1, 0, -1)


def distinct_lags(lags: Sequence[int]) -> list[int]:
    """``lags`` as a list of distinct whole numbers."""
    found = np.atleast_1d(lags)
    if not found.size or found.dtype.kind not in "iu" or np.unique(found).size < found.size:
        raise InputError(f"lags={lags!r} are not distinct whole steps. Write them like (0, 1, 2).")
    return found.tolist()


def trace_of(spec: FieldSpec) -> float | None:
    """The least value that counts as any, for a variable that is often absent; else None."""
    return None if spec.difference else spec.quantity.trace


def surrounding(source: Grid, places: Grid, count: int) -> Array:
    """Flat indices of ``count`` points of ``source`` for each place, shaped (place, row, column).

    A square number gives the block of cells round the place, moved inwards at the grid's edge.
    Otherwise they are the nearest points, in one row. A small source gives all that it has.
    """
    side = math.isqrt(count)
    if side * side != count or not source.has_cells:
        closeness = places.vectors.T @ source.vectors.reshape(3, -1)
        return np.argsort(-closeness, axis=1, kind="stable")[:, None, :count]
    runs = []
    for position, size, wraps in zip(
        source.locate(places), source.shape, (False, source.periodic), strict=True
    ):
        width = min(side, size)
        first = np.floor(position + 1 - width / 2).astype(np.intp)
        first = first if wraps else first.clip(0, size - width)
        runs.append((first[:, None] + np.arange(width)) % size)
    return runs[0][:, :, None] * source.shape[1] + runs[1][:, None]


class Predictors:
    """Turns a data set into arrays shaped (time, [site,] channel, row, column).

    Attributes
    ----------
    parts
        What a model stores. ``layout`` has the grid and the channels, their ``centre`` and
        ``spread`` in the training period, and for stations the ``cells`` that each one reads.
        ``specs`` has the meaning of each variable. ``tables``, if it was asked for, is the
        quantile mapping of one channel to the target.
    """

    def __init__(self, parts: dict[str, xr.Dataset]) -> None:
        self.parts, self.layout = parts, parts["layout"]
        self.channels = Channels(self.layout.attrs["channels"])
        self.names = list(dict.fromkeys(name for name, _ in self.channels.layers))
        self.time_step = TimeStep(self.layout.attrs["step"])

    @classmethod
    def learn(
        cls, pairs: PairedData, *, points: int | None = None, mapped: bool = False
    ) -> tuple["Predictors", Array]:
        """Fit to the training period. Also returns the scaled values for the whole record."""
        inputs, train = pairs.inputs, pairs.periods["train"]
        layers = Channels.of(inputs[sorted(inputs.data_vars, key=str)]).layers
        units = {str(name): variable.attrs.get("units") for name, variable in inputs.items()}
        attrs = {"channels": layers, "units": units, "step": pairs.time_step.step}
        layout = xr.Dataset(coords={k: inputs.variables[k] for k in ("lat", "lon")}, attrs=attrs)
        grid = Grid.of(inputs)
        size = grid.size if points is None else min(points, grid.size) * pairs.sites.size
        remedy = "Crop them, or fit on fewer years, levels or points."
        require_memory(8 * inputs.sizes["time"] * len(layers) * size, "The predictors", remedy)
        if points is not None:
            layout["cells"] = (("site", "row", "column"), surrounding(grid, pairs.places, points))
        specs = {str(name): FieldSpec.of(variable).record() for name, variable in inputs.items()}
        parts = {"layout": layout, "specs": xr.Dataset(attrs=specs)}

        values = cls(parts)._gathered(cls(parts).fields(inputs)).compute()
        held = np.isfinite(values.values[train]).any(axis=(0, *range(1, values.ndim - 3), -2, -1))
        if not held.any():
            raise InputError("The predictors are all missing in the training period.")
        if not held.all():  # such as a level that one quantity lacks
            values = values.isel(channel=np.flatnonzero(held))
            layout.attrs["channels"] = [layers[index] for index in np.flatnonzero(held)]
        self = cls(parts)
        if mapped:
            self._learn_mapping(values, pairs)
            values = self._mapped(values, Dates.of(pairs.dates))
        scaler = Scaler.of(self._rooted(values.values[train]))
        layout["centre"] = (values.dims[1:], scaler.means)
        layout["spread"] = (values.dims[1:], scaler.stds)
        return self, self._scaled(values.values)

    def select(self, data: xr.Dataset) -> xr.Dataset:
        """The variables and levels that are read, checked against those of the fit."""
        data = as_fitted(data, self.layout.attrs["units"])
        if absent := [name for name in self.names if name not in data]:
            raise MissingVariableError(
                f"The model needs the predictors {absent}, and the data has {[*data.data_vars]}. "
                "Add them, or fit on the predictors that both data sets have."
            )
        self.time_step.require(data, "the data")
        for name in self.names:
            found = FieldSpec.of(data[name])
            if "specs" in self.parts:
                fitted = self._spec(name)
            else:  # the first release stored the units alone
                fitted = replace(found, units=self.layout.attrs["units"][name])
            require_compatible(name, {"the data": found, "the fit": fitted})
        data = data[self.names]
        levels = sorted({level for _, level in self.channels.layers if level is not None})
        if levels and "level" in data.dims:
            if data["level"].values.tolist() != levels:
                data = data.sel(level=select_levels(data["level"], levels, "predictors").values)
        elif levels:
            self.channels.fields(data)  # which says what is absent
        return data

    def require_no_more(self, data: xr.Dataset) -> None:
        """Refuse data with variables, levels or points that the fit did not have."""
        used = match_points(self.select(data), self.layout)
        if len(used) < len(data) or math.prod(used.sizes.values()) < math.prod(data.sizes.values()):
            raise InputError(
                f"The model reads {list(self.channels.names)} on {Grid.of(self.layout)}, and the "
                "predictors have more variables, levels or points."
            )

    def dates(self, data: xr.Dataset) -> xr.DataArray:
        """The date that each time counts for. The first release's models go by the stamps."""
        dates = step_dates(data) if "specs" in self.parts else times.valid_times(data)
        assert dates is not None
        return dates

    def fields(self, data: xr.Dataset) -> xr.Dataset:
        """What :meth:`select` gave, with its times first and on one axis; lazy if the data is."""
        data, space = match_points(data, self.layout), Grid.of(self.layout).dims
        flat = {x: samples(data[x]).variable.transpose(SAMPLE, ..., *space) for x in self.names}
        return xr.Dataset(flat, {key: data.variables[key] for key in {"level"} & {*data.coords}})

    def other_sizes(self, fields: xr.Dataset) -> dict[Hashable, int]:
        """The dimensions of :meth:`fields` that a model does not see, with ``member`` last."""
        seen = (SAMPLE, "level", *Grid.of(self.layout).dims)
        dims = sorted((dim for dim in fields.dims if dim not in seen), key=lambda d: d == "member")
        return {dim: fields.sizes[dim] for dim in dims}

    def scores(self, fields: xr.Dataset, dates: Dates) -> Array:
        """The standard scores of :meth:`fields`, with any other dimensions after the time."""
        values = self._gathered(fields).compute()
        if "tables" in self.parts:
            values = self._mapped(values, dates)
        return self._scaled(values.values)

    def _scaled(self, values: Array) -> Array:
        scaler = Scaler(*(self.layout.variables[name].values for name in ("centre", "spread")))
        return scaler.scale(self._rooted(values))

    def _spec(self, name: str) -> FieldSpec:
        records = self.parts["specs"].attrs if "specs" in self.parts else {}
        return FieldSpec.from_record(name, records.get(name, {}))

    @cached_property
    def _skewed(self) -> list[int]:
        """The channels that are often zero, as rain is."""
        return [i for i, (name, _) in enumerate(self.channels.layers) if trace_of(self._spec(name))]

    def _rooted(self, values: Array) -> Array:
        """The values with each skewed channel as its square root."""
        values = values.copy() if self._skewed else values
        for channel in self._skewed:
            np.sqrt(values[..., channel, :, :], out=values[..., channel, :, :])
        return values

    def _gathered(self, fields: xr.Dataset) -> xr.Variable:
        """The channels, on the whole grid or on the cells round each station."""
        space, cells, picked = Grid.of(self.layout).dims, self.layout.variables.get("cells"), {}
        own = ("row", "column") if cells is None else cells.dims
        for name, field in fields.data_vars.variables.items():
            lead, values = field.ndim - len(space), field.data
            if cells is not None:
                values = values.reshape((*field.shape[:lead], -1))
                values = np.take(values, cells.values.ravel(), axis=-1)
                values = values.reshape(field.shape[:lead] + cells.shape)
            picked[name] = ((*field.dims[:lead], *own), values)
        dims = (SAMPLE, *self.other_sizes(fields), *own[:-2], "channel", *own[-2:])
        return self.channels.stack(xr.Dataset(picked, fields.coords.variables), dims)

    def _learn_mapping(self, values: xr.Variable, pairs: PairedData) -> None:
        name, labels = str(pairs.target.name), self.channels.names
        family = quantity_named(name).family
        alike = [name, family, *extremes_of(family).values()]
        label = next((label for label in alike if label in labels), None)
        if label is None:
            raise MissingVariableError(
                f"mapped=True maps the predictor that is the target's own quantity, {name!r}, but "
                f"the predictors are {list(labels)}. Add it, or leave mapped out."
            )
        train = pairs.periods["train"]
        dates = Dates.of(pairs.dates.values[train])
        observed = xr.Variable((SAMPLE, "site"), pairs.values[train])
        simulated = values.isel(channel=labels.index(label), time=train)
        simulated = simulated.where(observed.notnull())
        for group in ("month", "year"):  # by month only if every month has enough
            mapper = Mapper(Seasons(group), trace_of(self._spec(label)))
            tables = mapper.learn(simulated, dates, observed.set_dims(simulated.sizes), dates)
            if tables["observed"].notnull().all():
                break
        self.parts["tables"] = tables.assign_attrs(label=label, group=group)

    def _mapped(self, values: xr.Variable, dates: Dates) -> xr.Variable:
        tables = self.parts["tables"]
        label, labels = tables.attrs["label"], self.channels.names
        mapper = Mapper(Seasons(tables.attrs["group"]), trace_of(self._spec(label)))
        layers = {name: values.isel(channel=index) for index, name in enumerate(labels)}
        layers[label] = mapper.apply(layers[label], dates, tables, mapper.periods(dates, tables))
        return xr.Variable.concat(list(layers.values()), "channel").transpose(*values.dims)
