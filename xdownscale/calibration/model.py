"""The calibration model: the shipped error models, and what an archive has added to them."""

import warnings
from collections.abc import Mapping
from functools import cached_property
from typing import Never, Self

import numpy as np
import pandas as pd
import xarray as xr

from xdownscale._support import Array
from xdownscale.calibration.archive import Pairs
from xdownscale.calibration.error_model import ErrorModel
from xdownscale.calibration.fitted import REJECTION_COLUMNS, FittedVariable, Rejection
from xdownscale.calibration.inputs import Inputs, Places, require_lead_times, with_speeds
from xdownscale.checks import require_memory
from xdownscale.errors import GridError, MissingVariableError, ModelError
from xdownscale.fields.quantities import QUANTITIES, quantity_named
from xdownscale.fields.spec import is_calibrated, is_difference
from xdownscale.fields.times import TIME_DIMS
from xdownscale.grids.grid import Grid
from xdownscale.models.base import Model
from xdownscale.models.datasets import pack, unpack
from xdownscale.models.registry import load_model
from xdownscale.ops.align import match_points, match_times
from xdownscale.ops.regrid import regrid
from xdownscale.ops.space import with_terrain
from xdownscale.ops.standardize import standard_dataset
from xdownscale.training.options import Options

_SHIPPED = "shipped/"
_BYTES_PER_PAIR = 100


class Calibration(Model):
    """The error of a forecast: the shipped model's, improved by your own archive.

    Unfitted, it is ``"forecast-error"``. :meth:`fit` adds biases and spreads by place, lead, hour
    and season, as far as the archive supports them, and :meth:`update` follows the last days'
    errors. Away from the fitted points, their corrections are spread by distance and height.

    Attributes
    ----------
    fitted
        What the archive taught of each variable, by name. It is empty before :meth:`fit`.
    rejected
        The observations that the last :meth:`fit` or :meth:`update` left out as stuck or wild: a
        row for each variable, point and reason. It is not saved.

    References
    ----------
    Gneiting, T., Raftery, A. E., Westveld, A. H. and Goldman, T. (2005). Calibrated probabilistic
    forecasting using ensemble model output statistics and minimum CRPS estimation. Monthly Weather
    Review, 133, 1098-1118.

    Examples
    --------
    >>> import xdownscale as xd
    >>> gfs, arome = xd.load_sample("north-italy-gfs"), xd.load_sample("north-italy-arome")
    >>> model = xd.Calibration().fit(gfs["t2m"], arome["t2m"].ews.regrid(gfs))
    >>> xd.calibrate(gfs, model).sizes["member"]
    20
    """

    kind = "calibration"
    makes_members = True
    rejected: pd.DataFrame | None = None
    fitted: Mapping[str, FittedVariable] = {}

    @cached_property
    def error_models(self) -> dict[str, ErrorModel]:
        """The model of each family of quantities that holds where the archive says nothing."""
        return load_model("forecast-error", cls=Calibration).error_models

    def fit(
        self,
        forecasts: xr.Dataset | xr.DataArray,
        observations: xr.Dataset | xr.DataArray,
        **options: Never,
    ) -> Self:
        """Learn from past forecasts and what followed, in place of any earlier archive.

        Parameters
        ----------
        forecasts
            Raw runs on ``init_time`` and ``lead_time``, with or without members. A grid is
            interpolated to the observations' points. Every other variable on the same steps and
            points serves as a further predictor.
        observations
            Series at stations or on a grid. They may have gaps, and shorter intervals.
        **options
            None of the options of training applies, so each is refused.

        Returns
        -------
        Calibration
            The model itself.
        """
        Options.of(options, uses=(), model=self.name)
        runs, truth, rise = _on_common_points(forecasts, observations)
        names = [name for name in self.knows(runs) if name in truth]
        if not names:
            raise MissingVariableError(
                f"The forecasts have {list(runs.data_vars)} and the observations "
                f"{list(truth.data_vars)}; expected one of {', '.join(self.error_models)} in both. "
                "Say what a variable is with standardize(names=...)."
            )
        fitted, rejections, places = {}, [], Places.of(runs)
        for name in names:
            cooling = quantity_named(name).lapse_rate * rise
            pairs = self._pairs(runs, truth, name, places)
            fitted[name], rows = FittedVariable.fit(runs[name], pairs, places, cooling)
            rejections += rows
        with self._fitting():
            self._report(rejections)
            self.fitted = fitted
        return self

    def update(
        self, forecasts: xr.Dataset | xr.DataArray, observations: xr.Dataset | xr.DataArray
    ) -> Self:
        """Take in the newest errors, which then correct the following runs.

        A time that a point has already given is passed over, so a repeated call changes nothing.
        The effect fades over some weeks without further updates.

        Parameters
        ----------
        forecasts, observations
            As for :meth:`fit`: the last runs, and what has been observed of them so far.

        Returns
        -------
        Calibration
            The model itself. One that had no archive is fitted to these pairs.
        """
        if not self.fitted:
            return self.fit(forecasts, observations)
        runs, truth, _ = _on_common_points(forecasts, observations)
        names = [name for name in self.fitted if name in runs and name in truth]
        if not names:
            raise MissingVariableError(
                f"The model was fitted to {list(self.fitted)}, and none is in both the forecasts "
                "and the observations. Pass one of them, or call fit for other variables."
            )
        updated, rejections = dict(self.fitted), []
        for name in names:
            same, places = self.fitted[name].find(runs[name], Places.of(runs))
            if (same < 0).all():
                raise GridError(
                    f"None of the points of {name!r} is one that the model was fitted to. Pass "
                    "those, or call fit to learn new points."
                )
            pairs = self._pairs(runs, truth, name, places)
            updated[name], rows = self.fitted[name].updated(name, pairs, same)
            rejections += rows
        self._report(rejections)
        self.fitted = updated
        return self

    def knows(self, data: xr.Dataset) -> list[str]:
        """Find the variables of a standard-form forecast that have an error model.

        Returns
        -------
        list of str
            Their names, with that of a wind speed whose components are there.
        """
        return [
            str(name)
            for name, variable in with_speeds(data).data_vars.variables.items()
            if name in QUANTITIES
            and QUANTITIES[str(name)].family in self.error_models
            and not is_difference(variable.attrs)
        ]

    def _pairs(self, runs: xr.Dataset, truth: xr.Dataset, name: str, places: Places) -> Pairs:
        forecast = runs[name]
        if extra := set(forecast.dims) - {*TIME_DIMS, "member", *places.grid.dims}:
            raise GridError(
                f"{name!r} also lies along {sorted(map(str, extra))}. Select one value."
            )
        observed = match_times(truth[name], forecast)
        size = observed.size * _BYTES_PER_PAIR + forecast.size * 12
        require_memory(size, "The archive", "Fit fewer points, runs or leads.")
        model, inputs = self.error_models[quantity_named(name).family], Inputs.of(runs, name)
        values = model.transform(inputs.flat(observed.variable, places)[:, 0])
        members = inputs.flat(forecast.variable, places)
        others = {key: inputs.flat(one, places)[:, 0] for key, one in inputs.companions.items()}
        prediction = model.predict(members, inputs.steps, places, others, inputs.alike)
        return Pairs(prediction, values, model.censored)

    def _report(self, rejections: list[Rejection]) -> None:
        self.rejected = pd.DataFrame(rejections, columns=REJECTION_COLUMNS, dtype=object)
        if rejections:
            rows = (f"{name} at {point} is {reason}" for name, point, reason, *_ in rejections[:5])
            more = f", and {len(rejections) - 5} more" if len(rejections) > 5 else ""
            warnings.warn(
                f"Some observations were left out: {', '.join(rows)}{more}. The model's attribute "
                "rejected lists them.",
                stacklevel=3,
            )

    def __repr__(self) -> str:
        learned = []
        for name, fitted in self.fitted.items():
            points = f"{fitted.labels.size} {'stations' if fitted.is_stations else 'cells'}"
            newest = fitted.correction.recent.newest.max().astype("M8[s]").astype("M8[m]")
            learned.append(f", fitted to {name} at {points} until {newest}")
        return f"{super().__repr__()[:-1]}{''.join(learned)}>"

    def state(self) -> dict[str, np.ndarray]:
        arrays = {
            f"{_SHIPPED}{family}/{key}": value
            for family, model in self.error_models.items()
            for key, value in model.state().items()
        }
        return arrays | pack({name: one.to_dataset() for name, one in self.fitted.items()})

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        families: dict[str, dict[str, np.ndarray]] = {}
        for key in (key for key in state if key.startswith(_SHIPPED)):
            _, family, name = key.split("/")
            families.setdefault(family, {})[name] = state[key]
        rest = unpack({key: one for key, one in state.items() if not key.startswith(_SHIPPED)})
        try:
            self.error_models = {k: ErrorModel.from_state(v) for k, v in sorted(families.items())}
            self.fitted = {k: FittedVariable.from_dataset(k, v) for k, v in rest.items()}
        except (KeyError, TypeError) as error:
            raise ModelError(
                f"The stored calibration is not whole: {error}. Save it again."
            ) from None


