"""Forecasts that are given as quantiles: reading them, and what they can be scored by."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.errors import InputError
from xdownscale.fields.containers import as_dataset
from xdownscale.fields.intervals import interval_names
from xdownscale.ops.crop import as_slice
from xdownscale.verification import statistics as st
from xdownscale.verification.scores import Definition

Levels = Sequence[Array | None]  # of each forecast; None for members or a single run
_SUFFIX = "_quantile"
#: The statistics that quantiles do not determine.
_OF_MEMBERS = {
    st.tail_distances,
    st.member_variance,
    st.probability_error,
    st.outcomes,
    st.truth_ranks,
    st.power,
}


def named_as_quantity(data: Any) -> Any:
    """The data with `predict`'s ``tp_quantile`` called ``tp``, and likewise for any quantity."""
    if "quantile" not in getattr(data, "coords", ()):
        return data
    if isinstance(data, xr.DataArray) and not str(data.name).endswith(_SUFFIX):
        return data
    dataset = as_dataset(data)
    names: dict[str, str] = {}
    for old in map(str, dataset.data_vars):
        if (new := old.removesuffix(_SUFFIX)) not in dataset.variables:
            names |= zip([old, *interval_names(old)], [new, *interval_names(new)], strict=True)
    return dataset.rename({old: new for old, new in names.items() if old in dataset.variables})


def as_members(forecast: xr.DataArray) -> tuple[xr.DataArray, Array | None]:
    """A forecast with any quantiles along ``member``, in order; and their levels."""
    if "quantile" not in (*forecast.dims, *forecast.coords):
        return forecast, None
    levels = np.atleast_1d(forecast.coords.variables.get("quantile", np.nan))
    sound = levels.dtype.kind in "iuf" and ((levels >= 0) & (levels <= 1)).all()
    if not sound or np.unique(levels).size < levels.size:
        raise InputError(
            f"The coordinate 'quantile' of {forecast.name!r} holds {levels}; expected distinct "
            "levels from 0 to 1. Assign them, as in assign_coords(quantile=[0.1, 0.5, 0.9])."
        )
    if forecast.sizes.get("member", 1) > 1:
        if "quantile" not in forecast.dims:
            return forecast.drop_vars("quantile"), None
        raise InputError(
            f"{forecast.name!r} has both members and quantiles. Select one member, or score each "
            "quantile as an ensemble of its own with by='quantile'."
        )
    forecast = forecast.isel(member=0, missing_dims="ignore")
    labels = [k for k, v in forecast.coords.items() if k == "member" or "quantile" in (k, *v.dims)]
    forecast, order = forecast.drop_vars(labels), levels.argsort()
    if "quantile" in forecast.dims:
        forecast = forecast.isel(quantile=as_slice(order)).rename(quantile="member")
    # By way of text, so that a level of 0.9 in float32 is 0.9.
    return forecast, levels[order].astype(str).astype(np.float64)


def shared_levels(levels: Levels, asked: Collection[float] | None) -> list[float]:
    """The levels to score: as ``asked``, or the forecasts' own where all of them reach."""
    given = [own for own in levels if own is not None]
    low, high = max(own[0] for own in given), min(own[-1] for own in given)
    inside = [x for x in asked or np.unique(np.concatenate(given)).tolist() if low <= x <= high]
    if len(inside) < len(asked or [0]):
        raise InputError(
            f"The forecasts have the quantiles {[own.tolist() for own in given]}, and none beyond "
            "those can be scored. Pass quantiles= that lie within each, or verify them apart."
        )
    return inside


def has_middle(levels: Levels) -> bool:
    """Whether each forecast has one value to stand for it: its only quantile, or its median."""
    return all(own is None or own.size == 1 or own[0] <= 0.5 <= own[-1] for own in levels)


def require_scorable(scores: Mapping[str, Definition], levels: Levels) -> None:
    """Refuse the scores that quantiles do not determine."""
    for name, score in scores.items():
        if _OF_MEMBERS & set(score.statistics) and any(
            x is not None and x.size > 1 for x in levels
        ):
            problem = "needs members"
        elif "quantile" not in score.axes and not has_middle(levels):
            problem = "needs quantiles on both sides of 0.5"
        else:
            continue
        raise InputError(
            f"{name!r} {problem}, and a forecast has the quantiles "
            f"{next(own for own in levels if own is not None).tolist()}. Use 'pinball' and "
            "'quantile_coverage', or score each quantile as a forecast of its own with "
            "by='quantile'."
        )
