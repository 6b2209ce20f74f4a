"""
Downscale rain, with members
============================

Hurricane Florence's hourly rain, coarsened from 4 to 32 km and downscaled again. One best guess has
to be smooth. Members restore the variance at small scales, and each keeps every coarse total.
"""

import matplotlib.pyplot as plt

import xdownscale as xd

truth = xd.load_sample("florence")
coarse = xd.load_sample("florence-coarse")

best = coarse.ews.downscale(truth.elevation)
member = coarse.ews.downscale(truth.elevation, members=1, seed=0).isel(member=0, drop=True)
others = {"one member": member, "input": coarse}
best.ews.plot.compare(truth, label="best guess", others=others, time="2018-09-14T06")

# %%
# The spectra show where each has too little power.

forecasts = {
    "bicubic": coarse.ews.downscale(truth.elevation, model="bicubic"),
    "best guess": best,
    "one member": member,
}
xd.verify(forecasts, truth, metrics=["spectrum"], by=[]).ews.plot.spectrum()
plt.show()
