"""A run that starts in the middle of an event, or has gaps: all its outputs say the same."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from lxml import html

import xdownscale as xd
from tests.alerts.test_cap import ISSUER, REGIONS, hour, shown
from tests.verification.builders import field

LIMITS = {"yellow": 40, "red": 90}
TOTAL = xd.Rule("tp", above=LIMITS, window="4h")
LETTERS = {"none": ".", "yellow": "Y", "red": "R", "unknown": "?"}
NAN = np.nan


def rain(amounts, start=0, step="1h"):
    first = hour(start) + pd.Timedelta(step)
    data = field(np.multiply.outer(amounts, np.ones((2, 2))), start=first, freq=step)
    return data.ews.standardize(init_time=hour(start), accumulation=step)


def by_hour(rows, start):
    """A letter for each hour of some spells, from the hour ``start`` to the eighth."""
    sides = [[pd.Timestamp(row[k]).tz_localize(None) for k in ("onset", "end")] for row in rows]
    return "".join(
        LETTERS[row["level"]]
        for number in range(start, 8)
        for row, (onset, end) in zip(rows, sides, strict=True)
        if onset <= hour(number) < end
    )


def listed(warnings, start):
    return by_hour(xd.warning_table(warnings).to_dict("records"), start)


def page(folder, **parts):
    tree = html.fromstring(xd.report(folder / "page.html", **parts).read_text(encoding="utf-8"))
    levels = json.loads(tree.get_element_by_id("data").text)["hazards"][0]["level"][0]
    return tree.get_element_by_id("headline").text_content(), levels


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        # 60 mm have fallen, and the last 30 are still to come.
        ([30, 30, 15, 15, 0, 0, 0, 0], [15, 15, 0, 0, 0, 0], "RRY..."),
        ([30, 30, 15, 15, 0, 0, 0, 0], [0, 0, 0, 0, 0, 0], "......"),  # the rain has stopped
        ([20, 20, 5, 5, 0, 0, 0, 0], [50, 50, 0, 0, 0, 0], "RRRRY."),  # it can be raised
        # The red was a forecast that the run can judge, but it hid a yellow that is under way.
        ([20, 20, 5, 5, 0, 0, 90, 0], [5, 5, 0, 0, 0, 0], "YYY..."),
        ([0, 0, 0, 0, 0, 90, 0, 0], [5, 5, 0, 0, 0, 0], "......"),  # it had not begun
        ([0, 0, 0, 0, 0, 0, 0, 90], [0, 0, 0, 0, 0, NAN], "..RRRR"),
        ([0, 0, 0, 0, 0, 0, 0, 90], [0, 0, 0, 0, 45, NAN], ".YRRRR"),
    ],
)
def test_every_output_shows_the_same_levels(tmp_path, first, second, expected):
    last = xd.warn(rain(first), TOTAL, regions=REGIONS)
    alone = xd.warn(rain(second, 2), TOTAL, regions=REGIONS)
    warnings = xd.warn(rain(second, 2), TOTAL, regions=REGIONS, previous=last)

    assert listed(warnings, 2) == expected
    assert LETTERS[warnings["status"].item()] == max(expected, key=".YR".index)
    rows = pd.read_csv(xd.to_csv(warnings, tmp_path / "w.csv")).to_dict("records")
    assert by_hour(rows, 2) == expected
    (feature,) = json.loads(xd.to_geojson(warnings, tmp_path / "w.json").read_text())["features"]
    assert by_hour(feature["properties"]["spells"], 2) == expected
    for number, new in enumerate((alone, warnings)):
        levels = page(tmp_path, warnings=new, previous=last)[1]
        assert "".join(".Y.R"[n] for n in np.broadcast_to(levels, 6)) == expected
        folder = tmp_path / str(number)
        for start, run in ((0, last), (2, new), (2, new)):
            sent = xd.to_cap(run, folder, previous=folder, sent=hour(start), **ISSUER)
        assert (shown(folder, 2, 8)[2:], sent) == (expected, [])


def test_a_warning_stands_through_several_runs_with_its_own_figures(tmp_path):
    amounts, warnings = [60, 10, 10, 10, 0, 0, 0, 0], None
    for start in (0, 1, 2, 2):  # the last is a second try
        data = rain(amounts[start:], start)
        warnings = xd.warn(data, TOTAL, regions=REGIONS, previous=warnings)
        warnings = xr.load_dataset(warnings.to_netcdf(engine="h5netcdf"), decode_timedelta=True)
    red, none = xd.warning_table(warnings).to_dict("records")
    assert (red["level"], red["end"], red["peak"], red["area"]) == ("red", hour(4), 90, 1)
    assert red["remark"].startswith("stands from an earlier run")
    assert (none["level"], none["remark"]) == ("none", "")
    assert warnings["standing"].values.ravel().tolist() == [True] * 2 + [False] * 4
    assert warnings["possible_level"].values.ravel().tolist() == [3] * 2 + [0] * 4
    whole = warnings.sel(severity="red").squeeze()
    assert (whole["highest_level"], whole["peak"]) == (3, 90)
    assert (whole["onset"], whole["end"]) == (hour(2), hour(4))
    assert "It stands from an earlier run" in page(tmp_path, warnings=warnings)[0]


def test_a_message_that_has_expired_shows_that_the_event_was_under_way(tmp_path):
    for start, sent, amounts in ((0, 0, [60, 20, 10, 5, 5, 0, 0, 0]), (2, 4, [10, 5, 5, 0, 0, 0])):
        warnings = xd.warn(rain(amounts, start), TOTAL, regions=REGIONS)
        xd.to_cap(warnings, tmp_path, previous=tmp_path, sent=hour(sent), **ISSUER)
    assert shown(tmp_path, 4, 8)[4:] == "Y..."


def test_cells_stand_one_by_one_and_lazily(tmp_path):
    west = xr.DataArray([1, 0], dims="lon")
    first = rain([30, 30, 15, 15, 0, 0]).where(west, 0)
    last, data = xd.warn(first, TOTAL), rain([15, 15, 0, 0], 2)
    warnings = xd.warn(data.chunk(lead_time=1), TOTAL, previous=last.isel(lat=[1, 0]))
    assert warnings["level"].chunks
    assert warnings["level"].values[0, :, 0].T.tolist() == [[3, 3, 1, 0], [0] * 4]
    xr.testing.assert_equal(warnings.compute(), xd.warn(data, TOTAL, previous=last))
    headline = page(tmp_path, warnings=xd.warn(data, TOTAL), previous=last)[0]
    assert "Red rain warning" in headline
    assert "stands from an earlier run" in headline


def test_places_and_rules_are_matched_by_name_and_steps_by_time():
    both = {"hills": REGIONS["coast"], **REGIONS}
    other = xd.Rule("tp", above=LIMITS, window="4h", name="another")
    last = xd.warn(rain([30, 30, 15, 15, 0, 0, 0, 0]), TOTAL, regions=REGIONS)
    warnings = xd.warn(rain([30, 0, 0], 2, "2h"), [other, TOTAL], regions=both, previous=last)
    assert listed(warnings.sel(rule="rain 4h", region="coast"), 2) == "RR...."
    assert (warnings["level"] > 0).sum() == 1
    assert not xd.warn(rain([15, 15, 0, 0], 2), TOTAL, previous=last)["standing"].any()


def test_the_window_of_a_further_condition_counts():
    rule = xd.Rule("tp", above={"red": 10}, also=TOTAL)
    last = xd.warn(rain([30, 30, 15, 15, 0, 0, 0, 0]), rule, regions=REGIONS)
    assert listed(last, 0)[:3] == "RRR"
    warnings = xd.warn(rain([15, 15, 0, 0, 0, 0], 2), rule, regions=REGIONS, previous=last)
    assert listed(warnings, 2) == listed(last, 2)


@pytest.mark.parametrize(("calibrated", "chance"), [((1, 1), 0.75), ((0, 0), 0.75), ((0, 1), NAN)])
def test_a_share_of_members_does_not_become_a_probability(calibrated, chance):
    warnings, members = None, xr.DataArray([1, 1, 1, 0], dims="member")
    for start, model in zip((0, 2), calibrated, strict=True):
        data = rain([30, 30, 15, 15, 0, 0][start:], start).where(members, 0)
        data = data.assign_attrs({"calibrated_by": "a model"} if model else {})
        warnings = xd.warn(data, TOTAL, regions=REGIONS, previous=warnings)
    row = xd.warning_table(warnings).iloc[0]
    np.testing.assert_equal((row["level"], row["probability"]), ("red", chance))


@pytest.mark.parametrize(
    ("amounts", "previous", "expected"),
    [
        # The second run moves the red's onset, but by then that hour is past and nothing is sent.
        ([[0, 90, 0, 0, 0, 90, 0], [0, 5, 0, 40, 45, 0], [5, 0, 0, 40, 0]], 1, "YYYY."),
        ([[0] * 7, [80, 10, 0, 0, 0, 0], [10, 0, 0, 0, 0]], 0, "RR..."),
    ],
)
def test_messages_follow_the_warnings_unless_those_missed_a_run(
    tmp_path, amounts, previous, expected
):
    runs = []
    for start, own in enumerate(amounts):
        last = runs[previous] if start == 2 else None
        runs.append(xd.warn(rain(own, start), TOTAL, regions=REGIONS, previous=last))
        xd.to_cap(runs[-1], tmp_path, previous=tmp_path, sent=hour(start + 1), **ISSUER)
    assert shown(tmp_path, 3, 8)[3:] == expected


def test_a_run_keeps_its_dimensions_and_several_runs_are_refused():
    last = xd.warn(rain([30, 30, 15, 15, 0, 0]), TOTAL, regions=REGIONS)
    runs = xr.concat(
        [rain([15, 15, 0, 0], n) for n in (2, 3)], "init_time", coords="different", compat="equals"
    )
    one = runs.isel(init_time=[0])
    alone, warnings = (xd.warn(one, TOTAL, regions=REGIONS, previous=x) for x in (None, last))
    assert {k: x.dims for k, x in alone.items()} == {k: warnings[k].dims for k in alone}
    assert listed(warnings, 2) == "RRY."
    with pytest.raises(xd.errors.InputError, match="2 forecasts"):
        xd.warn(runs, TOTAL, regions=REGIONS, previous=last)
