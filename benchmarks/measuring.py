"""Measures one case at one size, in a process of its own."""

import contextlib
import math
import re
import tempfile
import time
import warnings
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.cases import CASES
from benchmarks.job import Setting

#: A route is repeated until it has had the calls, and the seconds, of one of these pairs.
_ENOUGH = (15, 0), (3, 0.5), (1, 4)
_TOO_LONG = 20  # seconds: a first call longer than this is not repeated


@dataclass
class Result:
    """Times are in seconds. ``peak`` is the bytes held beyond the inputs; NaN if unknown."""

    scale: float
    cold: float
    peak: float = math.nan
    warm: dict[str, float] = field(default_factory=dict)
    peers: dict[str, float] = field(default_factory=dict)

    @property
    def seconds(self):
        """The time by the usual route; the first call's, if it was too long to repeat."""
        return next(iter(self.warm.values()), self.cold)

    @property
    def lead(self):
        """The fastest peer's time over ours."""
        return min(self.peers.values()) / self.seconds


def _once(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _best(work):
    laps = [_once(work)]
    while not any(len(laps) >= calls and sum(laps) >= seconds for calls, seconds in _ENOUGH):
        laps.append(_once(work))
    return min(laps)


def _memory(kind):
    return 1024 * int(re.search(rf"{kind}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def _cold(work, scale):
    before = None
    with contextlib.suppress(OSError):  # only Linux can forget the peak of making the inputs
        Path("/proc/self/clear_refs").write_text("5")
        before = _memory("VmRSS")
    seconds = _once(work)
    return Result(scale, seconds, math.nan if before is None else _memory("VmHWM") - before)


def measure(name, scale, seed, device):
    """The first call, the best later one by each route, and each installed peer's best."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        job = CASES[name](Setting(scale, seed, device, Path(folder)))
        routes = job.routes()
        usual = next(iter(routes.values()))
        result = _cold(usual, scale)
        if result.cold > _TOO_LONG:
            return result
        for route, work in routes.items():
            if route == "dask":
                work()
            result.warm[route] = _best(work)
        for peer, work in job.peers.items() if 0 < scale <= job.peers_up_to else ():
            with contextlib.suppress(ImportError), contextlib.redirect_stdout(None):
                theirs = work()
                if job.agrees:
                    job.agrees(usual(), theirs)
                del theirs
                result.peers[peer] = _best(work)
        return result
