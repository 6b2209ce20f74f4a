"""Work in pieces that fit a CPU's cache. A GPU, and anything with gradients, takes all at once."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from xdownscale.networks.kernels import is_cpu_inference

_VALUES_A_THREAD = 1 << 18


def pieces(size: int, values: int, like: Tensor, start: int = 0) -> Iterator[slice]:
    """Runs along an axis of ``size`` steps, each of which has ``values`` values."""
    step = size
    if is_cpu_inference(like):
        step = _VALUES_A_THREAD * torch.get_num_threads() // max(values, 1)
    step = max(step, 1)
    return (slice(first, min(first + step, size)) for first in range(start, max(size, 1), step))


def in_pieces(function: Callable[..., Tensor], *tensors: Tensor, width: int) -> Tensor:
    """``function(*tensors)``, in pieces along a first axis with ``width`` values a step."""
    size = len(tensors[0])
    runs = pieces(size, width, tensors[0])
    return joined((function(*(x[run] for x in tensors)).float() for run in runs), 0, size)


class InStrips:
    """Applies a function to an image that comes in strips of rows, from its first row on.

    The results lag by the function's ``reach``, and catch up at the last strip. The first strip
    must have twice as many rows as that, unless it is also the last.
    """

    def __init__(self, function: Callable[[Tensor], Tensor], reach: int) -> None:
        self.function, self.reach = function, reach
        self.held: Tensor | None = None

    def __call__(self, strip: Tensor, *, is_last: bool) -> Tensor:
        first = 0
        if self.held is not None:
            strip, first = torch.cat([self.held, strip], -2), self.reach
        if is_last:
            return self.function(strip)[..., first:, :]
        self.held = strip[..., -2 * self.reach :, :].clone()
        return self.function(strip)[..., first : -self.reach, :]


def allocate(shape: Sequence[int], like: Tensor) -> Tensor:
    """An uninitialised float32 tensor. On a CPU it is NumPy's, which asks for huge pages.

    PyTorch does not, and the first use of its large tensors takes seven times as long.
    """
    if like.is_cpu:
        return torch.from_numpy(np.empty(shape, np.float32))
    return like.new_empty(shape, dtype=torch.float32)


def joined(parts: Iterable[Tensor], dim: int, size: int) -> Tensor:
    """``torch.cat(parts, dim)``, of length ``size``, holding one part at a time.

    The result's axes lie in memory in the order of the first part's.
    """
    rest = iter(parts)
    part = next(rest)
    if part.shape[dim] == size:
        return part
    shape = list(part.shape)
    # An axis of one value has the stride of the axis outside it, and belongs after that one.
    order = sorted(range(part.ndim), key=lambda i: (part.stride(i), shape[i]), reverse=True)
    shape[dim] = size
    whole = allocate([shape[axis] for axis in order], part).movedim(list(range(part.ndim)), order)
    done = whole.narrow(dim, 0, part.shape[dim]).copy_(part).shape[dim]
    for part in rest:
        done += whole.narrow(dim, done, part.shape[dim]).copy_(part).shape[dim]
    return whole


def weighted_rows(table: Tensor, index: Tensor, weight: Tensor) -> Tensor:
    """Weighted sums of the rows of ``table`` that the last axis of ``index`` names."""
    taps = index.shape[-1]
    weight = weight.reshape(-1, taps).contiguous()
    sums = F.embedding_bag(index.reshape(-1, taps), table, mode="sum", per_sample_weights=weight)
    return sums.view(*index.shape[:-1], table.shape[1])
