"""Figures along time: scores by lead time, and the meteogram."""

from typing import Any

import numpy as np
import xarray as xr

from xdownscale.alerts.wording import is_return_period, position_in_words
from xdownscale.errors import InputError
from xdownscale.fields import intervals, times
from xdownscale.fields.containers import as_dataset
from xdownscale.ops.align import match_times
from xdownscale.ops.space import Space
from xdownscale.plotting import selecting
from xdownscale.plotting.canvas import (
    TRUTH,
    axes,
    colour,
    finish,
    mpl,
    shown,
    text,
    with_units,
)
from xdownscale.verification.pairing import Input
from xdownscale.verification.table import label

_ALONG = ("lead_time", "time", "init_time", "season", "month", "year", "hour", "region")


def score_lines(scores: Input, name: str | None = None, *, ax: Any = None, **selection: Any) -> Any:
    """Plot a score, such as ``"t2m_rmse"``, along lead time or whatever else `verify` kept.

    Each forecast and the baseline get a line. A skill, such as ``"t2m_rmse_skill"``, gets its
    interval as a band.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import xdownscale as xd
    >>> truth = xd.load_sample("idaho-heat")
    >>> fine = xd.load_sample("idaho-heat-coarse").ews.downscale(truth.elevation)
    >>> ax = fine.ews.verify(truth, by="time").ews.plot.scores("t2m_rmse")
    """
    score = selecting.one_score(scores, name)
    dims = [d for d in selecting.select(score, selection).dims if d != "forecast"]
    dims = [d for d in dims if d not in Space.of(score).dims]
    if not dims:
        raise InputError(
            f"{score.name!r} has nothing to be drawn along. Verify with by='lead_time' or 'time'."
        )
    along = next((dim for dim in _ALONG if dim in dims), dims[-1])
    band = [key for key in (f"{score.name}_low", f"{score.name}_high") if key in as_dataset(scores)]
    ax = axes(ax)
    for style, arrays in selecting.iter_forecasts(scores, [score.name, *band], selection):
        line, *ends = (selecting.only(one, [along]) for one in arrays)
        x = _positions(ax, line[along])
        joined = "-" if along != "region" else ""
        ax.plot(x, line.values, marker="o", ms=3 * (len(x) < 100), linestyle=joined, **style)
        if len(ends) == 2:
            ax.fill_between(x, *ends, color=style["color"], alpha=0.2, linewidth=0)
    if "skill" in score.attrs.get("kind", "") or score.attrs["score"] == "bias":
        ax.axhline(0, color=TRUTH, linewidth=0.8)
    x_label = {"lead_time": "lead time (h)", "time": "time (UTC)"}.get(str(along))
    return finish(
        ax,
        title=", ".join(filter(None, (score.attrs["long_name"], selecting.qualifiers(line)))),
        x=x_label or with_units(along, score[along].attrs.get("units")),
        y=with_units(str(score.name).removeprefix(f"{score.attrs['quantity']}_"), score.units),
    )


def _positions(ax: Any, coordinate: xr.DataArray) -> Any:
    """A coordinate as Matplotlib can draw it; sets up the axis to suit."""
    kind = coordinate.dtype.kind
    if kind == "m":
        ax.xaxis.set_major_locator(mpl("ticker").MaxNLocator(steps=[1, 1.2, 2.4, 3, 6, 10]))
        return selecting.hours(coordinate)
    if kind == "M":
        locator = mpl("dates").AutoDateLocator(maxticks=9)
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(mpl("dates").ConciseDateFormatter(locator))
    if kind in "iufM":
        return coordinate.values
    names = [text(label(value)) for value in coordinate.values]
    step = -(-len(names) // 25)
    turned = {"rotation": 45, "ha": "right"} if len(names) > 5 else {}
    ax.set_xticks(np.arange(len(names))[::step], names[::step], **turned)
    return np.arange(len(names))


def meteogram(
    forecast: Input,
    variable: str | None = None,
    *,
    lat: float | None = None,
    lon: float | None = None,
    truth: Input | None = None,
    ax: Any = None,
    **selection: Any,
) -> Any:
    """Plot the forecast at the cell nearest ``lat`` and ``lon``, or at ``station=``.

    An ensemble is shown as its median, its middle 80% and its full range. Totals and means are
    drawn as steps over the intervals that they cover.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import xdownscale as xd
    >>> ax = xd.load_sample("idaho-heat").ews.plot.meteogram("t2m", lat=43.6, lon=-116.2)
    """
    field = _at(selecting.select(selecting.one_field(forecast, variable), selection), lat, lon)
    axis = times.time_axis(field)
    field = selecting.only(field, [axis, "member"]).compute()
    stamps = times.valid_times(field)
    if stamps is None or axis not in field.dims:
        raise InputError("A meteogram needs several times, but the data has at most one.")
    ax, repeats, seconds = axes(ax, (7.5, 3.8)), 1, times.seconds(stamps)
    if intervals.statistic(field) != "point" and intervals.interval_known(field):
        repeats, seconds = 2, (seconds + np.array(intervals.offsets(field))).T.ravel()
    x = _positions(ax, xr.DataArray(times.dates(seconds, stamps.values)))
    values, words = shown(field)
    members = np.atleast_2d(values.transpose(..., axis).values).repeat(repeats, axis=1)
    name = "forecast" if truth is not None else ""
    if len(members) > 1:
        name = f"median of {len(members)} members"
        for share, alpha, part in ((0, 0.15, "full range"), (0.1, 0.3, "middle 80%")):
            ends = np.quantile(members, [share, 1 - share], axis=0)
            ax.fill_between(x, *ends, color=colour(0), alpha=alpha, linewidth=0, label=part)
    ax.plot(x, np.median(members, axis=0), color=colour(0), label=name)
    if truth is not None:
        observed = selecting.one_field(truth, str(field.name))
        own = {k: v for k, v in selection.items() if k in (*Space.of(observed).dims, "region")}
        observed = _at(selecting.select(observed, own), *_position(field))
        seen = shown(selecting.only(match_times(observed, field), [axis]))[0]
        ax.plot(x, seen.values.repeat(repeats), color=TRUTH, linewidth=1.1, label="truth")
    if is_return_period(field.attrs.get("units")):
        ax.set_yscale("log")
        ax.yaxis.set_major_formatter("{x:g}")
    return finish(ax, title=_place(field), x="time (UTC)", y=words)


def _position(field: xr.DataArray) -> tuple[Any, Any]:
    return (float(field["lat"]), float(field["lon"])) if "lat" in field.coords else (None, None)


def _place(field: xr.DataArray) -> str:
    words = [str(field[key].item()) for key in ("station", "region") if key in field.coords]
    if "lat" in field.coords:
        words.append(position_in_words(*_position(field)))
    if "elevation" in field.coords and np.isfinite(field["elevation"]):
        words.append(f"{float(field['elevation']):.0f} m")
    return ", ".join(words)


def _at(field: xr.DataArray, lat: float | None, lon: float | None) -> xr.DataArray:
    """The series of the cell, or of the station, nearest a position."""
    space = Space.of(field)
    if np.prod(space.shape) == 1:
        return field.squeeze(space.dims)
    if lat is None or lon is None:
        raise InputError("A meteogram is for one place. Pass lat= and lon=, or station=.")
    return selecting.nearest_point(field, lat, lon)
