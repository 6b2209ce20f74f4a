"""Scores. Peers get the mask that they need and no weights; each result is compared with ours."""

from functools import partial
from importlib import import_module

import numpy as np
import xarray as xr

import xdownscale as xd
from benchmarks.job import Job, case

SPACE = ["lat", "lon"]
THRESHOLDS = {"t2m": [280.0, 285.0, 290.0], "tp": [0.1, 1.0, 10.0]}
WIDTHS = [1, 5, 15, 31]
RATIOS = [0.05, 0.1, 0.2, 0.5]
HEAVY = 5.0  # mm
BY_TIME = {"preserve_dims": "time"}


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


def job(forecast, truth, keys, peers, **options):
    """Each peer gives a list of arrays, in the order of ``keys``."""

    def agrees(_, theirs):
        ours = xd.verify(forecast, truth, weights=None, **options)
        for key, values in zip(keys, theirs, strict=True):
            np.testing.assert_allclose(
                np.squeeze(values), ours[key].squeeze(), rtol=1e-3, atol=1e-4, err_msg=key
            )

    chunks = {"time": max(8, forecast.sizes["time"] // 8)}
    return Job(xd.verify, forecast, (truth,), options, chunks, peers, agrees=agrees)


@case("verify, errors and thresholds")
def errors(setting):
    forecast, truth = fields(setting.long(32, 4), setting.fixed(400, 12), THRESHOLDS, missing=0.3)
    metrics = ["bias", "mae", "rmse", "pod", "far", "csi"]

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
        return [*means, *table(f, o, name)]

    def by_xskillscore(f, o, name):
        import xskillscore as xs

        means = [score(f, o, SPACE, skipna=True) for score in (xs.me, xs.mae, xs.rmse)]
        return [*means, *table(f, o, name)]

    def by_scores(f, o, name):
        from scores import continuous as sc

        means = [s(f, o, preserve_dims="time") for s in (sc.additive_bias, sc.mae, sc.rmse)]
        return [*means, *table(f, o, name)]

    def each(peer):
        return lambda: [x for name in THRESHOLDS for x in peer(forecast[name], truth[name], name)]

    peers = {"xarray": plain, "xskillscore": by_xskillscore, "scores": by_scores}
    peers = {name: each(peer) for name, peer in peers.items()}
    keys = [f"{name}_{key}" for name in THRESHOLDS for key in metrics]
    return job(forecast, truth, keys, peers, metrics=metrics, by="time", thresholds=THRESHOLDS)


@case("verify, Pearson by cell")
def pearson(setting):
    forecast, truth = fields(setting.long(1000, 8), setting.fixed(100, 12), ["tp"])
    f, o = forecast["tp"], truth["tp"]

    def by_xskillscore():
        import xskillscore

        return [xskillscore.pearson_r(f, o, "time")]

    peers = {"xarray": lambda: [xr.corr(f, o, "time")], "xskillscore": by_xskillscore}
    return job(forecast, truth, ["tp_pearson"], peers, metrics="pearson", by="space")


@case("verify, Spearman by cell")
def spearman(setting):
    forecast, truth = fields(setting.long(1000, 8), setting.fixed(100, 12), ["tp"])
    f, o = forecast["tp"], truth["tp"]

    def by_xskillscore():
        import xskillscore

        return [xskillscore.spearman_r(f, o, "time")]

    def by_scipy():
        from scipy.stats import pearsonr, rankdata

        return [pearsonr(rankdata(f, axis=0), rankdata(o, axis=0), axis=0).statistic]

    peers = {"xarray": lambda: [xr.corr(f.rank("time"), o.rank("time"), "time")]}
    peers |= {"xskillscore": by_xskillscore, "SciPy": by_scipy}
    return job(forecast, truth, ["tp_spearman"], peers, metrics="spearman", by="space")


@case("verify, FSS")
def fss(setting):
    forecast, truth = fields(setting.long(16, 1), setting.fixed(400, 32), ["tp"])
    f, o, levels = forecast["tp"], truth["tp"], THRESHOLDS["tp"]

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

    options = {"by": "time", "thresholds": {"tp": levels}, "neighbourhoods": WIDTHS}
    peers = {"pysteps": by_pysteps, "SciPy": by_scipy}
    return job(forecast, truth, ["tp_fss"], peers, metrics="fss", **options)


@case("verify, CRPS")
def crps(setting):
    """Of temperature, as pysteps errs on rain's ties."""
    forecast, truth = fields(setting.long(16, 2), setting.fixed(200, 12), ["t2m"], members=20)
    f, o = forecast["t2m"], truth["t2m"]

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
    return job(forecast, truth, ["t2m_crps"], peers, metrics="crps", by="time")


@case("verify, quantiles")
def quantiles(setting):
    forecast, truth = fields(setting.long(16, 2), setting.fixed(200, 12), ["t2m"], members=9)
    levels = np.arange(1, 10) / 10
    forecast["t2m"].values.sort(axis=0)
    forecast = forecast.rename(member="quantile").assign_coords(quantile=levels)

    def by_scores():
        from scores.continuous import quantile_score

        f, o = forecast["t2m"], truth["t2m"]
        return [[quantile_score(f.sel(quantile=q, drop=True), o, q) for q in levels]]

    return job(forecast, truth, ["t2m_pinball"], {"scores": by_scores}, metrics="pinball")


def peer(path):
    """A function of another package, which is imported when the function is called."""
    module, name = path.rsplit(".", 1)
    return lambda *arguments, **options: getattr(import_module(module), name)(*arguments, **options)


def race(title, metrics, name="tp", *, members=0, options=None, **peers):
    """A case of scores by time. Each peer takes the forecast and the truth, and gives them all."""

    @case(f"verify, {title}")
    def build(setting):
        steps, side = (16, 200) if members else (32, 400)
        forecast, truth = fields(
            setting.long(steps, 2), setting.fixed(side, 12), [name], members=members
        )
        arrays, given = [forecast[name], truth[name]], dict(options or {})
        if "acc" in metrics:
            given["climatology"] = truth[name].mean("time", keep_attrs=True)
            arrays.append(given["climatology"])
        keys = [f"{name}_{metric}" for metric in metrics]
        asked = [metric for metric in metrics if not metric.startswith("truth_")]
        work = {tool: partial(function, *arrays) for tool, function in peers.items()}
        return job(forecast, truth, keys, work, metrics=asked, by="time", **given)


def anomaly_scores(f, o, normal):
    x, y = f - normal, o - normal
    xx, yy, xy = (xr.dot(*pair, dim=SPACE) for pair in ((x, x), (y, y), (x, y)))
    return [xy / np.sqrt(xx * yy), xr.corr(x, y, SPACE), x.std(SPACE), y.std(SPACE)]


def skill_by_xarray(f, o):
    said, seen = f >= HEAVY, o >= HEAVY
    hits, said, seen = ((x.mean(SPACE)) for x in (said & seen, said, seen))
    false, pod = (said - hits) / (1 - seen), hits / seen
    logs = np.log([false, pod, 1 - false, 1 - pod])
    sedi = (logs[0] - logs[1] - logs[2] + logs[3]) / logs.sum(0)
    return [(hits - said * seen) / (said + seen - hits - said * seen), said / seen, sedi]


def skill_by_scores(f, o):
    table = peer("scores.categorical.BinaryContingencyManager")(f >= HEAVY, o >= HEAVY)
    table = table.transform(**BY_TIME)
    sedi = table.symmetric_extremal_dependence_index()
    return [table.equitable_threat_score(), table.frequency_bias(), sedi]


def tail_errors(f, o):
    error = (f - o).where(o >= HEAVY)
    return [error.mean(SPACE), abs(error).mean(SPACE), np.sqrt((error**2).mean(SPACE))]


def spread_and_ratio(f, o):
    spread = np.sqrt(f.var("member", ddof=1).mean(SPACE))
    error = np.sqrt(((f.mean("member") - o) ** 2).mean(SPACE))
    return [spread, spread * np.sqrt(1 + 1 / len(f)) / error]


def ranks_by_pysteps(f, o):
    ranks = peer("pysteps.verification.ensscores.rankhist")
    return [np.transpose([ranks(f.values[:, step], o.values[step]) for step in range(len(o))])]


def reliability_by_xskillscore(f, o):
    edges = ((np.arange(len(f) + 2) - 0.5) / len(f)).clip(0, 1)
    chance = (f >= HEAVY).mean("member")
    return [peer("xskillscore.reliability")(o >= HEAVY, chance, SPACE, edges).T]


def value_by_scores(f, o):
    value = peer("scores.probability.relative_economic_value")(
        (f >= HEAVY).mean("member"),
        (o >= HEAVY).astype(float),
        cost_loss_ratios=RATIOS,
        probability_thresholds=RATIOS,
        **BY_TIME,
    )
    return [[value.sel(cost_loss_ratio=x, probability_threshold=x) for x in RATIOS]]


EVENT = {"thresholds": HEAVY}
race(
    "RMSE alone",
    ["rmse"],
    "t2m",
    xarray=lambda f, o: [np.sqrt(((f - o) ** 2).mean(SPACE))],
    xskillscore=lambda f, o: [peer("xskillscore.rmse")(f, o, SPACE)],
    scores=lambda f, o: [peer("scores.continuous.rmse")(f, o, **BY_TIME)],
)
race(
    "Nash-Sutcliffe",
    ["nse"],
    "t2m",
    xskillscore=lambda f, o: [peer("xskillscore.r2")(o, f, SPACE)],
    scores=lambda f, o: [peer("scores.continuous.nse")(f, o, **BY_TIME)],
)
race("deviations", ["std", "truth_std"], "t2m", xarray=lambda *both: [x.std(SPACE) for x in both])
race(
    "anomalies", ["acc", "acc_centred", "activity", "truth_activity"], "t2m", xarray=anomaly_scores
)
race(
    "ETS and SEDI",
    ["ets", "frequency_bias", "sedi"],
    options=EVENT,
    xarray=skill_by_xarray,
    scores=skill_by_scores,
)
race("agreement", ["agreement"], xarray=lambda f, o: [((f >= 0.1) == (o >= 0.1)).mean(SPACE)])
race("tail errors", ["tail_bias", "tail_mae", "tail_rmse"], options=EVENT, xarray=tail_errors)
race(
    "fair CRPS",
    ["crps_fair"],
    members=20,
    scores=lambda f, o: [
        peer("scores.probability.crps_for_ensemble")(f, o, "member", method="fair", **BY_TIME)
    ],
)
race(
    "tail CRPS",
    ["tail_crps"],
    members=20,
    options=EVENT,
    xskillscore=lambda f, o: [
        peer("xskillscore.crps_ensemble")(o.clip(HEAVY), f.clip(HEAVY), dim=SPACE)
    ],
    scores=lambda f, o: [
        peer("scores.probability.tail_tw_crps_for_ensemble")(f, o, "member", HEAVY, **BY_TIME)
    ],
)
race(
    "Brier",
    ["brier"],
    members=20,
    options=EVENT,
    xarray=lambda f, o: [(((f >= HEAVY).mean("member") - (o >= HEAVY)) ** 2).mean(SPACE)],
    xskillscore=lambda f, o: [peer("xskillscore.threshold_brier_score")(o, f, 4.95, dim=SPACE)],
    scores=lambda f, o: [
        peer("scores.probability.brier_score_for_ensemble")(
            f, o, "member", HEAVY, fair_correction=False, **BY_TIME
        )
    ],
)
race("spread", ["spread", "spread_error"], "t2m", members=20, xarray=spread_and_ratio)
race(
    "rank histogram",
    ["rank_histogram"],
    "t2m",
    members=20,
    xskillscore=lambda f, o: [peer("xskillscore.rank_histogram")(o, f, SPACE).T / o[0].size],
    scores=lambda f, o: [peer("scores.probability.rank_histogram")(f, o, "member", **BY_TIME).T],
    pysteps=ranks_by_pysteps,
)
race(
    "reliability",
    ["reliability"],
    members=20,
    options=EVENT,
    xskillscore=reliability_by_xskillscore,
)
race(
    "economic value",
    ["economic_value"],
    members=20,
    options=EVENT | {"cost_loss": RATIOS},
    scores=value_by_scores,
)
race(
    "quantile coverage",
    ["quantile_coverage"],
    "t2m",
    members=20,
    options={"quantiles": [0.1, 0.9]},
    xarray=lambda f, o: [(o <= f.quantile([0.1, 0.9], "member")).mean(SPACE).T],
)


@case("verify, spectra")
def spectra(setting):
    """The results differ on purpose: pysteps does not taper the fields."""
    forecast, truth = fields(setting.long(16, 1), setting.fixed(400, 32), ["t2m"])
    power = partial(peer("pysteps.utils.spectral.rapsd"), fft_method=np.fft)
    peers = {"pysteps": lambda: [power(x) for one in (forecast, truth) for x in one["t2m"].values]}
    options = {"metrics": "spectrum", "by": "time"}
    return Job(xd.verify, forecast, (truth,), options, {"time": 8}, peers)


@case("verify, defaults with a baseline")
def defaults(setting):
    forecast, truth = fields(setting.long(32, 4), setting.fixed(400, 12), ["t2m"])
    return job(forecast, truth, [], {}, baseline=forecast.roll(lon=1))


@case("scorecard")
def scorecard(setting):
    forecast, truth = fields(setting.long(64, 2), 12, THRESHOLDS)
    return Job(xd.scorecard, xd.verify(forecast, truth, by="time", thresholds=THRESHOLDS))
