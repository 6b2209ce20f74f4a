"""What a verb leaves on its result, so that the next can tell what xarray has done in between.

xarray keeps attributes through every operation, whether or not they still hold. So each label has
a counterpart that the operation does disturb:

- ``resample`` and ``groupby`` drop the interval coordinates, which an attribute names.
- ``rename`` gives a name outside the table to a variable that is marked as one of the table's.
- Arithmetic, ``rolling`` and ``cumsum`` drop the variable's encoding, but not its coordinates'.
  There each variable leaves a fingerprint: its stamps, and its greatest value at each.
- With dask, the graph lists the operations themselves.
"""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from xdownscale.fields import times
from xdownscale.fields.containers import is_lazy, thinned
from xdownscale.fields.intervals import interval_names, stated_statistic
from xdownscale.fields.quantities import QUANTITIES
from xdownscale.fields.timing import Offsets, Timing

#: Attributes: that a variable is a quantity of the table, and its interval coordinates. The first
#: is alike for all quantities, since arithmetic drops what its operands do not share; only
#: ``convert`` sets it to a name, which the variable may then go by.
STANDARD, INTERVAL = "standard_form", "interval_coordinates"
ENTRY_LAYER = "require_plausible"  # the step of a dask graph with which standardize ends
_FINGERPRINT = "xdownscale_fingerprint"
_SAMPLE_VALUES, _LEAST_POINTS = 1 << 15, 36
_MANY_POINTS = 16  # among which real rain always has an isolated peak
_OVERSHOOT = 1.2  # what an interpolation in space may add to a peak
_RUNNING_LAYERS = ("cumsum", "nancumsum", "sliding_window_view", "move_")


@dataclass(frozen=True, eq=False)
class _Fingerprint:
    """A variable as it left a verb.

    Attributes
    ----------
    seconds, peaks
        Its stamps, and its greatest value at each; None if the values were not in memory.
    sizes
        The sizes of its other dimensions, if only a sample of the points was looked at.
    layer
        The name of its dask array, if it had one.
    """

    seconds: times.Seconds
    peaks: NDArray[Any] | None = None
    sizes: dict[Hashable, int] | None = None
    layer: str | None = None

    def __deepcopy__(self, memo: Any) -> "_Fingerprint":
        return self


def has_standard_attrs(attrs: Mapping[Any, Any], name: object) -> bool:
    """Whether a variable is described as the standard form describes the quantity ``name``."""
    quantity = QUANTITIES.get(str(name))
    return quantity is not None and quantity.attrs.items() <= attrs.items()


def is_standard(data: xr.Dataset) -> bool:
    """Whether every variable has come out of a verb."""
    fields = data.data_vars.variables.values()
    return bool(fields) and all(STANDARD in field.attrs for field in fields)


def is_renamed(name: Hashable, attrs: Mapping[Any, Any]) -> bool:
    """Whether a variable with a name outside the table has inherited the labels of a quantity."""
    return attrs.get(STANDARD, name) != name


def is_recomputed(variable: xr.Variable) -> bool:
    """Whether xarray has computed the values since they left a verb or a file."""
    return "source" not in variable.encoding


def is_count(variable: xr.Variable) -> bool:
    """Whether a quantity has been compared with something, as its values are floats until then."""
    return STANDARD in variable.attrs and variable.dtype.kind in "biu" and is_recomputed(variable)


def has_lost_intervals(data: xr.Dataset) -> bool:
    """Whether any variable's interval coordinates are gone, as all are after ``resample``."""
    named = (str(field.attrs.get(INTERVAL, "")) for field in data.data_vars.variables.values())
    return any(key not in data.coords for keys in named for key in keys.split())


def mark(fields: Mapping[Any, xr.Variable], coords: Mapping[Any, xr.Variable]) -> None:
    """Mark the variables of a verb's result, in place."""
    seconds = cache(lambda axis: times.seconds(coords[axis].values))
    for name, field in fields.items():
        if has_standard_attrs(field.attrs, name):
            field.attrs[STANDARD] = "yes"
        keys = interval_names(name)
        start = coords.get(keys[0])
        if start is not None and _FINGERPRINT in start.encoding:
            continue  # crop and regrid do not read the values' meaning, so cannot vouch for it
        if STANDARD in field.attrs:
            field.encoding.setdefault("source", "xdownscale")
        if start is None or keys[1] not in coords:
            continue
        field.attrs[INTERVAL] = " ".join(keys)
        axis = start.dims[0] if start.ndim == 1 else None
        if axis in field.dims and axis in coords and (STANDARD in field.attrs or _is_sum(field)):
            field.encoding.setdefault("source", "xdownscale")
            start.encoding[_FINGERPRINT] = _fingerprint(field, axis, seconds(axis))


