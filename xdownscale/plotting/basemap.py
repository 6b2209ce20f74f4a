"""The ground of a map: its frame, shaded terrain, coasts and outlines. Nothing is downloaded."""

from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import require
from xdownscale.errors import GridError
from xdownscale.grids.grid import Grid
from xdownscale.grids.regions import Region, named_regions
from xdownscale.grids.sphere import KM_PER_DEGREE, wrap
from xdownscale.ops.space import Space
from xdownscale.plotting.canvas import MISSING, Scale, axes, mpl, text
from xdownscale.plotting.selecting import one_field

_GENTLE_SLOPE = 0.02  # relief below this is shaded faintly, so that plains look flat
_COARSE = 15  # km: cells wider than this show no valleys
_SMOOTH = 0.75  # see _shading_helps
_DEEP, _OPEN_SEA = -20, 0.002  # metres, and the least share of a map's cells


class Map:
    """Axes in longitude and latitude around a box; they may be the caller's Cartopy axes."""

    def __init__(self, ax: Any, box: Region) -> None:
        self.box = box
        self.ax = axes(ax, figure_size(box))
        self._crs = {}
        if hasattr(self.ax, "projection"):
            self._crs["transform"] = require("cartopy.crs", "plot").PlateCarree()
        else:
            self.ax.set_aspect(_stretch(box))
            for axis, sides in ((self.ax.xaxis, "EW"), (self.ax.yaxis, "NS")):
                axis.set_major_locator(mpl("ticker").MaxNLocator("auto", steps=[1, 2, 5, 10]))
                axis.set_major_formatter(lambda x, _, sides=sides: in_degrees(x, sides))
            self.ax.tick_params(labelsize="small")
        self.ax.set_facecolor(MISSING)

    def field(self, field: xr.DataArray, scale: Scale) -> Any:
        """Draw a grid as cells, or stations as dots."""
        grid = Grid.of(field)
        values = field.transpose(*grid.dims).values
        style = {"cmap": scale.cmap, "norm": scale.norm, **self._crs}
        if np.isinf(values).any():  # which Matplotlib would draw as missing
            values = values.clip(-1e30, 1e30)
        lon, lat = positions_near(self.box, grid)
        if not grid.has_cells:
            self.ax.set_facecolor("white")
            style["cmap"] = scale.cmap.with_extremes(bad=MISSING)
            dots = {"edgecolors": "#333333", "linewidths": 0.5, "plotnonfinite": True, "zorder": 3}
            return self.ax.scatter(lon.ravel(), lat.ravel(), c=values.ravel(), **dots, **style)
        return self._mesh(grid, values, **style)

    def terrain(self, field: xr.DataArray, elevation: Any) -> None:
        """Draw the coast and shade slopes, from ``elevation`` or else the field's own."""
        own = field.coords.get("elevation")
        height = own if elevation is None else one_field(elevation, "elevation")
        grid = None if height is None else Space.of(height).grid
        if height is None or grid is None or not grid.has_cells:
            return
        limits = self.ax.get_xlim(), self.ax.get_ylim()
        metres = height.transpose(*grid.dims).values
        lon, lat = positions_near(self.box, grid)
        if _shading_helps(field, grid):
            shadow = mpl("colors").LinearSegmentedColormap.from_list(
                "relief", [(1, 1, 1, 0.2), (0.5, 0.5, 0.5, 0), (0, 0, 0, 0.3)]
            )
            shade = hill_shade(metres, lon, lat)
            self._mesh(grid, shade, cmap=shadow, vmin=-1, vmax=1, zorder=2, **self._crs)
        if (sea := sea_of(metres)).any():
            style = {"colors": "#222222", "linewidths": 0.6, "zorder": 2.5, **self._crs}
            self.ax.contour(lon, lat, sea, [0.5], **style)
        self.ax.set(xlim=limits[0], ylim=limits[1])

    def outlines(self, regions: Any) -> None:
        """Draw the borders of regions, without widening the map."""
        if regions is not None:
            shapes = [one.shape for one in named_regions(regions).values()]
            self.shapes(shapes, facecolor="none", zorder=2.6)

    def shapes(self, shapes: Any, **style: Any) -> Any:
        """Draw shapely polygons."""
        shapely, path = require("shapely", "geo"), mpl("path").Path
        paths = []
        for shape in shapes:
            parts = shapely.normalize(shapely.get_parts(shapely.get_parts(shape)))
            rings = [shapely.get_coordinates(ring) for ring in shapely.get_rings(parts)]
            for ring in rings:
                ring[:, 0] += self.box.unwrap(ring[0, 0]) - ring[0, 0]
            paths.append(path.make_compound_path(*(path(ring, closed=True) for ring in rings)))
        style = {"edgecolor": "#333333", "linewidth": 0.6, **style, **self._crs}
        collection = mpl("collections").PathCollection(paths, **style)
        return self.ax.add_collection(collection, autolim=False)

    def zoom(self) -> None:
        """Show the box and no more."""
        box = self.box
        if self._crs:
            self.ax.set_extent([box.west, box.east, box.south, box.north], self._crs["transform"])
        else:
            self.ax.set(xlim=(box.west, box.east), ylim=(box.south, box.north))

    def note(self, lon: float, lat: float, words: object) -> None:
        """Write a name on the map."""
        style = {"ha": "center", "va": "center", "fontsize": "x-small", "zorder": 4, **self._crs}
        style["clip_on"] = True
        self.ax.text(self.box.unwrap(np.array(lon)), lat, text(words), **style)

    def finish(self, title: str, scale: Scale | None) -> Any:
        """Add the title, and a colour bar as tall as the map."""
        self.ax.set_title(text(title), loc="left", fontsize="medium")
        if scale is not None:
            width = 0.04 * max(1, aspect(self.box))
            scale.draw(self.ax.figure, cax=self.ax.inset_axes([1.03, 0, width, 1]))
        return self.ax

    def _mesh(self, grid: Grid, values: np.ndarray, **style: Any) -> Any:
        grid.require_cells("A map")
        corners = (_corners(_corners(centres).T).T for centres in positions_near(self.box, grid))
        return self.ax.pcolormesh(*corners, values, rasterized=True, **style)


