"""Diagrams of scores: histograms, reliability, ranks, spectra, Taylor's and accuracy-activity."""

from typing import Any

import numpy as np
import xarray as xr

from xdownscale.errors import InputError
from xdownscale.fields.containers import as_dataset
from xdownscale.ops.space import Space
from xdownscale.plotting.canvas import TRUTH, axes, finish, mpl, with_units
from xdownscale.plotting.selecting import hours, iter_forecasts, one_score, only, qualifiers, select
from xdownscale.verification.pairing import Input

_CORRELATIONS = np.array([0, 0.2, 0.4, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99])


def _title(words: str, score: Any) -> str:
    return ", ".join(filter(None, (f"{score.attrs['quantity']}: {words}", qualifiers(score))))


def histogram(scores: Input, name: str | None = None, *, ax: Any = None, **selection: Any) -> Any:
    """Plot how a score from ``verify(..., by="space")`` is spread over the cells, per forecast.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import xdownscale as xd
    >>> truth = xd.load_sample("idaho-heat")
    >>> fine = xd.load_sample("idaho-heat-coarse").ews.downscale(truth.elevation)
    >>> ax = fine.ews.verify(truth, by="space").ews.plot.histogram("t2m_pearson")
    """
    score = one_score(scores, name)
    dims = Space.of(score).dims
    if not dims:
        raise InputError(f"{score.name!r} is not given for each cell. Verify with by='space'.")
    entries = [
        (style, only(one, dims))
        for style, (one,) in iter_forecasts(scores, [score.name], selection)
    ]
    samples = [one.values[np.isfinite(one.values)] for _, one in entries]
    edges = _edges(np.concatenate(samples))
    ax = axes(ax)
    for (style, _), values in zip(entries, samples, strict=True):
        counts = np.histogram(values, edges)[0]
        ax.stairs(counts, edges, fill=True, alpha=0.2, color=style["color"])
        ax.stairs(counts, edges, linewidth=1.4, **style)
    title = ", ".join(filter(None, (score.attrs["long_name"], qualifiers(entries[0][1]))))
    return finish(ax, title=title, x=with_units(score.attrs["score"], score.units), y="cells")


def _edges(values: np.ndarray) -> np.ndarray:
    """Even bins; a share of a few steps takes only a few values, and gets one bin for each."""
    distinct = np.unique(values.round(6))
    if 1 < len(distinct) <= 60:
        step = np.diff(distinct).min()
        count = round((distinct[-1] - distinct[0]) / step)
        if count <= 60:
            return np.linspace(distinct[0] - step / 2, distinct[-1] + step / 2, count + 2)
    return np.histogram_bin_edges(values.round(6), 40)


def reliability(
    scores: Input, variable: str | None = None, *, ax: Any = None, **selection: Any
) -> Any:
    """Plot how often an event happened against the probability given. Needs ``"reliability"``.

    Probabilities are gathered in up to eleven bins, and a dot's size grows with its samples.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import xdownscale as xd
    >>> truth = xd.load_sample("idaho-heat")
    >>> fine = xd.load_sample("idaho-heat-coarse").ews.downscale(truth.elevation, members=4)
    >>> scores = fine.t2m.ews.verify(truth, metrics="reliability", thresholds={"t2m": "30 degC"})
    >>> ax = scores.ews.plot.reliability("t2m")
    """
    score = one_score(scores, variable, "reliability")
    names = [score.name, f"{score.attrs['quantity']}_sharpness"]
    ax = axes(ax, (5.2, 5.0))
    ax.plot([0, 1], [0, 1], color=TRUTH, linewidth=0.8)
    for style, arrays in iter_forecasts(scores, names, selection):
        seen, share = (only(one, ["probability"]).fillna(0) for one in arrays)
        given = share["probability"].values
        bins = np.rint(given * 10).astype(int)
        weight, x, y = (np.bincount(bins, share.values * one) for one in (1, given, seen.values))
        used = weight > 0
        points = x[used] / weight[used], y[used] / weight[used]
        ax.plot(*points, **style)
        ax.scatter(*points, s=8 + 200 * np.sqrt(weight[used]), color=style["color"], zorder=3)
    ax.set(xlim=(-0.04, 1.04), ylim=(-0.04, 1.04), aspect="equal")
    return finish(
        ax, title=_title("reliability", seen), x="forecast probability", y="observed frequency"
    )


