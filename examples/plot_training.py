"""
Fit a downscaler to a region
============================

Fine-tune the shipped model on Idaho's first day, and test it on the next morning. The budget is
kept to a few seconds here; give a real region ``max_time="10min"``.
"""

import matplotlib.pyplot as plt

import xdownscale as xd

fine = xd.load_sample("idaho-heat")[["t2m", "elevation"]]
past, later = fine.isel(time=slice(28)), fine.isel(time=slice(28, None))

model = xd.load_model("terrain").fit(None, past, factor=8, max_steps=150)
model.history["validation"].plot()

# %%
# The hours of the test were used neither to train nor to decide when to stop.

coarse = later.ews.coarsen(8)
models = {"bicubic": "bicubic", "shipped": "terrain", "fitted": model}
forecasts = {name: coarse.ews.downscale(fine.elevation, model=m) for name, m in models.items()}
print(xd.scorecard(xd.verify(forecasts, later, metrics=["bias", "mae", "rmse"])))
plt.show()
