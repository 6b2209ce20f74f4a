"""Linear maps from one grid to another, applied to arrays with missing values."""

from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from xdownscale._support import Array
from xdownscale.checks import require_memory
from xdownscale.errors import GridError
from xdownscale.fields.threads import in_threads
from xdownscale.grids import weights
from xdownscale.grids.grid import Grid, no_overlap
from xdownscale.grids.weights import Taps

METHODS = ("nearest", "bilinear", "bicubic", "conservative")
_BATCH = 1 << 20  # values mapped at a time, so that temporaries stay in cache
_BYTES_PER_POINT = 150  # the least that finding the weights of a grid with 2-D coordinates takes


class _Banded:
    """Taps along one axis as small dense blocks: BLAS speed at a cost linear in the size."""

    def __init__(self, index: Array, weight: Array) -> None:
        self.size = len(index)
        self.blocks: list[tuple[slice, slice | Array, Array]] = []
        step = int(np.clip(256 // index.shape[1], 8, 64))
        for first in range(0, self.size, step):
            part = slice(first, first + step)
            used, where = np.unique(index[part], return_inverse=True)
            dense = np.zeros((len(index[part]), used.size))
            rows = np.arange(len(dense))[:, None]
            np.add.at(dense, (rows, where.reshape(len(dense), -1)), weight[part])
            contiguous = used[-1] - used[0] + 1 == used.size
            self.blocks.append((part, slice(used[0], used[-1] + 1) if contiguous else used, dense))

    def rows(self, values: Array, out: Array | None = None) -> Array:
        if out is None:
            out = np.empty((len(values), self.size, values.shape[2]), values.dtype)
        for part, used, dense in self.blocks:
            np.matmul(dense.astype(values.dtype), values[:, used], out=out[:, part])
        return out

    def columns(self, values: Array) -> Array:
        flat = values.reshape(-1, values.shape[2])
        out = np.empty((len(flat), self.size), values.dtype)
        for part, used, dense in self.blocks:
            np.matmul(flat[:, used], dense.T.astype(values.dtype), out=out[:, part])
        return out.reshape(*values.shape[:2], self.size)


class _Picks:
    """One tap for each target along an axis, which needs no arithmetic."""

    def __init__(self, index: Array) -> None:
        self.size, self.index = len(index), index[:, 0]

    def rows(self, values: Array, out: Array | None = None) -> Array:
        return values.take(self.index, axis=1, out=out, mode="clip")

    def columns(self, values: Array) -> Array:
        return values.take(self.index, axis=2)


class _Separable:
    """A map between latitude-longitude grids, applied along one axis and then the other."""

    def __init__(self, y: Taps, x: Taps) -> None:
        self.y, self.x = (
            _Picks(index) if weight.shape[1] == 1 and weight.all() else _Banded(index, weight)
            for index, weight in (y, x)
        )

    def __call__(self, values: Array, out: Array | None = None) -> Array:
        """``out`` is room that the result may take."""
        if self.y.size < values.shape[1]:
            return self.x.columns(self.y.rows(values))
        return self.y.rows(self.x.columns(values), out)


class _Sparse:
    """A map between any two sets of points, as a sparse matrix."""

    def __init__(self, matrix: Any, shape: tuple[int, ...]) -> None:
        self.matrix, self.shape = matrix, shape

    def __call__(self, values: Array, out: Array | None = None) -> Array:
        flat = np.ascontiguousarray(values.reshape(len(values), -1).T)
        return (self.matrix @ flat).T.astype(values.dtype).reshape(len(values), *self.shape)


def stored_taps(grid: Grid, y: Taps, x: Taps) -> tuple[Taps, Taps]:
    """Taps along the sorted axes, as taps into the arrays as they are stored."""
    if not grid.separable:
        return y, x
    return (grid.axes[0].order[y[0]], y[1]), (grid.axes[1].order[x[0]], x[1])


def _sparse_weights(grid: Grid, y: Taps, x: Taps) -> Any:
    """The sparse matrix, from ``grid`` to points, of per-point taps along both axes."""
    from scipy import sparse

    y, x = stored_taps(grid, y, x)
    index = y[0][:, :, None] * grid.shape[1] + x[0][:, None]
    weight = y[1][:, :, None] * x[1][:, None]
    starts = np.arange(len(index) + 1) * index[0].size
    matrix = sparse.csr_array((weight.ravel(), index.ravel(), starts), (len(index), grid.size))
    matrix.eliminate_zeros()
    return matrix


class Operator:
    """Maps arrays on ``source`` to ``target``.

    Points outside the source are missing. An interpolated point is missing where the source cell
    that holds it is, and a conservative mean is over the part of the cell that has values.
    """

    def __init__(self, source: Grid, target: Grid, method: str) -> None:
        source.require_cells("Regridding")
        self.source, self.target, self.method = source, target, method
        if not (source.separable and target.separable):
            points = max(target.size, source.size * (method == "conservative"))
            require_memory(_BYTES_PER_POINT * points, "The weights", "Use fewer points.")
        target.require_room(1)
        self.position = source.locate(target)
        self.inside = source.covers(*self.position)
        if not self.inside.any():
            raise no_overlap(source, target, ("data", "target"))
        self._maps: dict[str, Any] = {}
        self._map(method)

    def _map(self, method: str) -> Any:
        if method not in self._maps:
            conservative = method == "conservative"
            self._maps[method] = self._area_means() if conservative else self._interpolation(method)
        return self._maps[method]

    def _interpolation(self, method: str) -> Any:
        source, target = self.source, self.target
        separable = source.separable and target.separable
        positions = self.position if separable else np.broadcast_arrays(*self.position)
        axes = source.axes if source.separable else (None, None)
        y, x = (
            weights.interpolation(position, size, method, axis)
            for position, size, axis in zip(positions, source.sorted_shape, axes, strict=True)
        )
        if separable:
            return _Separable(*stored_taps(source, y, x))
        return _Sparse(_sparse_weights(source, y, x), target.shape)

    def _area_means(self) -> Any:
        source, target = self.source, self.target
        if target.is_points:
            raise GridError("Stations have no area to conserve over. Use method='bilinear'.")
        target.require_cells("Conservative regridding")
        if source.separable and target.separable:
            taps = []
            for old, new, stored in zip(
                source.axes, target.axes, (target.lat, target.lon), strict=True
            ):
                index, weight = weights.exact_overlap(old, new)
                rank = new.rank(stored.ravel())
                taps.append((index[rank], weight[rank]))
            return _Separable(*stored_taps(source, *taps))
        finer = source.spacing < target.spacing
        fine, coarse = (source, target) if finer else (target, source)
        row, column = np.broadcast_arrays(*(target.locate(source) if finer else self.position))
        rows, columns = coarse.sorted_shape
        matrix = _sparse_weights(
            coarse,
            weights.box_overlap(row, rows, periodic=False),
            weights.box_overlap(column, columns, periodic=coarse.periodic),
        ).multiply(fine.areas.reshape(-1, 1))
        matrix = matrix.T if finer else matrix
        total = matrix.sum(axis=1)
        self.inside = self.inside & (total > 0).reshape(target.shape)
        return _Sparse(matrix.multiply(1 / total.clip(1e-300)[:, None]).tocsr(), target.shape)

    @cached_property
    def overlap(self) -> Array:
        """The part of each of the target's cells that lies on the source."""
        share = self.inside
        for along, (position, size) in enumerate(
            zip(self.position, self.source.sorted_shape, strict=True)
        ):
            if not (along == 1 and self.source.periodic):
                share = share * weights.share_within(position, size)
        return np.where(share > 1 - 1e-3, 1, share)

    def __call__(self, values: Array) -> Array:
        """Map the last two axes of ``values``."""
        return self.map(values)[0]

    def map(self, values: Array) -> tuple[Array, bool]:
        """The mapped values, and whether none of the source's was missing."""
        dtype = values.dtype if values.dtype in (np.float32, np.float64) else np.float64
        fields = values.reshape(-1, *self.source.shape)
        out = np.empty((len(fields), *self.target.shape), dtype)
        step = max(1, _BATCH // max(self.source.size, self.target.size))
        step = step if isinstance(self._map(self.method), _Separable) else max(step, 8)
        outside = None if self.inside.all() else ~self.inside

        def fill(first: int) -> bool:
            batch, room = (
                fields[first : first + step].astype(dtype, copy=False),
                out[first : first + step],
            )
            complete = bool((valid := np.isfinite(batch)).all())
            room[:] = (
                self._map(self.method)(batch, room) if complete else self._around_gaps(batch, valid)
            )
            if outside is not None:
                np.copyto(room, np.nan, where=outside)
            return complete

        batches = range(0, len(fields), step)
        complete = sum(in_threads(fill, batches, max(out.size, fields.size) // 2)) == len(batches)
        return out.reshape(values.shape[:-2] + self.target.shape), complete

    def _around_gaps(self, values: Array, valid: Array) -> Array:
        linear = self._map(self.method)
        filled = np.where(valid, values, 0)
        weight = (valid[:1] if (valid == valid[0]).all() else valid).astype(values.dtype)
        # The cubic's negative weights cannot be renormalised, so beside a gap it is linear.
        positive = self._map("bilinear") if self.method == "bicubic" else linear
        with np.errstate(invalid="ignore", divide="ignore"):
            out = positive(filled) / positive(weight)
        if self.method == "bicubic":
            out = np.where(linear(1 - weight) == 0, linear(filled), out)
        if self.method in ("bilinear", "bicubic"):
            np.copyto(out, np.nan, where=self._map("nearest")(weight) == 0)
        return out


def operator(source: Grid, target: Grid, method: str) -> Operator:
    """The operator between two grids; the last few are kept."""
    return _cached_operator(source, target, method, (source.dims, target.dims))


@lru_cache(maxsize=4)
def _cached_operator(source: Grid, target: Grid, method: str, dims: object) -> Operator:
    """Grids are equal whatever their dimensions are called, so ``dims`` is part of the key."""
    return Operator(source, target, method)
