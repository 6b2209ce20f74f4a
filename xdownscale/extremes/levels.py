"""The ``return_levels`` verb and its reverse."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.checks import require_shares
from xdownscale.errors import InputError, MissingVariableError, choices
from xdownscale.extremes import pareto
from xdownscale.extremes.records import SIGNS, Timeline, by_rows, read_record, record_result
from xdownscale.extremes.rolling import RollingTotals, rolled
from xdownscale.extremes.trend import Trend, require_within_reach, warn_of_trend
from xdownscale.fields import intervals, times
from xdownscale.fields.containers import is_lazy
from xdownscale.fields.conventions import add_cf_metadata
from xdownscale.fields.coverage import coverage_name, with_coverage_as_coords
from xdownscale.fields.spec import FieldSpec, require_compatible
from xdownscale.fields.units import value_in
from xdownscale.ops.align import match_points
from xdownscale.ops.pointwise import pointwise
from xdownscale.ops.quantiles import row_quantiles
from xdownscale.ops.series import time_series
from xdownscale.ops.standardize import standard_dataset

Threshold = float | str | xr.DataArray
_REMEDIES = {  # for each status of a point that has data but no levels
    "under_two_years": "with under two years of data",
    "under_ten_peaks": "with under ten events, which a lower quantile= or threshold= would raise",
    "no_likelihood_maximum": "whose events fit no tail, which a lower quantile= may mend",
    "under_ten_years_for_a_trend": "with under ten whole years, which at= needs",
}
_STATUS = ("fitted", "no_data", *_REMEDIES)
_FITTED = {  # long name and units, in which {} stands for the variable's own
    "threshold": ("threshold", "{}"),
    "scale": ("generalised Pareto scale", "{}"),
    "shape": ("generalised Pareto shape, positive for a heavy tail", "1"),
    "rate": ("events in a year", "year-1"),
    "peaks": ("number of events", "1"),
    "years": ("time observed", "year"),
    "status": ("outcome of the fit", "1"),
    "trend": ("trend of the yearly extreme", "{} year-1"),
    "trend_p": ("chance of so clear a trend in a steady climate", "1"),
}


def return_levels(
    data: xr.Dataset | xr.DataArray,
    periods: float | Sequence[float],
    *,
    window: times.Duration | None = None,
    at: float | Sequence[float] | None = None,
    quantile: float = 0.99,
    threshold: Threshold | Mapping[str, Threshold] | None = None,
    separation: times.Duration = "2D",
    tail: str = "upper",
    annual: bool = False,
    confidence: float = 0.95,
) -> xr.Dataset:
    """The levels that each station or cell passes once in some years, from peaks over a threshold.

    By default the levels are of the data's own interval, so that daily totals give daily levels;
    and the climate is taken to be steady, with a warning if the record has a clear trend.

    Parameters
    ----------
    data
        Series along ``time``, with gaps or of one season if need be. An expected value from
        `predict` is refused.
    periods
        In years.
    window
        A duration such as ``"2D"``, for levels of rolling totals; or of rolling means, for a
        variable that is no total.
    at
        Fit a trend, and give the levels in the climate of this year. Several years add the
        dimension ``year``.
    quantile
        The threshold, as each point's own quantile of all its values.
    threshold
        A threshold instead: in standard units or with its own, or a field; or these by variable.
    separation
        Values over the threshold are one event until they lie further apart than this.
    tail
        ``"upper"``, or ``"lower"`` for the lowest values, where ``quantile`` counts downwards.
    annual
        Give the level that a year's extreme passes with a chance of one in the period, as a fit
        to annual maxima does, rather than the one passed once in the period on average.
    confidence
        Of the intervals, which are by profile likelihood, widened for the uncertain event rate
        and any trend.

    Returns
    -------
    xarray.Dataset
        Each variable on ``return_period``, with ``_low`` and ``_high`` beside it; and its
        ``_threshold``, ``_scale``, ``_shape``, ``_rate``, ``_peaks``, ``_years``, and a ``_status``
        that says why a point is missing. A level under the threshold is missing too. ``_trend`` is
        the yearly change in a year's extreme, and ``_trend_p`` its p-value. It is lazy if ``data``
        is, and then warns when it is computed.

    References
    ----------
    Davison, A. C. and Smith, R. L. (1990). Models for exceedances over high thresholds. Journal
    of the Royal Statistical Society B, 52(3). doi:10.1111/j.2517-6161.1990.tb01796.x

    Grimshaw, S. D. (1993). Computing maximum likelihood estimates for the generalized Pareto
    distribution. Technometrics, 35(2), 185-191. doi:10.1080/00401706.1993.10485040

    Philip, S. et al. (2020). A protocol for probabilistic extreme event attribution analyses.
    Advances in Statistical Climatology, Meteorology and Oceanography, 6, 177-203.
    doi:10.5194/ascmo-6-177-2020

    Examples
    --------
    >>> import numpy as np, xarray as xr, xdownscale as xd
    >>> days = {"time": xr.date_range("1901", "2000-12-31")}
    >>> amounts = np.random.default_rng(0).exponential(10, 36525)
    >>> rain = xr.DataArray(amounts, days, name="tp", attrs={"units": "mm"})
    >>> levels = xd.return_levels(rain, 10)
    >>> bool(levels["tp_low"] < 10 * np.log(3652.5) < levels["tp_high"])
    True
    """
    coordinate = period_coordinate(periods, above=float(annual))
    years = coordinate.values
    require_shares(quantile=quantile, confidence=confidence)
    dataset = read_record(data, tail)
    sign, gap = SIGNS[tail], times.duration(separation)
    spans = -1 / np.log1p(-1 / years) if annual else years
    thresholds, dates = _by_variable(threshold, dataset), _read_years(at)

    fields: dict[str, xr.Variable] = {}
    for name, variable in dataset.items():
        own = name not in thresholds
        limit = xr.Variable((), np.nan) if own else sign * _threshold(thresholds[name], variable)
        line, spec = Timeline(variable), FieldSpec.of(variable)
        rolling = None if window is None else RollingTotals.of(variable, window)
        scales = spec.quantity.multiplicative and not spec.difference
        fit = _LevelFit(quantile if own else None, line, gap, spans, confidence, rolling, scales)
        columns = len(_FITTED) + 3 * years.size
        if dates is None:
            points = variable.size // variable.sizes["time"]
            check = partial(_check_steady, name, points, sign, spec.units or "1")
            table = by_rows(partial(fit.run, None), variable, limit, sign, columns, check)
        else:
            require_within_reach(dates.values, line.year)
            check = partial(_check_fitted, name)
            tables = [
                by_rows(partial(fit.run, year), variable, limit, sign, columns, check)
                for year in dates.values.flat
            ]
            table = xr.Variable.concat(tables, "year") if dates.ndim else tables[0]
        fields |= _level_fields(table, variable, rolling.spec if rolling else spec, tail)
        if rolling:
            fields[f"{name}_threshold"].attrs["window"] = f"{rolling.length / times.HOUR:g}h"
    rule = f"quantile {quantile:g}" if threshold is None else "a given threshold"
    step = f"return_levels, {tail} peaks beyond {rule}, {confidence:.0%} intervals"
    step += "" if window is None else f", rolling over {window}"
    step += "" if dates is None else f", under a trend, at {dates.values.tolist()}"
    result = record_result({**fields, "return_period": coordinate}, dataset, step)
    return result if dates is None else result.assign_coords(year=dates)


def _check_fitted(name: object, table: Array) -> None:
    """Warn of the points that have data but no levels."""
    status = table[:, [*_FITTED].index("status")]
    counts = {fault: np.count_nonzero(status == _STATUS.index(fault)) for fault in _REMEDIES}
    if found := [f"{count} {_REMEDIES[fault]}" for fault, count in counts.items() if count]:
        warnings.warn(
            f"The levels of {name!r} are missing at {sum(counts.values())} of {status.size} "
            f"points: {'; '.join(found)}. See {name}_status.",
            stacklevel=2,
        )


def _check_steady(name: object, points: int, sign: int, units: str, table: Array) -> None:
    _check_fitted(name, table)
    status, trend, p = (table[:, [*_FITTED].index(key)] for key in ("status", "trend", "trend_p"))
    warn_of_trend(name, sign * trend[status == 0], p[status == 0], points, units)


def _read_years(at: Any) -> xr.Variable | None:
    """The coordinate ``year``, from the option ``at``."""
    if at is None:
        return None
    years = np.asarray(int(at) if isinstance(at, str) and at.isdigit() else at)
    if years.ndim > 1 or not years.size or years.dtype.kind not in "iuf" or np.isnan(years).any():
        raise InputError(f"at={at!r} is not a year, like 2050, or several, like [1990, 2050].")
    return xr.Variable(["year"] * years.ndim, years, {"long_name": "year of the climate"})


def period_coordinate(periods: Any, above: float = 0) -> xr.Variable:
    """The coordinate ``return_period``, from the option ``periods``."""
    years = np.atleast_1d(periods)
    sound = years.ndim == 1 and years.size and years.dtype.kind in "iuf"
    if not sound or not (np.isfinite(years) & (years > above)).all():
        raise InputError(f"periods={periods!r} are not years above {above:g}, like [10, 100].")
    attrs = {"long_name": "return period", "units": "year"}
    return xr.Variable("return_period", years.astype(np.float64), attrs)


@dataclass(frozen=True)
class _LevelFit:
    """The settings of one variable's fit. ``scales`` says that a trend multiplies its values."""

    quantile: float | None
    line: Timeline
    gap: int
    spans: Array
    confidence: float
    rolling: RollingTotals | None
    scales: bool

    def run(self, year: float | None, values: Array, limit: Array) -> Array:
        """For each row, the quantities of ``_FITTED``, the levels in ``year``, and their bounds."""
        gap = self.gap
        if self.rolling:  # windows that share a step are one event
            values, gap = self.rolling(values), max(gap, self.rolling.length)
        valid = np.isfinite(values)
        years, trend = self.line.years(valid), Trend(values, valid, self.line.year, self.scales)
        if year is not None:
            values = trend.moved(values, year)
        limit = limit if self.quantile is None else row_quantiles(values, self.quantile)[:, 0]
        fit = pareto.Fit(pareto.excesses(values, limit, self.line.seconds, gap))
        faults = {
            "no_data": np.isnan(limit) | (years == 0),
            "under_two_years": years < 1.9,
            "under_ten_years_for_a_trend": ~trend.known & (year is not None),
            "under_ten_peaks": fit.count < pareto.MIN_PEAKS,
            "no_likelihood_maximum": np.isnan(fit.shape),
        }
        status = np.select(list(faults.values()), [_STATUS.index(fault) for fault in faults])
        rate, scale, shape = (
            np.where(status == 0, part, np.nan)[:, None]
            for part in (fit.count / np.maximum(years, 1), fit.scale, fit.shape)
        )
        counts = np.where(rate * self.spans >= 1, rate * self.spans, np.nan)
        excess = pareto.excess_once_in(counts, scale, shape)
        level, (low, high) = limit[:, None] + excess, fit.interval(counts, self.confidence)
        # The number of events is Poisson, and independent of their sizes.
        by_rate = pareto.normal_width(self.confidence) * scale * counts**shape
        by_rate /= np.sqrt(np.maximum(fit.count, 1))[:, None]
        down, up = np.hypot(excess - low, by_rate), np.hypot(high - excess, by_rate)
        if year is not None:
            down, up = trend.widened(level, np.array([down, up]), year, self.confidence)
        fitted = [limit, scale, shape, rate, fit.count, years, status, *trend.figures()]
        return np.column_stack([*fitted, level, level - down, level + up])


