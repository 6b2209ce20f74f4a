"""The report's pictures. Maps are bare images on one extent, over which the page draws outlines.

No pyplot state is used, so no window opens.
"""

import base64
import io
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import require
from xdownscale.grids import sphere
from xdownscale.grids.grid import Grid, owner
from xdownscale.grids.regions import Region
from xdownscale.ops.space import Space
from xdownscale.plotting import basemap, maps, series
from xdownscale.plotting.canvas import MISSING, Scale, mpl
from xdownscale.verification.table import score_variables

_MAX_CHARTS = 8
#: The pixels of one map, and of all the maps of a page together.
_PIXELS, _ALL_PIXELS = 160_000, 40_000_000
_SEA, _RELIEF = "#dbe9f4", ("#ffffff", "#fafafa", "#f4f4f3", "#e9e9e7", "#dcdcd9")


@dataclass(frozen=True)
class Legend:
    """Colours for the values below, between and above some ``edges``."""

    edges: np.ndarray
    colours: list[str]

    @classmethod
    def of(cls, scale: Scale) -> "Legend":
        """The steps of a scale."""
        numbers = np.arange(-1, scale.cmap.N + 1)
        return cls(scale.norm.boundaries, [mpl("colors").to_hex(c) for c in scale.cmap(numbers)])

    @property
    def swatches(self) -> list[tuple[str, str]]:
        """Each colour, with the number at its lower edge if there is room for it."""
        words = [f"{round(edge, 4) + 0.0:g}" for edge in self.edges]
        crowding = len(words) * (max(map(len, words)) + 1) / 56
        every = next((n for n in (1, 2, 4, 5) if n >= crowding), 10)
        first = int(np.abs(self.edges).argmin()) % every
        labels = [word * (number % every == first) for number, word in enumerate(words)]
        return list(zip(self.colours, ["", *labels], strict=True))

    def classes(self, values: np.ndarray) -> np.ndarray:
        """The number of each value's colour, counted from 1; 0 where it is missing."""
        number = np.searchsorted(self.edges.astype(values.dtype), values, "right") + 1
        return np.where(np.isnan(values), 0, number).astype(np.uint8)


