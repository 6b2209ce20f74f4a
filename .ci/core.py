"""Runs the chain where no extra is installed. What needs one must say which."""

import importlib.util

import xdownscale as xd
from xdownscale.errors import MissingExtraError

extras = ["matplotlib", "shapely", "pyproj", "rasterio", "eccodes", "zarr", "sklearn"]
assert not any(map(importlib.util.find_spec, extras))
assert all(getattr(xd, name) for name in xd.__all__)

xd.load_sample("idaho-heat").to_netcdf("truth.nc")
truth = xd.open_dataset("truth.nc")
xd.load_model("terrain").fit(None, truth, factor=8, max_steps=2).save("model.safetensors")
forecast = truth.ews.coarsen(8).ews.forecast(2, model="persistence", init_time="2018-07-23T00")
fine = forecast.ews.downscale(truth.elevation, model="model.safetensors", members=2)
assert fine.ews.verify(truth)["t2m_rmse"].max() < 5
warnings = fine.ews.warn(xd.Rule("t2m", above={"yellow": "-10 degC"}))
assert warnings["highest_level"].max() == 1
assert fine.ews.crop((-116.9, 43.2, -116.0, 43.8)).ews.regrid("10 km")["t2m"].notnull().any()
assert truth.ews.correct(xd.QuantileMapping().fit(truth.t2m, truth.t2m))["t2m"].notnull().all()

try:
    fine.ews.plot.map("t2m")
except MissingExtraError as error:
    print(error)
else:
    raise AssertionError("A map was drawn without Matplotlib.")
