"""Interpolation and overlap weights along one axis, as (index, weight) taps per target."""

import numpy as np

from xdownscale._support import Array
from xdownscale.grids.axis import Axis
from xdownscale.grids.grid import SLACK, owner

Taps = tuple[Array, Array]  # both shaped (targets, taps)


def interpolation(position: Array, size: int, method: str, axis: Axis | None = None) -> Taps:
    """Taps at fractional positions. Beyond the outer centres the edge value holds.

    ``"bicubic"`` is the Catmull-Rom spline, with slopes from the true spacing of ``axis``.
    """
    periodic = axis is not None and axis.periodic
    position = np.nan_to_num(position.ravel())
    whole = np.rint(position)
    position = np.where(np.abs(position - whole) < SLACK / 5, whole, position)
    if not periodic:
        position = position.clip(0, size - 1)
    if method == "nearest":
        return owner(position)[:, None] % size, np.ones((position.size, 1))
    first = np.floor(position).astype(np.intp)
    t = (position - first)[:, None]
    index = first[:, None] + (np.arange(2) if method == "bilinear" else np.arange(-1, 3))
    if not periodic:
        index = index.clip(0, size - 1)
    if method == "bilinear":
        return index % size, np.hstack([1 - t, t])
    x = index if axis is None else axis.values[index % size] + 360 * (index // size)
    step = x[:, 2:3] - x[:, 1:2]
    before = t * (1 - t) ** 2 * step / np.maximum(x[:, 2:3] - x[:, :1], 1e-12)
    after = t * t * (t - 1) * step / np.maximum(x[:, 3:] - x[:, 1:2], 1e-12)
    blend = t * t * (3 - 2 * t)
    return index % size, np.hstack([-before, 1 - blend - after, blend + before, after])


def exact_overlap(source: Axis, target: Axis) -> Taps:
    """The share of each of the target's sorted cells' covered area that each source cell has."""
    shift = source.near(target.values) - target.values
    low, high = target.edges[:-1] + shift, target.edges[1:] + shift
    edges = source.edges
    if source.longitude:  # three turns, with a dead cell across any gap between them
        edges = np.concatenate([edges - 360, edges, edges + 360])
    first = np.searchsorted(edges, low, "right") - 1
    count = max(1, int((np.searchsorted(edges, high) - first).max()))
    cell = first[:, None] + np.arange(count)
    safe = cell.clip(0, edges.size - 2)
    index = safe % (source.size + 1)
    start, stop = np.maximum(edges[safe], low[:, None]), np.minimum(edges[safe + 1], high[:, None])
    sliver = SLACK * np.minimum(np.diff(edges)[safe], (high - low)[:, None])
    real = (cell == safe) & (index < source.size) & (stop - start > sliver)
    weight = np.where(real, source.measure(stop) - source.measure(start), 0)
    return index.clip(max=source.size - 1), weight / weight.sum(1, keepdims=True).clip(1e-300)


def box_overlap(position: Array, size: int, *, periodic: bool) -> Taps:
    """How the cells of a finer 2-D grid, at ``position``, divide among the cells of one axis."""
    slopes = []
    for along in (0, 1):
        step = np.diff(position, axis=along)
        step = np.abs((step + size / 2) % size - size / 2 if periodic else step)
        slopes.append(np.concatenate([step, step.take([-1], along)], axis=along))
    width = np.hypot(*slopes).clip(1e-6, 2).reshape(-1, 1)
    centre = position.reshape(-1, 1)
    index = owner(centre) + np.arange(-1, 2)
    share = np.minimum(centre + width / 2, index + 0.5) - np.maximum(
        centre - width / 2, index - 0.5
    )
    share = np.where(share > 0.03 * width, share, 0)  # less is the grids' curvature, not overlap
    share /= share.sum(1, keepdims=True)
    return index % size, share if periodic else share * ((index >= 0) & (index < size))


def share_within(position: Array, size: int) -> Array:
    """The part of each cell of a grid, at ``position`` along an axis, that lies on the axis."""
    slopes = [np.gradient(position, axis=along) for along in (0, 1) if position.shape[along] > 1]
    half = np.sqrt(sum(slope**2 for slope in slopes)).clip(1e-6, size * 1e3) / 2
    inside = np.minimum(position + half, size - 0.5) - np.maximum(position - half, -0.5)
    return (inside / (2 * half)).clip(0, 1)
