"""Bias correction by quantile mapping."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.correction import curves
from xdownscale.correction.base import SAMPLE_DIMS, Corrector, physical_bounds
from xdownscale.correction.daily_cycle import daily_bias, hour_of, interval_ends, without_daily_bias
from xdownscale.correction.mapper import MONTH_OF_DAY, TABLE_DIMS, Mapper, Seasons
from xdownscale.correction.smooth import SmoothMapper
from xdownscale.errors import (
    GridError,
    InputError,
    IntervalError,
    MissingVariableError,
    ModelError,
    choices,
)
from xdownscale.fields.intervals import calendar_dates
from xdownscale.fields.spec import FieldSpec
from xdownscale.fields.times import Dates
from xdownscale.ops.series import SAMPLE, samples, unsampled

METHODS, KINDS = ("qdm", "eqm"), ("additive", "multiplicative")
_STATUS = ("fitted", "no_data", "too_short", "simulation_dry")
_SIDES = ("simulated", "observed")
_LEAST_YEARS = 10  # that a fit takes from each record, unless one lies within the other
_NORMAL_YEARS = 30  # that it takes from records which lie further apart than that


class QuantileMapping(Corrector):
    """Bias correction by quantiles, for stations and grids in any calendar.

    The two records of a fit need not share a calendar, a length or the day-to-day weather. Only the
    years that they have in common are used, so that a trend is not taken for a bias. If those are
    under ten, each record gives the ten that are nearest to the other's. Members are pooled in the
    fit, and corrected one by one.

    Parameters
    ----------
    method
        ``"qdm"``, quantile delta mapping, keeps the change that the simulation gives for each
        quantile. ``"eqm"``, empirical quantile mapping, is one fixed curve for each group.
    group
        ``"smooth"`` blends the mappings of the two nearest months, so that there are no steps, and
        with ``"qdm"`` also keeps the simulated change in each season's mean temperature and rain.
        It corrects the daily cycle of temperatures that are given at several hours of the day.
        The others give the published methods as they are, with one mapping for each ``"month"``,
        ``"season"`` or ``"year"``, or for a moving window such as ``"31D"``.
    years
        For ``"qdm"``, the length of the moving period within which a value is ranked. None ranks
        within all that is passed.
    kind
        ``"additive"`` or ``"multiplicative"`` by variable, in place of its quantity's default,
        which is multiplicative for precipitation and additive for temperature.
    seed
        Orders tied values, such as dry days.

    References
    ----------
    Cannon, A. J., Sobie, S. R. and Murdock, T. Q. (2015). Bias correction of GCM precipitation by
    quantile mapping: how well do methods preserve changes in quantiles and extremes? Journal of
    Climate, 28(17), 6938-6959. doi:10.1175/JCLI-D-14-00754.1

    Examples
    --------
    >>> import numpy as np, xarray as xr, xdownscale as xd
    >>> days = {"time": xr.date_range("2001-01-01", periods=730)}
    >>> weather = np.random.default_rng(0).normal(283, 4, 730)
    >>> observed = xr.DataArray(weather, days, name="t2m", attrs={"units": "K"})
    >>> too_cold = observed.copy(data=weather - 3)
    >>> model = xd.QuantileMapping().fit(too_cold, observed)
    >>> warmer = observed.copy(data=weather - 1)
    >>> round(float((xd.correct(warmer, model) - observed).mean()), 2)
    2.0
    """

    def __init__(
        self,
        method: str = "qdm",
        *,
        group: str = "smooth",
        years: int | None = 25,
        kind: Mapping[str, str] | None = None,
        seed: int = 0,
    ) -> None:
        if method not in METHODS:
            raise InputError(f"Unknown method {method!r}. {choices(method, METHODS)}")
        if not isinstance(kind, Mapping | None) or set((kind or {}).values()) - set(KINDS):
            raise InputError(
                f"kind={kind!r} is not understood. Give one of {KINDS} for each variable, as in "
                "kind={'q': 'multiplicative'}."
            )
        if years is not None and years < 5:
            raise InputError(f"years={years} is too short to rank within. Give 5 or more, or None.")
        self.method, self.group, self.years, self.seed = method, group, years, seed
        self.kinds, self.seasons = dict(kind or {}), Seasons(group)

    def learn(self, simulated: xr.DataArray, observed: xr.DataArray) -> xr.Dataset:
        pair = (samples(_on_calendar(side), SAMPLE_DIMS) for side in (simulated, observed))
        sides, dates = _nearest_years(*pair)
        spec, traits = FieldSpec.of(simulated), {}
        if self.group == "smooth":
            traits["anomalies"] = bool(np.isinf(physical_bounds(observed, spec)).all())
            # Stamps in the middle of February move by a day in leap years.
            traits["monthly"] = bool(np.bincount(MONTH_OF_DAY[np.unique(dates[0].day)]).max() <= 2)
        mapper = self._mapper(spec, simulated.name, traits)
        tables = xr.Dataset()
        if traits.get("anomalies") and spec.quantity.diurnal and mapper.wet is None:
            dates = [interval_ends(simulated, dates[0]), interval_ends(observed, dates[1])]
            if (hours := np.intersect1d(hour_of(dates[0]), hour_of(dates[1]))).size > 1:
                sides, dates = _selected(sides, dates, [np.isin(hour_of(x), hours) for x in dates])
                tables["daily_bias"] = bias = daily_bias(sides[0], dates[0], sides[1], dates[1])
                sides[0] = without_daily_bias(sides[0], dates[0], bias)
        tables.update(mapper.learn(sides[0], dates[0], sides[1], dates[1]))
        if _unfitted(tables).all():
            raise IntervalError(
                f"No point has {curves.MIN_VALUES} values of {simulated.name!r} in any group, in "
                "both data sets. Give a longer record, or pool it with group='season' or 'year'."
            )
        year = dates[0].year
        return tables.assign_attrs(period=[int(year.min()), int(year.max())], traits=traits)

    def apply(self, data: xr.DataArray, learned: xr.Dataset) -> xr.DataArray:
        if lacking := set(learned["simulated"].dims) - {*TABLE_DIMS, *data.dims}:
            raise GridError(
                f"The model was fitted along {sorted(map(str, lacking))}, which the data lacks. "
                "Give the data that dimension, or its latitude and longitude."
            )
        name = str(data.name)
        flat = samples(data if self._from_first_release else _on_calendar(data))
        dates, mapper = Dates.of(flat[SAMPLE]), self._fitted_mapper(name)
        unfitted, owner = _unfitted(self.learned[name]), self.seasons.owner[dates.day]
        unknown = unfitted.all(set(unfitted.dims) - {"group"}).values[owner]
        if unknown.any():
            first = flat[SAMPLE].values[unknown][0]
            raise IntervalError(
                f"The model was not fitted for the time of year of {first}. Fit it on that season "
                "too, or select the seasons that it knows."
            )
        periods = mapper.periods(dates, learned)
        far = dates.year.min() > learned.attrs["period"][1] + 20
        short = (among[g] is None for index, among in periods for g in np.unique(owner[index]))
        if mapper.keeps_change and far and any(short):
            warnings.warn(
                f"This slice of {name!r} is too short to rank within, so it is ranked in the "
                "fitted climate, which may alter the simulated change. Correct the whole run, "
                "then select.",
                stacklevel=3,
            )
        values = flat.variable
        if "daily_bias" in learned:
            bias = learned.variables["daily_bias"]
            values = without_daily_bias(values, interval_ends(data, dates), bias)
        mapped = mapper.apply(values, dates, learned, periods)
        return xr.DataArray(unsampled(mapped, data))

    def _mapper(self, spec: FieldSpec, name: object, traits: Mapping[str, bool]) -> Mapper:
        by_ratio = spec.quantity.multiplicative and not spec.difference
        if name in self.kinds:
            by_ratio = self.kinds[str(name)] == "multiplicative"
        wet = (spec.quantity.trace or curves.LEAST_POSITIVE) if by_ratio else None
        common = (self.seasons, wet, self.method == "qdm", self.years, self.seed)
        if self.group != "smooth":
            return Mapper(*common)
        return SmoothMapper(*common, traits["anomalies"] and not by_ratio, traits["monthly"])

    def _fitted_mapper(self, name: str) -> Mapper:
        attrs = self.learned[name].attrs
        spec = FieldSpec.from_record(name, attrs["coverage"])
        return self._mapper(spec, name, attrs.get("traits", {}))

    @property
    def tables(self) -> Mapping[str, xr.Dataset]:
        """By variable, the ``simulated`` and ``observed`` quantiles at each ``probability``.

        With ``group="smooth"``, those of an unbounded quantity such as temperature are departures
        from the seasonal cycle that runs through ``simulated_mean`` or ``observed_mean``.
        """
        return self.learned

    @property
    def status(self) -> xr.Dataset:
        """A CF flag for each variable, point and group: whether it was fitted, or why not."""
        flags = {}
        for name, tables in self.tables.items():
            unfitted = _unfitted(tables)
            # Either the point has no group at all, or the group has no point.
            no_data = unfitted.all("group") | unfitted.all(set(unfitted.dims) - {"group"})
            simulated, observed = (tables.variables[side].isel(node=-1) for side in _SIDES)
            wet = self._fitted_mapper(name).wet or -np.inf
            faults = {
                "no_data": unfitted & no_data,
                "too_short": unfitted,
                "simulation_dry": (simulated < wet) & (observed >= wet),
            }
            where = [fault.transpose(*simulated.dims) for fault in faults.values()]
            codes = np.select(where, [_STATUS.index(fault) for fault in faults]).astype(np.int8)
            flags[name] = xr.DataArray(codes, tables.coords, simulated.dims).assign_attrs(
                flag_values=np.arange(len(_STATUS), dtype=np.int8), flag_meanings=" ".join(_STATUS)
            )
        return xr.Dataset(flags)

    def _after_fit(self) -> None:
        if unknown := self.kinds.keys() - self.tables.keys():
            raise MissingVariableError(
                f"kind= names {sorted(unknown)}, but the simulation and the observations share "
                f"only {list(self.tables)}. Say what a variable is with standardize(names=...)."
            )
        self.provenance = {"years": {n: t.attrs["period"] for n, t in self.tables.items()}}
        outcomes = {
            "too_short": f"have under {curves.MIN_VALUES} values, and will be missing",
            "simulation_dry": "are always dry in the simulation but not in the observations; their "
            "wet days will be placed at random, and simulated rain will not be scaled up",
        }
        for name, flag in self.status.items():
            for meaning, outcome in outcomes.items():
                if count := int((flag.values == _STATUS.index(meaning)).sum()):
                    warnings.warn(
                        f"For {name!r}, {count} of {flag.size} pairs of point and group {outcome}."
                        " See the model's status.",
                        stacklevel=3,
                    )

    def describe(self) -> str:
        how = ", smooth" if self.group == "smooth" else f" by {self.group}"
        return f"{super().describe()}, {self.method}{how}"

    def settings(self) -> dict[str, Any]:
        plain = {key: getattr(self, key) for key in ("method", "group", "years", "seed")}
        return {**plain, "kind": self.kinds}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        super().restore(state)
        if any(tables.sizes["group"] != len(self.seasons) for tables in self.tables.values()):
            raise ModelError(f"The stored tables are not those of group={self.group!r}. Fit anew.")


def _on_calendar(variable: xr.DataArray) -> xr.DataArray:
    """The variable with each day or month that is stamped at its end moved to its start."""
    dates = calendar_dates(variable)
    assert dates is not None
    if dates.variable.equals(variable.coords.variables[dates.name]):
        return variable
    return variable.assign_coords({dates.name: dates.variable})


def _unfitted(tables: xr.Dataset) -> xr.Variable:
    """Whether each point and group lacks one of its two tables."""
    simulated, observed = (tables.variables[side].isel(node=0) for side in _SIDES)
    return (simulated + observed).isnull()


def _nearest_years(*pair: xr.DataArray) -> tuple[list[xr.Variable], list[Dates]]:
    """The values and the dates of both records, in the years that are nearest to the other's."""
    sides, dates = [side.variable for side in pair], [Dates.of(side[SAMPLE]) for side in pair]
    years = [np.unique(side.year) for side in dates]
    apart = np.abs(years[0][:, None] - years[1])
    count = common = int((apart == 0).sum())
    if apart.min() > _LEAST_YEARS:
        count = _NORMAL_YEARS
        spans = [f"{held[0]} to {held[-1]}" for held in years]
        warnings.warn(
            f"The simulation runs from {spans[0]} and the observations from {spans[1]}, so any "
            "change of climate between them is taken for a bias, and removed. Fit on the model's "
            "historical run, and then correct this one.",
            stacklevel=5,
        )
    elif common < min(apart.shape):
        count = max(common, _LEAST_YEARS)
    nearest = [held[np.argsort(apart.min(1 - i), kind="stable")] for i, held in enumerate(years)]
    masks = [np.isin(x.year, held[:count]) for x, held in zip(dates, nearest, strict=True)]
    return _selected(sides, dates, masks)


def _selected(
    sides: list[xr.Variable], dates: list[Dates], masks: list[Array]
) -> tuple[list[xr.Variable], list[Dates]]:
    """The values and the dates of both records, at the times that ``masks`` keep."""
    values = [x if keep.all() else x[{SAMPLE: keep}] for x, keep in zip(sides, masks, strict=True)]
    return values, [x[keep] for x, keep in zip(dates, masks, strict=True)]
