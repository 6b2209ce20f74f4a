"""Values are checked while they are scored, or before if matching them could hide a fault."""

import numpy as np
import pytest

import xdownscale as xd
from tests.verification.builders import field
from xdownscale import errors


def hourly(value, steps=6, freq="h"):
    return field(np.full((steps, 3, 4), value, np.float32), freq=freq, start="2023-05-16T06")


@pytest.mark.parametrize("metrics", ["rmse", "spearman", "fss"])
@pytest.mark.parametrize("by", [[], "space"])
@pytest.mark.parametrize("lazy", [None, "forecast", "truth"])
@pytest.mark.parametrize("spoilt", ["forecast", "truth", "baseline"])
def test_a_no_data_code_is_refused_in_any_input(spoilt, lazy, by, metrics):
    given = {name: hourly(1) for name in ("forecast", "truth", "baseline")}
    given[spoilt].values[-1, -1, -2:] = np.nan, -999
    if lazy:
        given[lazy] = given[lazy].chunk(time=2)
    with pytest.raises(errors.UnitsError, match="missing=-999"):
        xd.verify(**given, metrics=metrics, by=by).compute()


def test_a_code_is_refused_although_the_total_that_holds_it_is_plausible():
    truth = hourly(20, 13)
    truth[3, 0, 0] = -9
    with pytest.raises(errors.UnitsError, match="-9"):
        xd.verify(hourly(120, 3, "6h"), truth)


@pytest.mark.parametrize("forecast", [hourly(2), hourly(2, 3, "6h")], ids=["as it is", "summed"])
def test_rain_that_packing_left_below_zero_is_scored_as_none(forecast):
    truth = hourly(-0.25, 13)
    assert xd.verify(forecast, truth, metrics="bias")["tp_bias"].item() == pytest.approx(2)
    assert (truth == -0.25).all()
