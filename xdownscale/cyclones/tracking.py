"""The ``track_cyclones`` verb."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import Array, progress_bar
from xdownscale.cyclones.following import SAME_STORM, Follower, Track
from xdownscale.cyclones.lows import LowFinder, Lows
from xdownscale.cyclones.reading import TrackerInput
from xdownscale.cyclones.tracks import ATTRS, interpolate, known_at, standard_tracks
from xdownscale.errors import InputError
from xdownscale.fields import times
from xdownscale.fields.containers import as_dataset
from xdownscale.fields.conventions import add_cf_metadata
from xdownscale.fields.threads import in_threads
from xdownscale.fields.units import value_in
from xdownscale.grids import sphere
from xdownscale.grids.sphere import continuous, distance

_WIND = 10.0  # m/s at 10 m, somewhere in the core
_SPIN = 1e-5  # 1/s, over the core
_GROUND = 500.0  # m: over higher ground, sea-level pressure is extrapolated, and has false lows
_ROUGHNESS = 0.12  # where the ground is not known, a rougher low is taken to be a false one

#: The values of one track at every time: x, y, z, msl, depth and wind.
TrackValues = Array


def track_cyclones(
    data: xr.Dataset | xr.DataArray,
    *,
    start: xr.Dataset | Mapping[str, tuple[float, float]] | None = None,
    min_depth: float | str = "4 hPa",
    min_duration: times.Duration = "12h",
    max_latitude: float = 40.0,
) -> xr.Dataset:
    """Find cyclones in sea-level pressure, and follow them through time.

    Parameters
    ----------
    data
        A series or a forecast, with or without members, that has ``msl`` on a grid. The 10 m
        wind, 850 hPa wind or vorticity (``vo850``) and ``elevation`` rule out false storms.
    start
        Storms to follow, however weak, in place of a search: best tracks from `read_ibtracs`, or
        ``{"name": (lat, lon)}`` at the start. A forecast sees positions at its ``init_time`` only.
    min_depth, min_duration, max_latitude
        In a search, a track counts if the pressure rises by this much (in Pa, or with units)
        within 500 km in every direction, for this long, within this latitude of the equator;
        one that is twice as deep counts at once. It is followed through its weaker life too.
        ``max_latitude=90`` takes in extratropical lows.

    Returns
    -------
    xarray.Dataset
        ``lat``, ``lon``, ``msl``, ``depth`` and, if the data has it, ``wind``, on ``storm`` and
        ``time`` (``lead_time`` for a forecast) and the data's other dimensions. They are missing
        outside a storm's life. Longitudes are continuous along each track.

    References
    ----------
    The tracker is this library's own. Its two steps, finding closed lows and then linking them,
    are also those of Ullrich, P. A. and Zarzycki, C. M. (2017). TempestExtremes: a framework for
    scale-insensitive pointwise feature tracking on unstructured grids. Geoscientific Model
    Development, 10(3), 1069-1090.

    Examples
    --------
    >>> import numpy as np, xarray as xr, xdownscale as xd
    >>> grid = xr.Dataset(coords={"lat": np.arange(5.0, 25), "lon": np.arange(80.0, 100)})
    >>> low = 1008 - 30 * np.exp(-((grid.lat - 15) ** 2 + (grid.lon - 90) ** 2) / 8)
    >>> msl = low.rename("msl").assign_attrs(units="hPa")
    >>> tracks = xd.track_cyclones(msl.expand_dims(time=xr.date_range("2023-05-13", periods=1)))
    >>> round(tracks["lat"].item(), 1), round(tracks["lon"].item(), 1), tracks["msl"].item()
    (15.0, 90.0, 97800.0)
    """
    depth, lasting = value_in(min_depth, "Pa"), times.duration(min_duration)
    if not (depth >= 50 and lasting >= 0 and 0 < max_latitude <= 90):
        raise InputError(
            f"Found min_depth={min_depth!r}, min_duration={min_duration!r} and max_latitude="
            f"{max_latitude!r}; expected at least 50 Pa (a bare number is in Pa; write '2 hPa'), "
            "no negative duration, and a latitude up to 90."
        )
    dataset = as_dataset(data)
    weather = TrackerInput(dataset)
    finder = LowFinder(weather.grid)
    known = None if start is None else _starting_positions(start)
    cases: dict[tuple[int, ...], dict[Hashable, TrackValues]] = {}
    labels = _StormNumbers()
    with progress_bar(weather.size, "tracking", unit="field") as bar:
        for case in weather.cases():
            lows = []
            for seen in in_threads(finder, case.fields, len(case.clock) * weather.grid.size):
                lows.append(seen)
                bar.update()
            follower = Follower(lows, case.clock, weather.grid.spacing)
            if known is None:
                strong = [_is_storm(one, depth, max_latitude) for one in lows]
                tracks = follower.from_scratch(strong, lasting, 2 * depth)
                paths = [_path(track, follower) for track in tracks]
                cases[case.place] = labels.assign(paths, case.clock)
            else:
                found = _from_known(known, follower, finder, case.start)
                cases[case.place] = {name: _path(track, follower) for name, track in found}
    result = _dataset(cases, weather)
    if isinstance(known, xr.Dataset) and "name" in known.variables and result.sizes["storm"]:
        result.coords["name"] = known["name"].sel(storm=result["storm"]).variable
    places = " ".join(
        ["lat", "lon", *(str(key) for key in result.coords if key not in result.dims)]
    )
    for name in result.data_vars.keys() - {"lat", "lon"}:
        result.variables[name].encoding["coordinates"] = places
    how = "from known positions" if start is not None else f"at least {depth / 100:g} hPa deep"
    return add_cf_metadata(result, dataset.attrs, f"track_cyclones, {how}")


def _starting_positions(start: Any) -> Any:
    if isinstance(start, xr.Dataset) or not isinstance(start, Mapping):
        return standard_tracks(start, "start=")
    for name, place in start.items():
        if np.shape(place) != (2,) or not (abs(place[0]) <= 90 and np.isfinite(place[1])):
            raise InputError(f"start= puts {name!r} at {place!r}; expected (lat, lon) in degrees.")
    return start


def _is_storm(lows: Lows, depth: float, max_latitude: float) -> Array:
    doubtful = (lows.wind < _WIND) | (lows.spin < _SPIN) | (lows.ground > _GROUND)
    tropical = np.abs(lows.where[2]) <= np.sin(np.radians(max_latitude))
    return (lows.depth >= depth) & tropical & ~doubtful & ~(lows.roughness > _ROUGHNESS)


def _from_known(
    known: Any, follower: Follower, finder: LowFinder, start: int | None
) -> Iterator[tuple[Hashable, Track]]:
    """Each known storm that is on the grid; in a series, from the first time that it is found."""
    clock = follower.clock if start is None else np.array([start])
    if isinstance(known, xr.Dataset):
        storms, (where, _) = known_at(known, clock)
        names = known["storm"].values[storms].tolist()
    else:
        names, places = list(known), np.array(list(known.values()), float).reshape(-1, 2)
        where = sphere.unit_vectors(*places.T)[..., None]
        if outside := [n for n, on in zip(names, finder.covers(where), strict=True) if not on[0]]:
            raise InputError(
                f"start= puts {outside} outside the data ({finder.grid}). Give (lat, lon), in "
                "that order."
            )
    for name, path in zip(names, where.swapaxes(0, 1), strict=True):
        rows = np.flatnonzero(np.isfinite(path[0]))
        rows = rows[finder.covers(path[:, rows])]
        if rows.size:
            tries = (
                follower.from_position(path[:, row], clock[row], rows.size > 1) for row in rows
            )
            yield name, next(filter(None, tries), {})


def _path(track: Track, follower: Follower) -> TrackValues:
    """Where no centre was found, position and pressure are interpolated, and the rest is NaN."""
    path = np.full((6, len(follower.clock)), np.nan)
    for row, low in track.items():
        lows = follower.lows[row]
        path[:, row] = *lows.where[:, low], lows.msl[low], lows.depth[low], lows.wind[low]
    path[:3], path[3] = interpolate(follower.clock, path[:3], path[3], follower.clock, np.inf)
    return path


class _StormNumbers:
    """Numbers storms so that one storm has one number in every member and forecast."""

    def __init__(self) -> None:
        self._latest: list[tuple[Array, Array]] = []  # the times and positions of each number

    def assign(self, paths: list[TrackValues], clock: Array) -> dict[Hashable, TrackValues]:
        lives = [(clock[np.isfinite(p[0])], p[:3, np.isfinite(p[0])]) for p in paths]
        pairs = []
        for track, (ours, here) in enumerate(lives):
            for number, (theirs, there) in enumerate(self._latest):
                _, i, j = np.intersect1d(ours, theirs, assume_unique=True, return_indices=True)
                if i.size and (away := distance(here[:, i[0]], there[:, j[0]])) < 2 * SAME_STORM:
                    pairs.append((away, track, number))
        numbers: dict[int, int] = {}
        for _, track, number in sorted(pairs):
            if track not in numbers and number not in numbers.values():
                numbers[track] = number
        for track, life in enumerate(lives):
            if numbers.setdefault(track, len(self._latest)) == len(self._latest):
                self._latest.append(life)
            self._latest[numbers[track]] = life
        return {numbers[track]: path for track, path in enumerate(paths)}


def _dataset(
    cases: Mapping[tuple[int, ...], Mapping[Hashable, TrackValues]], weather: TrackerInput
) -> xr.Dataset:
    names = list(dict.fromkeys(name for paths in cases.values() for name in paths))
    places = {name: place for place, name in enumerate(names)}
    *shape, length = weather.sizes.values()
    values: Any = np.full((*shape, len(names), len(ATTRS), length), np.nan)
    west = 0 if weather.grid.lon.max() > 180 and weather.grid.lon.min() >= 0 else -180
    for index, paths in cases.items():
        for name, path in paths.items():
            lat, lon = sphere.to_degrees(path[:3])
            values[*index, places[name]] = lat, continuous(lon, west), *path[3:]
    *others, axis = weather.sizes
    fields = {
        name: ((*others, "storm", axis), field, attrs)
        for (name, attrs), field in zip(ATTRS.items(), np.moveaxis(values, -2, 0), strict=True)
        if name != "wind" or "u10" in weather.fields
    }
    return xr.Dataset(fields, {**weather.coords, "storm": np.array(names or np.zeros(0, int))})
