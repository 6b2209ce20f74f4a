"""Quantile mapping of one variable in memory or in dask, and which times share a mapping."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.correction import curves
from xdownscale.correction.curves import Curve
from xdownscale.errors import InputError, IntervalError
from xdownscale.fields import times
from xdownscale.fields.containers import float_type, is_lazy
from xdownscale.fields.times import MONTH_STARTS, Dates
from xdownscale.ops.quantiles import row_quantiles
from xdownscale.ops.series import SAMPLE, whole_series

TABLE_DIMS = ("group", "node")
_CACHED = 1 << 17  # values handled at a time, so that temporaries stay in cache
_MIN_YEARS = 5  # that a slice needs in order to be ranked within itself
MONTH_OF_DAY = np.repeat(np.arange(12), np.diff(MONTH_STARTS))
_NAMED = {
    "smooth": MONTH_OF_DAY,
    "month": MONTH_OF_DAY,
    "season": (MONTH_OF_DAY + 1) % 12 // 3,
    "year": np.zeros(365),
}
_PENTAD = 5  # days that share one moving window
BLOCK_YEARS = 5  # years that share one moving period
_quantiles = partial(row_quantiles, least=curves.MIN_VALUES, overwrite=True)


class Seasons:
    """The groups of the year: each corrects some days, and learns from those or from more.

    Attributes
    ----------
    owner
        The group that corrects each of the 365 days.
    reach
        For each group, the days that it learns from.
    """

    def __init__(self, group: str) -> None:
        days = np.arange(365)
        if group in _NAMED:
            self.owner = _NAMED[group].astype(np.intp)
            self.reach = self.owner == np.unique(self.owner)[:, None]
            return
        try:
            width = times.duration(group) / times.DAY
        except IntervalError:
            width = 0
        if not _PENTAD <= width <= 365:
            raise InputError(
                f"group={group!r} is not known. Use 'smooth', 'month', 'season', 'year', or a "
                f"moving window of {_PENTAD} to 365 days, such as '31D'."
            )
        self.owner = days // _PENTAD
        apart = np.abs(days - days[_PENTAD // 2 :: _PENTAD, None])
        self.reach = np.minimum(apart, 365 - apart) <= width / 2

    def __len__(self) -> int:
        return len(self.reach)


def _moving_periods(year: Array, length: int | None) -> Iterator[tuple[Array, Array]]:
    """Masks of the years that are corrected together, and of those that they are ranked among.

    Blocks of five years are fixed in the calendar, so that they do not move with the slice. A
    period is centred on its block, or lies against the end of the record where it cannot be.
    """
    if length is None:
        yield np.ones(year.size, bool), np.ones(year.size, bool)
        return
    first = np.empty_like(year)
    held = np.unique(year)
    for run in np.split(held, np.flatnonzero(np.diff(held) > length // 2) + 1):
        inside = np.isin(year, run)
        centred = year[inside] // BLOCK_YEARS * BLOCK_YEARS - (length - BLOCK_YEARS) // 2
        first[inside] = np.maximum(np.minimum(centred, run[-1] - length + 1), run[0])
    for start in np.unique(first):
        yield first == start, (year >= start) & (year < start + length)


class Period(NamedTuple):
    """The indices of times that are corrected together, and by group those they are ranked among.

    ``ranked_among`` is None for a group in which the fitted simulation gives the ranks.
    """

    corrected: Array
    ranked_among: list[Array | None]


class Tables(NamedTuple):
    """The fitted quantiles (point, group, node) and means (point, group) of some points.

    Models of the first release have no means, which only the smooth mapping uses.
    """

    simulated: Array
    observed: Array
    simulated_mean: Array = np.empty(0)
    observed_mean: Array = np.empty(0)


Kernel = Callable[[Array, Array, Tables], None]


@dataclass(frozen=True)
class Mapper:
    """How one variable is mapped. The samples of its arrays lie along ``time``.

    Attributes
    ----------
    wet
        For a multiplicative mapping, the least value that is not zero; None for an additive one.
    keeps_change
        Whether values are ranked within their own period, rather than in the fitted simulation.
    """

    seasons: Seasons
    wet: float | None
    keeps_change: bool = False
    years: int | None = None
    seed: int = 0

    @property
    def nodes(self) -> int:
        """The number of quantiles in a table."""
        return curves.NODES

    def learn(
        self, simulated: xr.Variable, dates: Dates, observed: xr.Variable, observed_dates: Dates
    ) -> xr.Dataset:
        """The quantiles and means of the simulation and the observations, by point and group."""
        counts = self.seasons.reach[:, dates.day].sum(axis=1)
        levels = np.array([curves.node_probabilities(count, self.nodes) for count in counts])
        past = self._table(simulated, dates, levels, dates.noise(self.seed))
        wanted = self._table(observed, observed_dates, levels, None)
        tables = dict(zip(Tables._fields, (past[0], wanted[0], past[1], wanted[1]), strict=True))
        facts = {"count": ("group", counts), "years": np.unique(dates.year).size}
        return xr.Dataset({**tables, "probability": (TABLE_DIMS, levels), **facts})

    def _table(
        self, data: xr.Variable, dates: Dates, levels: Array, noise: Array | None
    ) -> tuple[xr.Variable, xr.Variable]:
        """The quantiles and the means. Ties are ordered by ``noise``, if there is any."""
        members = [np.flatnonzero(reach[dates.day]) for reach in self.seasons.reach]
        sizes = {"group": len(levels), "node": self.nodes + 1}  # the mean is one more node

        def tabulate(series: Array) -> Array:
            samples = [columns(series, index) for index in members]
            table = np.empty((len(series), *sizes.values()), series.dtype)
            table[..., -1] = means = np.stack([curves.mean(sample) for sample in samples], axis=1)
            self._deseasonalize(samples, [dates.day[index] for index in members], means)
            for group, (sample, index) in enumerate(zip(samples, members, strict=True)):
                sample = sample if noise is None else curves.untied(sample, noise[index])
                table[:, group, :-1] = _quantiles(sample, levels[group])
            return table

        table = reduce_series(tabulate, data, sizes, float_type(data))
        return table[..., :-1].copy(), table[..., -1].copy()

    def _deseasonalize(self, samples: list[Array], days: list[Array], means: Array) -> None:
        """Take out of each group's sample, in place, what its quantiles should not hold."""

    def periods(self, dates: Dates, tables: xr.Dataset) -> list[Period]:
        """Split the times by their moving period."""
        if not self.keeps_change:
            return [Period(np.arange(dates.year.size), [None] * len(self.seasons))]
        enough = tables["count"].values * min(0.5, 0.95 * _MIN_YEARS / tables["years"].item())
        enough, found = np.maximum(enough, curves.MIN_VALUES), []
        for corrected, period in _moving_periods(dates.year, self.years):
            held = np.flatnonzero(period)
            groups = [held[reach] for reach in self.seasons.reach[:, dates.day[held]]]
            among = [
                a if a.size >= least else None for a, least in zip(groups, enough, strict=True)
            ]
            found.append(Period(np.flatnonzero(corrected), among))
        return found

    def apply(
        self, data: xr.Variable, dates: Dates, tables: xr.Dataset, periods: list[Period]
    ) -> xr.Variable:
        """Map ``data``, whose points are those of ``tables``. Other dimensions are kept."""
        kernel = self._kernel(dates, periods, tables["probability"].values)
        fitted = [tables[name].variable for name in Tables._fields if name in tables]

        def run(series: Array, result: Array, *arrays: Array) -> None:
            kernel(series, result, Tables(*arrays))

        return map_series(run, data, fitted, TABLE_DIMS)

    def _kernel(self, dates: Dates, periods: list[Period], levels: Array) -> Kernel:
        """The function that maps some rows of a series into the same rows of the result."""
        noise, owner = dates.noise(self.seed), self.seasons.owner[dates.day]
        steps = [
            (group, corrected[owner[corrected] == group], among[group])
            for corrected, among in periods
            for group in np.unique(owner[corrected])
        ]

        def kernel(series: Array, result: Array, fitted: Tables) -> None:
            for group, index, among in steps:
                read = index if among is None else among
                sample, period = curves.untied(columns(series, read), noise[read]), None
                if among is not None:
                    period, sample = sample, sample.take(among.searchsorted(index), axis=1)
                result[:, index] = self._curve(fitted, levels, period, group)(sample)

        return kernel

    def _curve(
        self,
        fitted: Tables,
        levels: Array,
        period: Array | None,
        group: int,
        least: Array | None = None,
    ) -> Curve:
        """The observed quantiles, moved as the simulation has moved from the fit to ``period``."""
        now = past = fitted.simulated[:, group]
        wanted = fitted.observed[:, group]
        if period is not None:
            now = _quantiles(period, levels[group])
            now = np.where(np.isnan(now), past, now)
        if self.wet is None:
            return Curve(now, np.sort(wanted + (now - past)))
        slope = curves.factors(past, wanted, self.wet)
        target = wanted + (now - past) * slope
        target[(wanted <= 0) & (target < self.wet)] = 0
        target.sort()  # days keep their order
        least = curves.least_amount(wanted, self.wet) if least is None else least
        return Curve(now, target, slope, least)


