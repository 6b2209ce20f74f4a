"""Each figure draws the right numbers, and can be rendered."""

from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from matplotlib.colors import to_hex

import xdownscale as xd
from tests.verification.builders import ensemble, field, rain, runs
from xdownscale import errors
from xdownscale.fields.quantities import QUANTITIES
from xdownscale.plotting.canvas import LEVEL_COLOURS

RULE = xd.Rule("tp", above={"yellow": 30, "red": 90})


def rendered(drawn):
    drawn.figure.canvas.draw()
    return drawn


def lines(ax):
    return {line.get_label(): line.get_xydata() for line in rendered(ax).lines}


def times(data, factor):
    return data.copy(data=data.values * factor)


@pytest.fixture
def truth():
    return field(rain((6, 8, 10), 0))


def test_map_of_one_step_is_in_celsius_on_the_callers_axes():
    heat, ax = xd.load_sample("idaho-heat"), plt.subplots()[1]
    assert heat.ews.plot.map("t2m", time="2018-07-22T22", ax=ax) is rendered(ax)
    values, relief = ax.collections
    np.testing.assert_allclose(values.get_array(), heat["t2m"][21] - 273.15)
    assert ax.get_title("left") == "2018-07-22 22:00 UTC"
    assert relief.get_array().std() > 0.1


def test_map_of_several_steps_is_the_total_and_tells_dry_from_missing():
    ax = rendered(field([[[0, 1], [np.nan, 400]]] * 2).ews.plot.map(regions=(10, 0, 50, 50)))
    mesh = ax.collections[0]
    np.testing.assert_array_equal(mesh.get_array().filled(np.nan), [[0, 2], [np.nan, 800]])
    assert ax.get_title("left") == "total, 2023-05-16 00:00 to 02:00 UTC"
    assert to_hex(mesh.to_rgba(0)) == "#ffffff" != to_hex(ax.get_facecolor())
    assert mesh.norm.vmax >= 800
    assert ax.get_xlim() == pytest.approx((10, 10.2))


@pytest.mark.parametrize("flip", [1, -1])
def test_slopes_that_face_north_are_lit_in_either_storage_order(flip):
    data = field(np.zeros((1, 4, 4)))
    data["elevation"] = 500 - 3000 * data["lat"] + 0 * data["lon"]
    ax = data.isel(lat=slice(None, None, flip)).ews.plot.map()
    assert (ax.collections[1].get_array() < 0).all()


def test_only_fields_with_fine_detail_are_shaded():
    truth, coarse = (xd.load_sample(f"idaho-heat{x}").isel(time=[21]) for x in ("", "-coarse"))
    others = {"bicubic": coarse.ews.downscale(truth.elevation, model="bicubic"), "input": coarse}
    figure = truth.ews.plot.compare(
        truth, "t2m", others=others, elevation=truth.elevation, truth_label="HRRR"
    )
    assert figure.axes[0].get_title("left") == "HRRR"
    assert [len(ax.collections) for ax in figure.axes[:4]] == [2, 2, 1, 1]
    assert len(coarse.ews.plot.map("t2m").collections) == 1


@pytest.mark.parametrize("floor", [0, -50])
def test_a_low_plain_has_no_coast(floor):
    metres = np.full((40, 40), 5.0)
    metres[5:35, 5:20] = np.random.default_rng(0).integers(-2, 3, (30, 15))
    data = field(np.zeros((1, 40, 40)))
    assert (
        len(data.assign_coords(elevation=(("lat", "lon"), metres)).ews.plot.map().collections) == 2
    )
    metres[:, 30:] = floor
    coast = data.assign_coords(elevation=(("lat", "lon"), metres)).ews.plot.map().collections[2]
    np.testing.assert_allclose(coast.get_paths()[0].vertices[:, 0], 13)


def test_return_periods_are_on_a_logarithmic_scale():
    years = field([[[1, 3, 30, np.inf]] * 2] * 2).rename("tp_return_period")
    years.attrs = {"units": "year", "supported_max": 40.0}
    mesh = rendered(years.isel(time=0).ews.plot.map()).collections[0]
    assert mesh.norm.boundaries.tolist() == [2, 5, 10, 20, 40]
    colours = [to_hex(one, keep_alpha=True) for one in mesh.to_rgba(mesh.get_array())[0]]
    assert (len(set(colours)), colours[0], colours[3]) == (4, "#ffffffff", "#49006aff")
    assert years.ews.plot.meteogram(lat=0, lon=10.1).get_yscale() == "log"


def test_a_position_picks_the_nearest_point(truth):
    scores = xd.verify(times(truth, 2), truth, by=["space", "time"], metrics="mae")
    (drawn,) = lines(scores.ews.plot.scores(lat=-0.26, lon=10.33)).values()
    np.testing.assert_allclose(drawn[:, 1], truth.values[:, 1, 3], rtol=1e-6)
    with pytest.raises(errors.GridError, match="outside"):
        scores.ews.plot.scores(lat=40, lon=10)


