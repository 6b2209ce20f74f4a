"""Variations on training temperatures, so that a network meets more weather than its data has."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from xdownscale._support import Array
from xdownscale.downscaling.base import CoarseFields
from xdownscale.downscaling.geometry import Domain
from xdownscale.fields.atmosphere import LAPSE_RATE
from xdownscale.grids.grid import Grid


def other_weather(
    rng: np.random.Generator, fields: Array, height: Array, water: Array, rate: float
) -> Array:
    """Temperatures, whose usual lapse rate is ``rate``, as another day could have them."""
    from scipy.ndimage import gaussian_filter, uniform_filter

    count, height = len(fields), np.nan_to_num(height)

    def sometimes(chance: float, values: Array) -> Array:
        return ((rng.random(count) < chance) * values)[:, None, None].astype(np.float32)

    # The same pattern, weaker or stronger.
    pattern = fields + rate * height - 280
    fields = fields + sometimes(0.5, np.expm1(rng.normal(0.1, 0.35, count))) * pattern
    # Cold air under a level top, or in each valley.
    top = np.quantile(height[::4, ::4], rng.uniform(0.1, 0.7, count))[:, None, None]
    fields += sometimes(0.1, rng.exponential(0.007, count)) * np.minimum(height - top, 0).clip(-800)
    width = int(rng.integers(3, 20)) * 2 + 1
    valleys = np.minimum(height - uniform_filter(uniform_filter(height, width), width), 0)
    fields += sometimes(0.1, rng.exponential(0.008, count)) * valleys.clip(-600)
    fields += sometimes(0.25, rng.normal(0, 0.0015, count)) * height
    shore = 0.7 * water + 0.3 * gaussian_filter(water.astype(np.float32), rng.uniform(0.7, 3))
    return fields + sometimes(0.6, rng.normal(0, 3, count)) * shore


def as_another_model(
    rng: np.random.Generator, domain: Domain, means: Mapping[str, Array], truth: Mapping[str, Array]
) -> dict[str, Array]:
    """Coarse temperatures as a real model has them: not cell means, noisy, on its own heights.

    The domain's cells are given the offset of those heights.
    """
    width, valid = rng.uniform(0.08, 0.55), np.isfinite(domain.height)
    rows, columns = (
        np.exp(-(((np.arange(size)[:, None] + 0.5 - position.ravel()) / width) ** 2) / 2).astype(
            "f4"
        )
        for size, position in zip(domain.coarse.shape, (domain.row, domain.column), strict=True)
    )

    def seen(fields: Array) -> Array:
        known = valid & np.isfinite(fields)
        total, weight = (
            rows @ x @ columns.T for x in (np.where(known, fields, 0), known.astype("f4"))
        )
        return total / np.where(weight > 1e-3, weight, np.nan)

    cells = domain.cells
    doubt = 5 + rng.uniform(0, 0.6) * cells.relief
    own = seen(domain.height) + doubt * rng.normal(size=doubt.shape)
    cells.offset = np.nan_to_num(own - cells.height).astype("f4")
    noise = rng.uniform(0.1, 0.8) * (1 - 0.7 * np.nan_to_num(cells.water))
    made = {}
    for name, one in means.items():
        values = seen(truth[name]) + noise * rng.normal(size=one.shape) + 0 * one
        made[name] = (values + LAPSE_RATE * cells.offset).astype("f4")
    return made


def as_instant(
    rng: np.random.Generator, coarse: CoarseFields, name: str, cells: Grid
) -> CoarseFields:
    """Pass a daily value off as an instant at the hour that it resembles."""
    spec = coarse.specs[name]
    if spec.statistic == "point":
        return coarse
    hour = {"minimum": 4, "maximum": 14}.get(spec.statistic, rng.uniform(0, 24))
    moment = np.floor(coarse.days[name][:, [0, 0]]) + hour / 24 - cells.lon[0, 0] / 360
    specs = {**coarse.specs, name: replace(spec, statistic="point", hours=0)}
    return replace(coarse, specs=specs, days={**coarse.days, name: moment})
