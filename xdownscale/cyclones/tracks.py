"""Tracks as data: the tracker's, on a time axis, and best tracks, with their own times each."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.cyclones.following import LONGEST_GAP
from xdownscale.errors import InputError, UnitsError
from xdownscale.fields import times
from xdownscale.fields.conventions import LAT_ATTRS, LON_ATTRS
from xdownscale.fields.quantities import QUANTITIES
from xdownscale.grids.sphere import between, unit_vectors
from xdownscale.ops.values import read_units

ATTRS = {
    "lat": LAT_ATTRS,
    "lon": LON_ATTRS,
    "msl": QUANTITIES["msl"].attrs | {"long_name": "central pressure"},
    "depth": {"units": "Pa", "long_name": "least rise of pressure from the centre"},
    "wind": {"units": "m s-1", "standard_name": "wind_speed", "long_name": "strongest wind"},
}


class Fixes(NamedTuple):
    """Centres as unit vectors along the first axis, and their pressures in Pa. NaN is absent."""

    where: Array
    msl: Array


def standard_tracks(tracks: xr.Dataset, role: str) -> xr.Dataset:
    """Tracks in memory, with a ``storm`` dimension, and ``msl`` in Pa (NaN if they have none)."""
    held = set(tracks.variables) if isinstance(tracks, xr.Dataset) else set()
    if not {"lat", "lon", "storm"} <= held or not held & {"time", "valid_time"}:
        raise InputError(
            f"{role} must be a Dataset with lat, lon, storm and time; found "
            f"{sorted(map(str, held)) or type(tracks).__name__}. Pass the result of "
            "track_cyclones or read_ibtracs."
        )
    tracks = tracks.reset_coords(list({"lat", "lon"} & set(tracks.coords))).compute()
    tracks = tracks if "storm" in tracks.dims else tracks.expand_dims("storm")
    if "msl" not in tracks:
        return tracks.assign(msl=(tracks["lat"] * np.nan).assign_attrs(ATTRS["msl"]))
    scale = read_units("msl", tracks["msl"].attrs.get("units"), QUANTITIES["msl"])[0]
    msl = (tracks["msl"] * scale).assign_attrs(ATTRS["msl"])
    if (msl < QUANTITIES["msl"].plausible[0]).any():
        raise UnitsError(f"{role} has a central pressure of {msl.min():g} Pa. Check its units.")
    return tracks.assign(msl=msl)


def stamps_of(tracks: xr.Dataset) -> xr.DataArray:
    """The valid time of the fixes."""
    return tracks["valid_time" if "valid_time" in tracks.variables else "time"]


def time_dim(tracks: xr.Dataset) -> str:
    """The dimension along each track."""
    dims = [str(dim) for dim in stamps_of(tracks).dims if dim not in ("storm", "init_time")]
    if len(dims) != 1:
        raise InputError(
            f"The tracks' times lie on {stamps_of(tracks).dims}; expected one dimension along "
            "each track. To keep a single time, select it with a list."
        )
    return dims[0]


def interpolate(clock: Array, where: Array, values: Array, wanted: Array, gap: float) -> Fixes:
    """One track at the times ``wanted``, interpolated along great circles.

    Gaps of over ``gap`` seconds stay missing. Positions and ``values`` may have different gaps.
    """
    found = []
    for series, blend in ((where, between), (values[None], lambda a, b, w: a + w * (b - a))):
        known = np.flatnonzero(np.isfinite(series[0]))
        if not known.size:
            found.append(np.full((len(series), *wanted.shape), np.nan))
            continue
        known = known[np.argsort(clock[known], kind="stable")]
        before = known.take(np.searchsorted(clock[known], wanted, "right") - 1, mode="clip")
        after = known.take(np.searchsorted(clock[known], wanted), mode="clip")
        span = clock[after] - clock[before]
        inside = (clock[before] <= wanted) & (wanted <= clock[after]) & (span <= gap)
        share = (wanted - clock[before]) / np.maximum(span, 1)
        found.append(np.where(inside, blend(series[:, before], series[:, after], share), np.nan))
    return Fixes(found[0], found[1][0])


def known_at(best: xr.Dataset, wanted: Array) -> tuple[Array, Fixes]:
    """The positions in ``best`` of the storms alive at any of these times, and their fixes then.

    The fixes are shaped (storm, *wanted.shape).
    """
    dims = ("storm", time_dim(best))
    if extra := [dim for dim in best["lat"].dims if dim not in dims]:
        raise InputError(f"The known tracks vary along {extra}; expected one track for each storm.")
    lat, lon, msl, stamps = (
        array.variable.set_dims({dim: best.sizes[dim] for dim in dims}).values
        for array in (best["lat"], best["lon"], best["msl"], stamps_of(best))
    )
    present, clock = np.isfinite(lat + lon), np.zeros(lat.shape, np.int64)
    if present.any():
        clock[present] = times.seconds(stamps[present])
    near = present & (clock >= wanted.min() - LONGEST_GAP) & (clock <= wanted.max() + LONGEST_GAP)
    storms = np.flatnonzero(near.any(1))
    where = np.empty((3, storms.size, *wanted.shape))
    pressure = np.empty(where.shape[1:])
    for place, storm in enumerate(storms):
        kept = present[storm]
        track = clock[storm, kept], unit_vectors(lat[storm, kept], lon[storm, kept])
        where[:, place], pressure[place] = interpolate(
            *track, msl[storm, kept], wanted, LONGEST_GAP
        )
    alive = np.isfinite(where[0]).any(tuple(range(1, pressure.ndim)))
    return storms[alive], Fixes(where[:, alive], pressure[alive])