def test_the_mean_of_directions_is_taken_round_the_compass():
    winds = field([[[350.0] * 2] * 2, [[30.0] * 2] * 2]).rename("wdir10")
    winds.attrs = {"units": "degrees"}
    np.testing.assert_allclose(winds.ews.plot.map().collections[0].get_array(), 10, atol=1e-3)


def test_a_map_across_greenwich_is_in_one_piece():
    ax = field(np.ones((1, 2, 4)), lon=[0.0, 1, 358, 359]).ews.plot.map()
    assert ax.get_xlim() == pytest.approx((-2.5, 1.5))


def test_compare_shares_one_scale_and_matches_intervals(truth):
    forecast = times(truth, 2).ews.accumulate("3h").ews.standardize(init_time="2023-05-16")
    others = {"$coarse^$": xd.coarsen(truth, 2)}
    figure = rendered(forecast.ews.plot.compare(truth, others=others, time="2023-05-16T06"))
    seen, said, coarse = (ax.collections[0] for ax in figure.axes[:3])
    np.testing.assert_allclose(seen.get_array(), truth[3:].sum("time"), rtol=1e-6)
    np.testing.assert_allclose(said.get_array(), 2 * seen.get_array(), rtol=1e-6)
    assert coarse.get_array().shape == (4, 5)
    assert seen.norm is said.norm is coarse.norm


@pytest.mark.parametrize(
    ("name", "colours", "label"),
    [
        ("t2m", "RdBu_r", "change in 2 m temperature (°C)"),
        ("tp", "BrBG", "change in precipitation (mm)"),
    ],
)
def test_a_difference_is_drawn_about_zero(name, colours, label):
    change = np.broadcast_to(np.linspace(-2, 4, 10), (2, 4, 10))
    past = field(np.full(change.shape, 280), name).ews.standardize()
    ax = rendered((past.copy(data=past.values + change) - past).isel(time=0).ews.plot.map())
    mesh = ax.collections[0]
    np.testing.assert_allclose(mesh.get_array(), change[0], atol=1e-4)
    assert (mesh.norm.vmin, mesh.norm.vmax) == pytest.approx((-4, 4), abs=1e-3)
    assert (mesh.cmap.name, ax.child_axes[0].get_ylabel()) == (colours, label)


def test_units_and_colours_come_from_the_quantity(monkeypatch):
    pressure = replace(QUANTITIES["msl"], display_units="hPa", colours="magma")
    monkeypatch.setitem(QUANTITIES, "msl", pressure)
    data = field(np.full((1, 2, 2), 101300)).rename("msl").assign_attrs(units="Pa")
    mesh = data.ews.plot.map().collections[0]
    assert (mesh.get_array().max(), mesh.cmap.name) == (pytest.approx(1013), "magma")
    for kelvin, drawn in ((15, 15), (300, 26.85)):
        other = field(np.full((1, 2, 2), kelvin), "t2m").rename("other")
        assert other.ews.plot.map().collections[0].get_array().max() == pytest.approx(drawn)


def test_scores_by_lead_time(truth):
    zero = times(truth, 0)
    forecast = runs(zero, [0, 1, 2], 3) + xr.DataArray([1, 2, 3], dims="lead_time")
    forecast = forecast.rename("tp").assign_attrs(units="mm")
    scores = xd.verify({"ours": forecast}, zero, baseline=times(forecast, 2))
    drawn = lines(scores.ews.plot.scores("tp_mae"))
    np.testing.assert_allclose(drawn["ours"], [[1, 1], [2, 2], [3, 3]], rtol=1e-6)
    np.testing.assert_allclose(drawn["baseline"][:, 1], [2, 4, 6], rtol=1e-6)
    (band,) = rendered(scores.ews.plot.scores("tp_mae_skill")).collections
    np.testing.assert_allclose(band.get_paths()[0].vertices[:, 1], 0.5, rtol=1e-6)


def test_histogram_and_score_map(truth):
    scores = xd.verify(field(rain(truth.shape, 1)), truth, by="space")
    counts, edges, _ = rendered(scores.ews.plot.histogram("tp_agreement")).patches[1].get_data()
    shares, expected = np.unique(scores["tp_agreement"].round(6), return_counts=True)
    assert counts[np.digitize(shares, edges) - 1].tolist() == expected.tolist()
    mesh = rendered(scores.ews.plot.score_map("tp_bias")).collections[0]
    np.testing.assert_array_equal(mesh.get_array(), scores["tp_bias"])
    assert mesh.norm(0) == 0.5