def map_series(
    kernel: Callable[..., None], data: xr.Variable, tables: list[xr.Variable], dims: tuple[str, ...]
) -> xr.Variable:
    """Have ``kernel(series, result, *tables)`` fill the result, a few whole series at a time.

    It gets arrays with a row for each series. The tables lie on the data's points and on ``dims``,
    all of which the first has. The result is lazy if the data is.
    """

    def run(values: Array, *arrays: Array) -> Array:
        series = values.reshape(-1, values.shape[-1])
        shape = arrays[0].shape[: -len(dims)]
        flat = [array.reshape(-1, *array.shape[len(shape) :]) for array in arrays]
        places = np.arange(len(flat[0])).reshape(shape)
        points = np.broadcast_to(places, values.shape[:-1]).ravel()
        result = np.empty_like(series)
        for rows in _row_blocks(len(series), series.shape[1] // 24):
            kernel(series[rows], result[rows], *(array[points[rows]] for array in flat))
        return result.reshape(values.shape)

    data = whole_series(data)
    if is_lazy(data.data):
        tables = [x.chunk({d: data.chunksizes.get(d, -1) for d in x.dims}) for x in tables]
    return xr.apply_ufunc(
        run,
        data,
        *tables,
        input_core_dims=[[SAMPLE], *([d for d in dims if d in x.dims] for x in tables)],
        output_core_dims=[[SAMPLE]],
        dask="parallelized",
        output_dtypes=[data.dtype],
    ).transpose(*data.dims)


def reduce_series(
    function: Callable[[Array], Array], data: xr.Variable, sizes: dict[str, int], dtype: Any
) -> xr.Variable:
    """A table of these ``sizes`` for each series, from a ``function`` of a few at a time."""

    def run(values: Array) -> Array:
        series = values.reshape(-1, values.shape[-1])
        table = np.empty((len(series), *sizes.values()), dtype)
        for rows in _row_blocks(len(series), series.shape[1] // 12):
            table[rows] = function(series[rows])
        return table.reshape(*values.shape[:-1], *sizes.values())

    return xr.apply_ufunc(
        run,
        whole_series(data),
        input_core_dims=[[SAMPLE]],
        output_core_dims=[list(sizes)],
        dask="parallelized",
        output_dtypes=[dtype],
        dask_gufunc_kwargs={"output_sizes": sizes},
        keep_attrs=False,
    ).compute()


def _row_blocks(rows: int, width: int) -> Iterator[slice]:
    """A few rows at a time, for arrays of about this ``width``."""
    step = max(1, _CACHED // max(width, curves.NODES))
    return (slice(first, first + step) for first in range(0, rows, step))


def columns(series: Array, index: Array) -> Array:
    """A row-major copy of some columns, made in pieces that fit the cache."""
    found, step = np.empty((len(series), index.size), series.dtype), 1 + 32768 // len(series)
    for first in range(0, index.size, step):
        found[:, first : first + step] = series[:, index[first : first + step]]
    return found
