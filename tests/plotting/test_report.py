"""The report, as a file and in a browser."""

import base64
import io
import json
import re
import shutil
from pathlib import Path

import dask.array
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from lxml import html
from PIL import Image

import xdownscale as xd
from tests.verification.builders import field, rain
from xdownscale import errors
from xdownscale.plotting.canvas import LEVEL_COLOURS

SCRIPT = "</script><script>document.title='ran'</script>{{ 7 * 7 }}'\""
LIMITS = {"yellow": "30 mm", "red": "90 mm"}
RULE = xd.Rule("tp", above=LIMITS, window="12h", name=SCRIPT)
HEAT = xd.Rule("t2m", above={"yellow": "86 degF"})
REGIONS = {
    "west": (10, -0.2, 10.5, 0.2),
    SCRIPT: (10.5, -0.2, 11, 0.2),
    "=SUM(A1)": (50, 0, 51, 1),
}


def run(east=(0, 0, 40, 60, 0, 0), members=(1, 1, 1, 0.5), start="2023-05-16"):
    """Six steps of 6 h: rain in the eastern half, scaled for each member, and 20 to 35 °C."""
    half = np.ones((4, 1)) * (np.arange(10) >= 5)
    lead = np.arange(1, len(east) + 1) * np.timedelta64(6, "h")
    warmth = np.linspace(293.15, 308.15, len(east))[:, None, None] + 0 * half
    dims = ("lead_time", "lat", "lon")
    data = {
        "tp": (
            ("member", *dims),
            np.multiply.outer(np.outer(members, east), half),
            {"units": "mm"},
        ),
        "t2m": (dims, warmth, {"units": "K"}),
    }
    grid = {"lat": np.arange(4) / 10 - 0.15, "lon": np.arange(10) / 10 + 10.05}
    coords = {"lead_time": lead, "init_time": np.datetime64(start, "ns"), **grid}
    return xr.Dataset(data, coords).ews.standardize(accumulation="6h")


class Page:
    def __init__(self, folder, **parts):
        self.path = xd.report(folder / "page.html", **parts)
        self.tree = html.fromstring(self.path.read_text(encoding="utf-8"))

    def texts(self, path):
        return [" ".join(one.text_content().split()) for one in self.tree.xpath(path)]

    def text(self, name):
        return self.texts(f"//*[@id='{name}']")[0]

    @property
    def data(self):
        return json.loads(self.tree.get_element_by_id("data").text)

    def map(self, title, step, choice=0):
        """For the middle row of a map, each pixel's range in its legend; and the map's time."""
        (figure,) = self.tree.xpath(f"//figure[@data-map][starts-with(figcaption/b, '{title}')]")
        script = json.loads(figure.get("data-map"))
        swatches = figure.xpath("p[@class='scale']/i")
        labels = [one.text_content() for one in swatches] + [""]
        ranges = {one.get("style")[-7:]: labels[n : n + 2] for n, one in enumerate(swatches)}
        image = picture(self.data["pictures"][script["pictures"][choice][step]])
        row = image[len(image) // 2]
        return [ranges[colour] for colour in row[[len(row) // 4, -len(row) // 4]]], script["when"][
            step
        ]


def picture(url):
    pixels = np.array(Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))).convert("RGB"))
    codes, index = np.unique(pixels @ np.array([65536, 256, 1]), return_inverse=True)
    return np.array([f"#{code:06x}" for code in codes])[index].reshape(pixels.shape[:2])


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    forecast = run().assign_attrs(history=f"made by {SCRIPT}")
    return Page(
        tmp_path_factory.mktemp("report"),
        forecast=forecast,
        warnings=xd.warn(forecast, [HEAT, RULE], regions=REGIONS),
        previous=xd.warn(run([0] * 6), RULE, regions=REGIONS),
        scores=xd.verify({SCRIPT: field([1, 40, 100])}, field([0, 1, 1]), metrics="mae", by="time"),
        title=f"</title>{SCRIPT}",
        timezone="Europe/Rome",
    )


def test_the_page_is_self_contained_and_names_stay_text(page):
    links = page.tree.xpath("//@src | //@href")
    assert links
    assert all(url.startswith(("data:", "#")) for url in links)
    assert len(page.tree.xpath("//script")) == 2
    assert page.texts("//title") == [f"</title>{SCRIPT}"]
    assert f"made by {SCRIPT}" in page.text("provenance")
    assert page.texts("//*[@id='scorecard']//td")[:5] == ["tp", "mae (mm)", "1.0", "39.0", "99.0"]
    assert not plt.get_fignums()


