"""Evidence for the choice of a threshold."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.checks import require_shares
from xdownscale.extremes import pareto
from xdownscale.extremes.records import SIGNS, by_rows, read_record, record_result
from xdownscale.fields import times
from xdownscale.ops.quantiles import row_quantiles


def threshold_diagnostics(
    data: xr.Dataset | xr.DataArray,
    *,
    quantiles: Sequence[float] = (0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 0.995),
    separation: times.Duration = "2D",
    tail: str = "upper",
) -> xr.Dataset:
    """How the fitted tail changes with the threshold.

    Above a sound threshold the shape and the modified scale are steady, and the mean excess is a
    straight line.

    Parameters
    ----------
    data, separation, tail
        As for `return_levels`.
    quantiles
        The thresholds to try.

    Returns
    -------
    xarray.Dataset
        On ``quantile``, each variable's ``_threshold``, ``_peaks``, ``_mean_excess``, ``_shape``
        and ``_modified_scale``, with standard errors in ``_mean_excess_error`` and
        ``_shape_error``.

    References
    ----------
    Coles, S. (2001). An Introduction to Statistical Modeling of Extreme Values. Springer.

    Examples
    --------
    >>> import numpy as np, xarray as xr, xdownscale as xd
    >>> days = {"time": xr.date_range("1901", periods=36500)}
    >>> amounts = np.random.default_rng(0).exponential(10, 36500)
    >>> rain = xr.DataArray(amounts, days, name="tp", attrs={"units": "mm"})
    >>> xd.threshold_diagnostics(rain, quantiles=[0.98, 0.99])["tp_mean_excess"].values.round(-1)
    array([10., 10.])
    """
    for quantile in quantiles:
        require_shares(quantiles=quantile)
    dataset = read_record(data, tail)
    sign, gap, seconds = SIGNS[tail], times.duration(separation), times.seconds(dataset["time"])
    keys = ["threshold", "peaks", "mean_excess", "mean_excess_error"]
    keys += ["shape", "shape_error", "modified_scale"]

    def diagnose(values: Array, _: Array) -> Array:
        columns = []
        for limit in row_quantiles(values, np.array(quantiles)).T:
            excess = pareto.excesses(values, limit, seconds, gap)
            fit = pareto.Fit(excess)
            count = np.where(fit.count > 1, fit.count, np.nan)
            mean = excess.sum(axis=1) / count
            variance = np.maximum((excess**2).sum(axis=1) / count - mean**2, 0)
            columns += [sign * limit, fit.count, mean, np.sqrt(variance / (count - 1)), fit.shape]
            columns += [(1 + fit.shape) / np.sqrt(count), fit.scale - fit.shape * limit]
        return np.column_stack(columns)

    fields = {}
    for name, variable in dataset.items():
        table = by_rows(diagnose, variable, xr.Variable((), 0), sign, len(keys) * len(quantiles))
        for place, key in enumerate(keys):
            part = table[..., place :: len(keys)].transpose("column", ...)
            units = "1" if key.startswith(("peaks", "shape")) else variable.attrs.get("units", "1")
            attrs = {"long_name": key.replace("_", " "), "units": units}
            fields[f"{name}_{key}"] = xr.Variable(("quantile", *part.dims[1:]), part.data, attrs)
    fields["quantile"] = xr.Variable("quantile", list(quantiles))
    return record_result(fields, dataset, "threshold_diagnostics")
