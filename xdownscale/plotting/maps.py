"""Maps of fields, of scores and of warnings."""

from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import require
from xdownscale.alerts.levels import UNKNOWN, worst_level
from xdownscale.alerts.table import outlines_of, read_warnings
from xdownscale.fields import times
from xdownscale.fields.quantities import quantity_named
from xdownscale.grids.regions import Region
from xdownscale.ops.space import Space, with_neighbours_adjacent
from xdownscale.plotting import selecting
from xdownscale.plotting.basemap import Map, box_of
from xdownscale.plotting.canvas import (
    Scale,
    diverging_colours,
    even_scale,
    field_scale,
    level_scale,
    shown,
    with_units,
)

#: The most places that are named on a map.
MAX_NAMES = 12


def field_map(
    data: xr.Dataset | xr.DataArray,
    variable: str | None = None,
    *,
    elevation: xr.Dataset | xr.DataArray | None = None,
    regions: Any = None,
    ax: Any = None,
    **selection: Any,
) -> Any:
    """Map a variable, on shaded terrain if it is fine enough to follow it. Missing cells are grey.

    Over several steps it shows the total of precipitation and the mean of anything else; of an
    ensemble, the mean. ``elevation`` replaces the data's own, and ``regions`` adds outlines.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import xdownscale as xd
    >>> ax = xd.load_sample("florence").ews.plot.map("tp", time="2018-09-14T12")
    """
    field = selecting.select(selecting.one_field(data, variable), selection)
    field, words = selecting.snapshot(field)
    values, label = shown(field.compute())
    scale = field_scale(field, values.values, label)
    return draw_field(ax, values, scale, elevation, regions).finish(words, scale)


def draw_field(
    ax: Any, field: xr.DataArray, scale: Scale, elevation: Any = None, regions: Any = None
) -> Map:
    """A map with one field on it."""
    drawing = Map(ax, box_of(field))
    drawing.field(field, scale)
    drawing.terrain(field, elevation)
    drawing.outlines(regions)
    return drawing


def score_map(
    scores: xr.Dataset | xr.DataArray,
    name: str | None = None,
    *,
    elevation: xr.Dataset | xr.DataArray | None = None,
    regions: Any = None,
    ax: Any = None,
    **selection: Any,
) -> Any:
    """Map a score, such as ``"t2m_rmse"``, from ``verify(..., by="space")``.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import xdownscale as xd
    >>> truth = xd.load_sample("idaho-heat")
    >>> fine = xd.load_sample("idaho-heat-coarse").ews.downscale(truth.elevation)
    >>> ax = fine.ews.verify(truth, by="space").ews.plot.score_map("t2m_bias")
    """
    score = selecting.select(selecting.one_score(scores, name), selection)
    box_of(score)
    score = with_neighbours_adjacent(selecting.only(score, Space.of(score).dims)).compute()
    metric, skill = score.attrs["score"], score.attrs.get("kind", "").startswith("skill")
    colours, centre = "viridis", None
    if skill or metric.endswith("bias"):
        colours = "PRGn" if skill else diverging_colours(quantity_named(score.attrs["quantity"]))
        centre = float(metric == "frequency_bias" and not skill)
    label = with_units(metric + " skill" * skill, score.attrs.get("units"))
    scale = even_scale(score.values.clip(min=-1) if skill else score.values, label, colours, centre)
    title = "\n".join(filter(None, (score.attrs["long_name"], selecting.qualifiers(score))))
    return draw_field(ax, score, scale, elevation, regions).finish(title, scale)


def warning_map(
    warnings: xr.Dataset,
    *,
    elevation: xr.Dataset | xr.DataArray | None = None,
    regions: Any = None,
    ax: Any = None,
    **selection: Any,
) -> Any:
    """Map the highest level over the rules and steps that are selected. Unknown is grey.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import xdownscale as xd
    >>> rule = xd.Rule("tp", above={"red": "90 mm"}, window="6h")
    >>> warnings = xd.load_sample("florence").ews.warn(rule, regions={"coast": (-78, 34, -77, 35)})
    >>> ax = warnings.ews.plot.warnings()
    """
    warnings = read_warnings(selecting.select(read_warnings(warnings), selection))
    level = warnings["level"].reduce(worst_level, ["rule", times.time_axis(warnings)])
    when = selecting.stretch(warnings["valid_from"].values.min(), warnings["valid_to"].values.max())
    title = f"{', '.join(map(str, warnings['rule'].values))}\n{when}"
    return _draw_levels(ax, level, elevation, regions).finish(title, level_scale())


def extent(level: xr.DataArray) -> Region:
    """The box around some warnings: of many regions, around those that are ever known."""
    if "region" not in level.dims:
        return box_of(level)
    known = (level != UNKNOWN).any([dim for dim in level.dims if dim != "region"])
    many = level.sizes["region"] > MAX_NAMES and known.any()
    shapes = outlines_of(level.isel(region=known.values) if many else level)
    bounds = require("shapely", "geo").bounds(shapes)
    turned = bounds + np.outer(bounds[:, 0] < 0, [360, 0, 360, 0])
    if np.ptp(turned[:, ::2]) < np.ptp(bounds[:, ::2]) - 90:  # they lie either side of 180 degrees
        bounds = turned
    (west, south), (east, north) = bounds[:, :2].min(0), bounds[:, 2:].max(0)
    across, up = 0.1 * (east - west), 0.1 * (north - south)
    return Region(west - across, max(south - up, -90), east + across, min(north + up, 90))


def _draw_levels(ax: Any, level: xr.DataArray, elevation: Any = None, regions: Any = None) -> Map:
    """A map of the levels of cells, stations or regions."""
    scale = level_scale()
    if "region" not in level.dims:
        level = with_neighbours_adjacent(selecting.only(level, Space.of(level).dims))
        return draw_field(ax, level, scale, elevation, regions)
    level = selecting.only(level, ["region"])
    shapes, drawing = outlines_of(level), Map(ax, extent(level))
    drawing.ax.set_facecolor("white")
    drawing.shapes(shapes, array=level.values, cmap=scale.cmap, norm=scale.norm)
    drawing.zoom()
    drawing.terrain(level, elevation)
    drawing.outlines(regions)
    box, points = drawing.box, [shape.representative_point() for shape in shapes]
    named = [
        number
        for number, point in enumerate(points)
        if box.west < box.unwrap(point.x) < box.east and box.south < point.y < box.north
    ]
    if len(named) > MAX_NAMES:
        named = sorted((n for n in named if level.values[n] > 0), key=lambda n: -level.values[n])
    for number in named[:MAX_NAMES]:
        drawing.note(points[number].x, points[number].y, level["region"].values[number])
    return drawing