def rank_histogram(
    scores: Input, variable: str | None = None, *, ax: Any = None, **selection: Any
) -> Any:
    """Plot the truth's rank among the members; flat is calibrated. Needs ``"rank_histogram"``.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import xdownscale as xd
    >>> truth = xd.load_sample("idaho-heat")
    >>> fine = xd.load_sample("idaho-heat-coarse").ews.downscale(truth.elevation, members=4)
    >>> ax = fine.ews.verify(truth, metrics="rank_histogram").ews.plot.rank_histogram("t2m")
    """
    score, ax = one_score(scores, variable, "rank_histogram"), axes(ax)
    for style, (one,) in iter_forecasts(scores, [score.name], selection):
        one = only(one, ["rank"])
        shares = one.dropna("rank").values
        if len(shares) > 2 or not ax.has_data():  # a single run among ensembles would dwarf them
            edges = np.arange(len(shares) + 1) + 0.5
            ax.stairs(shares, edges, fill=True, alpha=0.2, color=style["color"])
            ax.stairs(shares, edges, linewidth=1.4, **style)
            ax.plot(edges[[0, -1]], [1 / max(len(shares), 1)] * 2, "--", color=TRUTH, linewidth=0.8)
    ax.xaxis.set_major_locator(mpl("ticker").MaxNLocator(integer=True))
    return finish(
        ax, title=_title("rank histogram", one), x="rank of the truth", y="share of samples"
    )


