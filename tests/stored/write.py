"""Adds the stored files that the current format lacks: python -m tests.stored.write

Files that exist are never written again. They stand for what users have on their disks.
"""

from pathlib import Path

import xarray as xr

import xdownscale as xd
from tests import every_model
from xdownscale.models.storage import FORMAT_VERSION

FOLDER = Path(__file__).parent


def read_inputs(folder):
    return {path.stem: xr.load_dataset(path) for path in (folder / "inputs").glob("*.nc")}


def fit_with_checkpoint(folder, checkpoint, steps):
    model, fine = xd.ETEPS(width=4, blocks=1), read_inputs(folder)["fine"]
    return model.fit(None, fine, factor=4, max_steps=steps, checkpoint=checkpoint, device="cpu")


def main():
    folder = FOLDER / f"format-{FORMAT_VERSION}"
    (folder / "inputs").mkdir(parents=True, exist_ok=True)
    for name, data in (every_model.inputs() | {"fine": every_model.record("fine")}).items():
        if not (path := folder / "inputs" / f"{name}.nc").exists():
            data.to_netcdf(path)
    for name in every_model.NAMES:
        if not (path := folder / f"{name}.safetensors").exists():
            model = every_model.fit(name)
            model.save(path)
            every_model.apply(model, read_inputs(folder)).to_netcdf(path.with_suffix(".nc"))
    if not (path := folder / "ten-steps.checkpoint").exists():
        model = fit_with_checkpoint(folder, path, 10)
        every_model.apply(model, read_inputs(folder)).to_netcdf(path.with_suffix(".nc"))


if __name__ == "__main__":
    main()