def _level_fields(
    table: xr.Variable, variable: xr.DataArray, spec: FieldSpec, tail: str
) -> dict[str, xr.Variable]:
    name, sign = variable.name, SIGNS[tail]
    words, units = variable.attrs.get("long_name", name), variable.attrs.get("units", "1")
    count = (table.sizes["column"] - len(_FITTED)) // 3
    meaning = {k: v for k, v in spec.record().items() if v is not None}
    fields = {}
    bounds = {"_low": "lower bound of the ", "_high": "upper bound of the "}
    # A lower tail was fitted upside down, so its two bounds change places.
    for place, (suffix, bound) in enumerate([("", ""), *list(bounds.items())[::sign]]):
        start = len(_FITTED) + place * count
        part = (sign * table[..., start : start + count]).transpose("column", ...)
        attrs = {"long_name": f"{bound}return level of {words}", "units": units, **meaning}
        fields[f"{name}{suffix}"] = xr.Variable(("return_period", *part.dims[1:]), part.data, attrs)
    for place, (key, (long_name, own)) in enumerate(_FITTED.items()):
        part = table[..., place] * (sign if key in ("threshold", "trend") else 1)
        part = part.astype(np.int32) if key in ("peaks", "status") else part
        attrs = {"long_name": f"{long_name} ({words})", "units": own.format(units)}
        fields[f"{name}_{key}"] = xr.Variable(part.dims, part.data, attrs)
    fields[f"{name}_status"].attrs |= {
        "flag_values": np.arange(len(_STATUS), dtype=np.int32),
        "flag_meanings": " ".join(_STATUS),
    }
    fields[f"{name}_threshold"].attrs |= {**meaning, "tail": tail}
    return fields