def test_the_worst_warning_comes_first_in_local_time(page):
    assert page.texts("//*[@id='headline']/h2") == [f"Red {SCRIPT} warning: {SCRIPT}"]
    assert page.texts("//*[@id='headline']//dd")[:2] == [
        "Tue 16 May 14:00 to Wed 17 May 02:00 CEST",
        "75% share of members that reach 90 mm (red)",
    ]
    assert page.tree.xpath("//*[@id='places']/path/@class") == ["unknown", "yellow", "red"]
    rain_row = page.texts("(//*[@class='grid'])[1]//tbody/tr[1]/*")
    assert rain_row == [SCRIPT, "red 75%", "red 75% to 02:00"]
    assert "Peak 95 °F" in page.text("warnings")


def test_maps_show_the_rules_window_and_its_chance(page):
    # The members' 12 h totals are 100, 100, 100 and 50 mm.
    assert page.map("Total precipitation in 12 h", 2)[0] == [["", "0.1"], ["100", "150"]]
    assert page.map("Share of members", 2, choice=1)[0] == [["", "0"], ["70", "90"]]
    assert page.map("Share of members", 2, choice=0)[0][1] == ["90", ""]
    assert page.map("Precipitation", 2) == (
        [["", "0.1"], ["30", "50"]],
        "Tue 16 May 14:00 to 20:00 CEST",
    )


def test_maps_of_one_moment_share_their_time(page):
    moment = page.data["when"].index("Tue 16 May 14:00 to 20:00 CEST")
    scripts = map(json.loads, page.tree.xpath("//@data-map"))
    assert {one["when"][one["at"][moment]] for one in scripts} == {
        "Tue 16 May 14:00 CEST",
        "Tue 16 May 14:00 to 20:00 CEST",
    }


def test_colours_mean_the_same_in_every_run(page, tmp_path):
    other = run([1] * 6)
    other["t2m"] = other["t2m"].copy(data=other["t2m"].values - 30)
    scales = [
        [html.tostring(one) for one in one.tree.xpath("//*[@class='scale']")[-2:]]
        for one in (page, Page(tmp_path, forecast=other))
    ]
    assert scales[0] == scales[1] != []


def test_what_changed_is_judged_at_the_same_times(tmp_path):
    def warned(*east, **options):
        return xd.warn(run(east, [1], **options), xd.Rule("tp", above=LIMITS), regions=REGIONS)

    before = warned(99, 40, 99, 99, 40, 40)
    now = warned(40, 40, 0, 99, np.nan, 40, start="2023-05-16T06")
    now["level"][0, 4, 0] = 0  # the west stays known
    found = Page(tmp_path, warnings=now, previous=before).texts("//*[@id='changes']//li")
    assert [line.replace(f"{SCRIPT}, rain ", "") for line in found] == [
        "Raised Wed 17 May 00:00 to 06:00 UTC yellow to red",
        "Lowered Tue 16 May 12:00 to 18:00 UTC red to yellow",
        "Withdrawn Tue 16 May 18:00 to Wed 17 May 00:00 UTC red to none",
        "New Wed 17 May 12:00 to 18:00 UTC not covered to yellow",
    ]  # the yellow stands where the new run has a gap
    assert "no change" in Page(tmp_path, warnings=now, previous=now).text("headline")
    dropped = Page(tmp_path, warnings=now.sel(region="west"), previous=now)
    assert "no longer known" in dropped.text("headline")


def test_days_follow_the_local_clock_when_it_changes(tmp_path):
    hours = field(np.zeros((72, 2, 2)))
    hours = hours.assign_coords(time=xr.date_range("2023-10-27T23", periods=72, freq="h"))
    found = Page(tmp_path, warnings=xd.warn(hours, RULE), timezone="Europe/Rome").data["days"]
    assert [day for _, day in found] == ["Sat 28 Oct", "Sun 29 Oct", "Mon 30 Oct"]
    assert np.diff([start for start, _ in found]).tolist() == [24 * 3600, 25 * 3600]


