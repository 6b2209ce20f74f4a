"""Figures of projected changes."""

from typing import Any

import numpy as np
import xarray as xr

from xdownscale.errors import InputError
from xdownscale.plotting.canvas import axes, colour, finish, text, with_units
from xdownscale.plotting.selecting import select


def changes(projection: xr.Dataset, *, ax: Any = None, **selection: Any) -> Any:
    """Draw the result of `project`: downscaled changes as bars, and the raw model's as dashes.

    Points that are not selected, as with ``station="Madrid"``, are averaged.
    """
    change = select(projection[_named(projection, "_change", "project")], selection)
    for dim in {"source", "scenario", "period"} - set(change.dims):
        change = change.expand_dims(dim)
    points = set(change.dims) - {"source", "scenario", "period"}
    means = change.where(change.notnull().all("source")).mean(points)
    ax, count = axes(ax, (8, 4)), means.sizes["scenario"]
    for number, scenario in enumerate(means["scenario"].values):
        x = np.arange(means.sizes["period"]) + 0.8 * ((number + 0.5) / count - 0.5)
        for source in means["source"].values:
            y = means.sel(scenario=scenario, source=source).values
            if source == "raw":
                label = None if number else "raw model"
                ax.hlines(y, x - 0.4 / count, x + 0.4 / count, color="black", label=label, zorder=3)
            else:
                ax.bar(x, y, 0.8 / count, color=colour(number), label=text(scenario))
    ax.set_xticks(np.arange(means.sizes["period"]), means["period"].values)
    ax.margins(y=0.25)
    title = "Mean over the points" if points else ", ".join(map(str, selection.values()))
    return finish(ax, title=title, y=with_units(change.attrs["long_name"], change.attrs["units"]))


def _named(data: xr.Dataset, suffix: str, source: str) -> str:
    names = [str(name) for name in getattr(data, "data_vars", ()) if str(name).endswith(suffix)]
    if not names:
        raise InputError(f"Found no variable that ends in {suffix!r}. Pass the result of {source}.")
    return names[0]
