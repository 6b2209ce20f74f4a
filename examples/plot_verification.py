"""
Verify downscaled temperature
=============================

Two hot days in Idaho. The input is the truth, coarsened to 24 km, so these scores measure
downscaling alone: a real forecast adds errors of its own.
"""

import matplotlib.pyplot as plt

import xdownscale as xd

truth = xd.load_sample("idaho-heat")[["t2m", "elevation"]]
coarse = xd.load_sample("idaho-heat-coarse")[["t2m", "elevation"]]
fine = {
    model: coarse.ews.downscale(truth.elevation, model=model)
    for model in ("terrain", "lapse-rate", "bicubic")
}
bicubic = fine.pop("bicubic")

# %%
# Both models on the same samples, with their skill over bicubic interpolation.

print(xd.scorecard(xd.verify(fine, truth, baseline=bicubic, metrics=["mae", "rmse"])))

# %%
# The hottest hour.

fine["terrain"].ews.plot.compare(
    truth, label="terrain", others={"coarsened input": coarse}, time="2018-07-22T22"
)

# %%
# When and where the errors arise.

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4.5), width_ratios=(5, 3), layout="tight")
xd.verify(fine, truth, baseline=bicubic, by="time").ews.plot.scores("t2m_rmse", ax=left)
fine["terrain"].ews.verify(truth, by="space").ews.plot.score_map("t2m_rmse", ax=right)

# %%
# How much detail each model has at each scale, and how closely it follows the truth.

shape = xd.verify(fine, truth, baseline=bicubic, metrics=["spectrum", "pearson", "std"])
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4.5), layout="tight")
shape.ews.plot.spectrum(ax=left)
shape.ews.plot.taylor(ax=right)
plt.show()
