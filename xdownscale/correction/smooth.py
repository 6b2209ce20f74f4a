"""Quantile mapping that has no steps in the year, and keeps the change in seasonal means."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from xdownscale._support import Array
from xdownscale.correction import curves
from xdownscale.correction.curves import Curve
from xdownscale.correction.mapper import MONTH_OF_DAY, Kernel, Mapper, Period, Tables, columns
from xdownscale.correction.time_order import MonthSpan, TimeOrder, YearBlock, blend_of_months
from xdownscale.fields.times import Dates

_DECEMBER = 11
_RESCALING = (-0.75, 3.0)  # the limits of the relative change of light and moderate amounts


def _fading(share: Array) -> Array:
    """A weight between the middles of December and January that is zero at New Year."""
    return np.abs(2 * share - 1)


@cache
def _to_middles(monthly: bool, fading: bool) -> Array:
    """The matrix from monthly means to values at the middles, whose line has those means.

    With ``fading``, the line is weighted so that it is zero at New Year.
    """
    earlier, share = blend_of_months(monthly)
    weight = np.where(fading & (earlier == _DECEMBER), _fading(share), 1)
    weight, averaging = weight / np.bincount(MONTH_OF_DAY)[MONTH_OF_DAY], np.zeros((12, 12))
    np.add.at(averaging, (MONTH_OF_DAY, earlier), weight * (1 - share))
    np.add.at(averaging, (MONTH_OF_DAY, (earlier + 1) % 12), weight * share)
    return np.linalg.inv(averaging)


def _filled(monthly: Array) -> Array:
    """Each row's twelve values, with the nearest month's in place of a missing one."""
    filled, missing = monthly, np.isnan(monthly)
    if (missing.any(axis=1) & ~missing.all(axis=1)).any():
        for distance in (1, -1, 2, -2, 3, -3, 4, -4, 5, -5, 6):
            filled = np.where(np.isnan(filled), np.roll(monthly, distance, axis=1), filled)
    return filled


@dataclass(frozen=True)
class SmoothMapper(Mapper):
    """Maps each day by the curves of the two nearest months, weighted by their distance.

    Delta mapping then gives each season of each block of years the simulation's change in the mean.

    Attributes
    ----------
    anomalies
        Whether the curves map departures from the seasonal cycle. Values that pile up at a bound
        cannot be shifted in this way.
    monthly
        Whether each value stands for its whole month.
    """

    anomalies: bool = False
    monthly: bool = False

    @property
    def nodes(self) -> int:
        # One less than a power of two suits the bisection. Rain's dry days use up many nodes.
        return 31 if self.anomalies else 63

    def _cycle(self, means: Array, *, fading: bool = False) -> Array:
        """The values at the middles of the months, between which a line has these monthly means."""
        matrix = _to_middles(self.monthly, fading).astype(means.dtype)
        # Not a matrix product, whose rounding would depend on the number of rows.
        return np.einsum("pm,am->pa", _filled(means), matrix)

    def _deseasonalize(self, samples: list[Array], days: list[Array], means: Array) -> None:
        if self.anomalies:
            (earlier, share), cycle = blend_of_months(self.monthly), self._cycle(means)
            daily = cycle.take(earlier, axis=1)
            daily += (cycle.take((earlier + 1) % 12, axis=1) - daily) * share.astype(daily.dtype)
            for sample, day in zip(samples, days, strict=True):
                sample -= daily.take(day, axis=1, mode="wrap")

    def _kernel(self, dates: Dates, periods: list[Period], levels: Array) -> Kernel:
        ordered = TimeOrder(dates, periods, monthly=self.monthly, split=self.anomalies)
        dates = dates[ordered.order]
        noise, draws = dates.noise(self.seed), dates.noise(self.seed + 1) + 0.5
        month = MONTH_OF_DAY[dates.day]
        held = np.bincount(month, minlength=12) > 0

        def kernel(series: Array, result: Array, fitted: Tables) -> None:
            values = columns(series, ordered.order)
            cycle = self._cycle(fitted.simulated_mean)
            for span in (s for _, blocks in ordered.periods for b in blocks for s in b.spans):
                part = values[:, span.columns]
                if self.anomalies:
                    part -= span.between(cycle)
                else:
                    part[:] = curves.untied(part, noise[span.columns])
            mapped, cap = np.empty_like(values), _usual_amount(fitted.observed, levels)
            # A gauge's limit holds all year, and one month's few nodes would overstate it.
            least = curves.least_amount(fitted.observed, self.wet).min(axis=1) if self.wet else None
            curve_of = partial(self._curve, fitted, levels, least=least)
            for among, blocks in ordered.periods:
                by_month = self._curves(values, among, held, curve_of)
                for earlier in range(12):
                    if spans := [s for b in blocks for s in b.spans if s.earlier == earlier]:
                        self._blend(values, mapped, by_month, spans, month, draws)
                for block in blocks:
                    both = values[:, block.columns], mapped[:, block.columns]
                    if self.anomalies:
                        self._shift(*both, block, fitted)
                    elif self.wet is not None and block.seasons:
                        self._rescale(*both, block, fitted, cap)
            result[:, ordered.order] = mapped

        return kernel

    def _curves(
        self, values: Array, among: list[list[slice]], held: Array, curve_of: Callable[..., Curve]
    ) -> list[Curve | None]:
        """Each month's curve, or None where a run lacks the month that would tell its change."""
        found: list[Curve | None] = [None] * 12
        for month, slices in enumerate(among):
            if held[month] or not any(among):
                period = np.concatenate([values[:, at] for at in slices], 1) if slices else None
                found[month] = curve_of(period, month)
        return found

    def _blend(
        self,
        values: Array,
        mapped: Array,
        by_month: list[Curve | None],
        spans: list[MonthSpan],
        month: Array,
        draws: Array,
    ) -> None:
        """Map the spans that lie between the same two months."""

        def joined(array: Array) -> Array:
            return np.concatenate([array[..., span.columns] for span in spans], axis=-1)

        earlier, sample = spans[0].earlier, joined(values)
        pair = [by_month[earlier], None if self.monthly else by_month[(earlier + 1) % 12]]
        known = [curve for curve in pair if curve is not None]
        found = known[0](sample)
        if len(known) == 2:
            second = known[1](sample)
            if (known[0].missing != known[1].missing).any():  # a day then has its own month alone
                own = np.where(joined(month) == earlier, found, second)
                gap = np.isnan(found + second)
                found, second = np.where(gap, own, found), np.where(gap, own, second)
            share = np.concatenate([span.share for span in spans], dtype=values.dtype)
            if self.wet is not None:
                # A blend of wet and dry would add wet days, so there one curve is drawn by lot.
                picked = (joined(draws) < share).astype(values.dtype)
                both = (np.minimum(found, second) >= self.wet).astype(values.dtype)
                both *= share - picked
                share = np.add(both, picked, out=both)
            second -= found
            second *= share
            found += second
        for span in spans:
            mapped[:, span.columns] = found[:, : span.share.size]
            found = found[:, span.share.size :]

    def _shift(self, values: Array, mapped: Array, block: YearBlock, fitted: Tables) -> None:
        """Add the observed cycle, and give each season of a block the simulation's mean anomaly."""
        shift = np.full((len(values), 12), np.nan, values.dtype)
        for months, at, _ in block.seasons:
            shift[:, months] = curves.mean(values[:, at] - mapped[:, at], least=1)[:, None]
        cycle, shift = self._cycle(fitted.observed_mean), self._cycle(shift, fading=True)
        shift[np.isnan(shift)] = 0
        both = cycle + shift
        for span in block.spans:
            part = mapped[:, span.within]
            if span.earlier == _DECEMBER:  # the next block has another shift
                part += span.between(cycle) + span.between(shift) * _fading(span.share)
            else:
                part += span.between(both)

    def _rescale(
        self, values: Array, mapped: Array, block: YearBlock, fitted: Tables, cap: Array
    ) -> None:
        """Give each season of a block the simulation's total, times the fit's ratio of means.

        Only the first ``cap`` of a day's rain changes, so that extremes stay close to what their
        quantiles gave; and not its first trace, so that a wet day stays wet.
        """
        light = np.minimum(mapped - self.wet, cap)
        np.maximum(light, np.zeros_like(cap), out=light)
        change = np.full((len(values), 12), np.nan, values.dtype)
        known = 0 * (fitted.simulated_mean + fitted.observed_mean)
        rains = fitted.simulated[..., -1] >= self.wet
        for months, at, counts in block.seasons:
            amounts, raw, held = mapped[:, at], values[:, at], counts > 0
            if np.isnan(known[:, held]).any():
                raw = raw + 0 * amounts  # without the months that were not fitted
            past, wanted = (curves.total((known + counts) * mean) for mean in fitted[2:])
            room = curves.total(light[:, at])
            with np.errstate(divide="ignore", invalid="ignore"):
                needed = (curves.total(raw) * wanted / past - curves.total(amounts)) / room
            usable = rains[:, held].any(axis=1) & (room > 0)
            change[:, months] = np.where(usable, needed, 0).clip(*_RESCALING)[:, None]
        change = self._cycle(change).clip(*_RESCALING)
        for span in block.spans:
            light[:, span.within] *= span.between(change)
        mapped += light


def _usual_amount(table: Array, levels: Array) -> Array:
    """Half the mean of the days weighted by their rain, which is about the mean wet day's."""
    weighted = (table * np.gradient(levels, axis=1).astype(table.dtype)).reshape(len(table), -1)
    squares = curves.total(weighted * table.reshape(weighted.shape))
    return (squares / np.maximum(2 * curves.total(weighted), 1e-30))[:, None]