def test_unknown_is_never_called_safe(tmp_path):
    dry = xd.warn(run([0] * 6), RULE, regions=REGIONS)
    for places, headline in (
        ([0], "No warning"),
        ([0, 2], "No warning where there is data"),
        ([2], "Level unknown"),
    ):
        found = Page(tmp_path, warnings=dry.isel(region=places))
        assert found.texts("//*[@id='headline']/h2") == [headline]


def test_one_red_cell_among_many_is_on_the_map(tmp_path):
    values = np.zeros((2, 500, 500), "f4")
    values[0, 351, 100] = 100
    found = Page(tmp_path, warnings=xd.warn(field(values), xd.Rule("tp", above=LIMITS)))
    assert "Red rain warning" in found.text("headline")
    assert "from a single run" in found.text("headline")
    image = picture(found.tree.xpath("//*[@id='overview']//image/@href")[0])
    assert len(image) < 500
    assert (image == LEVEL_COLOURS["red"]).sum() == 1


@pytest.mark.parametrize(
    ("height", "headline"),
    [(200, "Level unknown"), (None, "Level unknown"), (0, "No warning"), (np.nan, "No warning")],
)
def test_cells_that_never_have_data_are_green_only_as_sea_or_masked(tmp_path, height, headline):
    data = run()[["tp"]]
    data = data.where(data.lon < 10.5)  # all the rain fell in the half that is now missing
    if height is not None:
        heights = np.tile(np.where(data.lon < 10.5, 100, height), (4, 1))
        data = data.assign_coords(elevation=(("lat", "lon"), heights, {"units": "m"}))
    found = Page(tmp_path, warnings=xd.warn(data, xd.Rule("tp", above=LIMITS)))
    assert found.texts("//*[@id='headline']/h2") == [headline]


def test_5000_stations_stay_short_and_none_is_lost(tmp_path):
    rng, names = np.random.default_rng(0), [f"gauge {n}" for n in range(5000)]
    coords = {"time": xr.date_range("2023-05-16", periods=9, freq="6h"), "station": names}
    coords |= {key: ("station", rng.uniform(40, 50, 5000)) for key in ("lat", "lon")}
    values = rng.gamma(0.5, 20, (4, 9, 5000))
    gauges = xr.DataArray(values, coords, ("member", "time", "station"), "tp", {"units": "mm"})
    found = Page(tmp_path, forecast=gauges, warnings=xd.warn(gauges, RULE))
    assert len(found.tree.xpath("//*[@id='overview']//tbody/tr[not(@class)]")) == 12
    assert set(re.findall(r"gauge \d+", found.text("warnings"))) == set(names)
    assert found.path.stat().st_size < 3e6


def test_a_lazy_ensemble_is_computed_once(tmp_path):
    forecast, calls = run(), []
    values = dask.array.from_array(forecast["tp"].values, (2, 3, -1, -1))
    counted = values.map_blocks(lambda x: calls.append(1) or x, meta=np.empty((0,) * 4))
    lazy = forecast.assign(tp=forecast["tp"].copy(data=counted))
    pages = [
        Page(tmp_path, forecast=one, warnings=xd.warn(one, [RULE, HEAT], regions=REGIONS)).data
        for one in (lazy, forecast)
    ]
    assert len(calls) == values.npartitions
    assert pages[0] == pages[1]


def test_each_part_can_stand_alone(tmp_path):
    cells, forecast = field(rain((3, 4, 10), 0)), run()
    by_region = xd.warn(forecast, [RULE, HEAT], regions=REGIONS)
    model_days = xr.date_range("2050-02-29", periods=3, calendar="360_day", use_cftime=True)
    plain = xd.Rule("tp", above=LIMITS)
    saved = xr.load_dataset(Path(__file__).parents[1] / "stored/warnings-0.1/regions.nc")
    for part, expected in (
        ({"forecast": forecast.isel(lead_time=0)}, "Tue 16 May 00:00 to 06:00 UTC"),
        ({"forecast": cells.assign_coords(time=model_days)}, "30 Feb"),
        ({"forecast": forecast, "warnings": xd.warn(forecast, RULE)}, "warning: 50% of the area"),
        ({"forecast": forecast, "warnings": by_region.isel(rule=0, region=1, lead_time=2)}, "Red"),
        ({"forecast": forecast["t2m"], "warnings": by_region}, "needs 'tp'"),
        ({"forecast": forecast, "warnings": saved, "previous": saved}, "Peak 36.9 °C"),
        ({"warnings": xd.warn(xd.aggregate(forecast, REGIONS), RULE)}, "Red"),
        ({"warnings": xd.warn(forecast.isel(lat=0, lon=9), RULE)}, "Red"),
        ({"scores": xd.verify(cells, cells, by="space", metrics="mae")}, "median over the cells"),
        ({"forecast": xd.coarsen(cells[:1], 2)}, "Made from coarsened data"),
        ({"warnings": xd.warn(xd.coarsen(cells, 2), plain)}, "Made from coarsened data"),
    ):
        assert expected in Page(tmp_path, **part).texts("//body")[0]


