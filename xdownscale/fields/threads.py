"""Spreads NumPy work on large arrays over a few threads."""

import contextvars
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_VALUES_PER_THREAD = 2**20  # with fewer, starting a thread costs more than it saves


def in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], values: int
) -> Iterator[Result]:
    """Like ``map``, with as many threads as it pays to start for so many ``values`` in all.

    The results come in order, and only a few are held at a time. The threads see the
    caller's ``numpy.errstate``.
    """
    threads = _thread_count(values)
    if threads < 2:
        yield from map(function, items)
        return
    # The calling thread takes its share. If it only waited, the system would crowd the others
    # onto the remaining cores, and take milliseconds to move one.
    waiting: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads - 1) as pool:
        for number, item in enumerate(items, 1):
            if number % threads:
                waiting.append(pool.submit(contextvars.copy_context().run, function, item))
            else:
                waiting.append(Future())
                waiting[-1].set_result(function(item))
            while waiting and (waiting[0].done() or len(waiting) > 2 * threads):
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


def _thread_count(values: int) -> int:
    """At most four, or OMP_NUM_THREADS; and one in a worker of dask's, which has its own."""
    if threading.current_thread() is not threading.main_thread():
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores or 1, int(asked) if asked.isdigit() else 4, 4, values // _VALUES_PER_THREAD)