class MapFrame:
    """The one extent of a page's maps. Shapes are placed on a drawing `WIDTH` units wide."""

    WIDTH = 2000

    def __init__(self, box: Region, count: int) -> None:
        # A single station, or a row of them, gets some ground around it.
        across, up = box.east - box.west, box.north - box.south
        wider, taller = (max(0, b / 4 - a, 0.02 - a) / 2 for a, b in ((across, up), (up, across)))
        south, north = max(box.south - taller, -90), min(box.north + taller, 90)
        self.box = Region(box.west - wider, south, box.east + wider, north)
        shape = basemap.aspect(self.box)
        self.height = round(self.WIDTH * shape)
        columns = math.ceil(math.sqrt(min(_PIXELS, _ALL_PIXELS / max(count, 1)) / shape))
        rows = math.ceil(columns * shape)
        lat = np.linspace(north, south, 2 * rows + 1)[1::2]
        lon = np.linspace(self.box.west, self.box.east, 2 * columns + 1)[1::2]
        self.pixels = Grid(lat[:, None], lon[None])
        #: Every picture that was made, as a data URL.
        self.pictures: list[str] = []
        self._made: dict[Any, int] = {}
        self._sources: dict[Grid, np.ndarray] = {}

    def xy(self, lon: Any, lat: Any) -> np.ndarray:
        """Positions on the drawing, along a last axis."""
        box = self.box
        x = (lon - box.west) / (box.east - box.west) * self.WIDTH
        return np.stack([x, (box.north - lat) / (box.north - box.south) * self.height], -1)

    def _source(self, grid: Grid) -> np.ndarray:
        """The flat index of the cell, or of the station's dot, at each pixel; -1 for none."""
        if grid in self._sources:
            return self._sources[grid]
        if not grid.has_cells:
            radius = self.dot(grid.size) / self.height * (self.box.north - self.box.south)
            distance, index = sphere.nearest(grid.vectors, self.pixels.vectors, radius)
            inside = np.isfinite(distance)
        else:
            grid.require_cells("A map")
            position = grid.locate(self.pixels)
            inside = grid.covers(*position)
            row, column = (
                owner(x).clip(0, size - 1)
                for x, size in zip(position, grid.sorted_shape, strict=True)
            )
            if grid.separable:
                row, column = grid.axes[0].order[row], grid.axes[1].order[column]
            index = row * grid.shape[1] + column
        return self._sources.setdefault(grid, np.where(inside, index, -1))

    def dot(self, count: int) -> int:
        """The radius of a station's dot among so many, on the drawing."""
        return int(np.clip(0.25 * math.sqrt(self.WIDTH * self.height / count), 7, 36))

    def picture(self, grid: Grid, classes: np.ndarray, colours: list[str], keep: int = 255) -> int:
        """Draw the numbers of some colours, and give the picture's place in ``pictures``.

        Number 0 is missing. Cells from ``keep`` up are drawn even if they are smaller than a pixel.
        """
        key = grid, tuple(colours), classes.tobytes()
        if key not in self._made:
            flat = classes.ravel() + np.uint8(1)
            image = np.append(flat, np.uint8(0))[self._source(grid)]
            if (kept := np.flatnonzero(flat > keep)).size:
                lon, lat = (x.flat[kept] for x in basemap.positions_near(self.box, grid))
                at = np.floor(self.xy(lon, lat) / (self.WIDTH, self.height) * image.shape[::-1])
                seen = ((at >= 0) & (at < image.shape[::-1])).all(-1)
                np.maximum.at(image, tuple(at[seen].astype(int).T[::-1]), flat[kept][seen])
            png, buffer = require("PIL.Image", "plot").fromarray(image), io.BytesIO()
            png.putpalette(bytes.fromhex("".join(["#ffffff", MISSING, *colours]).replace("#", "")))
            png.save(buffer, "png", transparency=0, compress_level=6)
            self._made[key] = len(self.pictures)
            self.pictures.append(_data_url("png", buffer))
        return self._made[key]

    def ground(self, elevation: xr.DataArray) -> tuple[str, str]:
        """A picture of the relief and the sea, and the coast as an SVG path."""
        grid = Grid.of(elevation)
        metres, (lon, lat) = (
            elevation.transpose(*grid.dims).values,
            basemap.positions_near(self.box, grid),
        )
        shade = Legend(np.array([-0.6, -0.2, 0.2, 0.6]), [*_RELIEF, _SEA])
        sea, classes = basemap.sea_of(metres), shade.classes(basemap.hill_shade(metres, lon, lat))
        number = self.picture(
            grid, np.where(sea, np.uint8(len(shade.colours)), classes), shade.colours
        )
        lines = require("contourpy", "plot").contour_generator(lon, lat, sea).lines(0.5)
        return self.pictures[number], "".join(self._line(line) for line in lines)

    def _line(self, positions: np.ndarray) -> str:
        points = np.rint(self.xy(*positions.T)).astype(int)
        moves = np.diff(points, axis=0)
        moves = " ".join(map(str, moves[moves.any(1)].ravel().tolist())) or "1 0"
        return f"M{points[0, 0]} {points[0, 1]}l{moves}".replace(" -", "-")

    def outline(self, shape: Any) -> str:
        """A region as an SVG path, with no more detail than can be seen."""
        shapely = require("shapely", "geo")
        shape = shape.simplify((self.box.north - self.box.south) / self.height)
        rings = map(
            shapely.get_coordinates, shapely.get_rings(shapely.get_parts(shapely.get_parts(shape)))
        )
        return "".join(
            self._line(ring + np.array([self.box.unwrap(x := ring[:, 0].mean()) - x, 0])) + "z"
            for ring in rings
        )

    def circle(self, lon: float, lat: float, radius: int) -> str:
        """A station as an SVG path."""
        x, y = self.xy(self.box.unwrap(np.array(lon)), lat)
        return (
            f"M{x:.0f} {y - radius:.0f}a{radius} {radius} 0 1 0 .1 0z" if np.isfinite(x + y) else ""
        )

    def graticule(self) -> Iterator[tuple[float, float, str]]:
        """A few longitudes along the lower edge and latitudes along the left, in words."""
        box, ticks = self.box, mpl("ticker").MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values
        for lon in ticks(box.west, box.east):
            if 200 < (x := self.xy(lon, 0)[0]) < self.WIDTH - 120:
                yield x, self.height - 45, basemap.in_degrees(lon, "EW")
        for lat in ticks(box.south, box.north):
            if 50 < (y := self.xy(0, lat)[1]) < self.height - 120:
                yield 110, y, basemap.in_degrees(lat, "NS")


def score_pictures(scores: xr.Dataset) -> Iterator[tuple[str, str]]:
    """Captions and pictures for scores that run along time alone, or over the cells alone."""
    drawn = 0
    for name, score in score_variables(scores).items():
        dims = set(score.dims) - {"forecast"}
        draw: Callable[..., Any] = series.score_lines
        picks: list[dict[str, Any]] = [{}]
        size = (5.6, 3.6)
        if dims and dims == set(Space.of(score).dims) and Space.of(score).grid is not None:
            draw, size = maps.score_map, basemap.figure_size(basemap.box_of(score))
            if "forecast" in score.dims:
                picks = [{"forecast": one} for one in score["forecast"].values]
        elif dims not in ({"lead_time"}, {"time"}) or score.sizes[dims.pop()] < 2:
            continue
        if score.attrs["score"] != "count" and score.notnull().any() and drawn < _MAX_CHARTS:
            drawn += 1
            for pick in picks:
                figure = mpl("figure").Figure(figsize=size, dpi=100, layout="compressed")
                canvas, buffer = mpl("backends.backend_agg").FigureCanvasAgg(figure), io.BytesIO()
                draw(scores, name, ax=figure.subplots(), **pick)
                # savefig would draw twice.
                canvas.print_webp(buffer, pil_kwargs={"quality": 88, "method": 2})
                yield score.attrs["long_name"], _data_url("webp", buffer)


def _data_url(kind: str, buffer: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
