"""
From a forecast to a warning
============================

The whole chain, offline, on a heat wave in Idaho. The input is the HRRR model's 3 km temperature
coarsened to 24 km, and the truth is HRRR itself. The forecaster is persistence, which needs no
download; with a global ERA5 state, leave ``model`` out to get FourCastNet.

It writes ``early_warning.png`` and ``early_warning.html`` in the current folder.
"""

import xdownscale as xd

coarse = xd.load_sample("idaho-heat-coarse")
truth = xd.load_sample("idaho-heat")

forecast = coarse.ews.forecast(
    steps=16,
    model=xd.Persistence(step="1h"),
    init_time="2018-07-23T00",
    variables=["t2m", "elevation"],
)
fine = forecast.ews.downscale(truth.elevation)
bicubic = forecast.ews.downscale(truth.elevation, model="bicubic")

# %%
# Most of the error left here is the forecast's: the second night was not like the first.

scores = xd.verify({"terrain": fine, "bicubic": bicubic}, truth, by=[])
print(xd.scorecard(scores))

figure = fine.ews.plot.compare(
    truth, label="terrain", others={"bicubic": bicubic, "24 km forecast": forecast}, lead_time="1h"
)
figure.savefig("early_warning.png", dpi=110)

# %%
# The thresholds and the two boxes are for illustration.

heat = xd.Rule("t2m", above={"yellow": "30 degC", "orange": "33 degC"}, min_area=0.25)
regions = {
    "Snake River plain": (-116.9, 43.2, -116.0, 43.8),
    "Owyhee Mountains": (-116.9, 42.5, -116.3, 43.05),
}
warnings = fine.ews.warn([heat], regions=regions)
print(xd.warning_table(warnings).to_string())
xd.report("early_warning.html", forecast=fine, warnings=warnings, scores=scores)