def test_qq_reaches_the_tail_and_scatter_uses_common_samples(truth):
    points = lines(times(truth, 2).ews.plot.qq(truth))["forecast"]
    np.testing.assert_allclose(points[:, 1], 2 * points[:, 0], rtol=1e-6)
    assert points[-1, 0] >= np.sort(truth.values.ravel())[-2]
    dots = rendered(field([1, 2, 3]).ews.plot.scatter(field([4, np.nan, 6]))).collections[0]
    assert dots.get_offsets().tolist() == [[4, 1], [6, 3]]
    many = field(rain((30, 10, 10), 1))
    assert rendered(many.ews.plot.scatter(many)).collections[0].get_array().trace() == many.size


def test_reliability_and_rank_histogram():
    members = ensemble([[9, 9, 9, 9, 0], [9, 9, 1, 1, 1]])
    metrics = ["reliability", "rank_histogram"]
    scores = xd.verify({"e": members}, field([8, 8, 8, 0, 2]), metrics=metrics, thresholds=[5, 50])
    drawn = lines(scores.ews.plot.reliability(threshold=5))["e"]
    np.testing.assert_allclose(drawn, [[0, 0], [0.5, 0.5], [1, 1]])
    shares = rendered(scores.ews.plot.rank_histogram()).patches[1].get_data()[0]
    np.testing.assert_allclose(shares, [0.6, 0.2, 0.2])


def test_spectrum_and_taylor(truth):
    scores = xd.verify(times(truth, 2), truth, metrics=["spectrum", "std", "pearson"])
    drawn = lines(scores.ews.plot.spectrum())
    np.testing.assert_allclose(drawn["forecast"][:, 1], 4 * drawn["truth"][:, 1], rtol=1e-6)
    point = rendered(scores.ews.plot.taylor()).collections[0].get_offsets()
    np.testing.assert_allclose(point, [[2, 0]], atol=1e-4)


def test_meteogram(truth):
    members = xr.concat([times(truth, factor) for factor in (1, 2, 5)], "member")
    ax = members.ews.plot.meteogram(lat=-0.26, lon=10.33, truth=truth)
    drawn, series = lines(ax), truth.values[:, 1, 3].repeat(2)
    np.testing.assert_allclose(drawn["truth"][:, 1], series)
    np.testing.assert_allclose(drawn["median of 3 members"][:, 1], 2 * series)
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(5 * series.max())
    with pytest.raises(errors.GridError, match="outside"):
        members.ews.plot.meteogram(lat=10.33, lon=-0.26)


def test_meteogram_of_one_region_of_several():
    data = field(np.multiply.outer([1, 2, 3], [[1, 10]] * 2))
    boxes = {"west": (10, -0.1, 10.1, 0.1), "east": (10.1, -0.1, 10.2, 0.1)}
    series = data.ews.aggregate(boxes)
    drawn = lines(series.ews.plot.meteogram(region="east", truth=series))
    np.testing.assert_allclose(drawn["truth"][::2, 1], [10, 20, 30], rtol=1e-5)


def test_warning_maps_never_show_unknown_as_none():
    data = field([[[0, 100, 0]] * 2, [[0, np.nan, np.nan]] * 2])
    cells = rendered(xd.warn(data, RULE).ews.plot.warnings()).collections[0]
    assert cells.get_array()[0].tolist() == [0, 3, -1]
    regions = {f"${n}^$": (10 + n / 10, -0.1, 10.1 + n / 10, 0.1) for n in range(3)}
    ax = rendered(xd.warn(data, RULE, regions=regions).ews.plot.warnings())
    colours = [to_hex(colour) for colour in ax.collections[0].get_facecolors()]
    assert colours == [LEVEL_COLOURS[name] for name in ("none", "red", "unknown")]


def test_regions_either_side_of_180_degrees_are_side_by_side():
    data = field(np.zeros((2, 2, 4)), lon=[178.5, 179.5, 180.5, 181.5])
    regions = {"west": (178, -0.1, 179, 0.1), "east": (-179, -0.1, -178, 0.1)}
    ax = xd.warn(data, RULE, regions=regions).ews.plot.warnings()
    assert ax.get_xlim() == pytest.approx((177.6, 182.4))
    assert [name.get_text() for name in ax.texts] == ["west", "east"]


def test_errors_say_what_to_ask_for(truth):
    scores = xd.verify(truth, truth, thresholds=[1, 2], by="time")
    for draw, message in (
        (lambda: truth.ews.plot.map("t2m"), "Choose from: tp"),
        (lambda: truth.ews.plot.map(time="1999-01-01"), "2023-05-16 01:00"),
        (lambda: truth.ews.plot.meteogram(), "lat= and lon="),
        (lambda: truth.ews.plot.scores(), "result of verify"),
        (lambda: scores.ews.plot.scores("tp_csi"), "tp_threshold=1"),
        (lambda: scores.ews.plot.spectrum(), "'spectrum' among its metrics"),
        (lambda: scores.ews.plot.histogram("tp_mae"), "by='space'"),
        (lambda: scores.ews.plot.score_map("tp_mae"), "by='space'"),
    ):
        with pytest.raises(errors.InputError, match=message):
            draw()
