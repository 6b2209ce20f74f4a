"""The chance that a storm passes close to each place."""

import math

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.checks import require_memory
from xdownscale.cyclones.tracks import standard_tracks, time_dim
from xdownscale.errors import InputError
from xdownscale.fields.containers import as_dataset
from xdownscale.fields.conventions import verb_result
from xdownscale.fields.units import value_in
from xdownscale.grids import sphere
from xdownscale.grids.grid import Grid
from xdownscale.grids.sphere import between, distance
from xdownscale.ops.coordinates import standard_coordinates
from xdownscale.ops.space import spatial_coords

_PIECES = 12  # of a track, along one radius: this misses 0.1% of the radius at most


def strike_probability(
    tracks: xr.Dataset, at: xr.Dataset | xr.DataArray, *, radius: float | str = "120 km"
) -> xr.DataArray:
    """The share of members in which a centre passes within ``radius`` of each point.

    A storm is taken along great circles between its fixes. A member without it counts as a miss.

    Parameters
    ----------
    tracks
        From `track_cyclones`. Select storms and lead times first; ``init_time`` is kept.
    at
        Anything on the grid, or at the stations, of interest.
    radius
        In km, or with its units.

    Returns
    -------
    xarray.DataArray
        The share, from 0 to 1, at the points of ``at``. It is not calibrated.

    Examples
    --------
    >>> import xarray as xr, xdownscale as xd
    >>> dims, days = ("member", "storm", "time"), xr.date_range("2024", periods=2)
    >>> fields = {"lat": (dims, [[[10, 10]], [[10, 15]]]), "lon": (dims, [[[90, 85]], [[90, 90]]])}
    >>> tracks = xr.Dataset(fields, {"storm": [0], "time": days})
    >>> xd.strike_probability(tracks, xr.Dataset(coords={"lat": [10], "lon": [87, 90]})).values
    array([[0.5, 1. ]])
    """
    reach = value_in(radius, "km")
    if not 1 <= reach <= 2000:
        raise InputError(f"radius={radius!r} is {reach:g} km; expected 1 to 2000 km.")
    tracks, target = standard_tracks(tracks, "tracks"), standard_coordinates(as_dataset(at))
    grid, axis = Grid.of(target), time_dim(tracks)
    kept = {d: n for d, n in tracks["lat"].sizes.items() if d not in ("member", "storm", axis)}
    sizes = {dim: tracks.sizes.get(dim, 1) for dim in (*kept, "member", "storm", axis)}
    where = sphere.unit_vectors(
        *(tracks.variables[k].set_dims(sizes).values for k in ("lat", "lon"))
    )
    size = 8 * grid.size * (3 + math.prod(kept.values()))
    require_memory(size, "The result", "Select fewer starts, or pass fewer points.")
    hits, points = np.zeros((*kept.values(), *grid.shape)), grid.vectors
    for *index, member in np.ndindex(where.shape[1:-2]):
        struck = np.zeros(grid.shape, bool)
        for storm in where[:, *index, member].swapaxes(0, 1):
            path = _dense(storm[:, None], reach / _PIECES)
            if path.size:
                middle = path[:, path.shape[1] // 2]
                widest = (distance(path, middle[:, None]).max() + reach) / sphere.EARTH_RADIUS
                near = np.tensordot(middle, points, 1) >= np.cos(min(widest, np.pi)) - 1e-12
                away = sphere.nearest(path, points[:, near], within=reach / sphere.KM_PER_DEGREE)[0]
                struck[near] |= np.isfinite(away)
        hits[*index] += struck
    hits = np.where(np.isnan(points[0]), np.nan, hits / sizes["member"])
    words = f"share of members with a centre within {reach:g} km"
    attrs = {"long_name": words, "units": "1"}
    coords = spatial_coords(target, grid) | {d: tracks.variables[d] for d in kept if d in tracks}
    result = xr.DataArray(hits, coords, (*kept, *grid.dims), "strike_probability", attrs)
    return verb_result(result.to_dataset(), "strike_probability", source=tracks, like=result)


def _dense(where: Array, spacing: float) -> Array:
    """Points at most ``spacing`` km apart along the tracks (3, storm, time), as (3, point)."""
    here, there = where[..., :-1].reshape(3, -1), where[..., 1:].reshape(3, -1)
    counts = np.nan_to_num(np.ceil(distance(here, there) / spacing)).astype(int)
    leg = np.repeat(np.arange(counts.size), counts)
    share = (np.arange(leg.size) - (counts.cumsum() - counts)[leg]) / counts[leg]
    return np.hstack([between(here[:, leg], there[:, leg], share), where[:, np.isfinite(where[0])]])