def _on_common_points(
    forecasts: xr.Dataset | xr.DataArray, observations: xr.Dataset | xr.DataArray
) -> tuple[xr.Dataset, xr.Dataset, Array]:
    """Both at the same points, and how far those lie above the ground of a gridded forecast.

    Interpolated temperatures are moved by that height, as `downscale` would move them. So the
    model learns what is left, and that holds on the grid too.
    """
    runs, truth = (
        with_speeds(with_terrain(standard_dataset(x))) for x in (forecasts, observations)
    )
    require_lead_times(runs)
    if is_calibrated(runs):
        raise ModelError("The forecasts are calibrated already. Fit to the raw ones.")
    ours, theirs = Grid.of(runs), Grid.of(truth)
    if ours.is_points:
        if "station" in runs.indexes and "station" in truth.indexes:
            runs = runs.isel(station=runs["station"].isin(truth["station"]).values)
        truth = match_points(truth, runs) if theirs.is_points else regrid(truth, runs)
    elif not theirs.is_points and theirs.spacing < 1.01 * ours.spacing:
        truth = truth if ours == theirs else regrid(truth, runs, method="nearest")
    else:
        runs = regrid(runs, truth.drop_vars("elevation", errors="ignore"))
        rise = np.nan_to_num(Places.of(truth).height - Places.of(runs).height)
        grid = Grid.of(runs)
        for name, field in list(runs.items()):
            if (drop := quantity_named(name).lapse_rate * rise.reshape(grid.shape)).any():
                runs[name] = field.copy(data=(field.variable - xr.Variable(grid.dims, drop)).data)
        heights = {"elevation": truth.variables["elevation"]} if "elevation" in truth.coords else {}
        return runs.assign_coords(heights), truth, rise
    if "elevation" not in runs.coords and "elevation" in truth.coords:
        runs = runs.assign_coords(elevation=truth.variables["elevation"])
    return runs, truth, np.zeros(Grid.of(runs).size)