def _is_sum(field: xr.Variable) -> bool:
    return stated_statistic(field.attrs) == "sum"


def _sample(field: xr.Variable, axis: Hashable, steps: int) -> NDArray[Any]:
    """The points that stand for a variable that had so many ``steps``, with time first."""
    points = max(_LEAST_POINTS, _SAMPLE_VALUES // steps)
    return np.moveaxis(thinned(field, axis, points).values, field.get_axis_num(axis), 0)


def _greatest(sample: NDArray[Any]) -> NDArray[Any]:
    return np.fmax.reduce(sample, axis=tuple(range(1, sample.ndim)))


def _points(field: xr.Variable, axis: Hashable) -> dict[Hashable, int]:
    return {dim: size for dim, size in field.sizes.items() if dim != axis}


def _fingerprint(field: xr.Variable, axis: Hashable, seconds: times.Seconds) -> _Fingerprint:
    if is_lazy(field.data) or not field.size:
        return _Fingerprint(seconds, layer=getattr(field.data, "name", None))
    sample = _sample(field, axis, seconds.size)
    sizes = None if sample.size == field.size else _points(field, axis)
    return _Fingerprint(seconds, _greatest(sample), sizes)


def dask_steps(variable: xr.Variable, since: str | None = None) -> list[tuple[str, int]]:
    """The name and the number of inputs of each operation on a dask array.

    Only those count that came after it was standardized, and after the layer ``since``.
    """
    inputs = getattr(variable.data.dask, "dependencies", {})
    todo, seen = [variable.data.name], set()
    while todo:
        layer = todo.pop()
        if layer not in seen and layer != since and not layer.startswith(ENTRY_LAYER):
            seen.add(layer)
            todo += inputs.get(layer, ())
    return [(layer.rpartition("-")[0], len(inputs.get(layer, ()))) for layer in seen]


def is_only_chunked(variable: xr.Variable) -> bool:
    """Whether a variable is an array in memory that was cut into dask chunks, and no more."""
    data = variable.data
    layers = getattr(data.dask, "layers", ()) if is_lazy(data) else ()
    return len(layers) == 1 and data.name.startswith("xarray-")


def at_hand(variable: xr.Variable) -> xr.Variable:
    """The variable in memory if it was only chunked, which costs no reading; else as it is."""
    return variable.compute(scheduler="synchronous") if is_only_chunked(variable) else variable


def combined_over_time(
    field: xr.Variable, start: xr.Variable, timing: Timing, interval: Offsets
) -> bool:
    """Whether xarray may have made each value out of several times, since a verb gave it.

    ``coarsen``, ``rolling`` and ``cumsum`` keep the interval coordinates, of which ``start`` is the
    first, but make them wrong. For anything but an amount, ``rolling`` counts as smoothing.
    """
    stamps, before, is_sum = timing.seconds, start.encoding.get(_FINGERPRINT), _is_sum(field)
    if before is None and is_sum and "original_shape" in start.encoding and is_recomputed(field):
        # A saved result has no fingerprint, but its coordinate shows whether stamps are gone.
        gone = [stamps.min() - 1] * (math.prod(start.encoding["original_shape"]) > stamps.size)
        before = _Fingerprint(np.array([*gone, *stamps]))
    if before is None or not field.size:
        return False
    step, spaced = np.max(interval[1] - interval[0]), False
    if stamps.size < before.seconds.size:  # coarsened values look like every second or third one
        step = step if is_sum else max(step, times.spacings(before.seconds).min(initial=2**62))
        spaced = timing.least_gap > 1.5 * step
    inside = spaced and before.seconds.min() < stamps.min() < before.seconds.max()
    if inside and not np.isin(stamps, before.seconds).any():
        # The mean of an even number of stamps lies halfway between two.
        return is_sum or bool(np.isin(stamps - step // 2, before.seconds).all())
    if is_sum:
        changed = spaced or is_recomputed(field)
        return changed and _was_summed(at_hand(field), before, timing, step, spaced=spaced)
    return inside and _is_centred(before, timing, step) and _was_averaged(field, before, timing)


def summed_since_reading(field: xr.Variable, timing: Timing, interval: Offsets) -> bool:
    """Whether a provider's amounts, which xarray has recomputed, may be sums along time."""
    step, before = np.max(interval[1] - interval[0]), _Fingerprint(timing.seconds)
    return bool(field.size) and _was_summed(field, before, timing, step, spaced=False)


def _is_centred(before: _Fingerprint, timing: Timing, step: float) -> bool:
    """Whether the stamps lie in the middle of blocks of the old ones, as ``coarsen`` puts them."""
    return bool(2 * (timing.seconds.min() - before.seconds.min()) + step == timing.least_gap)


def _is_comparable(field: xr.Variable, before: _Fingerprint, timing: Timing) -> bool:
    return before.peaks is not None and before.sizes in (None, _points(field, timing.axis))


def _was_averaged(field: xr.Variable, before: _Fingerprint, timing: Timing) -> bool:
    """Whether values at fewer stamps are new ones, and not a selection of the old."""
    if is_lazy((field := at_hand(field)).data):
        return any(name.startswith("reshape") for name, _ in dask_steps(field, before.layer))
    if not _is_comparable(field, before, timing):
        return is_recomputed(field)
    peaks = _greatest(_sample(field, timing.axis, before.seconds.size))
    now, then = _peaks_now_and_then(peaks, timing.seconds, before)
    return not (np.array_equal(now, then) or (now.size > 2 and _is_in_line(now, then)))


def _was_summed(
    field: xr.Variable, before: _Fingerprint, timing: Timing, step: float, *, spaced: bool
) -> bool:
    """Whether amounts over ``step`` seconds may have become sums over several stamps."""
    if is_lazy(field.data):
        suspects = (*_RUNNING_LAYERS, "reshape") if spaced else _RUNNING_LAYERS
        return any(name.startswith(suspects) for name, _ in dask_steps(field, before.layer))
    order = np.argsort(timing.seconds)
    field = field.set_dims({timing.axis: order.size, **field.sizes})
    series = _sample(field, timing.axis, before.seconds.size)
    series, stamps = series[order].reshape(order.size, -1), timing.seconds[order]
    if not spaced and _has_isolated_peak(series, np.diff(stamps) <= 1.5 * step):
        return False
    # A rolling sum has nothing for the first stamp.
    trimmed = stamps[0] > before.seconds.min() or np.isnan(series[0]).all()
    if _is_comparable(field, before, timing):
        return _has_grown(_greatest(series), stamps, before, trimmed=trimmed, spaced=spaced)
    if spaced:
        return stamps.size > 1 and (_is_centred(before, timing, step) or is_recomputed(field))
    change = np.diff(series, axis=0)
    if (change > 0).any(axis=1).sum() < 4:
        return False
    return not (change < -1e-3).any() or bool(trimmed and series.shape[1] >= _MANY_POINTS)


def _has_isolated_peak(series: NDArray[Any], adjacent: NDArray[np.bool_]) -> bool:
    """Whether a value exceeds the sum of its neighbours, as no sum over overlapping times can."""
    peaks = series[1:-1] > 1.001 * (series[:-2] + series[2:]) + 0.01
    return bool(peaks[adjacent[:-1] & adjacent[1:]].any())


def _has_grown(
    peaks: NDArray[Any], stamps: times.Seconds, before: _Fingerprint, *, trimmed: bool, spaced: bool
) -> bool:
    """Whether the peaks exceed those of before, and were not merely moved, scaled or added to."""
    assert before.peaks is not None

    def exceeds(now: NDArray[Any], then: NDArray[Any]) -> bool:
        return bool((now > _OVERSHOOT * then + 1e-3).any())

    if np.fmax.reduce(peaks) > _OVERSHOOT * np.nansum(before.peaks):  # more than any sum of them
        return False
    ranked = [np.sort(np.nan_to_num(side)) for side in (peaks, before.peaks)]
    if peaks.size == before.peaks.size and not exceeds(*ranked):
        return False
    now, then = _peaks_now_and_then(peaks, stamps, before)
    if not exceeds(now, then):
        return False
    # Steady rain, or a few steps of it, is in line with its rolling sums too.
    unclear = spaced or np.ptp(then) == 0 or now.size < 4
    return not _is_in_line(now, then) or bool(trimmed and unclear)


def _peaks_now_and_then(
    peaks: NDArray[Any], stamps: times.Seconds, before: _Fingerprint
) -> NDArray[np.float64]:
    """The new peaks and the old, at the stamps that have both."""
    assert before.peaks is not None
    _, ours, theirs = np.intersect1d(stamps, before.seconds, return_indices=True)
    pairs = np.array([peaks[ours], before.peaks[theirs]], float)
    return pairs[:, np.isfinite(pairs).all(axis=0)]


def _is_in_line(now: NDArray[Any], then: NDArray[Any]) -> bool:
    """Whether values are the old ones, scaled or added to."""
    slope = np.ptp(now) / (np.ptp(then) or math.inf)
    return np.allclose(now - now.min(), slope * (then - then.min()), rtol=1e-4, atol=1e-3)
