"""Return levels on 30 years of days x 20 x 20 of synthetic rain, beside the peers.

Ours includes the thresholds, the declustering and the intervals. xclim (1.0 or later) fits annual
maxima, without intervals. SciPy is given our peaks, and only fits them.
"""

import functools
import timeit
import warnings
from collections.abc import Callable

import numpy as np
import xarray as xr

import xdownscale as xd

PERIODS = [2, 10, 100]


def contenders() -> dict[str, Callable[[], object]]:
    """Each tool's job. A peer that is not installed raises ImportError when called."""
    rng = np.random.default_rng(0)
    coords = {"time": xr.date_range("1981", "2010-12-31"), "lat": np.arange(20.0)}
    shape = (coords["time"].size, 20, 20)
    values = (rng.gamma(0.7, 8, shape) * (rng.random(shape) < 0.4)).astype(np.float32)
    rain = xr.DataArray(values, coords | {"lon": np.arange(20.0)}, name="pr")
    rain.attrs["units"] = "mm/d"

    def xclim() -> object:
        from xclim.compute import stats

        fitted = stats.fit(rain.resample(time="YS").max(keep_attrs=True), "genextreme")
        return stats.parametric_quantile(fitted, 1 - 1 / np.array(PERIODS)).load()

    @functools.cache
    def excess() -> np.ndarray:
        from xdownscale.extremes import peaks

        rows = values.reshape(shape[0], -1).T
        return peaks.excesses(rows, peaks.row_quantiles(rows, 0.99), np.arange(shape[0]), 2)

    def scipy() -> object:
        from scipy.stats import genpareto

        return [genpareto.fit(row[row > 0], floc=0) for row in excess()]

    return {
        "xdownscale": lambda: xd.return_levels(rain, PERIODS),
        "xclim, GEV by ML": xclim,
        "SciPy, cell by cell": scipy,
    }


def main() -> None:
    """Print the better of two runs; the first pays for imports."""
    warnings.simplefilter("ignore")
    for label, job in contenders().items():
        try:
            print(f"{label:22}{min(timeit.repeat(job, number=1, repeat=2)):6.3f} s")
        except ImportError:
            print(f"{label:22}not installed")


if __name__ == "__main__":
    main()
