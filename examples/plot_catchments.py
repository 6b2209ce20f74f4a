"""
Catchment series for an impact model
====================================

Hurricane Florence's rain, as one series for each catchment, in the names and units that a
rainfall-runoff model wants. The outlines are for illustration, and are not real catchments.
"""

import matplotlib.pyplot as plt
import shapely

import xdownscale as xd

rain = xd.load_sample("florence")[["tp"]]
catchments = {
    "coastal": shapely.Polygon([(-77.9, 34.2), (-76.9, 34.7), (-77.2, 35.1), (-78.0, 34.8)]),
    "northern": shapely.Polygon([(-77.0, 35.2), (-77.1, 35.7), (-78.3, 36.0), (-78.2, 35.4)]),
    "inland": shapely.Point(-78.8, 34.8).buffer(0.3),
}

# %%
# Each cell counts by its area inside the outline. ``coverage`` is the share of each catchment
# that lies on the grid. For your own outlines, use ``xd.read_regions``.

series = rain.ews.aggregate(catchments)
print(series.coverage.to_pandas())

# %%
# Whole six-hour windows, as a rate. ``table.to_csv(path)`` would save it.

rates = series.tp.ews.accumulate("6h").ews.convert(names={"tp": "P"}, units="mm/h")
table = rates.to_pandas().dropna()
print(table.round(2))

# %%

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.5), layout="tight")
rain.ews.plot.map("tp", time="2018-09-14T12", regions=catchments, ax=left)
series.tp.cumsum("time").to_pandas().plot(ax=right, ylabel="Rain so far (mm)", xlabel="Time (UTC)")