def return_period(data: xr.Dataset | xr.DataArray, levels: xr.Dataset) -> xr.Dataset:
    """How rare each value is: the mean time in years between events that reach it.

    Parameters
    ----------
    data
        A forecast or observations, on the points of ``levels`` and over the same interval. For
        levels with a ``window``, shorter steps are rolled, and each result ends with its step.
    levels
        The result of `return_levels`.

    Returns
    -------
    xarray.Dataset
        ``<variable>_return_period``; lazy if ``data`` is. It is 0 where a value does not pass the
        threshold, and infinite beyond the end of a tail that was fitted as bounded. Its attribute
        ``supported_max`` is the length of the shortest fitted record: a longer period is an
        extrapolation, which warnings word as a bound.

    Examples
    --------
    >>> import numpy as np, xarray as xr, xdownscale as xd
    >>> days = {"time": xr.date_range("1971", periods=9999)}
    >>> amounts = np.random.default_rng(0).exponential(10, 9999)
    >>> rain = xr.DataArray(amounts, days, name="tp", attrs={"units": "mm"})
    >>> levels = xd.return_levels(rain, [2, 50])
    >>> at_the_levels = rain[:2].copy(data=levels["tp"])
    >>> xd.return_period(at_the_levels, levels)["tp_return_period"].values.round()
    array([ 2., 50.])
    """
    dataset = with_coverage_as_coords(standard_dataset(data))
    names = [
        name for name in dataset.data_vars if f"{name}_rate" in getattr(levels, "data_vars", ())
    ]
    if not names:
        raise MissingVariableError(
            f"The levels have no fit for any of {[*dataset.data_vars]}. Pass the whole result of "
            "return_levels for one of them."
        )
    windowed = any("window" in levels[f"{name}_threshold"].attrs for name in names)
    if windowed and (axis := times.time_axis(dataset)) in dataset.dims:
        dataset = time_series(dataset, axis=str(axis))
    result = dataset[names].drop_vars(names)
    for name in names:
        variable, fitted = dataset[name], levels[f"{name}_threshold"].attrs
        if "window" in fitted:
            variable = rolled(variable, fitted["window"])
            result = result.assign_coords(variable.coords)
        specs = {"the data": FieldSpec.of(variable), "the fit": FieldSpec.from_record(name, fitted)}
        require_compatible(name, specs)
        keys = [f"{name}_{key}" for key in ("threshold", "scale", "shape", "rate")]
        fit = match_points(levels[keys], variable)
        between = partial(_years_between, SIGNS[fitted["tail"]])
        years = pointwise(
            between, np.float64, variable.variable, *(fit.variables[key] for key in keys)
        )
        words = variable.attrs.get("long_name", name)
        attrs: dict[str, Any] = {"long_name": f"return period of {words}", "units": "year"}
        attrs |= {k: v for k, v in variable.attrs.items() if k == "cell_methods"}
        attrs |= _supported_period(levels, name)
        label = f"{name}_return_period"
        result[label] = (years.dims, years.data, attrs)
        before, after = ([*intervals.interval_names(x), coverage_name(x)] for x in (name, label))
        moves = zip(before, after, strict=True)
        result = result.rename({old: new for old, new in moves if old in result.coords})
    result = add_cf_metadata(result, dataset.attrs, "return_period")
    return intervals.drop_unused_intervals(result)


