"""The shipped model after real forecasts of heavy monsoon rain, which the forecast alone picks."""

import numpy as np
import pytest

import xdownscale as xd


@pytest.fixture(scope="module")
def monsoon(data_dir):
    """Days 1 and 2 of the training period: the IFS, its members, and what IMERG saw."""
    runs = xd.open_dataset(data_dir / "pairs/ifs_india_rain.nc")
    seen = xd.open_dataset(data_dir / "pairs/imerg_india_rain.nc")
    runs = runs.sel(init_time=slice("2026-08-03")).isel(lead_time=[0, 1])
    runs = xd.crop(runs, seen).load()
    truth = xd.regrid(seen, runs, method="nearest")["tp"].sel(time=runs["valid_time"]).variable
    raw = runs["tp"].where(truth.notnull())
    return raw, xd.calibrate(runs, seed=0)["tp"].where(raw.notnull()), truth.compute()


def mean_where(values, chosen):
    assert chosen.sum() > 100
    return float(values.where(chosen).mean())


def test_widespread_extreme_rain_keeps_about_the_share_that_falls(monsoon):
    raw, members, truth = monsoon
    around = np.sqrt(raw).rolling(lat=5, lon=5, center=True, min_periods=1).mean()
    chosen = (raw >= 81) & (around > 0.9 * np.sqrt(raw))
    assert mean_where(members.mean("member"), chosen) == pytest.approx(
        mean_where(0 * raw + truth, chosen), rel=0.15
    )


def test_high_chances_of_heavy_rain_come_true(monsoon):
    raw, members, truth = monsoon
    chance = (members >= 60).mean("member")
    came_true = mean_where(0 * raw + (truth >= 60), chance >= 0.2)
    assert mean_where(chance, chance >= 0.2) == pytest.approx(came_true, abs=0.1)
