"""Cuts large arrays into slabs, so that the temporary arrays of a calculation stay in the cache."""

import math
from collections.abc import Callable, Collection, Sequence
from functools import cache
from itertools import product
from typing import Any, TypeVar

import numpy as np

from xdownscale.fields.threads import in_threads

Slab = tuple[slice, ...]
Result = TypeVar("Result")


def for_each_slab(
    work: Callable[[Slab], Result], shape: Sequence[int], values: int, whole: Collection[int] = ()
) -> list[Result]:
    """Call ``work`` with the index of each slab of about so many ``values``, in a few threads.

    The first axes are cut first, and those in ``whole`` never.
    """
    cuts, size = [], math.prod(shape)
    for axis, length in enumerate(shape):
        if axis in whole or size <= values or length == 1:
            cuts.append([slice(None)])
            continue
        size //= length
        step = max(1, values // size)
        size *= step
        cuts.append([slice(first, first + step) for first in range(0, length, step)])
    return list(in_threads(work, product(*cuts), math.prod(shape)))


def in_slab(array: Any, slab: Slab) -> Any:
    """An array's values in a slab. Numbers, and axes of length 1, are left to broadcast."""
    if not np.ndim(array):
        return array
    cuts = zip(array.shape, slab[-array.ndim :], strict=True)
    return array[*(cut if length > 1 else slice(None) for length, cut in cuts)]


@cache
def keep_freed_memory() -> None:
    """Let the temporary arrays of one slab or field take the place of the last one's.

    glibc keeps freed memory only up to twice the largest array of under 32 MiB that was freed so
    far. Where all arrays are far larger or far smaller, page faults double the time of a loop.
    This array is never touched, and so takes no memory. Once is enough for a process.
    """
    np.empty(30 << 20, np.uint8)
