import numpy as np
import pytest

import xdownscale as xd
from tests.verification.builders import field, runs
from xdownscale import errors, verify_warnings

RULE = xd.Rule("tp", above={"yellow": 30, "red": 90})
COUNTS = ["hits", "misses", "false_alarms", "correct_negatives", "unknown"]
BOX = {"box": (10, -0.1, 10.2, 0.1)}


@pytest.mark.parametrize("regions", [None, BOX])
def test_counts(regions):
    said, seen = (
        xd.warn(field(np.multiply.outer(x, np.ones((2, 2)))), RULE, regions=regions)
        for x in ([100, 40, 0, 40, 0, np.nan, 0], [100, 100, 0, 0, 40, 100])
    )
    result = verify_warnings(said, seen).isel(lat=0, lon=0, missing_dims="ignore").squeeze()
    assert [result[name].sel(severity="yellow") for name in COUNTS] == [2, 1, 1, 1, 2]
    assert [result[name].sel(severity="red") for name in COUNTS] == [1, 1, 0, 3, 2]
    yellow = result.sel(severity="yellow")
    assert [yellow[name] for name in ("pod", "far", "csi")] == pytest.approx([2 / 3, 1 / 3, 0.5])
    assert (yellow["events"], yellow["events_warned"]) == (2, 1)
    assert np.isnan(yellow["lead_hours"])


def test_lead_time_is_from_the_first_run_that_warned():
    truth = field([0, 0, 0, 0, 0, 100, 100, 0])  # the spell begins at 05:00
    forecasts = runs(truth, [1, 2, 3], 4)  # issued at 02:00, 03:00 and 04:00
    forecasts[0] = 0
    result = verify_warnings(xd.warn(forecasts, RULE), xd.warn(truth, RULE))
    red = result.sel(severity="red").squeeze()
    assert (red["lead_hours"], red["events"], red["hits"], red["misses"]) == (2, 1, 4, 1)


def test_sets_that_do_not_match():
    hourly = field(np.zeros((12, 2, 2)))
    seen = xd.warn(hourly, RULE)
    with pytest.raises(errors.IntervalError, match="shorter steps"):
        verify_warnings(xd.warn(hourly.ews.accumulate("6h"), RULE), seen)
    with pytest.raises(errors.IntervalError, match="no step in common"):
        verify_warnings(xd.warn(field(hourly.values, start="2001-01-01"), RULE), seen)
    with pytest.raises(errors.GridError, match="same regions"):
        verify_warnings(xd.warn(hourly, RULE, regions=BOX), seen)
    with pytest.raises(errors.InputError, match="same rules"):
        verify_warnings(seen.assign_coords(rule=["other"]), seen)
    with pytest.raises(errors.InputError, match="warn returned"):
        verify_warnings(seen, hourly)
