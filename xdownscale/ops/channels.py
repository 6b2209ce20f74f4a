"""Single fields by flat name, such as ``t2m`` or ``t850``, and their stacking into channels."""

import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Self

import numpy as np
import xarray as xr

from xdownscale.errors import GridError, InputError, MissingVariableError, choices
from xdownscale.fields.atmosphere import relative_humidity
from xdownscale.fields.quantities import (
    QUANTITIES,
    flat_name,
    is_on_levels,
    quantity_named,
    quantity_of,
    split_level,
)
from xdownscale.grids.grid import Grid
from xdownscale.ops.align import match_points
from xdownscale.ops.standardize import standard_dataset


class Channels:
    """The fields that a model takes, in order, and the reading of them from standard-form data.

    Parameters
    ----------
    layers
        Each is a standard or flat name, or a pair of a variable and its level (None if it has
        none). A pair is taken as it is, so lazy data stays lazy. For a flat name, see :func:`pick`.
    model
        The model's name, for errors.
    advice
        A sentence that is added to an error about absent fields or the grid.

    Attributes
    ----------
    layers
        The channels as pairs, which JSON can hold.
    names
        The channels as flat names, such as ``t850`` and ``u_100hPa``.
    """

    def __init__(
        self, layers: Iterable[str | Sequence[Any]], model: str = "The model", advice: str = ""
    ) -> None:
        self.layers: list[tuple[str, Any]] = [
            (one, None) if isinstance(one, str) else (one[0], one[1]) for one in layers
        ]
        self.names = tuple(_layer_name(*layer) for layer in self.layers)
        self.model, self.advice = model, advice and f" {advice}"

    @classmethod
    def of(cls, data: xr.Dataset, model: str = "The model") -> Self:
        """Every variable of ``data`` on every level, in the data's order."""
        layers = [
            (str(name), level)
            for name, field in data.data_vars.items()
            for level in (field["level"].values.tolist() if "level" in field.dims else [None])
        ]
        return cls(layers, model)

    def fields(self, data: xr.Dataset) -> dict[str, xr.DataArray]:
        """The field of each channel, by name. An error lists those that the data lacks."""
        found = {
            name: pick(data, variable) if level is None else _on_level(data, variable, level)
            for name, (variable, level) in zip(self.names, self.layers, strict=True)
        }
        if missing := [name for name, field in found.items() if field is None]:
            derived = " (or q and t on the same level)" if "r" in map(quantity_of, missing) else ""
            raise MissingVariableError(
                f"{self.model} needs {', '.join(missing)}{derived}, which the data lacks. It takes "
                f"{', '.join(self.names)}, as flat names or on pressure levels. Add what is "
                f"missing, or say what a variable is with standardize(names=...).{self.advice}"
            )
        return {name: field for name, field in found.items() if field is not None}

    def stack(self, data: xr.Dataset, dims: Sequence[Hashable]) -> xr.Variable:
        """The channels as float32 on ``dims``, one of which is ``"channel"``; lazy if the data is.

        A field is repeated along any of ``dims`` that it lacks, as a fixed field is along time.
        """
        sizes = {dim: data.sizes[dim] for dim in dims if dim != "channel"}
        arrays = {}
        for name, field in self.fields(data).items():
            others = [dim for dim in field.dims if dim not in sizes]
            if several := [dim for dim in others if field.sizes[dim] > 1]:
                raise InputError(
                    f"{name!r} varies along {several}, and {self.model} needs it on {tuple(sizes)}."
                    f" Select one, as in data.isel({several[0]}=0), or leave the variable out."
                )
            layer = field.variable.squeeze(others) if others else field.variable
            arrays[name] = layer.set_dims(sizes).data.astype(np.float32, copy=False)
        ordered = [arrays[name] for name in self.names]
        return xr.Variable(dims, np.stack(ordered, list(dims).index("channel")))

    def read(self, data: xr.Dataset, grid: xr.Dataset, *, complete: bool = False) -> np.ndarray:
        """The channels on a model's own grid, as a new float32 array.

        Parameters
        ----------
        data
            One state, or a series that fits in memory. It may hold the grid's points in any order
            or convention, and others too.
        grid
            The model's ``lat`` and ``lon``.
        complete
            Whether missing values are refused.

        Returns
        -------
        numpy.ndarray
            (channel, row, column), with time in front if it is a dimension of the data.
        """
        target = Grid.of(grid)
        try:
            data = match_points(data, grid).compute()  # at once: a chunk may hold every level
        except GridError:
            self.fields(data.isel(time=[0], missing_dims="ignore"))  # absent fields are said first
            globe = "the whole globe, as " if target.periodic else ""
            raise GridError(
                f"{self.model} works on {globe}{target}, and the data has {Grid.of(data)}. Put the "
                f"data on that grid with data.ews.regrid(model.grid).{self.advice}"
            ) from None
        dims = (*["time"] * ("time" in data.dims), "channel", *target.dims)
        values = np.ascontiguousarray(self.stack(data, dims).values)
        for name, field in zip(self.names, np.moveaxis(values, -3, 0), strict=True):
            if complete and (gaps := field.size - np.count_nonzero(np.isfinite(field))):
                raise InputError(
                    f"{name!r} is missing at {gaps} of {field.size} points. {self.model} needs "
                    "complete fields, as a network spreads missing values. Fill them, or start at "
                    "another time."
                )
        return values


