"""Runs the prognostic models of NVIDIA's Earth2Studio. The package itself is never imported."""

import re
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from xdownscale.errors import GridError, IntervalError, ModelError
from xdownscale.fields import intervals, times
from xdownscale.fields.quantities import extremes_of, flat_name, quantity_named, standard_spelling
from xdownscale.fields.spec import FieldSpec
from xdownscale.fields.units import GRAVITY
from xdownscale.forecasting.normalization import grid_of
from xdownscale.forecasting.series import training_series
from xdownscale.forecasting.starts import rows_at
from xdownscale.grids.grid import Grid
from xdownscale.models.base import Forecaster, Run
from xdownscale.models.devices import pick_device
from xdownscale.ops.channels import Channels

_DECLARATION_ONLY = ("_kind", "_schema_version", "_dynamic_dims")
_AMOUNTS = {"tp": 1000.0, "ssrd": 1.0, "strd": 1.0}  # from their units to ours: rain is in metres
_STATISTICS = {"sum": "sum", "mean": "mean", "min": "minimum", "max": "maximum"}


class _Channel(NamedTuple):
    """One of their variables, in our terms."""

    name: str
    scale: float = 1.0  # from their units to ours
    statistic: str = "point"
    window: tuple[int, int] | None = None  # in seconds after the stamp, where their name says


def _channel(label: str) -> _Channel:
    """Read a name such as ``u100m``, ``u100``, ``tp06``, ``tp:sum:6h`` or ``t2m:mean:-1h:23h``."""
    name, *qualifier = re.sub(r"^(tp|ssrd|strd)(\d+)h?$", r"\1:sum:\2h", label).split(":")
    if qualifier and (qualifier[0] not in _STATISTICS or len(qualifier) not in (2, 3)):
        return _Channel(label)
    statistic, window = "point", None
    if qualifier:
        statistic = _STATISTICS[qualifier[0]]
        *begins, end = (int(pd.Timedelta(side).total_seconds()) for side in qualifier[1:])
        window = (begins[0], end) if begins else (-end, 0)
    if name == "z":
        return _Channel("elevation", 1 / GRAVITY)
    level = re.fullmatch(r"([uvtzqr])(\d+)", name)  # bare digits are hPa, and heights end in "m"
    theirs, name = name, flat_name(level[1], int(level[2])) if level else standard_spelling(name)
    if quantity_named(name).is_amount:
        if theirs not in _AMOUNTS or statistic in ("minimum", "maximum"):
            return _Channel(label)
        hours = (window[1] - window[0]) / times.HOUR if window and statistic == "mean" else 1
        return _Channel(name, _AMOUNTS[theirs] * hours, "sum", window)  # a mean is of hourly totals
    if window and window[1] % times.DAY == times.DAY - times.HOUR:  # the hours 00 to 23 are a day
        window = (window[0] + times.HOUR, window[1] + times.HOUR)
    return _Channel(extremes_of(name).get(statistic, name), 1.0, statistic, window)


def _several(value: Any) -> tuple[Any, ...]:
    return () if value is None else value if isinstance(value, tuple) else (value,)


def _coords(declared: Any) -> dict[str, xr.Variable]:
    """The fixed coordinates of a declaration: a DataArray, or before version 1 a dictionary."""
    if not isinstance(declared, Mapping):
        return {key: value for key, value in declared.coords.variables.items() if value.size}
    return {
        key: xr.Variable((key,) if np.ndim(value) == 1 else ("y", "x"), value)
        for key, value in declared.items()
        if np.size(value)
    }


def _grid(coords: Mapping[str, xr.Variable]) -> xr.Dataset:
    if (
        "lat" not in coords
        or "lon" not in coords
        or len({*coords["lat"].dims, *coords["lon"].dims}) != 2
    ):
        raise GridError(
            f"The model works on {list(coords)}; expected a grid of lat and lon. Use its "
            "latitude-longitude variant."
        )
    return grid_of({key: coords[key].values for key in ("lat", "lon")})