def test_a_failure_leaves_the_old_page(tmp_path):
    path = tmp_path / "page.html"
    path.write_text("old")
    with pytest.raises(errors.TooLargeError, match="limit is 400"):
        xd.report(path, forecast=field(np.zeros((401, 2, 2))))
    for options, message in (
        ({}, "nothing to report"),
        ({"warnings": run()}, "Found no warnings"),
        ({"forecast": run(), "timezone": "Rome"}, "Unknown timezone"),
        ({"forecast": run(), "previous": run()}, "Pass warnings= too"),
    ):
        with pytest.raises(errors.InputError, match=message):
            xd.report(path, **options)
    assert path.read_text() == "old"


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if chromium is None:
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        started = driver.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        yield started
        started.close()


@pytest.fixture
def tab(browser, page):
    """The page on a phone's screen, which must raise no error and ask for nothing else."""
    opened, problems, requests = browser.new_page(offline=True), [], []
    opened.set_viewport_size({"width": 390, "height": 700})
    opened.on("pageerror", problems.append)
    opened.on("console", lambda message: problems.append(message.text))
    opened.on("request", lambda request: requests.append(request.url))
    opened.goto(page.path.as_uri())
    yield opened
    assert opened.title() == f"</title>{SCRIPT}"
    opened.close()
    assert problems == []
    assert [url for url in requests if not url.startswith("data:")] == [page.path.as_uri()]


def chosen(tab):
    """The place, and what the page says of its rain."""
    return [tab.text_content(f"#hazard-1 .{part}") for part in ("chosen", "reading")]


def test_choosing_by_mouse(tab):
    headline = tab.locator("#headline").bounding_box()
    assert headline["y"] + headline["height"] < 700
    assert tab.evaluate("document.documentElement.scrollWidth") == 390
    assert chosen(tab) == [
        SCRIPT,
        "Tue 16 May 14:00 to 20:00 CEST: red, 100 mm (members 50 mm to 100 mm); "
        "share of members that reach yellow 100%, red 75%.",
    ]
    assert tab.locator("#hazard-1 .chart .limit").count() == 2
    images = tab.locator("#hazard-1 image[href]")
    before = [one.get_attribute("href") for one in images.all()]
    tab.click("#places path[data-place='0']")
    assert chosen(tab)[0] == "west"
    tab.click("#hazard-1 .chart", position={"x": 105, "y": 80})
    assert chosen(tab)[1].startswith("Tue 16 May 02:00 to 08:00 CEST: no warning, 0 mm")
    assert len(before) == 2
    assert not {*before} & {one.get_attribute("href") for one in images.all()}
    assert tab.locator("#hazard-1 .places .red").count() == 0
    tab.locator(".grid button.red").last.click()
    assert chosen(tab)[1].startswith("Tue 16 May 20:00 to Wed 17 May 02:00 CEST: red")
    assert tab.locator("#hazard-1 .places .red").count() == 1
    tab.get_by_role("button", name="Play").click()
    tab.wait_for_selector("#position:has-text('Wed 17 May 02:00 to 08:00')")


def test_choosing_by_keyboard(tab):
    for _ in range(3):  # past the link to the changes, to the second day of the first row
        tab.keyboard.press("Tab")
    tab.keyboard.press("Enter")
    assert chosen(tab)[1].startswith("Tue 16 May 20:00")
    tab.get_by_label("Region", exact=True).focus()
    tab.keyboard.type("=S")
    for key in ("Tab", "Home", "ArrowRight"):
        tab.keyboard.press(key)
    assert chosen(tab) == ["=SUM(A1)", "Tue 16 May 08:00 to 14:00 CEST: unknown."]
