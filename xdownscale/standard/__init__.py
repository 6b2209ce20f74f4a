"""The standard form, and the verbs that reshape data in space and time."""

from xdownscale.standard.accumulate import accumulate
from xdownscale.standard.aggregate import aggregate
from xdownscale.standard.coarsen import coarsen
from xdownscale.standard.convert import convert
from xdownscale.standard.crop import crop
from xdownscale.standard.regrid import regrid
from xdownscale.standard.standardize import standardize

__all__ = ["accumulate", "aggregate", "coarsen", "convert", "crop", "regrid", "standardize"]
