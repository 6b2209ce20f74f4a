"""Files, remote sources and samples."""

from xdownscale.io.opening import open_dataset
from xdownscale.io.regions import read_regions
from xdownscale.io.samples import load_sample

__all__ = ["load_sample", "open_dataset", "read_regions"]
