"""Regions: a name, a box, the extent of another object, or shapes."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import Array, require
from xdownscale.errors import GridError, choices
from xdownscale.grids.axis import TOLERANCE
from xdownscale.grids.grid import Grid
from xdownscale.grids.outlines import in_one_piece, valid_outline
from xdownscale.grids.sphere import wrap

# West, south, east, north: boxes round the land, not its outline.
NAMED = {
    "alps": (4.8, 43.4, 16.6, 48.5),
    "conus": (-125.0, 24.0, -66.5, 49.5),
    "emilia-romagna": (9.15, 43.7, 12.8, 45.2),
    "europe": (-25.0, 34.0, 45.0, 72.0),
    "france": (-5.3, 41.3, 9.7, 51.2),
    "germany": (5.8, 47.2, 15.1, 55.1),
    "iberia": (-9.6, 35.9, 3.4, 43.9),
    "italy": (6.5, 35.4, 18.6, 47.2),
    "marche": (12.15, 42.65, 13.95, 44.0),
    "sicily": (11.9, 36.6, 15.7, 38.85),
    "switzerland": (5.9, 45.8, 10.5, 47.85),
}


@dataclass(frozen=True)
class Region:
    """A box in degrees, in which ``east`` may pass 180, and an outline inside it if any."""

    west: float
    south: float
    east: float
    north: float
    outline: Any = None

    @classmethod
    def of(cls, region: Any) -> "Region":
        """Read anything that ``region=`` accepts."""
        if isinstance(region, Region):
            return region
        if isinstance(region, str):
            key = region.strip().lower().replace("_", "-").replace(" ", "-")
            if key not in NAMED:
                raise GridError(
                    f"Unknown region {region!r}. {choices(key, NAMED)} Or pass "
                    "(west, south, east, north)."
                )
            return cls(*NAMED[key])
        if isinstance(region, xr.Dataset | xr.DataArray):
            return cls(*Grid.of(region).bounds)
        if _is_box(region):
            return cls._box(region)
        if isinstance(region, Mapping) and len(region) == 1:
            return cls.of(*region.values())
        outline = in_one_piece(require("shapely", "geo").union_all(_valid_shapes(region)))
        box = cls._box(outline.bounds)
        return cls(box.west, box.south, box.east, box.north, outline)

    @classmethod
    def _box(cls, sides: Any) -> "Region":
        if len(sides) != 4 or not -90 <= sides[1] <= sides[3] <= 90:
            raise GridError(
                f"The region spans {tuple(sides)}; expected (west, south, east, north) in degrees, "
                "with south <= north. Reproject shapes to longitude and latitude first."
            )
        west, south, east, north = map(float, sides)
        if east < west:  # across the antimeridian, or across Greenwich in 0..360
            west, east = (west - 360, east) if west > 180 else (west, east + 360)
        return cls(west, south, east, north)

    @property
    def shape(self) -> Any:
        """The outline, or else the box, as a shapely geometry."""
        box = require("shapely", "geo").box
        return self.outline or box(self.west, self.south, self.east, self.north)

    def unwrap(self, lon: Array) -> Array:
        """Longitudes moved by whole turns to lie nearest the box."""
        return wrap(lon, (self.west + self.east) / 2)

    def spans(self, grid: Grid) -> tuple[Array, Array]:
        """Whether each latitude, and each longitude, is in the box, edges included."""
        lon = self.unwrap(grid.lon)
        return (
            (grid.lat >= self.south - TOLERANCE) & (grid.lat <= self.north + TOLERANCE),
            (lon >= self.west - TOLERANCE) & (lon <= self.east + TOLERANCE),
        )

    def contains(self, grid: Grid) -> Array:
        """Whether each point is in the box, and in the outline if there is one."""
        grid.require_room(1 if self.outline is None else 16)
        inside = np.array(np.logical_and(*self.spans(grid)))
        if self.outline is not None:
            lat, lon = np.broadcast_arrays(grid.lat, self.unwrap(grid.lon))
            shapely = require("shapely", "geo")
            inside[inside] = shapely.intersects_xy(self.outline, lon[inside], lat[inside])
        return inside


def _is_box(region: Any) -> bool:
    return isinstance(region, tuple | list | np.ndarray) and all(
        isinstance(x, Real) for x in region
    )


def _valid_shapes(shapes: Any) -> list[Any]:
    """Valid shapely geometries from a region of any kind, or a mapping or sequence of them."""
    shapely = require("shapely", "geo")
    if isinstance(shapes, shapely.Geometry):
        return [valid_outline(shapes)]
    if isinstance(shapes, str | Region) or (_is_box(shapes) and len(shapes)):
        return [Region.of(shapes).shape]
    shapes = getattr(shapes, "__geo_interface__", shapes)
    if isinstance(shapes, Mapping) and isinstance(shapes.get("type"), str):
        inner = shapes.get("features", shapes.get("geometry"))
        return _valid_shapes(shapely.geometry.shape(shapes) if inner is None else inner)
    if not isinstance(shapes, Mapping | list | tuple | np.ndarray):
        raise GridError(
            f"Cannot read a region from {type(shapes).__name__}. Pass a name, (west, south, east, "
            "north), an xarray object, or shapes."
        )
    parts = shapes.values() if isinstance(shapes, Mapping) else shapes
    return [geometry for part in parts for geometry in _valid_shapes(part)]


def named_regions(regions: Any) -> dict[Hashable, Region]:
    """Read ``regions=``: a mapping of names to regions, a sequence of regions, or one region."""
    if isinstance(regions, str):
        regions = [regions]
    elif hasattr(regions, "index") and hasattr(regions, "crs"):  # a GeoPandas table or series
        shapes = regions.geometry if regions.crs is None else regions.geometry.to_crs(4326)
        regions = dict(zip(regions.index, shapes, strict=True))
    elif isinstance(regions, Mapping) and regions.get("type") == "FeatureCollection":
        regions = regions["features"]
    if isinstance(regions, list | tuple) and not any(isinstance(r, int | float) for r in regions):
        regions = {r if isinstance(r, str) else i: r for i, r in enumerate(regions)}
    elif not isinstance(regions, Mapping) or isinstance(regions.get("type"), str):
        regions = {"region": regions}
    if not regions:
        raise GridError("There are no regions. Pass shapes by name, as read_regions gives them.")
    return {name: Region.of(region) for name, region in regions.items()}