def pick(data: xr.Dataset, name: str) -> xr.DataArray | None:
    """One field of standard-form data by its flat name, or None.

    A level is read into memory, to tell it from padding. Relative humidity comes from ``q`` and
    ``t`` if need be.
    """
    if name in data.variables:
        return data[name]
    flat = _layer(name)
    if flat is None:
        return None
    quantity, level = flat
    if (layer := _on_level(data, quantity, level)) is not None:
        layer = layer.compute()
        # Quantities share `level`, and are padded where they lack one.
        if not np.isnan(layer.values).all():
            return layer
    if quantity == "r":
        q, t = pick(data, flat_name("q", level)), pick(data, flat_name("t", level))
        if q is not None and t is not None:
            return q.copy(data=relative_humidity(q, t, 100.0 * level).data).drop_attrs(deep=False)
    return None


def expand(names: Iterable[str], offered: Sequence[str], model: str) -> tuple[str, ...]:
    """The offered names that ``names`` stand for: ``t`` is ``t`` on every level offered."""
    found = []
    for name in names:
        matches = [offer for offer in offered if _stands_for(name, offer)]
        if not matches:
            rain = " Rain needs a precipitation network, as in from_files(precipitation=...)."
            hint = rain if quantity_named(name).is_amount else ""
            raise MissingVariableError(
                f"{model} does not give {name!r}. {choices(name, offered)}{hint}"
            )
        found += matches
    return tuple(dict.fromkeys(found))


def sources(names: Iterable[str]) -> tuple[tuple[str, ...], set[int] | None]:
    """The quantities that :func:`pick` may read for ``names``, and their levels (None for all)."""
    quantities, levels, every_level = set(), set(), False
    for name in names:
        quantities.add(quantity_of(name))
        if flat := _layer(name):
            quantities.add(flat[0])
            levels.add(flat[1])
        every_level |= is_on_levels(name)
    if "r" in quantities:
        quantities |= {"q", "t"}
    return tuple(quantities), None if every_level else levels


def standard_part(data: xr.Dataset, only: tuple[str, ...] | None) -> xr.Dataset:
    """The standard form of what :func:`sources` named, be it a known quantity or not."""
    part = standard_dataset(data, only=only)
    own = [key for key in only or () if key in data.data_vars and key not in QUANTITIES]
    return part.assign(standard_dataset(data[own]).data_vars) if own else part


def _on_level(data: xr.Dataset, variable: str, level: float) -> xr.DataArray | None:
    if (field := data.get(variable)) is None or "level" not in field.coords:
        return None
    rows = np.flatnonzero(np.isclose(data.variables["level"].values, level, rtol=1e-6))
    if not rows.size:
        return None
    return field.drop_vars("level").isel(level=rows[0], missing_dims="ignore")


def _layer(name: str) -> tuple[str, int] | None:
    """As ``split_level``, for any variable on any level: ``vo850``, ``t975``, ``pm25_850hPa``."""
    if name in QUANTITIES:
        return None
    parts = re.fullmatch(r"(.+)_(\d+)hPa", name) or re.fullmatch(r"(.*\D)(\d+)", name)
    return split_level(name) or (None if parts is None else (parts[1], int(parts[2])))


def _layer_name(variable: str, level: float | None) -> str:
    if level is None:
        return variable
    return f"{variable}_{level:g}hPa" if variable[-1].isdigit() else flat_name(variable, level)


def _stands_for(name: str, offer: str) -> bool:
    layer = _layer(offer)
    return name in ("all", offer) or (
        layer is not None and (name == layer[0] or _layer(name) == layer)
    )
