"""Forecasters made from a function or from a PyTorch module."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from xdownscale.errors import InputError, ModelError
from xdownscale.fields import times
from xdownscale.fields.quantities import quantity_named, standard_spelling
from xdownscale.forecasting.normalization import grid_of
from xdownscale.forecasting.starts import last_states, positive_step
from xdownscale.grids.grid import Grid
from xdownscale.models.base import Forecaster, Run
from xdownscale.models.devices import arithmetic, pick_device, to_numpy
from xdownscale.models.scaler import Scaler
from xdownscale.ops.channels import Channels


class FunctionForecaster(Forecaster):
    """A function from one state to the next, as a forecaster.

    Parameters
    ----------
    function
        Takes a Dataset in the standard form, with its valid time as the scalar ``time``, and
        returns the state one step later in the same units. It is given a copy, which it may
        change.
    step
        The time between two states.

    Examples
    --------
    >>> import xdownscale as xd
    >>> warming = xd.FunctionForecaster(lambda state: state[["t2m"]] + 0.5, step="1h")
    >>> t2m = xd.load_sample("idaho-heat-coarse")["t2m"]
    >>> round(float((t2m.ews.forecast(4, model=warming)[-1] - t2m[-1]).mean()), 2)
    2.0
    """

    def __init__(
        self, function: Callable[[xr.Dataset], xr.Dataset], *, step: times.Duration = "6h"
    ) -> None:
        if not callable(function):
            raise ModelError(f"Expected a function of one state, but got {function!r}.")
        self.function, self.step = function, positive_step(step)
        self.name = getattr(function, "__name__", type(function).__name__)

    def rollout(self, start: xr.Dataset, run: Run) -> Iterator[xr.Dataset]:
        state, clock = start.compute(), times.seconds(start["time"])
        while True:
            state = self.function(state.copy(deep=True))
            if not isinstance(state, xr.Dataset):
                raise ModelError(
                    f"{self.name} returned a {type(state).__name__}; expected the next state as a "
                    "Dataset, as from state.assign(t2m=...)."
                )
            clock = clock + times.duration(self.step)
            state = state.assign_coords(time=times.dates(clock, start["time"].values))
            yield state


class TorchForecaster(Forecaster):
    """A trained PyTorch module, as a forecaster.

    Parameters
    ----------
    module
        Maps (batch, past * channel, row, column), the oldest state first, to the next state,
        (batch, channel, row, column). It is put in evaluation mode.
    variables
        The channels in order, such as ``["t2m", "z500"]``. ``u100`` is the wind at 100 m, and
        ``u_100hPa`` that on 100 hPa.
    grid
        Anything with the module's ``lat`` and ``lon``, in the order in which it was trained.
    means, stds
        For each channel, in standard units: what the module's inputs and outputs are scaled by.
    past, step
        The number of states that it takes, and the time between them.

    Examples
    --------
    >>> import torch, xdownscale as xd
    >>> t2m = xd.load_sample("idaho-heat-coarse")["t2m"]
    >>> model = xd.TorchForecaster(torch.nn.Identity(), ["t2m"], grid=t2m, means=[280], stds=[20])
    >>> bool(abs(t2m.ews.forecast(2, model=model)[-1] - t2m[-1]).max() < 1e-3)
    True
    """

    uses_past = takes_precision = True

    def __init__(
        self,
        module: Any,
        variables: Sequence[str],
        *,
        grid: xr.Dataset | xr.DataArray,
        means: ArrayLike = 0.0,
        stds: ArrayLike = 1.0,
        past: int = 1,
        step: times.Duration = "6h",
    ) -> None:
        if not hasattr(module, "state_dict"):
            raise ModelError(f"Expected a torch.nn.Module, not {module!r}. See FunctionForecaster.")
        names = [variables] if isinstance(variables, str) else variables
        self.channels = tuple(map(standard_spelling, names))
        means, stds = (np.asarray(x, np.float32).reshape(-1, 1, 1) for x in (means, stds))
        sizes = {len(means), len(stds)} - {1, len(self.channels)}
        if sizes or not (np.isfinite(means).all() and (stds > 0).all()) or past < 1:
            raise InputError(
                f"Found {len(means)} means, {len(stds)} stds and past={past} for "
                f"{len(self.channels)} variables; expected one of each for each variable, with "
                "finite means, and stds and past above 0."
            )
        self._scaler = Scaler(means, stds)
        points = Grid.of(grid)
        points.require_cells("A network")
        lat, lon = (x.ravel() if points.separable else x for x in (points.lat, points.lon))
        self.grid = grid_of({"lat": lat, "lon": lon})
        self.module, self.past, self.step = module, past, positive_step(step)
        self.name = type(module).__name__

    def state(self) -> dict[str, np.ndarray]:
        # Never saved, as the module is code; the hash of its weights goes into history.
        return {key: value.cpu().float().numpy() for key, value in self.module.state_dict().items()}

    def inputs(self, variables: tuple[str, ...]) -> tuple[str, ...]:
        return self.channels

    def outputs(self) -> tuple[str, ...]:
        return self.channels

    def prepare(self, data: xr.Dataset, run: Run) -> np.ndarray:
        data = last_states(data, self.past, self.step, self.name)
        channels = Channels(self.channels, self.name)
        return self._scaler.scale(channels.read(data, self.grid, complete=True))

    def rollout(self, start: np.ndarray, run: Run) -> Iterator[xr.Dataset]:
        import torch

        device, dims = pick_device(run.device), Grid.of(self.grid).dims
        module, states = self.module.to(device).eval(), torch.tensor(start, device=device)
        while True:
            with torch.no_grad(), arithmetic(device, run.precision):
                state = module(states.flatten(0, 1)[None].clone())
            if (shape := tuple(getattr(state, "shape", ()))) != (1, *start.shape[1:]):
                raise ModelError(
                    f"{self.name} returned shape {shape}; expected {(1, *start.shape[1:])}, which "
                    "is (batch, channel, row, column)."
                )
            states = torch.cat([states[1:], state.to(states.dtype)])
            values = self._scaler.unscale(to_numpy(states[-1], run.precision))
            yield self.grid.assign(
                {
                    name: (dims, field.clip(*quantity_named(name).bounds))
                    for name, field in zip(self.channels, values, strict=True)
                }
            )
