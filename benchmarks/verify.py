"""Time `verify` through the accessor, beside its peers, on synthetic float32 fields.

    python benchmarks/verify.py              # times, and our extra memory
    python benchmarks/verify.py --scale 10   # ten times as many steps; ours only

Each peer's result is compared with ours before it is timed. Peers get the common mask that they
need for a right answer, and no weights; ours also checks units, aligns, and weights by area.
"""

import argparse
import importlib.util
import time
import tracemalloc
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import xarray as xr

import xdownscale  # noqa: F401

SPACE = ["lat", "lon"]
THRESHOLDS = {"t2m": [280.0, 285.0, 290.0], "tp": [0.1, 1.0, 10.0]}
WIDTHS = [1, 5, 15, 31]


@dataclass
class Case:
    """``ours`` takes ``weights``; it and each peer return a list of arrays in the same order."""

    inputs: tuple[xr.Dataset, xr.Dataset]
    ours: Callable[..., list]
    peers: dict[str, Callable[[], list]]


def fields(steps, side, names, *, members=0, missing=0.0):
    """A forecast and a truth that are correlated; rain is mostly dry and rounded to 0.1 mm."""
    rng = np.random.default_rng(0)
    axis = np.arange(side) * 0.02
    coords = {"time": xr.date_range("2023-01-01", periods=steps, freq="h")}
    coords |= {"lat": 38 + axis, "lon": 8 + axis}
    forecast, truth = xr.Dataset(coords=coords), xr.Dataset(coords=coords)
    for name in names:
        shared = rng.standard_normal((steps, side, side), np.float32)
        for data, extra in ((forecast, (members,) if members else ()), (truth, ())):
            values = rng.standard_normal((*extra, *shared.shape), np.float32)
            values *= 2
            values += 5 * shared + np.float32(285 if name == "t2m" else -1)
            if name == "tp":
                np.round(np.maximum(values, 0, out=values), 1, out=values)
            dims = ("member", "time", *SPACE)[-values.ndim :]
            data[name] = (dims, values, {"units": "K" if name == "t2m" else "mm"})
        truth[name].values[:, rng.random((side, side)) < missing] = np.nan
    return forecast, truth


def scorecard(scale):
    forecast, truth = fields(64 * scale, 400, THRESHOLDS, missing=0.3)
    metrics = ["bias", "mae", "rmse", "pod", "far", "csi"]

    def ours(**options):
        steps = forecast.ews.verify(
            truth, metrics=metrics, by="time", thresholds=THRESHOLDS, **options
        )
        cells = forecast.ews.verify(truth, metrics="pearson", by="space")
        both = steps.merge(cells.drop_vars(["t2m_count", "tp_count"]), compat="override")
        return [both[f"{name}_{key}"] for name in THRESHOLDS for key in (*metrics, "pearson")]

    def table(f, o, name):
        counts = []
        for threshold in THRESHOLDS[name]:
            said, seen = (f >= threshold) & o.notnull(), o >= threshold
            counts.append([x.sum(SPACE) for x in (said & seen, said, seen)])
        hits, said, seen = np.moveaxis(np.array(counts), 1, 0)
        return [hits / seen, 1 - hits / said, hits / (said + seen - hits)]

    def plain(f, o, name):
        error = f - o
        means = [error.mean(SPACE), abs(error).mean(SPACE), np.sqrt((error**2).mean(SPACE))]
        return [*means, *table(f, o, name), xr.corr(f, o, "time")]

    def by_xskillscore(f, o, name):
        import xskillscore as xs

        means = [score(f, o, SPACE, skipna=True) for score in (xs.me, xs.mae, xs.rmse)]
        return [*means, *table(f, o, name), xs.pearson_r(f, o, "time")]

    def by_scores(f, o, name):
        from scores import continuous as sc

        means = [s(f, o, preserve_dims="time") for s in (sc.additive_bias, sc.mae, sc.rmse)]
        return [*means, *table(f, o, name), sc.correlation.pearsonr(f, o, reduce_dims="time")]

    def each(peer):
        return lambda: [x for name in THRESHOLDS for x in peer(forecast[name], truth[name], name)]

    peers = {"xarray": plain, "xskillscore": by_xskillscore, "scores": by_scores}
    return Case((forecast, truth), ours, {name: each(peer) for name, peer in peers.items()})