def _supported_period(levels: xr.Dataset, name: object) -> dict[str, float]:
    """The whole years that every fitted point has observed, unless that needs a computation."""
    years, rate = levels.get(f"{name}_years"), levels[f"{name}_rate"]
    if years is None or is_lazy(years.data) or not (fitted := np.isfinite(rate.values)).any():
        return {}
    return {"supported_max": float(np.floor(years.values[fitted].min() + 0.1))}


def _years_between(
    sign: int, values: Array, threshold: Array, scale: Array, shape: Array, rate: Array
) -> Array:
    passed = values > threshold if sign > 0 else values < threshold
    years = np.where(np.isnan(values) | np.isnan(threshold + scale + shape + rate), np.nan, 0.0)
    where = np.nonzero(passed) if passed.ndim else passed
    values, threshold, scale, shape, rate = (
        np.broadcast_to(x, years.shape)[where] for x in (values, threshold, scale, shape, rate)
    )
    with np.errstate(divide="ignore", over="ignore"):
        years[where] = 1 / (rate * pareto.survival(sign * (values - threshold), scale, shape))
    return years


def _by_variable(threshold: Any, dataset: xr.Dataset) -> Mapping[Any, Threshold]:
    names = [str(name) for name in dataset.data_vars]
    if threshold is None or isinstance(threshold, Mapping):
        for name in set(threshold or ()) - set(names):
            raise MissingVariableError(f"threshold= names {name!r}. {choices(name, names)}")
        return threshold or {}
    if len(names) > 1:
        raise InputError(f"The data has {names}. Name one, as in threshold={{{names[0]!r}: ...}}.")
    return {names[0]: threshold}


def _threshold(threshold: Threshold, variable: xr.DataArray) -> xr.Variable:
    units = variable.attrs.get("units", "1")
    if not isinstance(threshold, xr.DataArray):
        return xr.Variable((), value_in(threshold, units))
    field = standard_dataset(field_in(threshold, units).rename("limit"))["limit"]
    return match_points(field, variable).variable


def field_in(field: xr.DataArray, units: str) -> xr.DataArray:
    """A field of levels in ``units``, which it is taken to have if it names none."""
    zero, one = (value_in(f"{x} {field.attrs.get('units', units)}", units) for x in (0, 1))
    return (field * (one - zero) + zero).drop_attrs(deep=False)
