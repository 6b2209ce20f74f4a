"""Opening files, and memory from file to file: ``python benchmarks/files.py [days ...]``.

The weather and the terrain are random numbers, in the size and layout of ERA5 over Italy.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import xarray as xr

import xdownscale as xd

LAT, LON = np.arange(48, 34.9, -0.25), np.arange(6, 19.1, 0.25)


def write_input(folder, days):
    """Hourly files of 30 days each, as the Climate Data Store delivers them."""
    rng = np.random.default_rng(0)
    hours = xr.date_range("2010-01-01", periods=24 * days, freq="h")
    noise = rng.standard_normal((720, LAT.size, LON.size), np.float32)
    for first in range(0, hours.size, 720):
        coords = {"valid_time": hours[first : first + 720], "latitude": LAT, "longitude": LON}
        values = noise[: coords["valid_time"].size]
        fields = {
            "t2m": (tuple(coords), 285 + values, {"units": "K"}),
            "tp": (
                tuple(coords),
                values.clip(0) / 1000,
                {"units": "m", "long_name": "Total precipitation"},
            ),
        }
        xr.Dataset(fields, coords).to_netcdf(folder / f"era5_{first:06}.nc")


def terrain():
    """Italy's box at about 3 km."""
    coords = {"lat": np.linspace(35.4, 47.2, 437), "lon": np.linspace(6.5, 18.6, 337)}
    heights = np.random.default_rng(1).gamma(4, 150, (437, 337))
    return xr.DataArray(heights, coords, name="elevation", attrs={"units": "m"})


class Nowhere:
    """Takes chunks as a file would, for records that the disk cannot hold."""

    def __setitem__(self, where, values):
        pass


def file_to_file(folder, model, discard):
    """Seconds to open, seconds in all, GB made, and this process's peak memory in GB."""
    import dask.array

    began = time.perf_counter()
    coarse = xd.open_dataset(folder / "era5_*.nc")
    opened = time.perf_counter() - began
    fine = coarse.ews.downscale(terrain(), model=model)
    if discard:
        dask.array.store([fine.t2m.data, fine.tp.data], [Nowhere(), Nowhere()])
    else:
        fine.to_netcdf(folder / "fine.nc")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    return opened, time.perf_counter() - began, fine.nbytes / 1e9, peak / 1e9


def main(arguments=()):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("days", type=int, nargs="*", default=[30, 90])
    parser.add_argument("--model", default="terrain")
    parser.add_argument(
        "--discard", action="store_true", help="compute the result, but do not write it"
    )
    options = parser.parse_args(arguments)
    print(f"Hourly t2m and tp over Italy, 0.25 degrees to 3 km, with {options.model!r}")
    for days in options.days:
        fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        with tempfile.TemporaryDirectory() as folder, fresh:
            write_input(Path(folder), days)
            run = fresh.submit(file_to_file, Path(folder), options.model, options.discard)
            opened, seconds, size, peak = run.result()
        print(
            f"{days:5} days: open {opened:.1f} s, in all {seconds:.0f} s, "
            f"{size:.1f} GB made, peak {peak:.2f} GB",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:])