def spectrum(
    scores: Input, variable: str | None = None, *, ax: Any = None, **selection: Any
) -> Any:
    """Plot the power of forecasts and truth against wavelength. Needs ``"spectrum"``.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import xdownscale as xd
    >>> truth = xd.load_sample("idaho-heat")
    >>> fine = xd.load_sample("idaho-heat-coarse").ews.downscale(truth.elevation)
    >>> ax = fine.ews.verify(truth, metrics="spectrum").ews.plot.spectrum("t2m")
    """
    score, ax = one_score(scores, variable, "spectrum"), axes(ax)
    truth = one_score(scores, score.attrs["quantity"], "truth_spectrum")
    lines = [
        (
            {"color": TRUTH, "label": "truth"},
            next(iter_forecasts(scores, [truth.name], selection))[1],
        )
    ]
    for style, (one,) in (*lines, *iter_forecasts(scores, [score.name], selection)):
        one = only(one, ["wavelength"])
        ax.plot(one["wavelength"], one.values, **style | {"label": style["label"] or "forecast"})
    ax.set(xscale="log", yscale="log" if (truth > 0).any() else "linear")
    ax.xaxis.set_inverted(True)
    ax.xaxis.set_major_locator(mpl("ticker").LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter("")
    y = with_units("power", score.units)
    return finish(ax, title=_title("power spectrum", one), x="wavelength (km)", y=y)


def taylor(scores: Input, variable: str | None = None, *, ax: Any = None, **selection: Any) -> Any:
    """Place forecasts by correlation and relative amplitude. Needs ``"pearson"`` and ``"std"``.

    The distance from the truth, marked by dotted arcs, is the centred RMS error over the truth's
    standard deviation. Labels that are not selected, such as lead times, each get a point.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import xdownscale as xd
    >>> truth = xd.load_sample("idaho-heat")
    >>> fine = xd.load_sample("idaho-heat-coarse").ews.downscale(truth.elevation)
    >>> ax = fine.ews.verify(truth, metrics=["pearson", "std"]).ews.plot.taylor("t2m")
    """
    name = one_score(scores, variable, "std").attrs["quantity"]
    truth = select(one_score(as_dataset(scores), name, "truth_std"), selection)
    truth = truth.isel(forecast=0, drop=True) if "forecast" in truth.dims else truth
    ax, radius, left = axes(ax, (5.6, 5.2)), 1.25, False
    for style, (r, spread) in iter_forecasts(scores, [f"{name}_pearson", f"{name}_std"], selection):
        ratio = spread / truth.where(truth > 0)
        x, y = ((ratio * part).values.ravel() for part in (r, np.sqrt(1 - r**2)))
        ax.scatter(
            x, y, s=45, zorder=3, clip_on=False, **style | {"label": style["label"] or "forecast"}
        )
        radius = max(radius, 1.1 * np.nanmax(ratio.values, initial=0))
        left |= bool((x < 0).any())
    _taylor_grid(ax, radius, left)
    ax.scatter([1], [0], marker="*", s=140, color=TRUTH, label="truth", clip_on=False, zorder=3)
    finish(ax, title=_title("Taylor diagram", truth), x="standard deviation over the truth's")
    ax.legend(loc="upper right", fontsize="small", frameon=False, borderaxespad=0)
    ax.grid(False)
    return ax


def _taylor_grid(ax: Any, radius: float, left: bool) -> None:
    angle = np.linspace(0, np.pi if left else np.pi / 2, 200)
    for size, style in ((radius, "-"), (1, "--")):
        ax.plot(size * np.cos(angle), size * np.sin(angle), style, color=TRUTH, linewidth=0.8)
    for r in np.union1d(_CORRELATIONS, -_CORRELATIONS[:-2] * left) + 0.0:
        x, y = radius * r, radius * np.sqrt(1 - r**2)
        ax.plot([0, x], [0, y], color="#cccccc", linewidth=0.6, zorder=0)
        ax.text(1.055 * x, 1.04 * y, f"{r:g}", ha="center", va="center", fontsize="small")
    turned = {"rotation": -50, "ha": "center", "va": "center"}
    ax.text(0.88 * radius, 0.72 * radius, "correlation", **turned)
    half = np.linspace(0, np.pi, 400)
    for error in (0.25, 0.5, 0.75, 1):
        x, y = 1 + error * np.cos(half), error * np.sin(half)
        ax.plot(x, np.where(np.hypot(x, y) <= radius, y, np.nan), ":", color="#888888", linewidth=1)
        ax.text(1 - error * 0.6, error * 0.8, f"{error:g}", fontsize="x-small", color="#666666")
    ax.set(xlim=(-1.15 * radius * left, 1.15 * radius), ylim=(0, 1.15 * radius), aspect="equal")
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines["bottom"].set_bounds(-radius * left, radius)
    ax.spines["left"].set(bounds=(0, radius), visible=not left)
    ticks = mpl("ticker").MaxNLocator(6).tick_values(0, radius)
    ax.set(xticks=ticks[ticks <= radius], yticks=[] if left else ticks[ticks <= radius])


def accuracy_activity(
    scores: xr.Dataset, variable: str | None = None, *, ax: Any = None, **selection: Any
) -> Any:
    """Plot anomaly correlation against activity, from the first lead time (dot) to the last.

    Needs ``verify(..., metrics=["acc", "activity"], climatology=...)``. Activity is relative to
    the truth's, so a forecast left of 0 is too smooth. With a ``baseline``, accuracy is relative
    to the baseline's.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import xdownscale as xd
    >>> truth = xd.load_sample("idaho-heat-coarse").t2m
    >>> forecast = truth.ews.forecast(2, model="persistence", init_time="2018-07-23T00")
    >>> scores = forecast.ews.verify(truth, climatology=truth.mean("time"))
    >>> ax = scores.ews.plot.accuracy_activity()
    """
    quantity = one_score(scores, variable, "acc").attrs["quantity"]
    if scores.sizes.get("lead_time", 0) < 1:
        raise InputError("This figure follows scores along lead_time. Verify with by='lead_time'.")
    names = [f"{quantity}_{score}" for score in ("acc", "activity")]
    lines = [
        (style, only(acc, ["lead_time"]), only(activity, ["lead_time"]))
        for style, (acc, activity) in iter_forecasts(scores, list(names), selection)
    ]
    seen = next(iter_forecasts(scores, [f"{quantity}_truth_activity"], selection))[1][0]
    truth = only(seen, ["lead_time"])
    relative = f"{quantity}_acc_baseline" in scores
    reference = lines[-1][1].values
    ax = axes(ax)
    ax.axvline(0, color=TRUTH, linewidth=0.8)
    for style, acc, activity in lines:
        x = 100 * (activity.values / truth.values - 1)
        y = 100 * (acc.values - reference) / np.abs(reference) if relative else acc.values
        ax.plot(x, y, ".-", markersize=4, **style)
        ax.plot(x[:1], y[:1], "o", x[-1:], y[-1:], "s", color=style["color"])
    first, last = hours(lines[0][1]["lead_time"])[[0, -1]]
    return finish(
        ax,
        title=f"{quantity}: from {first:g} h (dot) to {last:g} h (square)",
        x="activity relative to the truth's (%)",
        y="anomaly correlation" + " relative to the baseline's (%)" * relative,
    )
