"""Fit plus apply by month, on 30 years of days x 30 x 30 of synthetic data, beside the peers."""

import timeit
import warnings
from collections.abc import Callable

import numpy as np
import xarray as xr

import xdownscale as xd

SIZE = 30


def synthetic(name: str, start: str, shift: float, seed: int) -> xr.DataArray:
    """Thirty years of random temperature or rain."""
    rng = np.random.default_rng(seed)
    days = xr.date_range(start, periods=10957)
    shape = (days.size, SIZE, SIZE)
    values = rng.standard_normal(shape, np.float32)
    if name == "tas":
        values = values * 4 + (283 + shift)
    else:
        values = np.maximum(values + shift / 10, 0) ** 2 * 6
    coords = {"time": days, "lat": 40 + np.arange(SIZE) / 4, "lon": np.arange(SIZE) / 4}
    units = "K" if name == "tas" else "mm/day"
    return xr.DataArray(values, coords, name=name, attrs={"units": units})


def contenders(
    observed: xr.DataArray, past: xr.DataArray, future: xr.DataArray
) -> dict[str, Callable[[], object]]:
    """Each tool's whole job. A peer that is not installed raises ImportError when called."""
    kind = "+" if observed.name == "tas" else "*"

    def ours(method: str) -> object:
        return xd.correct(future, xd.QuantileMapping(method).fit(past, observed))

    def ibicus() -> object:
        from ibicus.debias import QuantileMapping

        tool = QuantileMapping(
            mapping_type="nonparametric",
            detrending="no_detrending",
            running_window_mode=False,
            running_window_mode_over_years_of_cm_future=False,
        )
        result = np.empty_like(future.values)
        for month in range(1, 13):
            picks = [(side.time.dt.month == month).values for side in (observed, past, future)]
            parts = (s.values[p] for s, p in zip((observed, past, future), picks, strict=True))
            result[picks[2]] = tool.apply(*parts, progressbar=False)
        return result

    def cmethods() -> object:
        from cmethods import adjust

        results = []
        for month in range(1, 13):
            obs, simh, simp = (s[s.time.dt.month == month] for s in (observed, past, future))
            names = {"obs": "time", "simh": "time", "simp": "later"}
            options = {"n_quantiles": 100, "kind": kind, "input_core_dims": names}
            results.append(
                adjust("quantile_delta_mapping", obs, simh, simp.rename(time="later"), **options)
            )
        return results

    return {
        "xdownscale QDM": lambda: ours("qdm"),
        "xdownscale EQM": lambda: ours("eqm"),
        "ibicus EQM": ibicus,
        "python-cmethods QDM": cmethods,
    }


def main() -> None:
    """Print the better of two runs; the first pays for imports."""
    warnings.simplefilter("ignore")
    for name in ("tas", "pr"):
        cases = (("1981", 0), ("1981", -2), ("2071", 1))
        data = [synthetic(name, *case, seed) for seed, case in enumerate(cases)]
        for label, job in contenders(*data).items():
            try:
                best = min(timeit.repeat(job, number=1, repeat=2))
                print(f"{name:4}{label:22}{best:6.2f} s")
            except ImportError:
                print(f"{name:4}{label:22}not installed")


if __name__ == "__main__":
    main()