def spearman(scale):
    forecast, truth = fields(1000 * scale, 100, ["tp"])
    f, o = forecast["tp"], truth["tp"]

    def ours(**options):
        return [forecast.ews.verify(truth, metrics="spearman", by="space")["tp_spearman"]]

    def by_xskillscore():
        import xskillscore

        return [xskillscore.spearman_r(f, o, "time")]

    def by_scipy():
        from scipy.stats import pearsonr, rankdata

        return [pearsonr(rankdata(f, axis=0), rankdata(o, axis=0), axis=0).statistic]

    peers = {"xarray": lambda: [xr.corr(f.rank("time"), o.rank("time"), "time")]}
    return Case((forecast, truth), ours, peers | {"xskillscore": by_xskillscore, "scipy": by_scipy})


def fss(scale):
    forecast, truth = fields(16 * scale, 400, ["tp"])
    f, o, levels = forecast["tp"], truth["tp"], THRESHOLDS["tp"]

    def ours(**options):
        options |= {"thresholds": {"tp": levels}, "neighbourhoods": WIDTHS}
        return [forecast.ews.verify(truth, metrics="fss", by="time", **options)["tp_fss"]]

    def by_pysteps():
        from pysteps.verification.spatialscores import fss

        pairs = list(zip(f.values, o.values, strict=True))
        return [[[[fss(x, y, t, w) for x, y in pairs] for w in WIDTHS] for t in levels]]

    def by_scipy():
        from scipy.ndimage import uniform_filter

        def one(events, width):
            x, y = (uniform_filter(e, width, mode="constant", axes=(1, 2)) for e in events)
            return 1 - ((x - y) ** 2).sum((1, 2)) / (x * x + y * y).sum((1, 2))

        events = ([(x.values >= t).astype(np.float32) for x in (f, o)] for t in levels)
        return [[[one(pair, width) for width in WIDTHS] for pair in events]]

    return Case((forecast, truth), ours, {"pysteps": by_pysteps, "scipy": by_scipy})


def crps(scale):
    forecast, truth = fields(16 * scale, 200, ["t2m"], members=20)  # pysteps errs on rain's ties
    f, o = forecast["t2m"], truth["t2m"]

    def ours(**options):
        return [forecast.ews.verify(truth, metrics="crps", by="time", **options)["t2m_crps"]]

    def by_xskillscore():
        import xskillscore

        return [xskillscore.crps_ensemble(o, f, dim=SPACE)]

    def by_scores():
        from scores.probability import crps_for_ensemble

        return [crps_for_ensemble(f, o, "member", preserve_dims="time")]

    def by_pysteps():
        from pysteps.verification.probscores import CRPS

        return [[CRPS(f.values[:, step], o.values[step]) for step in range(len(o))]]

    peers = {"xskillscore": by_xskillscore, "scores": by_scores, "pysteps": by_pysteps}
    return Case((forecast, truth), ours, peers)


def seconds(work, repeats=3):
    """The best of a few runs."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def extra_bytes(work):
    """The peak of all that is allocated while ``work`` runs, its result included."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def main(scale=1):
    """Print one line for each case."""
    for build in (scorecard, spearman, fss, crps):
        case = build(scale)
        expected, times = case.ours(weights=None), {}
        for name, peer in case.peers.items():
            if scale == 1 and importlib.util.find_spec(name):
                with warnings.catch_warnings(action="ignore"):
                    for theirs, ours in zip(peer(), expected, strict=True):
                        np.testing.assert_allclose(theirs, ours, rtol=1e-3, atol=1e-4, err_msg=name)
                    times[name] = seconds(peer)
        ours, size = seconds(case.ours), sum(data.nbytes for data in case.inputs)
        line = f"{build.__name__:9}  ours {ours:.3f} s, extra memory "
        line += f"{extra_bytes(case.ours) / 1e6:.0f} MB on {size / 1e6:.0f} MB of input"
        if times:
            line += f"; {min(times.values()) / ours:.1f}x the fastest of "
            line += ", ".join(f"{name} {value:.3f} s" for name, value in times.items())
        print(line, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=int, default=1, help="multiplies the number of steps")
    main(parser.parse_args().scale)
