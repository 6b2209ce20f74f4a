"""The maps of one report: their extent, the places on them, and each one's picture at each time."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xdownscale.alerts import wording
from xdownscale.alerts.levels import SEVERITIES, worst_level
from xdownscale.alerts.table import outlines_of, place_dim
from xdownscale.grids.grid import Grid
from xdownscale.grids.regions import Region
from xdownscale.ops.space import Space
from xdownscale.plotting import canvas, maps
from xdownscale.plotting.basemap import box_of
from xdownscale.plotting.bulletin import Hazard
from xdownscale.plotting.clock import Clock, TimeSpans
from xdownscale.plotting.frames import Legend, MapFrame
from xdownscale.plotting.layers import Layer

_LEVEL_COLOURS = list(canvas.LEVEL_COLOURS.values())
_YELLOW = 3  # the number of its colour


@dataclass(frozen=True)
class MapSeries:
    """One map through time.

    ``script`` tells the page what to draw: the step ``at`` each moment, the words for ``when``
    each step is, and either its ``pictures`` or the ``hazard`` whose places are to be coloured.
    A map of chances has one set of those for each of its ``severities``.
    """

    title: str
    remark: str
    script: dict[str, Any]
    legend: Legend | None = None
    severities: tuple[str, ...] = ()


def is_mapped(warnings: xr.Dataset) -> bool:
    """Whether warnings say where their places are."""
    return "outline" in warnings.coords or Space.of(warnings).grid is not None


class Atlas:
    """The maps of some layers, and of ``warnings`` if they are mapped."""

    def __init__(
        self, warnings: xr.Dataset | None, layers: list[Layer], moments: TimeSpans, clock: Clock
    ) -> None:
        self.warnings, self.moments, self.clock = warnings, moments, clock
        self.by_cell = warnings is not None and place_dim(warnings) is None
        count = sum(layer.steps.start.size * (1 + len(layer.severities)) for layer in layers)
        count += warnings["valid_from"].size if warnings is not None and self.by_cell else 0
        self.view = MapFrame(_extent(warnings, layers), count)
        self.relief = self.coast = ""
        fields: list[Any] = [layer.values for layer in layers]
        for data in fields + [warnings] * self.by_cell:
            height = data.coords.get("elevation")
            if height is not None and height.ndim == 2 and min(height.shape) > 1:
                self.relief, self.coast = self.view.ground(height)
                break

    def places(self) -> tuple[list[str], list[Any]]:
        """The SVG path of each region or station, and the position for its name."""
        warnings, view = self.warnings, self.view
        if warnings is None or self.by_cell:
            return [], []
        if "outline" in warnings.coords:
            shapes = outlines_of(warnings)
            points = [shape.representative_point() for shape in shapes]
            lon, lat = np.array([(point.x, point.y) for point in points]).T
            return [view.outline(s) for s in shapes], view.xy(view.box.unwrap(lon), lat).tolist()
        grid = Grid.of(warnings)
        radius = view.dot(grid.size)
        paths = [view.circle(*at, radius) for at in zip(grid.lon, grid.lat, strict=True)]
        return paths, (view.xy(view.box.unwrap(grid.lon), grid.lat) - (0, 2.2 * radius)).tolist()

    def worst_cells(self) -> str:
        """A picture of the worst level of each cell, for warnings on a grid."""
        if not self.by_cell:
            return ""
        levels = self._cells("level")
        return self.view.pictures[
            self._levels(worst_level(levels.reshape(-1, *levels.shape[2:]), 0))
        ]

    def _cells(self, name: str) -> np.ndarray:
        assert self.warnings is not None
        return self.warnings[name].transpose("rule", ..., *Space.of(self.warnings).dims).values

    def _levels(self, level: np.ndarray) -> int:
        assert self.warnings is not None
        classes = (level + 2).astype(np.uint8)
        return self.view.picture(Grid.of(self.warnings), classes, _LEVEL_COLOURS, _YELLOW)

    def _timing(self, steps: TimeSpans, covers: TimeSpans) -> dict[str, Any]:
        when = list(map(self.clock.span, covers.start, covers.end))
        return {"at": steps.during(self.moments).tolist(), "when": when}

    def _pictures(self, like: Any, values: np.ndarray, legend: Legend) -> list[int]:
        grid = Grid.of(like)
        return [self.view.picture(grid, legend.classes(one), legend.colours) for one in values]

    def _values(
        self, layer: Layer, values: np.ndarray, factors: Any, units: str, limit: float
    ) -> MapSeries:
        values = values.astype(np.result_type(values, np.float32)) * factors[0] + factors[1]
        legend = Legend.of(canvas.fixed_scale(layer.spec, factors, values, limit))
        script = self._timing(layer.steps, layer.covers)
        script["pictures"] = [self._pictures(layer.values, values, legend)]
        return MapSeries(canvas.with_units(layer.what, units), layer.members, script, legend)

    def of_field(self, layer: Layer) -> MapSeries:
        """The map of a variable, in the units that people read."""
        field = layer.values
        factors, units = canvas.display_units(field)
        limit = field.attrs.get("supported_max", np.nan)
        return self._values(layer, field.values, factors, units, limit)

    def of_hazard(self, hazard: Hazard, layer: Layer | None) -> list[MapSeries]:
        """The maps of a rule's level, its statistic and its chances, as far as they are known."""
        found, timing = [], self._timing(hazard.steps, hazard.steps)
        script: dict[str, Any]
        if self.warnings is not None:
            script = timing | {"hazard": hazard.number}
            if self.by_cell:
                script["pictures"] = [list(map(self._levels, self._cells("level")[hazard.number]))]
            found.append(MapSeries("warning level", "", script))
        if layer is not None:
            values, words = layer.values.values[0], hazard.words
            found.append(self._values(layer, values, words.factors, words.units, words.limit))

        legend, remark = Legend.of(canvas.chance_scale()), "at each point"
        held = ~np.isnan(hazard.array("probability", "severity", hazard.axis)).all((0, 2))
        severities = tuple(np.array(SEVERITIES)[held].tolist())
        if severities and layer is not None and layer.severities == severities and not self.by_cell:
            script = self._timing(layer.steps, layer.covers)
            script["pictures"] = [
                self._pictures(layer.values, 100 * x, legend) for x in layer.values.values[1:]
            ]
        elif severities and self.by_cell:
            chances = self._cells("probability")[hazard.number][held]
            script = timing | {
                "pictures": [self._pictures(self.warnings, 100 * x, legend) for x in chances]
            }
        elif severities and self.warnings is not None:
            remark = f"for each {hazard.place}"
            script = timing | {
                "hazard": hazard.number,
                "edges": legend.edges.tolist(),
                "colours": legend.colours,
            }
        else:
            return found
        title = f"{wording.reaching(hazard.words.chance)} the threshold (%)"
        return [*found, MapSeries(title, remark, script, legend, severities)]


def _extent(warnings: xr.Dataset | None, layers: list[Layer]) -> Region:
    """The box around the warnings' places, as far as the forecast reaches."""
    fields = [layer.values for layer in layers[:1]]
    if warnings is not None and "outline" not in warnings.coords:
        fields = [warnings["level"]]
    boxes = []
    for field in fields:
        box, shape = box_of(field), Space.of(field).shape
        cells = len(shape) == 2 and min(shape) > 1
        up, across = (0.5 / (size - 1) for size in shape) if cells else (0.12, 0.08)
        up, across = up * (box.north - box.south), across * (box.east - box.west)
        boxes.append(Region(box.west - across, box.south - up, box.east + across, box.north + up))
    if warnings is None or "outline" not in warnings.coords:
        return boxes[0]
    box = maps.extent(warnings["level"])
    for other in boxes:
        middle = np.array((other.west + other.east) / 2)
        turn = float(box.unwrap(middle) - middle)
        west, east = max(box.west, other.west + turn), min(box.east, other.east + turn)
        if other.east - other.west > 350:
            west, east = box.west, box.east
        south, north = max(box.south, other.south), min(box.north, other.north)
        if west < east and south < north:
            return Region(west, south, east, north)
    return box
