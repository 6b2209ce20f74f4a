"""Times `downscale` and `regrid` through the accessor, beside their peers, on made-up terrain.

python benchmarks/downscale.py [italy] [peers] [tiny] [memory]
"""

import contextlib
import io
import resource
import sys
import time
from collections.abc import Callable

import numpy as np
import torch
import xarray as xr
from scipy.ndimage import gaussian_filter
from torch import nn

import xdownscale as xd


def case(rows: int, columns: int, steps: int = 16) -> tuple[xr.Dataset, xr.DataArray]:
    """Coarse fields at 0.25 degrees, half of them wet, and terrain about 7.7 times as fine."""
    rng = np.random.default_rng(0)

    def noise(*shape: int) -> np.ndarray:
        smooth = gaussian_filter(rng.standard_normal(shape, np.float32), 2, axes=(-2, -1))
        return smooth / smooth.std()

    def axes(step: float, ny: int, nx: int, first: float) -> dict[str, np.ndarray]:
        middle = 41 - rows * 0.0325 / 2 if rows < 1000 else -rows * 0.0325 / 2
        return {
            "lat": middle + first + step * np.arange(ny),
            "lon": 6 + first + step * np.arange(nx),
        }

    shape = (steps, round(rows * 0.13) + 9, round(columns * 0.13) + 9)
    dims = ("time", "lat", "lon")
    coarse = xr.Dataset(
        {
            "t2m": (dims, 285 + 3 * noise(*shape), {"units": "K"}),
            "tp": (dims, 4 * noise(*shape).clip(0) ** 2, {"units": "mm"}),
            "elevation": (dims[1:], (500 + 300 * noise(*shape[1:])).clip(0), {"units": "m"}),
        },
        {
            "time": xr.date_range("2023-05-16", periods=steps, freq="6h"),
            **axes(0.25, *shape[1:], -1),
        },
    )
    heights = (400 + 500 * noise(rows, columns)).clip(0)
    return coarse, xr.DataArray(heights, axes(0.0325, rows, columns, 0), name="elevation")


def best(work: Callable[[], object], repeats: int = 3) -> float:
    """The least time of a few calls, after one to warm up if there are several."""
    laps = []
    for _ in range(repeats + (repeats > 1)):
        start = time.perf_counter()
        work()
        laps.append(time.perf_counter() - start)
    return min(laps[-repeats:])


class PlainETEPS(nn.Module):
    """The authors' layout, with random weights: 64 channels, batch norm and edge padding."""

    def __init__(self) -> None:
        super().__init__()

        def conv(inputs: int, outputs: int, size: int = 3) -> nn.Module:
            return nn.Conv2d(inputs, outputs, size, padding=size // 2, padding_mode="replicate")

        def normed() -> list[nn.Module]:
            return [conv(64, 64), nn.BatchNorm2d(64)]

        self.first = nn.Sequential(conv(3, 64, 9), nn.PReLU())
        self.blocks = nn.ModuleList(
            nn.Sequential(*normed(), nn.PReLU(), *normed()) for _ in range(8)
        )
        self.merge = nn.Sequential(*normed())
        self.last = nn.Sequential(conv(64, 64), nn.PReLU(), conv(64, 2, 9))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        features = first = self.first(inputs)
        for block in self.blocks:
            features = features + block(features)
        return self.last(first + self.merge(features))


def italy() -> None:
    """Sixteen steps of both variables onto 431 x 339 points."""
    coarse, dem = case(431, 339)
    layout = PlainETEPS().eval()
    with torch.inference_mode():
        layout(torch.ones(1, 3, 431, 339))
        plain = best(lambda: [layout(torch.ones(1, 3, 431, 339)) for _ in range(16)], 1)
    print(f"plain E-TEPS layout: {plain:.2f} s")
    for model in ("terrain", "eteps", "lapse-rate", "bicubic"):
        took = best(
            lambda m=model: coarse.ews.downscale(dem, model=m), 2 if model == "eteps" else 5
        )
        print(f"{model}: {took:.3f} s, {plain / took:.1f} times as fast")
    print(f"terrain, dask: {best(lambda: coarse.chunk(time=8).ews.downscale(dem).compute()):.3f} s")


def peers() -> None:
    """The same jobs as xarray-regrid, gridpp and pysteps do."""
    import gridpp
    import xarray_regrid  # noqa: F401

    with contextlib.redirect_stdout(io.StringIO()):
        from pysteps.downscaling import rainfarm

    coarse, dem = case(520, 410)
    heat, rain = coarse[["t2m", "elevation"]], coarse["tp"][:2]
    fine = coarse["t2m"].ews.regrid(dem)
    target, cells = dem.to_dataset(), coarse[["lat", "lon"]]

    def gradients() -> None:
        source, points = (
            gridpp.Grid(*np.meshgrid(z["lat"], z["lon"], indexing="ij"), z.values)
            for z in (heat["elevation"], dem)
        )
        fields, heights = heat["t2m"].values, heat["elevation"].values
        slopes = np.array(
            [
                gridpp.calc_gradient(heights, f, gridpp.LinearRegression, 2, 2, 30, -0.0065)
                for f in fields
            ]
        )
        gridpp.full_gradient(source, points, fields, slopes, np.zeros((0, 0, 0)), gridpp.Bilinear)

    jobs = {
        "bicubic, xarray-regrid": (
            lambda: coarse["t2m"].ews.regrid(dem, method="bicubic"),
            lambda: coarse["t2m"].regrid.cubic(target).compute(),
        ),
        "conservative, xarray-regrid": (
            lambda: fine.ews.regrid(cells, method="conservative"),
            lambda: fine.regrid.conservative(cells, latitude_coord="lat").compute(),
        ),
        "local lapse rates, gridpp": (lambda: heat.ews.downscale(dem), gradients),
        "20 rain members, RainFARM": (
            lambda: rain.ews.downscale(dem, members=20, seed=0),
            lambda: [rainfarm.downscale(field, 8) for field in rain.values for _ in range(20)],
        ),
    }
    for name, (ours, theirs) in jobs.items():
        own, other = best(ours), best(theirs, 2)
        print(f"{name}: {own:.3f} s against {other:.3f} s, {other / own:.1f} times as fast")


def tiny() -> None:
    """One step onto 24 x 24 points."""
    coarse, dem = case(24, 24, 1)
    for model in ("terrain", "lapse-rate"):
        took = best(lambda m=model: coarse.ews.downscale(dem, model=m), 20)
        print(f"tiny, {model}: {1e3 * took:.1f} ms")


def memory() -> None:
    """A hundred times Italy's area. Run it alone, since the peak is the whole process's."""
    coarse, dem = case(4310, 3390)
    start = time.perf_counter()
    size = xd.downscale(coarse, dem).nbytes / 1e9
    unit = 1e9 if sys.platform == "darwin" else 1e9 / 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit
    print(f"{time.perf_counter() - start:.1f} s; peak {peak:.2f} GB for {size:.2f} GB of output")


def main() -> None:
    """Run the sections named on the command line, or the first three."""
    sections = {section.__name__: section for section in (italy, peers, tiny, memory)}
    for name in sys.argv[1:] or list(sections)[:3]:
        sections[name]()


if __name__ == "__main__":
    main()