def _channels(declarations: tuple[Any, ...]) -> list[_Channel]:
    return [_channel(str(name)) for one in declarations for name in _coords(one)["variable"].values]


class Earth2StudioForecaster(Forecaster):
    """An Earth2Studio prognostic model, as a forecaster.

    Names, the grid's order and the units of rain are translated both ways. It takes the DataArray
    interface of version 1 and the tensor interface before it. Their ``u100`` is the wind at
    100 hPa, which is ``u_100hPa`` here; their ``u100m`` is our ``u100``.

    Parameters
    ----------
    model
        The loaded model. If it is stochastic, ``members=`` seeds it for each member.
    forcing
        A series with what a forced model needs during the forecast.

    Examples
    --------
    >>> import xdownscale as xd
    >>> era5 = xd.open_dataset("era5_*.nc")  # doctest: +SKIP
    >>> from earth2studio.models.px import Pangu6  # doctest: +SKIP
    >>> pangu = Pangu6.load_model(Pangu6.load_default_package())  # doctest: +SKIP
    >>> forecast = era5.ews.forecast(8, model=xd.Earth2StudioForecaster(pangu))  # doctest: +SKIP
    """

    uses_past = True

    def __init__(self, model: Any, *, forcing: xr.Dataset | None = None) -> None:
        needed = ("input_coords", "output_coords", "create_iterator", "to")
        if isinstance(model, type) or not all(hasattr(model, method) for method in needed):
            raise ModelError(
                f"Expected a loaded Earth2Studio prognostic model, with {', '.join(needed)}; "
                f"found {model!r}."
            )
        self.model, self.name = model, f"earth2studio {type(model).__name__}"
        self._takes = _several(model.input_coords())
        self._forced = _several(model.forcing_coords()) if hasattr(model, "forcing_coords") else ()
        gives = _several(model.output_coords(*_several(model.input_coords())))
        self._gives = tuple(dict.fromkeys(channel.name for channel in _channels(gives)))
        leads = _coords(gives[0])["lead_time"].values
        self.step = leads[leads > np.timedelta64(0, "s")].min()
        self.makes_members = getattr(model, "stochastic", hasattr(model, "set_rng"))
        self.grid = _grid(_coords(self._takes[0]))
        names = [channel.name for channel in _channels(self._forced)]
        self._forcing = None if forcing is None else training_series(forcing, names)

    def inputs(self, variables: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(channel.name for channel in _channels(self._takes + self._forced))

    def outputs(self) -> tuple[str, ...]:
        return self._gives

    def rollout(self, start: xr.Dataset, run: Run) -> Iterator[xr.Dataset]:
        device, now = pick_device(run.device), start["time"].values[-1:]
        if now.dtype.kind != "M":
            raise IntervalError(f"{self.name} needs standard dates. Use data.convert_calendar().")
        self.model.to(device)
        if run.rng is not None:
            self.model.set_rng(int(run.rng.integers(2**31)))
        for outputs in self._iterate(start, now, device):
            leads = np.unique(np.concatenate([y["lead_time"].values for y in outputs]))
            for lead in leads[leads > np.timedelta64(0, "s")]:  # the old interface begins with 0
                parts = [
                    self._state(y, lead, run) for y in outputs if lead in y["lead_time"].values
                ]
                state = xr.merge(filter(len, parts), join="exact", compat="override")
                yield state.assign_coords(lead_time=lead.astype("m8[ns]"))

    def _iterate(self, start: xr.Dataset, now: np.ndarray, device: Any) -> Iterator[list[Any]]:
        """What each pass of the model gives, as DataArrays in main memory."""
        if isinstance(self._takes[0], Mapping):
            import torch

            x = self._read(self._takes[0], start, now)
            given = OrderedDict(time=now)
            given.update((key, value.values) for key, value in _coords(self._takes[0]).items())
            for y, coords in self.model.create_iterator(torch.tensor(x.values).to(device), given):
                labels = _coords(coords)
                dims = dict.fromkeys(dim for value in labels.values() for dim in value.dims)
                yield [xr.DataArray(y.detach().cpu().numpy(), labels, list(dims))]
            return

        def placed(x: xr.DataArray) -> xr.DataArray:
            return x.e2s.as_cupy(device.index) if device.type == "cuda" else x

        forcing = start if self._forcing is None else self._forcing
        first = [self._read(one, start, now) for one in self._takes]
        first += [self._read(one, forcing, now) for one in self._forced]
        steps, sent = self.model.create_iterator(*map(placed, first)), None
        while True:
            try:
                outputs = _several(next(steps) if sent is None else steps.send(sent))
            except StopIteration:
                return
            yield [y.e2s.as_numpy() if hasattr(y, "e2s") else y for y in outputs]
            leads = outputs[0]["lead_time"].values
            frames = tuple(
                placed(self._read(one, forcing, now, one["lead_time"].values[-1] + leads))
                for one in self._forced
                if "lead_time" in one.dims
            )
            sent = frames[0] if len(frames) == 1 else frames or None

    def _read(
        self, declared: Any, data: xr.Dataset, now: np.ndarray, leads: np.ndarray | None = None
    ) -> xr.DataArray:
        """The input that a declaration asks for, in its units, with ``time`` in front."""
        coords, wanted = _coords(declared), _channels((declared,))
        if leads is not None:
            coords["lead_time"] = xr.Variable("lead_time", leads)
        offsets = times.seconds(coords["lead_time"].values) if "lead_time" in coords else 0
        data = data.isel(time=rows_at(data, times.seconds(now) + offsets, self.name))
        channels = Channels([channel.name for channel in wanted], self.name)
        fields = channels.fields(data)
        for channel in wanted:
            self._require_window(channel, fields[channel.name])
        scales = np.array([channel.scale for channel in wanted], np.float32)
        values = channels.read(data, _grid(coords)) / scales[:, None, None]
        space = dict.fromkeys(coords["lat"].dims + coords["lon"].dims)
        dims = ("time", "lead_time", "variable", *space)
        attrs = getattr(declared, "attrs", {})
        attrs = {key: value for key, value in attrs.items() if not key.endswith(_DECLARATION_ONLY)}
        x = xr.DataArray(values[None], {**coords, "time": now}, dims, attrs=attrs)
        return x if "lead_time" in coords else x.isel(lead_time=0)

    def _require_window(self, channel: _Channel, field: xr.DataArray) -> None:
        if channel.window is None:
            return
        (start, end), (starts, ends) = channel.window, intervals.offsets(field)
        spec = FieldSpec.of(field)
        if spec.statistic != channel.statistic or (starts != start).any() or (ends != end).any():
            period = "1D" if channel.window == (0, times.DAY) else f"{(end - start) // times.HOUR}h"
            raise IntervalError(
                f"{self.name} takes {channel.name!r} as the {channel.statistic} from "
                f"{start / times.HOUR:g} to {end / times.HOUR:g} h after each stamp, and the data "
                f"holds {spec} from {starts.flat[0] / times.HOUR:g} h. Use "
                f"data.ews.accumulate({period!r})."
            )

    def _state(self, y: xr.DataArray, lead: np.timedelta64, run: Run) -> xr.Dataset:
        """The wanted variables of one output at one lead time."""
        state, space = _grid(_coords(y)), dict.fromkeys(y["lat"].dims + y["lon"].dims)
        y = y.sel(lead_time=lead).transpose(..., "variable", *space)
        fields = y.values.reshape(y.shape[-3:])
        for channel, field in zip(_channels((y,)), fields, strict=True):
            if channel.name in run.variables and channel.name not in state:
                values = field * np.float32(channel.scale)
                if quantity_named(channel.name).is_amount:
                    values = values.clip(0)
                attrs = {}
                if channel.window:
                    attrs["cell_methods"] = f"time: {channel.statistic}"
                    stamp = xr.Variable((), 0)
                    state.coords.update(
                        intervals.interval_coords(channel.name, stamp, *channel.window)
                    )
                state[channel.name] = Grid.of(state).dims, values, attrs
        return state
