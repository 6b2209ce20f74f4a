"""Errors of position and central pressure, on the cases that every forecast has."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.cyclones.following import SAME_STORM
from xdownscale.cyclones.tracks import Fixes, known_at, stamps_of, standard_tracks, time_dim
from xdownscale.errors import InputError, IntervalError
from xdownscale.fields import times
from xdownscale.fields.conventions import add_cf_metadata, provenance
from xdownscale.grids.sphere import distance, unit_vectors
from xdownscale.verification.evaluation import CONFIDENCE
from xdownscale.verification.pairing import by_name

_DRIFT = 10.0  # km/h by which a track that begins late may have left its storm
_SCORES = {
    "position_error": ("mean position error", "km"),
    "msl_bias": ("mean error of central pressure", "Pa"),
    "msl_mae": ("mean absolute error of central pressure", "Pa"),
}


def verify_tracks(tracks: xr.Dataset | Mapping[str, xr.Dataset], best: xr.Dataset) -> xr.Dataset:
    """Score tracks against best tracks, by lead time.

    A case is one storm in one forecast. It counts at a lead time if the best tracks have the
    storm then and at the forecast's start, and every forecast has it too.

    Parameters
    ----------
    tracks
        From `track_cyclones`, or several by name, which adds the dimension ``forecast``. Storms
        without the best tracks' labels are matched by where they begin. An ensemble is scored by
        its mean, where half of its members or more have the storm. Series are pooled over time.
    best
        From `read_ibtracs`, or the tracks of an analysis.

    Returns
    -------
    xarray.Dataset
        ``position_error`` (km), ``msl_bias`` and ``msl_mae`` (Pa), each with its 2.5-97.5%
        interval in ``_low`` and ``_high``; the cases behind them in ``count`` and ``msl_count``,
        and their ``storms``; and ``detected``, the share of the best tracks' cases that a forecast
        has, of the storms that any has. Intervals take storms, not cases, to be independent, so
        they need two storms.

    Examples
    --------
    >>> import xarray as xr, xdownscale as xd
    >>> def storm(lon):
    ...     fields = {"lat": (("storm", "time"), [[0.0]]), "lon": (("storm", "time"), [[lon]])}
    ...     return xr.Dataset(fields, {"storm": ["A"], "time": xr.date_range("2024", periods=1)})
    >>> round(xd.verify_tracks(storm(179.5), storm(-179.5))["position_error"].item(), 2)
    111.19
    """
    inputs, titles = by_name(tracks, "The tracks")
    candidates = _common([standard_tracks(one, role) for role, one in inputs.items()])
    best, first = standard_tracks(best, "best"), candidates[0]
    forecast = "lead_time" in first.dims
    starts = times.seconds(first["init_time"])[:, None] if forecast else np.zeros((1, 1), np.int64)
    clock = starts + times.seconds(first[time_dim(first)])
    storms, (where, msl) = known_at(best, np.hstack([starts, clock]) if forecast else clock)
    if forecast:
        absent = np.where(np.isnan(where[0, ..., :1]), np.nan, 0)
        where, msl = where[..., 1:] + absent, msl[..., 1:] + absent
    if not np.isfinite(where).any():
        raise IntervalError(
            f"No storm of the best tracks is alive {'from the start ' * forecast}during "
            f"{stamps_of(first).values.min()} to {stamps_of(first).values.max()}. Pass best tracks "
            "of that period."
        )
    labels = best["storm"].values[storms]
    hours = (clock - starts) / times.HOUR * forecast
    found = [_matched(one, labels, where, hours) for one in candidates]
    away = np.stack([distance(one.where, where) for one in found])  # forecast, storm, start, time
    excess = np.stack([one.msl - msl for one in found])
    followed = np.isfinite(away).any((0, 2, 3))[:, None, None]
    expected = (np.isfinite(where[0]) & followed)[None]
    if not forecast:
        away, excess, expected = (x.swapaxes(2, 3) for x in (away, excess, expected))
    shared = np.isfinite(away).all(0)
    both = shared & np.isfinite(excess).all(0)

    dims = ("forecast", "lead_time")
    fields: dict[str, Any] = {}
    samples = ((away, shared), (excess, both), (np.abs(excess), both))
    for (name, (words, units)), (errors, counted) in zip(_SCORES.items(), samples, strict=True):
        mean, half = _mean_and_margin(errors, counted)
        low = mean - half if name == "msl_bias" else np.maximum(mean - half, 0)
        for suffix, values, note in (
            ("", mean, ""),
            ("_low", low, ", 2.5% limit"),
            ("_high", mean + half, ", 97.5% limit"),
        ):
            fields[name + suffix] = dims, values, {"long_name": words + note, "units": units}
    with np.errstate(invalid="ignore"):
        detected = np.isfinite(away).sum((1, 2)) / expected.sum((1, 2))
    fields["detected"] = dims, detected, {"long_name": "share of cases tracked", "units": "1"}
    for name, values, words in (
        ("count", shared.sum((0, 1)), "cases"),
        ("msl_count", both.sum((0, 1)), "cases with a central pressure"),
        ("storms", shared.any(1).sum(0), "storms"),
    ):
        fields[name] = "lead_time", values, {"long_name": words, "units": "1"}
    result = xr.Dataset(fields)
    result = result.assign_coords(forecast=titles) if titles else result.isel(forecast=0)
    result = (
        result.assign_coords(lead_time=first["lead_time"])
        if forecast
        else result.squeeze("lead_time")
    )
    return add_cf_metadata(result, provenance(inputs), "verify_tracks")


def _common(candidates: list[xr.Dataset]) -> list[xr.Dataset]:
    """The tracks at the starts and times that all have."""
    axes = {time_dim(one) for one in candidates}
    if axes not in ({"time"}, {"lead_time"}):
        raise InputError(
            f"The tracks to score run along {sorted(axes)}; expected forecasts on lead_time, or "
            "series on time, as track_cyclones gives them."
        )
    dims = ["time"] if "time" in axes else ["init_time", "lead_time"]
    candidates = [
        one.expand_dims([dim for dim in dims if dim not in one.dims]) for one in candidates
    ]
    shared = {
        dim: functools.reduce(np.intersect1d, [one[dim].values for one in candidates])
        for dim in dims
    }
    if apart := [dim for dim in dims if not shared[dim].size]:
        raise IntervalError(f"The forecasts share no {apart[0]}, so no case is common to them all.")
    return [one.sel(shared) for one in candidates]


def _matched(tracks: xr.Dataset, labels: Array, truth: Array, hours: Array) -> Fixes:
    """The forecast of each best track, (storm, start, time), as the mean over any members."""
    dims = ("member", "storm", "init_time", time_dim(tracks))
    if extra := [dim for dim in tracks["lat"].dims if dim not in dims]:
        raise InputError(f"The tracks vary along {extra}. Select one, or pass each by name.")
    sizes = {dim: tracks.sizes.get(dim, 1) for dim in dims}
    lat, lon, msl = (tracks.variables[key].set_dims(sizes).values for key in ("lat", "lon", "msl"))
    values = np.concatenate([unit_vectors(lat, lon), msl[None]])
    picked = np.full((4, sizes["member"], *truth.shape[1:]), np.nan)
    own = tracks["storm"].values.tolist()
    # Numbers from a search say nothing of which storm a track is; identifiers do.
    by_label = any(isinstance(name, str) and name in labels.tolist() for name in own)
    for member, start in np.ndindex(sizes["member"], sizes["init_time"]):
        if by_label:
            pairs = [(own.index(name), k) for k, name in enumerate(labels.tolist()) if name in own]
        else:
            pairs = _by_position(values[:3, member, :, start], truth[:, :, start], hours[start])
        for track, storm in pairs:
            picked[:, member, storm, start] = values[:, member, track, start]
    present = np.isfinite(picked).sum(1)
    mean = np.nansum(picked, 1) / np.where(2 * present >= sizes["member"], present, np.nan)
    return Fixes(mean[:3] / np.linalg.norm(mean[:3], axis=0), mean[3])


def _by_position(tracks: Array, truth: Array, hours: Array) -> list[tuple[int, int]]:
    """Pairs of a track and a storm that are close when both first exist, the longest first."""
    away = distance(tracks[:, :, None], truth[:, None])
    both = np.isfinite(away)
    first = both.argmax(-1)
    begins = np.take_along_axis(away, first[..., None], -1)[..., 0]
    close = np.argwhere(begins <= SAME_STORM + _DRIFT * hours[first]).tolist()
    pairs: dict[int, int] = {}
    for track, storm in sorted(close, key=lambda at: (-both[*at].sum(), begins[*at])):
        if track not in pairs and storm not in pairs.values():
            pairs[track] = storm
    return list(pairs.items())


def _mean_and_margin(errors: Array, counted: Array) -> tuple[Array, Array]:
    """The mean over (storm, start), and half its 95% interval, with errors clustered by storm."""
    from scipy.special import stdtrit

    totals, counts = np.where(counted, errors, 0).sum(2), counted.sum(1)
    storms = (counts > 0).sum(0)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = totals.sum(1) / counts.sum(0)
        scatter = ((totals - mean[:, None] * counts) ** 2).sum(1) * storms / (storms - 1)
        return mean, stdtrit(storms - 1, (1 + CONFIDENCE) / 2) * np.sqrt(scatter) / counts.sum(0)
