"""
Rain warnings from an ensemble
==============================

Hurricane Florence's rain, coarsened to 32 km and downscaled to ten members. The input already
knows the weather, so the members hold only the uncertainty inside each coarse cell.
"""

import tempfile
from pathlib import Path

import matplotlib.pyplot as plt

import xdownscale as xd

truth = xd.load_sample("florence")
coarse = xd.load_sample("florence-coarse")
members = coarse.ews.downscale(truth.elevation, members=10, seed=0)
bicubic = coarse.ews.downscale(truth.elevation, model="bicubic")

# %%
# Is the ensemble calibrated, and does it reach the extremes?

metrics = ["crps", "brier", "reliability", "rank_histogram"]
scores = members.ews.verify(truth, metrics=metrics, thresholds=["10 mm"])
figure, axes = plt.subplots(2, 2, figsize=(10, 8), layout="tight")
scores.ews.plot.reliability(ax=axes[0, 0])
scores.ews.plot.rank_histogram(ax=axes[0, 1])
members.ews.plot.qq(truth, label="members", others={"bicubic": bicubic}, ax=axes[1, 0])
members.ews.plot.meteogram(lat=34.72, lon=-77.0, truth=truth, ax=axes[1, 1])

# %%
# Levels for each cell, and for regions. The thresholds and boxes are for illustration. The last
# box lies mostly outside the data, so its level is unknown.

rain = xd.Rule(
    "tp", above={"yellow": "30 mm", "orange": "60 mm", "red": "90 mm"}, window="6h", min_area=0.1
)
regions = {
    "coast": (-78.0, 34.2, -76.8, 35.0),
    "north": (-78.0, 35.4, -76.8, 36.2),
    "inland": (-79.2, 34.4, -78.4, 35.2),
    "far west": (-81.0, 35.0, -79.6, 36.0),
}
warnings = members.ews.warn(rain, regions=regions)
print(xd.warning_table(warnings))

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.5), layout="tight")
members.ews.warn(rain).ews.plot.warnings(regions=regions, ax=left)
warnings.ews.plot.warnings(ax=right)

# %%
# Count the hours at each level against the warnings that the truth gives, and export.

counts = xd.verify_warnings(warnings, truth.ews.warn(rain, regions=regions))
print(counts[["hits", "misses", "false_alarms"]].sum(["rule", "region"]).to_pandas())

with tempfile.TemporaryDirectory() as folder:
    messages = xd.to_cap(warnings, folder)
    xd.report(Path(folder, "report.html"), warnings=warnings, scores=scores)
print(len(messages), "CAP messages")
plt.show()
