"""Figures of cyclone tracks, and of their errors."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from xdownscale.cyclones.strike import strike_probability
from xdownscale.cyclones.tracks import known_at, stamps_of, standard_tracks, time_dim
from xdownscale.errors import InputError, choices
from xdownscale.fields import times
from xdownscale.grids import sphere
from xdownscale.grids.axis import Axis
from xdownscale.grids.grid import Grid
from xdownscale.grids.regions import Region
from xdownscale.grids.sphere import continuous
from xdownscale.plotting.basemap import Map
from xdownscale.plotting.canvas import TRUTH, Scale, axes, colour, finish, mpl, text
from xdownscale.plotting.selecting import hours, only, select, stretch

_MARGIN = 3.0  # degrees around the tracks
_MOST_NAMES = 8


def tracks(
    data: xr.Dataset,
    best: xr.Dataset | None = None,
    *,
    elevation: xr.Dataset | xr.DataArray | None = None,
    regions: Any = None,
    ax: Any = None,
    **selection: Any,
) -> Any:
    """Map the result of `track_cyclones`, with the ``best`` tracks of the same times in black.

    A dot marks where each track begins. ``elevation`` adds coasts, and ``regions`` outlines.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import xarray as xr, xdownscale as xd
    >>> path = {"lat": [[14.0, 16]], "lon": [[88.0, 90]], "msl": [[96e3, 94e3]]}
    >>> labels = {"storm": ["A"], "time": xr.date_range("2023-05-13", periods=2, freq="12h")}
    >>> found = xr.Dataset({k: (tuple(labels), v) for k, v in path.items()}, labels)
    >>> found["msl"].attrs["units"] = "Pa"
    >>> ax = found.ews.plot.tracks()
    """
    data = _chosen(data, selection)
    drawing = Map(ax, _box([track for _, track in _lines(data, best)]))
    _draw(drawing, data, best, elevation, regions)
    return drawing.finish(_period(data), None)


def strike_map(
    data: xr.Dataset,
    best: xr.Dataset | None = None,
    *,
    radius: float | str = "120 km",
    elevation: xr.Dataset | xr.DataArray | None = None,
    regions: Any = None,
    ax: Any = None,
    **selection: Any,
) -> Any:
    """Map the share of members whose centre passes within ``radius``; otherwise as `tracks`.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import xarray as xr, xdownscale as xd
    >>> path = {"lat": [[14.0, 16]], "lon": [[88.0, 90]], "msl": [[96e3, 94e3]]}
    >>> labels = {"storm": ["A"], "time": xr.date_range("2023-05-13", periods=2, freq="12h")}
    >>> found = xr.Dataset({k: (tuple(labels), v) for k, v in path.items()}, labels)
    >>> found["msl"].attrs["units"] = "Pa"
    >>> ax = found.ews.plot.strike_probability(radius="100 km")
    """
    data = _chosen(data, selection)
    box = _box([track for _, track in _lines(data, best)])
    step = max(box.east - box.west, box.north - box.south) / 250
    points = {
        "lat": np.arange(box.south, box.north, step),
        "lon": np.arange(box.west, box.east, step),
    }
    chance = only(strike_probability(data, xr.Dataset(coords=points), radius=radius), points)
    colors = mpl("colors")
    shades = colors.LinearSegmentedColormap.from_list("strike", ["#ffffb2", "#fd8d3c", "#800026"])
    norm = colors.BoundaryNorm([1e-6, *np.arange(1, 11) / 10], shades.N)
    bar = {"format": "%.1f"}
    scale = Scale(shades.with_extremes(under="white"), norm, chance.attrs["long_name"], bar)
    drawing = Map(ax, box)
    drawing.field(chance, scale)
    _draw(drawing, data, best, elevation, regions)
    return drawing.finish(f"{_period(data)}, members: {data.sizes.get('member', 1)}", scale)


def central_pressure(
    data: xr.Dataset, best: xr.Dataset | None = None, *, ax: Any = None, **selection: Any
) -> Any:
    """Plot each track's central pressure through time, with that of the ``best`` tracks.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import xarray as xr, xdownscale as xd
    >>> path = {"lat": [[14.0, 16]], "lon": [[88.0, 90]], "msl": [[96e3, 94e3]]}
    >>> labels = {"storm": ["A"], "time": xr.date_range("2023-05-13", periods=2, freq="12h")}
    >>> found = xr.Dataset({k: (tuple(labels), v) for k, v in path.items()}, labels)
    >>> found["msl"].attrs["units"] = "Pa"
    >>> ax = found.ews.plot.central_pressure()
    """
    data, ax = _chosen(data, selection), axes(ax)
    for style, track in _lines(data, best):
        ax.plot(stamps_of(track).values, track["msl"].values / 100, **style)
    dates = mpl("dates")
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))
    return finish(ax, x="UTC", y="central pressure (hPa)")


def track_errors(scores: xr.Dataset, name: str = "position_error", *, ax: Any = None) -> Any:
    """Plot a score from `verify_tracks` by lead time, with its intervals and the cases below.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import xarray as xr, xdownscale as xd
    >>> path = {"lat": [[14.0, 16]], "lon": [[88.0, 90]], "msl": [[96e3, 94e3]]}
    >>> labels = {"storm": ["A"], "time": xr.date_range("2023-05-13", periods=2, freq="12h")}
    >>> found = xr.Dataset({k: (tuple(labels), v) for k, v in path.items()}, labels)
    >>> found["msl"].attrs["units"] = "Pa"
    >>> start = found.time.values[0]
    >>> run = found.rename(time="valid_time").assign_coords(init_time=start)
    >>> run = run.assign_coords(lead_time=run.valid_time - start).swap_dims(valid_time="lead_time")
    >>> ax = run.assign(lon=run.lon + 1).ews.verify_tracks(found).ews.plot.track_errors()
    >>> [label.get_text().split() for label in ax.get_xticklabels()]  # hours, and cases
    [['0', '1'], ['12', '1']]
    """
    offered = [
        str(key)[:-4] for key in getattr(scores, "data_vars", ()) if str(key).endswith("_low")
    ]
    if name not in offered or "lead_time" not in scores.dims or "storms" not in scores:
        raise InputError(
            f"Found no {name!r} by lead time. Pass verify_tracks' scores of forecasts. "
            + choices(name, offered)
        )
    scale, units = (0.01, "hPa") if name.startswith("msl") else (1, "km")
    ax, x = axes(ax), hours(scores["lead_time"])
    counts = scores["msl_count" if name.startswith("msl") else "count"].values
    scores = scores if "forecast" in scores.dims else scores.expand_dims(forecast=[""])
    for number, label in enumerate(scores["forecast"].values):
        one = scores.isel(forecast=number)
        mean, low, high = (one[name + end].values * scale for end in ("", "_low", "_high"))
        shift = (number - (scores.sizes["forecast"] - 1) / 2) * x.max() / 150
        style = {"color": colour(number), "label": text(label), "marker": "o", "markersize": 3}
        ax.errorbar(x + shift, mean, [mean - low, high - mean], elinewidth=0.8, **style)
    shown = slice(None, None, -(-x.size // 12))
    ax.set_xticks(x[shown], [f"{h:g}\n{n}" for h, n in zip(x[shown], counts[shown], strict=True)])
    y = f"{scores[name].attrs['long_name']} ({units})"
    return finish(ax, title="Bars: 2.5 to 97.5%", x="lead time (h), and cases", y=y)


def _chosen(data: xr.Dataset, selection: dict[str, Any]) -> xr.Dataset:
    data = standard_tracks(select(standard_tracks(data, "The data"), selection), "The data")
    if not data["lat"].notnull().any():
        raise InputError("There is no track to draw. To find weaker storms, lower min_depth.")
    return data


def _box(parts: list[xr.Dataset]) -> Region:
    lat, lon = (
        np.concatenate([one[key].values[one["lat"].notnull().values] for one in parts])
        for key in ("lat", "lon")
    )
    span = Axis(np.unique(np.rint(lon) % 360), longitude=True).values
    west, east = span[[0, -1]] - 360 * (span[0] > 180)
    margin = min(_MARGIN, (360 - east + west) / 2)
    south, north = max(lat.min() - _MARGIN, -90), min(lat.max() + _MARGIN, 90)
    return Region(west - margin, south, east + margin, north)


def _period(data: xr.Dataset) -> str:
    stamps = stamps_of(data).values[stamps_of(data).notnull().values]
    return stretch(stamps.min(), stamps.max())


def _draw(drawing: Map, data: xr.Dataset, best: Any, elevation: Any, regions: Any) -> None:
    ax, crs = drawing.ax, drawing._crs
    ax.set_facecolor("white")
    for style, track in _lines(data, best):
        known = track["lat"].notnull().values
        lon = continuous(track["lon"].values[known], drawing.box.west)
        style |= {"marker": "o", "markevery": [0], "markersize": 3, "zorder": 3}
        ax.plot(lon, track["lat"].values[known], **style, **crs)
    drawing.zoom()
    drawing.terrain(xr.DataArray(), elevation)
    drawing.outlines(regions)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc="upper left", fontsize="small", framealpha=0.8)


def _lines(
    data: xr.Dataset, best: xr.Dataset | None
) -> Iterator[tuple[dict[str, Any], xr.Dataset]]:
    """Each track with its style: a colour for each storm, thin where there are several of it."""
    others = [dim for dim in data["lat"].dims if dim not in ("storm", time_dim(data))]
    cases = list(np.ndindex(*(data.sizes[dim] for dim in others)))
    for number in range(data.sizes["storm"]):
        storm = data.isel(storm=number)
        name = storm["name"].item() if "name" in storm.coords else f"storm {storm['storm'].item()}"
        style = {"color": colour(number), "linewidth": 0.7 if len(cases) > 1 else 1.6}
        label = text(name) if data.sizes["storm"] <= _MOST_NAMES else None
        for index in cases:
            track = storm.isel(dict(zip(others, index, strict=True)))
            if track["lat"].notnull().any():
                yield {**style, "label": label}, track
                label = None
    if best is not None:
        stamps = np.unique(stamps_of(data).values[stamps_of(data).notnull().values])
        where, msl = known_at(standard_tracks(best, "best"), times.seconds(stamps))[1]
        box, label = _box([data]), "best track"
        for lat, lon, pressure in zip(*sphere.to_degrees(where), msl, strict=True):
            if np.logical_and(*box.spans(Grid(lat, lon, ("time",)))).any():
                fields = {"lat": ("time", lat), "lon": ("time", lon), "msl": ("time", pressure)}
                style = {"color": TRUTH, "linewidth": 1.6, "label": label}
                yield style, xr.Dataset(fields, {"time": stamps})
                label = None
