"""Files, remote sources and samples."""

from xdownscale.io.consolidated import to_hdf5
from xdownscale.io.ibtracs import read_ibtracs
from xdownscale.io.opening import open_dataset
from xdownscale.io.regions import read_regions
from xdownscale.io.samples import load_sample
from xdownscale.io.stations import read_stations

__all__ = [
    "load_sample",
    "open_dataset",
    "read_ibtracs",
    "read_regions",
    "read_stations",
    "to_hdf5",
]
