"""The contract of the models that correct a simulation or a forecast towards observations."""

from collections.abc import Mapping
from typing import ClassVar, Never, Self

import numpy as np
import xarray as xr

from xdownscale.errors import InputError, MissingVariableError, ModelError
from xdownscale.fields.quantities import QUANTITIES, quantity_under_own_name
from xdownscale.fields.spec import FieldSpec, require_compatible
from xdownscale.fields.times import TIME_DIMS
from xdownscale.fields.units import is_in
from xdownscale.models.base import Model
from xdownscale.models.datasets import pack, unpack
from xdownscale.ops.align import match_points, match_times
from xdownscale.ops.regrid import at_stations
from xdownscale.ops.series import select_levels, time_varying_names
from xdownscale.ops.space import static_coords, with_terrain
from xdownscale.ops.standardize import standard_dataset
from xdownscale.training.options import Options

SAMPLE_DIMS = ("member", *TIME_DIMS)


class Corrector(Model):
    """Base of the bias corrections. A subclass supplies :meth:`learn` and :meth:`apply`.

    Both work on one variable in the standard form. :meth:`fit` and `correct` do the rest: they
    read the data, match its points, levels and intervals, hold results within their physical
    bounds, and store what was learned.

    Attributes
    ----------
    paired
        Whether :meth:`learn` is given the observations at the simulation's own times, as forecasts
        need. Otherwise each record keeps its times and calendar, as climate runs need.

    Examples
    --------
    >>> import xdownscale as xd
    >>> class MeanShift(xd.Corrector):
    ...     def learn(self, simulated, observed):
    ...         return (observed.mean("time") - simulated.mean("time")).to_dataset(name="shift")
    ...     def apply(self, data, learned):
    ...         return data + learned["shift"]
    >>> observed = xd.load_sample("idaho-heat-coarse")["t2m"]
    >>> too_cold = observed.copy(data=observed.values - 3)
    >>> corrected = xd.correct(too_cold, MeanShift().fit(too_cold, observed))
    >>> bool(abs(corrected - observed).max() < 0.001)
    True
    """

    kind = "correction"
    paired: ClassVar[bool] = False
    _learned: Mapping[str, xr.Dataset] = {}

    def learn(self, simulated: xr.DataArray, observed: xr.DataArray) -> xr.Dataset:
        """Learn the correction of one variable.

        Parameters
        ----------
        simulated, observed
            On the same points and levels, in the same units, and over intervals of one length.
            Either may have gaps or be lazy, and ``simulated`` may have members and lead times.

        Returns
        -------
        xarray.Dataset
            Arrays of numbers, on the points' dimensions or on none, and on any others.
        """
        raise NotImplementedError(f"{type(self).__name__} must define learn(simulated, observed).")

    def apply(self, data: xr.DataArray, learned: xr.Dataset) -> xr.DataArray:
        """Correct one variable. Neither argument may be changed.

        Parameters
        ----------
        data
            With all its times and members. It may be lazy.
        learned
            What :meth:`learn` gave, at the points, levels and lead times of ``data``.

        Returns
        -------
        xarray.DataArray
            The corrected values, on the dimensions of ``data`` in any order.
        """
        raise NotImplementedError(f"{type(self).__name__} must define apply(data, learned).")

    def fit(
        self,
        simulated: xr.Dataset | xr.DataArray,
        observed: xr.Dataset | xr.DataArray,
        **options: Never,
    ) -> Self:
        """Learn the correction of every variable that both have, in place of any earlier one.

        Parameters
        ----------
        simulated
            A model's past climate or forecasts. A grid is interpolated if ``observed`` is at
            stations.
        observed
            The reference, at the same points or more.
        **options
            None of the options of training applies, so each is refused.

        Returns
        -------
        Corrector
            The model itself.
        """
        if options:
            Options.of(options, uses=(), model=self.name)
        truth = with_terrain(standard_dataset(observed))
        run = at_stations(standard_dataset(simulated), truth)
        names = [name for name in time_varying_names(run) if name in time_varying_names(truth)]
        if not names:
            raise MissingVariableError(
                f"The simulation has {time_varying_names(run)} along time and the observations "
                f"{time_varying_names(truth)}; expected one of the same name. Say what a variable "
                "is with standardize(names=...)."
            )
        run, truth = run.drop_vars("elevation", errors="ignore"), match_points(truth, run)
        with self._fitting():
            learned = {}
            for name in names:
                learned[name] = self._learn_variable(run[name], truth[name])
            self._learned = learned
            self._after_fit()
        return self

    def _learn_variable(self, simulated: xr.DataArray, observed: xr.DataArray) -> xr.Dataset:
        points = [dim for dim in simulated.dims if dim not in SAMPLE_DIMS]
        if set(points) != set(observed.dims) - set(SAMPLE_DIMS):
            raise InputError(
                f"{simulated.name!r} lies on {simulated.dims} in the simulation and "
                f"{observed.dims} in the observations. Select along the dimensions that only one "
                "of them has."
            )
        if "level" in points:
            observed = select_levels(observed, simulated["level"].values, "observations")
        if self.paired:
            observed = match_times(observed, simulated)
        spec = FieldSpec.of(simulated)
        specs = {"the simulation": spec, "the observations": FieldSpec.of(observed)}
        require_compatible(simulated.name, specs)
        learned = self.learn(simulated, observed)
        if not isinstance(learned, xr.Dataset):
            raise ModelError(
                f"{self.name}.learn gave a {type(learned).__name__}; expected an xarray Dataset."
            )
        coords = static_coords(observed, points) | static_coords(simulated, points)
        learned = learned.compute().assign_coords(coords)
        return learned.assign_attrs(coverage=spec.record(), bounds=physical_bounds(observed, spec))

    def _after_fit(self) -> None:
        """Check and record what was learned of all the variables together."""

    @property
    def learned(self) -> Mapping[str, xr.Dataset]:
        """What :meth:`learn` gave, by variable."""
        if not self._learned:
            raise ModelError(f"This {self.name} is not fitted. Call fit(simulated, observed).")
        return self._learned

    @property
    def _from_first_release(self) -> bool:
        """Whether release 0.1 stored the model, which must then give what it gave."""
        return not all("bounds" in fitted.attrs for fitted in self.learned.values())

    def state(self) -> dict[str, np.ndarray]:
        return pack(self.learned)

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._learned = unpack(state)


def physical_bounds(observed: xr.DataArray, spec: FieldSpec) -> list[float]:
    """What is physically possible for a variable, in its own units."""
    row = quantity_under_own_name(observed.name, observed.attrs)
    if row is None or spec.difference or observed.name in QUANTITIES:
        return list(spec.bounds)
    low, high = row.bounds
    if not is_in(spec.units, row.units):  # a share is in % or else a fraction of one
        high = high / 100 if is_in(spec.units, "1") else np.inf
    # An anomaly inherits the labels of its quantity, but its values lie far outside the bounds.
    least, most = float(observed.min()), float(observed.max())
    slack = 0.1 * (most - least)
    return [low, high] if low - slack <= least and most <= high + slack else [-np.inf, np.inf]
