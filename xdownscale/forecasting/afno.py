"""A forecaster to train on one's own series, with FourCastNet's network."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Self, Unpack

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from xdownscale.checks import require_counts, require_shares
from xdownscale.errors import InputError, IntervalError, ModelError
from xdownscale.fields import times
from xdownscale.fields.quantities import identify, standard_spelling
from xdownscale.fields.spec import FieldSpec, require_compatible
from xdownscale.forecasting import normalization
from xdownscale.forecasting.fitting import Dynamics, Recipe, Rollout, fit_dynamics
from xdownscale.forecasting.series import StateSeries, channel_names, training_series
from xdownscale.forecasting.starts import last_states, positive_step
from xdownscale.grids.grid import Grid
from xdownscale.models.base import Forecaster, Run
from xdownscale.models.devices import arithmetic, to_numpy
from xdownscale.models.network import NetworkModel
from xdownscale.models.scaler import Scaler
from xdownscale.networks.afno import AFNOConfig
from xdownscale.networks.afno_stepper import Stepper
from xdownscale.ops.channels import Channels, expand
from xdownscale.training.losses import Loss, find_loss, pinball
from xdownscale.training.options import FitOptions, Options
from xdownscale.training.split import Validation, split_times

_TOKENS = 1500  # the default patch is the smallest that gives no more, up to FourCastNet's 8
_BATCH_CELLS = 12_000
_ARRAYS = {"lat", "lon", "means", "stds", "changes", "fixed"}


class _RecentStates(NamedTuple):
    states: Tensor  # normalised, (1, past, channel, row, column), with NaN where missing
    clock: int
    frame: xr.Dataset  # the coordinates of each state


class AFNOForecaster(NetworkModel, Forecaster):
    """A forecaster that learns from any gridded series, global or regional.

    Parameters
    ----------
    variables
        What to forecast, as in ``["msl", "z500"]``; by default every field of the training data.
    past
        The number of states that a step starts from: 1 or 2.
    step
        The time between two states; by default the data's spacing. It may be a multiple of that.
    patch, width, depth
        The cells along a token's side, the channels of a token, and the number of blocks. By
        default the first two grow with the grid and the number of fields.
    quantile
        Forecast this quantile, such as 0.95, in place of the mean, by the pinball loss. A
        quantile is not a state to go on from, so such a model takes one step only.
    perturbation
        The standard deviation of an ensemble member's initial noise, as a share of each field's.

    Attributes
    ----------
    history
        The losses of the last :meth:`fit`, along ``step``.

    References
    ----------
    Pathak et al. (2022), FourCastNet: A global data-driven high-resolution weather model using
    adaptive Fourier neural operators, arXiv:2202.11214. The optimiser is that of Vyas et al.
    (2024), SOAP: Improving and stabilizing Shampoo using Adam.

    Examples
    --------
    >>> import xdownscale as xd
    >>> t2m = xd.load_sample("idaho-heat-coarse")["t2m"]
    >>> model = xd.AFNOForecaster().fit(t2m, validation=0.25, max_steps=5)
    >>> t2m.ews.forecast(3, model=model).sizes["lead_time"]
    3
    """

    uses_past = makes_members = takes_precision = True

    def __init__(
        self,
        variables: str | Iterable[str] | None = None,
        *,
        past: int = 2,
        step: times.Duration | None = None,
        patch: int | None = None,
        width: int | None = None,
        depth: int = 4,
        quantile: float | None = None,
        perturbation: float = 0.1,
    ) -> None:
        sizes = {"patch": patch, "width": width, "depth": depth}
        require_counts(**{name: size for name, size in sizes.items() if size is not None})
        if quantile is not None:
            require_shares(quantile=quantile)
        if past not in (1, 2) or (width or 0) % 2 or not 0 <= perturbation < np.inf:
            raise InputError(
                f"Found past={past!r}, width={width} and perturbation={perturbation}; expected a "
                "past of 1 or 2, an even width, and a perturbation of 0 or more."
            )
        named = [variables] if isinstance(variables, str) else variables
        self.variables = None if named is None else [standard_spelling(n) for n in named]
        self.past, self.patch, self.width, self.depth = past, patch, width, depth
        self.quantile, self.perturbation = quantile, perturbation
        self._seconds = None if step is None else times.duration(positive_step(step))
        self._fields: dict[str, Any] = {}  # the field_record of each channel
        self._periods: list[float] = []
        self._arrays: dict[str, np.ndarray] = {}
        self.network: Stepper | None = None

    def fit(
        self,
        data: xr.Dataset | xr.DataArray,
        *,
        validation: Validation = 0.15,
        rollout: Rollout = 1,
        loss: str | Loss | None = None,
        batch_size: int | None = None,
        gradient_checkpointing: bool = True,
        **options: Unpack[FitOptions],
    ) -> Self:
        """Train; or fine-tune, if the model is trained already, keeping its grid and scales.

        Parameters
        ----------
        data
            A series. It may have gaps, which no sample crosses, and missing values.
        validation
            The share of the times, at the end, that picks the best weights; or their first date;
            or their first and last.
        rollout
            The steps that the loss is averaged over. More than one grows from two during the
            first half of the budget; ``(first, last)`` sets both ends.
        loss
            ``"mse"`` (the default), ``"mae"``, or a pointwise function of prediction and truth.
            They are departures from the training mean, in units of one step's usual change.
        batch_size
            By default about 12,000 cells a batch.
        gradient_checkpointing
            Keep only each step's state for the backward pass, and compute the rest again.
        **options
            ``max_time``, ``max_steps``, ``seed``, ``checkpoint``, ``device`` and the other
            :class:`FitOptions`.

        Returns
        -------
        AFNOForecaster
            The model itself.
        """
        checked, new = Options.of(options), self.network is None
        if self.quantile is not None:
            if loss is not None or rollout != 1:
                raise InputError(
                    "A model with quantile= learns one step by the pinball loss. Leave out loss= "
                    "and rollout=; for a longer lead, set step=."
                )
            loss = functools.partial(pinball, level=torch.tensor(self.quantile))
        dataset = training_series(data, self.variables if new else list(self._fields))
        split = split_times(dataset["time"].values, validation)
        with self._fitting():
            if new:
                series = self._set_up(dataset, split[0], checked.seed)
            else:
                self._matching_records(dataset.isel(time=[-1]))
                series = StateSeries(dataset, self._channels, self.grid)
            usual_size = min(32, math.ceil(_BATCH_CELLS / self._grid.size))
            recipe = Recipe(
                rollout,
                find_loss(loss or "mse"),
                usual_size if batch_size is None else batch_size,
                checked.learning_rate or (4e-3 if new else 1e-3),
                gradient_checkpointing,
            )
            identity = f"weights {self.fingerprint()}, step {self.step}"
            self.history, record = fit_dynamics(
                self._dynamics(), series, split, recipe, checked, identity
            )
            self.provenance.setdefault("fits", []).append(record)
        return self

    @property
    def grid(self) -> xr.Dataset:
        """The model's ``lat`` and ``lon``, as a target for :func:`regrid`."""
        self._trained()
        return normalization.grid_of(self._arrays)

    def settings(self) -> dict[str, Any]:
        names = ("variables", "past", "patch", "width", "depth", "quantile", "perturbation")
        return {
            **{name: getattr(self, name) for name in names},
            "step": None if self._seconds is None else f"{self._seconds} s",
            "found": {"fields": self._fields, "periods": self._periods},
        }

    def state(self) -> dict[str, np.ndarray]:
        self._trained()
        return super().state() | self._arrays

    @classmethod
    def from_stored(
        cls, settings: Mapping[str, Any], state: Mapping[str, np.ndarray], **options: Any
    ) -> Self:
        if fixed := sorted(options.keys() - {"perturbation"}):
            raise ModelError(f"{', '.join(fixed)} cannot change after training; perturbation can.")
        given = {**settings, **options}
        found = given.pop("found")
        model = cls(**given)
        # A name that was a user's own may since have become the alias of a quantity.
        model._fields = {identify(name) or name: record for name, record in found["fields"].items()}
        model._periods = found["periods"]
        model.restore(state)
        return model

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        if missing := sorted(_ARRAYS - state.keys()):
            raise ModelError(f"The stored model lacks {', '.join(missing)}. Save it again.")
        rest = dict(state)
        self._arrays = {key: rest.pop(key) for key in (_ARRAYS | {"elevation"}) & rest.keys()}
        self._fields, self._arrays = normalization.in_standard_units(self._fields, self._arrays)
        self._build(0)
        super().restore(rest)

    def inputs(self, variables: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(self._fields)

    def outputs(self) -> tuple[str, ...]:
        self._trained()
        return (*self._fields, *{"elevation"} & self._arrays.keys())

    def prepare(self, data: xr.Dataset, run: Run) -> _RecentStates:
        data = last_states(data, self.past, self.step, self.name)
        grid = self.grid
        values = self._channels.read(data, grid)
        records = self._matching_records(data)
        states = torch.from_numpy(self._scaler.scale(values))[None].to(self.move_to(run.device))
        frame = normalization.state_coords(grid, data, records)
        return _RecentStates(states, int(times.seconds(data["time"])[-1]), frame)

    def rollout(self, start: _RecentStates, run: Run) -> Iterator[xr.Dataset]:
        known, states = start.states.isfinite().all(1), start.states  # missing stays missing
        missing = ~known[0].cpu().numpy()
        if run.rng is not None:  # the same at both times, or it would read as a tendency
            noise = run.rng.standard_normal(known.shape, np.float32)
            states = states + self.perturbation * torch.from_numpy(noise).to(states.device)
        states, frame, dims = states.nan_to_num(), start.frame, Grid.of(start.frame).dims
        if "elevation" in self._arrays:
            frame = frame.assign(elevation=(dims, self._arrays["elevation"]))
        for clock in itertools.count(start.clock, times.duration(self.step)):
            with torch.no_grad(), arithmetic(states.device, run.precision):
                state = self._advance(states, torch.tensor([clock]))
            states = torch.cat([states[:, 1:], (state * known)[:, None]], 1)
            values = self._scaler.unscale(to_numpy(state[0], run.precision))
            values[missing] = np.nan
            yield frame.assign(
                {
                    name: (dims, field.clip(*spec.bounds), self._fields[name]["attrs"])
                    for (name, spec), field in zip(self._specs.items(), values, strict=True)
                }
            )
            if self.quantile is not None:
                return

    def describe(self) -> str:
        return super().describe() + (f", quantile {self.quantile:g}" if self.quantile else "")

    def __repr__(self) -> str:
        if self.network is None:
            return f"<forecaster {self.name!r}: untrained>"
        hours = times.duration(self.step) / times.HOUR
        what = f"{', '.join(self._fields)} every {hours:g} h on {Grid.of(self.grid)}"
        return f"<forecaster {self.name!r}: {what}>"

    @property
    def _channels(self) -> Channels:
        return Channels(self._fields, self.name)

    def _trained(self) -> Stepper:
        if self.network is None:
            raise ModelError("This AFNOForecaster is untrained. Call fit() first.")
        return self.network

    def _set_up(self, data: xr.Dataset, rows: np.ndarray, seed: int) -> StateSeries:
        """Take the grid, step, fields and scales from the training ``rows``; build the network."""
        self._arrays = normalization.ordered_positions(data)
        grid, names = normalization.grid_of(self._arrays), channel_names(data)
        if self.variables is not None:
            names = list(expand(self.variables, names, "The data"))
        if not names:
            raise InputError(f"None of {list(data.data_vars)} varies in both time and space.")
        self._seconds = self._seconds or times.regular_step(times.seconds(data["time"])[rows])
        if self._seconds is None:
            raise IntervalError(
                "The training times have no regular spacing. Say what it is, as in "
                "AFNOForecaster(step='6h')."
            )
        series = StateSeries(data, Channels(names, self.name), grid)
        fields = series.channels.fields(data.isel(time=[-1]))
        self._fields = {name: normalization.field_record(field) for name, field in fields.items()}
        self._periods = normalization.cycle_lengths(data["time"].values, series.clock[rows])
        pairs = series.windows(rows, 2, self._seconds, "training")
        self._arrays |= normalization.statistics(series, pairs)
        self._arrays |= normalization.elevation_on(data, grid)
        self._build(seed)
        return series

    def _matching_records(self, data: xr.Dataset) -> dict[str, Any]:
        """Check that the data's fields and calendar are those of the fit; give their records."""
        records = dict(self._fields)
        for name, field in self._channels.fields(data).items():
            fitted, found = self._specs[name], FieldSpec.of(field)
            if fitted.quantity.statistic and fitted.statistic == "point":
                # The fit did not know this quantity, so it recorded no interval to compare with.
                fitted = replace(fitted, statistic=found.statistic, hours=found.hours)
                records[name] = normalization.field_record(field)
            require_compatible(name, {"the data": found, "the fit": fitted})
        year = times.DAY * times.year_days(data["time"].values)
        if any(times.DAY < period != year for period in self._periods):
            raise IntervalError(
                f"{self.name} learned the seasons of a year of {self._periods[-1] / times.DAY:g} "
                f"days, and the data's has {year / times.DAY:g}. Use data.convert_calendar()."
            )
        return records

    def _build(self, seed: int) -> None:
        """Make the network, and all else that follows from the stored arrays."""
        self._scaler = Scaler.from_state(self._arrays)
        self._specs = {k: normalization.recorded_spec(k, v) for k, v in self._fields.items()}
        self._grid, count = Grid.of(normalization.grid_of(self._arrays)), len(self._fields)
        self.step = np.timedelta64(self._seconds, "s")
        patch = self.patch or int(np.clip(math.ceil(math.sqrt(self._grid.size / _TOKENS)), 2, 8))
        width = self.width or min(768, 64 * math.ceil(patch**2 * count / 32))
        rows, columns = (patch * math.ceil(size / patch) for size in self._grid.shape)
        forcings = len(self._arrays["fixed"]) + 2 * len(self._periods)
        sizes = (self.past * count + forcings, count, rows, columns, patch, patch, width, 2 * width)
        config = AFNOConfig(*sizes, depth=self.depth, groups=2)
        self.network = Stepper(config, self.past * count, self._grid.periodic).initialize(seed)

    def _advance(self, states: Tensor, clock: Tensor) -> Tensor:
        """The next normalised state, from the last ones and their time in seconds."""
        changes, fixed, waves = (
            torch.from_numpy(values).to(states.device)
            for values in (
                self._arrays["changes"],
                self._arrays["fixed"],
                normalization.cycles(clock.numpy(), self._periods, self._grid),
            )
        )
        now, moves = states[:, -1], (states.diff(dim=1) / changes).flatten(1, 2)
        x = torch.cat([now, moves, fixed.expand(len(now), -1, -1, -1), waves], 1)
        return now + changes * self._trained()(x)

    def _dynamics(self) -> Dynamics:
        network, step = self._trained(), times.duration(self.step)
        changes = self._arrays["changes"].ravel()
        return Dynamics(
            network, self._advance, network.groups(), self.past, step, self._scaler, changes
        )
