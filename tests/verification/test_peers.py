"""Every score against an independent implementation, on the bundled real cases."""

import numpy as np
import pytest
import scores.spatial
import xarray as xr
import xskillscore as xs
from scipy import signal, stats
from scores import continuous, probability

import xdownscale as xd

SPACE = ["y", "x"]
LEVELS = [1.0, 10.0]


def close(ours, theirs, tolerance=2e-5):
    np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance / 10)


def double(data):
    return data.reset_coords(drop=True).astype(float)


@pytest.fixture(scope="module")
def truth():
    return xd.load_sample("florence")["tp"].isel(time=slice(8, 14))


@pytest.fixture(scope="module")
def members(truth):
    """The same storm, displaced."""
    shifts = [(0, 3), (2, -2), (-4, 1), (5, 5), (-1, -6)]
    return xr.concat([truth.roll(y=y, x=x) for y, x in shifts], "member")


@pytest.fixture(scope="module")
def forecast(members):
    return members.isel(member=1)


@pytest.fixture(scope="module")
def heat():
    truth = xd.load_sample("idaho-heat")["t2m"]
    return xd.load_sample("idaho-heat-coarse")["t2m"].ews.regrid(truth, method="nearest"), truth


def test_continuous_scores_with_area_weights(heat):
    lat, lon = np.linspace(10, 70, 72), np.linspace(0, 20, 40)
    f, o = (
        x.drop_vars(["lat", "lon"]).rename(y="lat", x="lon").assign_coords(lat=lat, lon=lon)
        for x in heat
    )
    ours = xd.verify(f, o, by="time", metrics=["bias", "mae", "mse", "rmse", "pearson", "nse"])
    f, o, dims = double(f), double(o), ["lat", "lon"]
    weights = np.cos(np.radians(o["lat"])) * xr.ones_like(o["lon"])
    options = {"preserve_dims": "time", "weights": weights}
    close(ours["t2m_bias"], continuous.additive_bias(f, o, **options))
    close(ours["t2m_mae"], continuous.mae(f, o, **options))
    close(ours["t2m_mse"], continuous.mse(f, o, **options))
    close(ours["t2m_rmse"], continuous.rmse(f, o, **options))
    close(ours["t2m_pearson"], xs.pearson_r(f, o, dims, weights=weights))
    close(ours["t2m_nse"], 1 - continuous.mse(f, o, **options) / o.weighted(weights).var(dims))


def test_scores_of_each_cell(heat):
    ours = xd.verify(*heat, by="space", metrics=["pearson", "spearman", "nse", "std"])
    f, o = map(double, heat)
    close(ours["t2m_pearson"], stats.pearsonr(f, o, axis=0).statistic)
    close(ours["t2m_spearman"], xs.spearman_r(f, o, "time"))
    close(ours["t2m_nse"], continuous.nse(f, o, reduce_dims="time"))
    close(ours["t2m_std"], f.std("time"))
    close(ours["t2m_truth_std"], o.std("time"))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_spearman_with_the_ties_of_rain(forecast, truth, dtype):
    f, o = forecast.astype(dtype), truth.astype(dtype)
    pooled = xd.verify(f, o, metrics="spearman", weights=None)["tp_spearman"]
    close(pooled, stats.spearmanr(f.values.ravel(), o.values.ravel()).statistic)
    steps = xd.verify(f, o, metrics="spearman", by="time", weights=None)["tp_spearman"]
    close(steps, xs.spearman_r(double(f), double(o), SPACE))


def test_anomaly_correlation_and_activity(heat):
    normal = heat[1].groupby("time.hour").mean(keep_attrs=True)
    metrics = ["acc", "acc_centred", "activity"]
    ours = xd.verify(*heat, climatology=normal, metrics=metrics, weights=None)
    f, o = ((x.groupby("time.hour") - normal).values.ravel().astype(float) for x in heat)
    from scipy.spatial.distance import cosine

    close(ours["t2m_acc"], 1 - cosine(f, o))
    close(ours["t2m_acc_centred"], stats.pearsonr(f, o).statistic)
    close([ours["t2m_activity"], ours["t2m_truth_activity"]], [f.std(), o.std()])


@pytest.mark.parametrize("level", [0.1, *LEVELS])
def test_categorical_scores(forecast, truth, level):
    table = scores.categorical.BinaryContingencyManager(forecast >= level, truth >= level)
    theirs = {
        "pod": table.probability_of_detection(),
        "far": table.false_alarm_ratio(),
        "csi": table.critical_success_index(),
        "ets": table.equitable_threat_score(),
        "frequency_bias": table.frequency_bias(),
        "sedi": table.symmetric_extremal_dependence_index(),
    } | ({"agreement": table.accuracy()} if level == 0.1 else {})
    ours = xd.verify(forecast, truth, metrics=list(theirs), thresholds=[level], weights=None)
    for name, value in theirs.items():
        close(ours[f"tp_{name}"], value)


