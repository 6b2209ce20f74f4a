"""Counts of events in square windows, for the fractions skill score and for warnings."""

from collections.abc import Iterator, Sequence

import numpy as np


def window_counts(
    events: np.ndarray, widths: Sequence[int], *, periodic: bool = False
) -> Iterator[np.ndarray]:
    """For each width, the number of events in the window around each cell of the last two axes.

    Nothing happens beyond the edges, except that ``periodic`` columns wrap round. An even window
    reaches one cell further back than forward.
    """
    *lead, rows, columns = events.shape
    widest = max(widths)
    before, after = widest // 2 + 1, (widest - 1) // 2
    # The table overflows, but differences of it are exact while a window's count fits the type.
    dtype = np.uint16 if widest < 256 else np.uint32
    table: np.ndarray = np.zeros((*lead, before + rows + after, before + columns + after), dtype)
    inside = table[..., before : before + rows, :]
    if periodic:
        inside[...] = events.take(np.arange(-before, columns + after), axis=-1, mode="wrap")
    else:
        inside[..., before : before + columns] = events
    np.cumsum(inside, axis=-1, out=inside)
    np.cumsum(table, axis=-2, out=table)
    for width in widths:
        low = before - width // 2 - 1
        high = low + width
        band = table[..., high : high + rows, :] - table[..., low : low + rows, :]
        yield band[..., high : high + columns] - band[..., low : low + columns]
