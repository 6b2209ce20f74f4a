"""The tracker's time for one global 0.25 degree field.

    python benchmarks/cyclones.py [FILE]

FILE holds global sea-level pressure at 0.25 degrees. Without it the field is synthetic.
"""

import argparse
import timeit

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter

import xdownscale as xd


def synthetic():
    """Noise at three scales, for thousands of local minima."""
    rng, msl = np.random.default_rng(0), np.full((721, 1440), 101000.0)
    for cells, size in ((1, 10), (6, 60), (30, 900)):
        noise = gaussian_filter(rng.standard_normal(msl.shape), cells, mode="wrap")
        msl += size * noise / noise.std()
    coords = {"lat": np.linspace(90, -90, 721), "lon": np.arange(1440) / 4}
    field = xr.DataArray(msl.astype(np.float32), coords, name="msl", attrs={"units": "Pa"})
    return field.expand_dims(time=xr.date_range("2025", periods=1))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?")
    file = parser.parse_args(arguments).file
    data = xd.open_dataset(file).isel(time=[0]).load() if file else synthetic()
    first, *later = timeit.repeat(lambda: xd.track_cyclones(data), number=1, repeat=8)
    print(f"track_cyclones, one global field: {np.median(later):.3f} s (first call {first:.3f} s)")


if __name__ == "__main__":
    main()