def box_of(field: xr.DataArray) -> Region:
    """The extent of a field."""
    if Space.of(field).grid is None:
        raise GridError(
            f"A map needs latitude and longitude, but {field.name!r} has {list(field.coords)}. For "
            "scores, verify with by='space'."
        )
    return Region.of(field)


def positions_near(box: Region, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The longitude and latitude of every point, in one piece and as near a box as they can be."""
    lon = np.unwrap(grid.lon, period=360) if grid.separable else box.unwrap(grid.lon)
    if grid.separable:
        lon = lon + box.unwrap(lon.mean()) - lon.mean()
    lon, lat = np.broadcast_arrays(lon, grid.lat)
    return lon, lat


def sea_of(metres: np.ndarray) -> np.ndarray:
    """The cells that are surely sea: joined to a wide stretch that is exactly flat at 0 m, or deep.

    Polders and low plains are rough, and so is the sea of a spectral model, which gets no coast.
    """
    from scipy import ndimage

    sea, flat = np.zeros(metres.shape, bool), np.abs(metres) < 0.05
    for water, core in ((flat, flat), (metres <= 0, metres < _DEEP)):
        patches = ndimage.label(water)[0]
        inner = ndimage.binary_erosion(core, np.ones((3, 3)), border_value=1)
        sizes = np.bincount(patches[inner], minlength=patches.max() + 1)
        sea |= (sizes > _OPEN_SEA * metres.size)[patches]
    return sea & ~sea.all()


def _shading_helps(field: xr.DataArray, terrain: Grid) -> bool:
    """Whether relief can explain a field, and would not lend it detail that it lacks.

    An interpolated field is smooth: its slope hardly changes from one cell to the next.
    """
    grid = Space.of(field).grid
    if grid is None or grid.is_points or min(grid.shape) < 3:
        return terrain.spacing <= _COARSE
    values = field.transpose(*grid.dims).values.astype(float)
    values[np.isinf(values)] = np.nan
    slope, bend = (sum(np.nansum(np.abs(np.diff(values, n, a))) for a in (0, 1)) for n in (1, 2))
    return grid.spacing <= min(_COARSE, 2 * terrain.spacing) and bend >= _SMOOTH * slope


def figure_size(box: Region, side: float = 4.8) -> tuple[float, float]:
    """Inches for a map of this box, with room for its labels and colour bar."""
    shape = float(np.clip(aspect(box), 0.35, 1.8))
    return max(side / np.sqrt(shape), 4.0) + 2.0, side * np.sqrt(shape) + 0.9


def _stretch(box: Region) -> float:
    return 1 / np.cos(np.radians(min(abs(box.south + box.north) / 2, 80)))


def aspect(box: Region) -> float:
    """Height over width."""
    return max(box.north - box.south, 1e-3) * _stretch(box) / max(box.east - box.west, 1e-3)


def in_degrees(value: float, sides: str) -> str:
    """A longitude or latitude in words; ``sides`` is "EW" or "NS"."""
    value = round(wrap(value), 6)
    return f"{abs(value):g}°{sides[int(value < 0)]}"


def _corners(centres: np.ndarray) -> np.ndarray:
    padded = np.pad(centres, ((1, 1), (0, 0)), "reflect", reflect_type="odd")
    return (padded[1:] + padded[:-1]) / 2


def hill_shade(metres: np.ndarray, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """From -1 for slopes that face a light in the north-west, to 1 for those in shadow."""
    height = np.maximum(metres, 0) / 1e3
    (zi, zj), (xi, xj), (yi, yj) = (np.gradient(one) for one in (height, lon, lat))
    xi, xj = (step * np.cos(np.radians(lat)) for step in (xi, xj))
    with np.errstate(all="ignore"):
        area = (xi * yj - xj * yi) * KM_PER_DEGREE
        east, north = (zi * yj - zj * yi) / area, (zj * xi - zi * xj) / area
    away = np.nan_to_num(north - east, posinf=0, neginf=0)
    return np.tanh(away / max(float(np.quantile(np.abs(away), 0.95)), _GENTLE_SLOPE))