def test_fss_against_scores(forecast, truth):
    """With dry borders wider than the window, no convention for the edge matters."""
    inner = {"y": slice(10, -10), "x": slice(10, -10)}
    f, o = (x.isel(inner).reindex_like(x).fillna(0) for x in _indexed(forecast, truth))
    ours = xd.verify(f, o, metrics="fss", thresholds=[5], neighbourhoods=[1, 9], weights=None)
    for width in (1, 9):
        theirs = scores.spatial.fss_2d(
            f,
            o,
            event_threshold=5,
            window_size=(width, width),
            spatial_dims=SPACE,
            threshold_operator=np.greater_equal,
        )
        close(ours["tp_fss"].sel(neighbourhood=width), theirs)


def _indexed(*arrays):
    for array in arrays:
        bare = array.drop_vars(["lat", "lon"])
        yield bare.assign_coords({dim: np.arange(array.sizes[dim]) for dim in SPACE})


def test_fss_against_pysteps(forecast, truth):
    fss = pytest.importorskip("pysteps.verification.spatialscores").fss
    widths = [1, 4, 9, 301]
    options = {"thresholds": LEVELS, "neighbourhoods": widths, "by": "time", "weights": None}
    ours = xd.verify(forecast, truth, metrics="fss", **options)["tp_fss"]
    pairs = list(zip(forecast.values, truth.values, strict=True))
    close(ours, [[[fss(f, o, t, w) for f, o in pairs] for w in widths] for t in LEVELS])


def test_ensemble_scores(members, truth):
    metrics = ["crps", "crps_fair", "tail_crps", "brier", "spread", "spread_error", "rmse"]
    ours = xd.verify(members, truth, metrics=metrics, thresholds=LEVELS, weights=None)
    f, o = double(members), double(truth)
    close(ours["tp_crps"], probability.crps_for_ensemble(f, o, "member", method="ecdf"))
    close(ours["tp_crps_fair"], probability.crps_for_ensemble(f, o, "member", method="fair"))
    tails = [probability.tail_tw_crps_for_ensemble(f, o, "member", level) for level in LEVELS]
    close(ours["tp_tail_crps"], tails)
    brier = probability.brier_score_for_ensemble(f, o, "member", LEVELS, fair_correction=False)
    close(ours["tp_brier"], brier)
    spread, error = np.sqrt(f.var("member", ddof=1).mean()), continuous.rmse(f.mean("member"), o)
    close([ours["tp_spread"], ours["tp_rmse"]], [spread, error])
    close(ours["tp_spread_error"], np.sqrt(6 / 5) * spread / error)


def test_rank_histogram_and_reliability(members, truth):
    metrics = ["rank_histogram", "reliability"]
    ours = xd.verify(members, truth, metrics=metrics, thresholds=[5], weights=None).squeeze()
    f, o = double(members), double(truth)
    close(ours["tp_rank_histogram"], probability.rank_histogram(f, o, "member"))
    edges = np.array([0, 0.1, 0.3, 0.5, 0.7, 0.9, 1])
    theirs = xs.reliability(o >= 5, (f >= 5).mean("member"), probability_bin_edges=edges)
    close(ours["tp_reliability"], theirs)
    close(ours["tp_sharpness"], theirs["samples"] / o.size)


def test_pinball(members, forecast, truth):
    for data, quantile in (
        (forecast, lambda q: forecast.values),
        (members, lambda q: np.quantile(members.values, q, axis=0)),
    ):
        ours = xd.verify(data, truth, metrics="pinball", quantiles=[0.1, 0.9], weights=None)
        o = double(truth)
        theirs = [continuous.quantile_score(o.copy(data=quantile(q)), o, q) for q in (0.1, 0.9)]
        close(ours["tp_pinball"], theirs)


@pytest.mark.parametrize("prefix", ["tail", "low_tail"])
def test_scores_on_a_tail(forecast, truth, prefix):
    theirs = {"bias": continuous.additive_bias, "mae": continuous.mae, "rmse": continuous.rmse}
    metrics = [f"{prefix}_{name}" for name in theirs]
    ours = xd.verify(forecast, truth, metrics=metrics, thresholds=[10], weights=None)
    tail = double(truth).where(truth >= 10 if prefix == "tail" else truth < 10)
    for name, score in theirs.items():
        close(ours[f"tp_{prefix}_{name}"], score(double(forecast), tail))


def test_spectrum_against_pysteps(truth):
    rapsd = pytest.importorskip("pysteps.utils.spectral").rapsd
    values, axis = truth.values[:, 20:84, 10:74].astype(float), np.arange(-31.5, 32) * 0.001
    square = xr.DataArray(values, {"time": truth["time"].values, "lat": axis, "lon": axis})
    square = square.rename("tp").assign_attrs(units="mm")
    ours = xd.verify(square, square, metrics="spectrum")["tp_spectrum"]
    hann = signal.windows.hann(66)[1:-1]
    window = np.outer(hann, hann)
    tapered = [(one - np.average(one, weights=window)) * window for one in values]
    theirs = np.mean([rapsd(one, fft_method=np.fft) for one in tapered], axis=0)
    close(ours[:31], theirs[1:] / np.mean(window**2))
    close(ours["wavelength"][[0, -1]], np.array([64, 2]) * 0.001 * 111.195)
