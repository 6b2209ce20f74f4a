"""Draws the calibrated members of one variable, in memory or chunk by chunk."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr

from xdownscale._support import Array
from xdownscale.calibration.copula import Waves, gaussian_field, logistic_scores
from xdownscale.calibration.error_model import ErrorModel, Prediction
from xdownscale.calibration.inputs import ForecastSteps, Inputs, Places
from xdownscale.fields.keeping import is_one_forecast, keeping_chunks
from xdownscale.ops.crop import as_slice

_POINTS, _VALUES, _STEPS = 1024, 1 << 17, 256  # at a time, to stay in cache
_CHUNK = 1 << 24  # values in a chunk of a lazy result


@dataclass(frozen=True)
class Drawing:
    """All that turns the raw values of one variable into calibrated members.

    Attributes
    ----------
    correction
        What an archive adds to the error model, if there is one.
    amplitudes
        Of the ``waves``, for each new member.
    parents
        The raw member that each new one stems from.
    sub_grid
        Whether a downscaler will add the variation inside each cell. The members are then the
        means of their cells, and lack that part of the error.
    """

    model: ErrorModel
    places: Places
    correction: Callable[[Prediction], Prediction] | None
    waves: Waves
    amplitudes: Array
    parents: Array
    sub_grid: bool

    def members(self, inputs: Inputs) -> xr.Variable:
        """The calibrated variable, which is lazy if the raw one is."""
        grid, raw = self.places.grid, inputs.forecast.variable
        if "member" not in raw.dims:
            raw = raw.set_dims(["member", *raw.dims])
        others = [
            one.set_dims({k: n for k, n in raw.sizes.items() if k != "member"})
            for one in inputs.companions.values()
        ]
        if raw.chunks or any(one.chunks for one in others):
            room = max(1, _CHUNK // (self.parents.size * grid.size))
            chunks = dict.fromkeys(raw.dims, -1)
            for dim in reversed([d for d in raw.dims if d not in ("member", *grid.dims)]):
                chunks[dim] = min(room, max(raw.chunksizes.get(dim, [raw.sizes[dim]])))
                room = max(1, room // chunks[dim])
            raw, *others = (x.chunk({d: chunks[d] for d in x.dims}) for x in (raw, *others))
        drawn = xr.apply_ufunc(
            partial(self._draw_chunk, tuple(inputs.companions), inputs.alike),
            raw,
            *ForecastSteps.variables(inputs.forecast),
            *others,
            input_core_dims=[("member", *grid.dims), (), (), (), *[grid.dims] * len(others)],
            output_core_dims=[("member", *grid.dims)],
            exclude_dims={"member"},
            dask="parallelized",
            output_dtypes=[np.float32],
            dask_gufunc_kwargs={"output_sizes": {"member": self.parents.size}},
            keep_attrs=False,
        )
        drawn.data = keeping_chunks(drawn.data, forecast=is_one_forecast(drawn.sizes))
        first = [dim for dim in ("init_time", "member") if dim in drawn.dims]
        return drawn.transpose(*first, ...)

    def _draw_chunk(
        self, names: tuple[str, ...], alike: tuple[str, ...], raw: Array, *arrays: Array
    ) -> Array:
        """``arrays`` are the three of `ForecastSteps`, and then the companions with these names."""
        grid = self.places.grid
        shape = raw.shape[: raw.ndim - 1 - len(grid.dims)]
        steps = ForecastSteps.flattened(shape, *arrays[:3])
        raw = np.asarray(raw, np.float32).reshape(steps.init.size, raw.shape[len(shape)], grid.size)
        flat = [np.asarray(one, np.float32).reshape(-1, grid.size) for one in arrays[3:]]
        companions = dict(zip(names, flat, strict=True))
        prediction = self.model.predict(raw, steps, self.places, companions, alike)
        if self.correction is not None:
            prediction = self.correction(prediction)
        drawn = self._draw(raw, steps, prediction.location, prediction.scale)
        return drawn.reshape(*shape, self.parents.size, *grid.shape)

    def _draw(self, raw: Array, steps: ForecastSteps, location: Array, scale: Array) -> Array:
        """Members shaped (step, member, point), from their distribution (step, point)."""
        model, vectors = self.model, self.places.vectors
        inner = model.sub_grid * (1 - model.growth(steps)) * self.sub_grid
        inner = inner.astype(np.float32)[:, None, None]
        drawn = np.full((len(raw), self.parents.size, raw.shape[2]), np.nan, np.float32)
        known = np.flatnonzero(np.isfinite(location).any(0))
        for block in np.array_split(known, -(-known.size // _POINTS)) if known.size else ():
            points = as_slice(block)
            in_space = self.waves.in_space(vectors[points])
            size = int(np.clip(_VALUES // (block.size * self.parents.size), 1, _STEPS))
            for rows in (slice(first, first + size) for first in range(0, len(raw), size)):
                in_time = self.waves.in_time(steps.valid[rows], model.shares_at(steps[rows]))
                noise = gaussian_field(self.amplitudes, in_time, in_space)
                scores = self._scores(noise, raw[rows, :, points])
                centre, width = (x[rows, points, None] for x in (location, scale))
                values = self._values(scores, centre, width, inner[rows])
                drawn[rows, :, points] = values.transpose(0, 2, 1)
        return drawn

    def _scores(self, noise: Array, raw: Array) -> Array:
        """Standard logistic scores (step, point, member). A missing member stays missing."""
        if raw.shape[1] == 1:
            return logistic_scores(noise, None)
        parents = raw[:, self.parents].transpose(0, 2, 1)
        missing = np.isnan(parents)
        if not missing.any():
            return logistic_scores(noise, parents)
        # Missing members are ranked evenly among the known ones, which so span the distribution.
        absent = missing.sum(-1, keepdims=True)
        place = (np.cumsum(missing, -1) - 0.5) / np.maximum(absent, 1)
        ranks = (place * (missing.shape[-1] - absent)).astype(np.intp).clip(0)
        filled = np.where(missing, np.take_along_axis(np.sort(parents), ranks, axis=-1), parents)
        return np.where(missing, np.nan, logistic_scores(noise, filled))

    def _values(self, scores: Array, location: Array, scale: Array, inner: Array) -> Array:
        """The values that have these scores, less the ``inner`` share of their variance."""
        restore = self.model.restore
        scores *= scale * np.sqrt(1 - inner)
        scores += location
        if not (self.sub_grid and self.model.censored):
            return restore(scores)
        # A cell's mean is that of its wetter and its drier half, so none of the rain is lost.
        half = scale * np.sqrt(inner * np.float32(np.pi**2 / 3))
        return (restore(scores + half) + restore(scores - half)) / 2
